"""Groups of operations, and the tree that they form. Modules, partitions and sections all provide one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from engine.ir import PERMUTE, Graph, OperationIndex
from engine.modules.likeness import family, name_range, pattern_of

FEWEST_DIVIDED = 12  # operations


class GroupKind(StrEnum):
    MODULE = "module"
    RUN = "run"  # alike modules that follow each other
    SECTION = "section"  # a numbered share of a group that holds too much to draw
    PARTITION = "partition"
    ALIKE = "alike"  # one operation or module in each of several layers; it lies across the tree, not in it


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    key: str  # names it in views and links: `M:model/layers.3`, `R:model/layers.0`, `S4`, `P2`, `A17`, `A:path`
    kind: GroupKind
    title: str  # `layers.3`, `layers.0–29 ×30`, `Section 4`, `Partition 2 · npu`, `mlp/gate_proj`
    operations: tuple[OperationIndex, ...]  # those that are in none of its children
    children: tuple["Group", ...] = ()
    path: str = ""  # a module's; for a run or alike operations, the modules' paths as a pattern with `*`
    like: str = ""  # the path of the first module with the same structure, which may be its own
    class_name: str = ""

    @cached_property
    def members(self) -> tuple[OperationIndex, ...]:
        """All its operations, those of its children included."""
        return tuple(index for group in self.walk() for index in group.operations)

    @cached_property
    def modules(self) -> tuple["Group", ...]:
        """The modules next below it, whichever runs and sections they are in."""
        return tuple(module for child in self.children for module in ([child] if child.is_module else child.modules))

    @property
    def instances(self) -> tuple["Group", ...]:
        """The modules that it stands for: itself, or those of a run or of a line of the outline."""
        return (self,) if self.is_module else self.modules

    @property
    def is_module(self) -> bool:
        return self.kind is GroupKind.MODULE

    def walk(self) -> Iterator["Group"]:
        """Itself and all groups below it, each before its children."""
        waiting = [self]
        while waiting:
            yield (group := waiting.pop())
            waiting += reversed(group.children)

    def __repr__(self) -> str:
        return f"<Group {self.key} {self.title!r}: {len(self.members)} operations>"


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Each operation is among the `operations` of exactly one group. The root is a module whose path is empty."""

    graph: Graph
    root: Group
    paths: Mapping[OperationIndex, str] = field(default_factory=dict)  # each operation's module

    @cached_property
    def groups(self) -> Mapping[str, Group]:
        """By key, each before its children."""
        return {group.key: group for group in self.root.walk()}

    @cached_property
    def modules(self) -> Mapping[str, Group]:
        """By path, each before its children."""
        return {group.path: group for group in self.groups.values() if group.is_module}

    @cached_property
    def group_of(self) -> Mapping[OperationIndex, Group]:
        """The innermost group of each operation."""
        return {index: group for group in self.groups.values() for index in group.operations}

    @cached_property
    def parents(self) -> Mapping[Group, Group]:
        return {child: group for group in self.groups.values() for child in group.children}

    def trail(self, group: Group) -> list[Group]:
        """The groups from the root down to this one."""
        trail = [group]
        while trail[-1] in self.parents:
            trail.append(self.parents[trail[-1]])
        return trail[::-1]

    def find(self, key: str | None) -> Group | None:
        """A group of the tree, of its outline, or of alike operations."""
        return self._across.get(key) if key and key.startswith("A") else self.groups.get(key or "")

    @cached_property
    def _across(self) -> Mapping[str, Group]:
        return {group.key: group for group in (*self.alike_operations, *(group for _, group in self.outline))}

    @property
    def has_modules(self) -> bool:
        """Whether they divide the graph. A few operations need no dividing, and one block among loose ones does not."""
        return len(self.paths) >= FEWEST_DIVIDED and len(self.modules) > 2

    @cached_property
    def outline(self) -> tuple[tuple[int, Group], ...]:
        """The modules below the root, each with its depth. Each run is one line, and so is each module inside it."""
        return tuple(_outline([self.root], 0))

    def alike(self, module: Group) -> Sequence[Group]:
        """The modules that are like this one, itself included.

        Where some of them differ from it only in a number, it is those alone: every `gate_proj`, but no `up_proj`.
        """
        namesakes = self._alike[module.like, family(module.path)]
        return namesakes if len(namesakes) > 1 else self._alike[module.like, None]

    @cached_property
    def _alike(self) -> Mapping[tuple[str, str | None], list[Group]]:
        found: dict[tuple[str, str | None], list[Group]] = defaultdict(list)
        for module in self.modules.values():
            found[module.like, family(module.path)].append(module)
            found[module.like, None].append(module)
        return found

    @cached_property
    def alike_operations(self) -> tuple[Group, ...]:
        """Every operation in one group, with those of its type and shapes in modules of its name but for numbers."""
        operands, families = self.graph.operands, {path: family(path) for path in self.modules}
        found = defaultdict(list)
        for index, operation in self.graph.operations.items():
            weights = max((operands[read].size for read in operation.reads if operands[read].constant), default=0)
            shapes = tuple(operands[written].shape for written in operation.writes)
            direction = operation.name if operation.type == PERMUTE else ""
            found[families[self.paths.get(index, "")], operation.type, direction, weights, shapes].append(index)
        return tuple(map(self._alike_group, found.values()))

    def _alike_group(self, members: list[OperationIndex]) -> Group:
        pattern = pattern_of([self.paths.get(index, "") for index in members])
        return Group(f"A{int(members[0])}", GroupKind.ALIKE, short_name(pattern), tuple(members), path=pattern)


def _outline(parents: Sequence[Group], depth: int) -> Iterator[tuple[int, Group]]:
    lines: dict[tuple[str, int], list[Group]] = defaultdict(list)
    for parent in parents:
        seen: Counter[str] = Counter()
        for child in _without_sections(parent):
            name = family(child.path.rpartition("/")[2])
            lines[name, seen[name]] += child.instances
            seen[name] += 1
    for modules in lines.values():
        first, pattern = modules[0], pattern_of([module.path for module in modules])
        title = name_range(first.title, modules[-1].title) if len(parents) == 1 else pattern.rpartition("/")[2]
        line = Group(
            f"A:{first.path}", GroupKind.ALIKE, title, (), tuple(modules), pattern, first.like, first.class_name
        )
        yield depth, line if modules[1:] else first
        yield from _outline(modules, depth + 1)


def _without_sections(group: Group) -> Iterator[Group]:
    for child in group.children:
        yield from _without_sections(child) if child.kind is GroupKind.SECTION else [child]


def short_name(pattern: str) -> str:
    """What follows the layer's number, if anything does: `mlp/gate_proj` for `model/layers.*/mlp/gate_proj`."""
    names = pattern.split("/")
    layer = next((n for n, name in enumerate(names[:-1]) if "*" in name), -1)
    return "/".join(names[layer + 1 :] if layer >= 0 else names[-3:])
