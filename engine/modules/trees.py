"""Builds the tree of groups for a graph: from its modules or its partitions, with sections as a last resort."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, groupby

from engine.common.collector import collector_paused
from engine.ir import PERMUTE, Graph, OperationIndex
from engine.modules.blocks import crossing_tensors
from engine.modules.groups import Group, GroupKind, Tree
from engine.modules.likeness import name_range, pattern_of, structures
from engine.modules.paths import ROOT, common_module, lineage, parent_of, path_finder
from engine.modules.structure import working_forms
from engine.partition import Partition

MOST_ITEMS = 60  # children and working operations in one group; more are split into sections
FEWEST_IN_SECTION = 16
MOST_SECTIONS = 24  # in one group; more are put into sections in their turn
FEWEST_APART = 4  # alike modules that form a run even with others between them, as `attn.0, mlp.0, attn.1` have
LAST_NUMBER = re.compile(r"\d+(?=\D*$)")

Item = Group | OperationIndex


@collector_paused()
def module_tree(graph: Graph, model: Graph | None = None, source: Graph | None = None) -> Tree:
    """The modules of `graph`, which is `model` or any later stage of it.

    If `graph` holds units, `source` holds their members. Modules are compared there, so that neither fusion nor
    placement changes which are alike.
    """
    source = source or graph
    path_of, forms = path_finder(model or graph), working_forms(source)
    source_paths = {index: path_of(operation) for index, operation in source.operations.items()}
    paths = {index: source_paths[index] for index in graph.operations if index in source_paths}
    for index, operation in graph.operations.items():
        if index not in paths and operation.type == PERMUTE:
            # A Permute belongs to the module that it is made for, or else to the one whose output it hands over.
            neighbours = graph.uses[operation.writes[0]] or graph.predecessors[index]
            paths[index] = common_module([paths.get(other, ROOT) for other in neighbours] or [ROOT])

    builder = _TreeBuilder(graph, idle=source.operations.keys() - forms.keys())
    root = builder.modules(paths, structures(source, forms, source_paths), _class_names(source, source_paths))
    return Tree(graph, replace(root, title=graph.name), paths)


def partition_tree(graph: Graph, partitions: Sequence[Partition]) -> Tree:
    """The partitions of a graph of units. The Permutes between them belong to the root."""
    builder = _TreeBuilder(graph, idle=set())
    groups = []
    for partition in partitions:
        title = f"Partition {partition.id} · {partition.backend.name}"
        empty = Group(f"P{partition.id}", GroupKind.PARTITION, title, ())
        groups.append(builder.filled(empty, [unit.index for unit in partition.units]))
    inside = {index for group in groups for index in group.members}
    between = [index for index in graph.operations if index not in inside]
    return Tree(graph, builder.filled(Group("M:", GroupKind.MODULE, graph.name, ()), [*groups, *between]))


def _class_names(graph: Graph, paths: Mapping[OperationIndex, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for index, operation in graph.operations.items():
        for origin in operation.origins[:1]:
            if origin.classes and origin.scope == paths[index] and origin.scope not in names:
                names.update(zip(reversed(list(lineage(paths[index]))[:-1]), origin.classes, strict=False))
    return names


class _TreeBuilder:
    def __init__(self, graph: Graph, idle: set[OperationIndex]) -> None:
        self.graph = graph
        self.idle = idle  # operations that only compute constants, and so take no room in a drawing
        self.positions = {index: position for position, index in enumerate(graph.operations)}
        self.ends: dict[str, int] = {}  # by key: the position of a group's last operation
        self.section_numbers = count()

    def modules(
        self, paths: Mapping[OperationIndex, str], structure: Mapping[str, Hashable], classes: Mapping[str, str]
    ) -> Group:
        own: dict[str, list[OperationIndex]] = defaultdict(list)
        for index in self.graph.operations:
            own[paths[index]].append(index)
        ends: dict[str, int] = {}
        for path, members in own.items():
            last = self._last(members)
            for module in lineage(path):
                ends[module] = max(ends.get(module, -1), last)
        children = defaultdict(list)
        for path in sorted(ends.keys() - {ROOT}, key=lambda path: (ends[path], path)):
            children[parent_of(path)].append(path)
        firsts: dict[Hashable, str] = {}

        def build(path: str, above: set[Hashable]) -> Group:
            # A wrapper has the operations of its only child, but a module is never like its own ancestor.
            kind = structure.get(path, path)
            while kind in above:
                kind = (kind,)
            like = firsts.setdefault(kind, path)
            inside = [build(child, above | {kind}) for child in children[path]]
            title = path.rpartition("/")[2]
            empty = Group(f"M:{path}", GroupKind.MODULE, title, (), (), path, like, classes.get(path, ""))
            return self.filled(empty, self._with_runs(inside, own[path]))

        return build(ROOT, set())

    def filled(self, empty: Group, items: Iterable[Item], split: bool = True) -> Group:
        """The group with these children and operations, in running order, and in sections if they are too many."""
        ordered = sorted(items, key=self._end)
        while split and len(ordered) > MOST_ITEMS and sum(item not in self.idle for item in ordered) > MOST_ITEMS:
            ordered = self._sections(ordered)
        children = tuple(item for item in ordered if isinstance(item, Group))
        operations = tuple(item for item in ordered if not isinstance(item, Group))
        self.ends[empty.key] = max([self._last(operations), *map(self._end, children)])
        return replace(empty, operations=operations, children=children)

    def _with_runs(self, modules: Sequence[Group], operations: Sequence[OperationIndex]) -> list[Item]:
        if len(modules) < 2:
            return [*modules, *operations]
        families = defaultdict(list)
        for place, module in enumerate(modules):
            families[LAST_NUMBER.sub("*", module.title)].append((place, module))
        items: list[Item] = []
        loose = dict.fromkeys(operations)
        for members in families.values():
            for _, alike in groupby(members, key=lambda member: member[1].like):
                places, run = zip(*alike, strict=True)
                adjacent = places[-1] - places[0] == len(run) - 1
                if len(run) >= (2 if adjacent else FEWEST_APART):
                    items.append(self._run(run, loose))
                else:
                    items += run
        return [*items, *loose]

    def _run(self, modules: Sequence[Group], loose: dict[OperationIndex, None]) -> Group:
        """Takes from `loose` the parent's operations between the modules, such as the activations between layers."""
        graph, between = self.graph, []
        reached = [index for module in modules[:-1] for index in module.members] if loose else []
        while reached:
            for written in graph.operations[reached.pop()].writes:
                for user in graph.uses[written]:
                    if user in loose and self.positions[user] < self._end(modules[-1]):
                        del loose[user]
                        between.append(user)
                        reached.append(user)
        first, pattern = modules[0], pattern_of([module.path for module in modules])
        title = f"{name_range(first.title, modules[-1].title)} ×{len(modules):,}"
        empty = Group(f"R:{first.path}", GroupKind.RUN, title, (), (), pattern, first.like, first.class_name)
        return self.filled(empty, [*modules, *between])

    def _sections(self, items: Sequence[Item]) -> list[Item]:
        """Cuts where the fewest tensors are alive."""
        working = [n for n, item in enumerate(items) if item not in self.idle]
        length = min(max(FEWEST_IN_SECTION, math.ceil(len(working) / MOST_SECTIONS)), MOST_ITEMS // 2)
        sections: list[Item] = []
        start = done = 0
        while done < len(working):
            if len(working) - done <= length * 4 // 3:
                done, stop = len(working), len(items)
            else:
                choices = range(done + length * 4 // 3 - 1, done + length * 2 // 3, -1)
                done = min(choices, key=lambda n: self._crossing[self._end(items[working[n - 1]]) + 1])
                stop = working[done - 1] + 1
            number = next(self.section_numbers)
            empty = Group(f"S{number}", GroupKind.SECTION, f"Section {number}", ())
            sections.append(self.filled(empty, items[start:stop], split=False))
            start = stop
        return sections

    @cached_property
    def _crossing(self) -> list[int]:
        return crossing_tensors(self.graph, list(self.graph.operations), longest=len(self.positions))

    def _end(self, item: Item) -> int:
        return self.ends[item.key] if isinstance(item, Group) else self.positions[item]

    def _last(self, operations: Iterable[OperationIndex]) -> int:
        """Permutes do not count, since those of all the layers' outputs may run at the very end."""
        work = (index for index in operations if self.graph.operations[index].type != PERMUTE)
        return max(map(self.positions.__getitem__, work), default=-1)
