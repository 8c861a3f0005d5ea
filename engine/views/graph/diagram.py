"""Turns a graph, or one level of it, into boxes and arrows. `layout.py` gives them positions."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, OperandIndex, OperationIndex
from engine.modules import Group, GroupKind
from engine.modules.likeness import family
from engine.views.graph.boxes import (
    Box,
    group_box,
    odd_line,
    operand_box,
    operation_box,
    ports_box,
    short_label,
    statement,
)
from engine.views.parts.levels import Levels
from engine.views.parts.subject import Subject, neighbourhood

# Long edges make Graphviz slow. A tensor whose edges would pass more boxes than this, such as an
# attention mask, is drawn again beside each of its distant users.
MOST_SPAN = 120
NEAR = 3
MOST_OUTSIDE = 3  # users of one tensor outside the open module; more are drawn as one
FEWEST_PORTS = 6  # that are drawn as one. Two are enough, if they are numbered and belong to a closed box
TOP = "M:"  # the key of any tree's root

Frames = tuple[Group, ...]  # the open groups around a box, the outermost first


@dataclass(frozen=True)
class Detail:
    """How much of a graph is drawn."""

    tensors: bool = True  # as nodes between def and uses; otherwise as edges
    constants: bool = False  # as nodes; otherwise folded into their operations
    partitions: bool = False  # the groups are partitions, not modules
    flat: bool = False  # every operation at once
    inside: str = TOP  # the key of the group whose level is drawn
    around: str | None = None  # draw only the neighbourhood of this key
    radius: int = 3
    names: bool = False  # of tensors; a file in the text form always shows them


@dataclass
class Diagram:
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], str] = field(default_factory=dict)  # from box to box, with the tensor's key
    frames: dict[Frames, list[int]] = field(default_factory=dict)  # the boxes directly in each; outer ones come first
    note: str = ""
    is_overview: bool = False  # the whole model with its modules closed, which should fit the screen

    def add(self, box: Box, frames: Frames = ()) -> int:
        for depth in range(len(frames)):
            self.frames.setdefault(frames[: depth + 1], [])
        if frames:
            self.frames[frames].append(len(self.boxes))
        self.boxes.append(box)
        return len(self.boxes) - 1


def diagram(shown: Graph | Blueprint | Subject, detail: Detail | None = None) -> Diagram:
    """The time that a level takes does not grow with the graph outside it."""
    return _DiagramBuilder(Subject.of(shown), detail or Detail()).build()


def levels_of(subject: Subject, detail: Detail) -> Levels | None:
    """None if every operation is drawn at once, or only the selection's neighbours are."""
    if detail.flat or (detail.around and neighbourhood(subject.graph, detail.around, 0)):
        return None
    if detail.partitions and subject.placed:
        return subject.partition_levels
    return None if subject.is_small else subject.module_levels


class _DiagramBuilder:
    def __init__(self, subject: Subject, detail: Detail) -> None:
        self.subject, self.graph, self.detail = subject, subject.graph, detail
        self.named = detail.names or self.graph.format == "text"
        self.drawn = Diagram()
        self.box_of: dict[OperationIndex, int] = {}
        self.frames_of: dict[int, Frames] = {}
        self.depth: dict[int, int] = {}
        self.outside: dict[Hashable, int] = {}
        self.ports = {*self.graph.inputs, *self.graph.outputs}
        self.hidden, self.folded = (set(), set()) if detail.constants else subject.constant_chains
        self.near = neighbourhood(self.graph, detail.around, detail.radius) if detail.around else set()
        self.levels = levels_of(subject, detail)
        self.trail = self.levels.trail(self.levels.find(detail.inside)) if self.levels else []
        self.is_inside = len(self.trail) > 1

    def build(self) -> Diagram:
        operations = self._add_level(self.levels, self.trail[-1]) if self.levels else self._add_flat()
        self._measure_depths(operations)
        operands: Iterable[OperandIndex] = self.graph.operands
        if self.is_inside:
            members = map(self.graph.operations.__getitem__, operations)
            operands = sorted({index for member in members for index in (*member.reads, *member.writes)})
        together = self._ports_together(index for index in operands if index in self.ports)
        others = {index for ports in together.values() for index in ports[1:]}
        for index in operands:
            if (index not in self.folded or index in self.ports) and index not in others:
                self._add_operand(index, together.get(index))
        return self.drawn

    def _add_flat(self) -> list[OperationIndex]:
        subject = self.subject
        operations = [i for i in self.graph.operations if i not in self.hidden and (not self.near or i in self.near)]
        partitions = subject.partition_levels.tree if self.detail.partitions and subject.placed else None
        for index in operations:
            groups = partitions.trail(partitions.group_of[index]) if partitions and not self.near else []
            frames = tuple(group for group in groups if group.kind is GroupKind.PARTITION)
            self.box_of[index] = self._add(self._operation_box(index), frames)
        if self.near:
            self.drawn.note = f"{len(operations):,} of {len(self.graph.operations):,} operations, around the selection"
        return operations

    def _add_level(self, levels: Levels, level: Group) -> list[OperationIndex]:
        plan = self.subject.placed
        odd = plan.totals.odd_ones(level) if plan and level.kind is GroupKind.RUN else {}
        items = self._items(levels, level, (level,) if self.is_inside else ())
        for members, box, frames in sorted(items, key=lambda item: max(map(levels.positions.__getitem__, item[0]))):
            if box.group in odd:
                box = group_box(self.subject, box.group, odd[box.group])
            self.box_of.update(dict.fromkeys(members, self._add(box, frames)))
        if any(box.group for box in self.drawn.boxes) and not self.is_inside:
            self.drawn.note, self.drawn.is_overview = "Double-click a box to open it.", True
        return sorted(self.box_of, key=levels.positions.__getitem__)

    def _items(
        self, levels: Levels, group: Group, frames: Frames
    ) -> Iterator[tuple[list[OperationIndex], Box, Frames]]:
        """The boxes in an open group, with the operations that each stands for."""
        for index in group.operations:
            if index not in self.hidden:
                yield [index], self._operation_box(index), frames
        for child in group.children:
            if levels.is_closed(child, self.trail[-1]):
                yield [index for index in child.members if index not in self.hidden], self._group_box(child), frames
            else:
                yield from self._items(levels, child, (*frames, child) if levels.has_frame(child) else frames)

    def _add(self, box: Box, frames: Frames = ()) -> int:
        number = self.drawn.add(box, frames)
        self.frames_of[number] = frames
        return number

    def _measure_depths(self, operations: Iterable[OperationIndex]) -> None:
        for index in operations:
            box = self.box_of[index]
            above = {self.box_of.get(earlier, box) for earlier in self.graph.predecessors[index]} - {box}
            depths = [self.depth.get(box, 1), *(self.depth.get(other, 0) + 1 for other in above)]
            self.depth[box] = min(max(depths), len(self.drawn.boxes))  # closed boxes can form a cycle

    def _ends(self, index: OperandIndex) -> tuple[int | None, list[int]]:
        """The box that defines a tensor, and the others that use it."""
        graph = self.graph
        source = self.box_of.get(graph.defs[index]) if index in graph.defs else None
        return source, sorted({self.box_of[user] for user in graph.uses[index] if user in self.box_of} - {source})

    def _ports_together(self, ports: Iterable[OperandIndex]) -> dict[OperandIndex, list[OperandIndex]]:
        """Inputs or outputs with the same ends, and with one name up to a number or else one shape. By the first."""
        found: dict[Hashable, list[OperandIndex]] = defaultdict(list)
        fewest: dict[Hashable, int] = {}
        for index in sorted(ports):
            source, users = self._ends(index)
            stem, number, _ = family(self.subject.operand_name(index)).partition("*")
            kind = (source, *users, index in self.graph.defs, stem if number else self.graph.operands[index].shape)
            found[kind].append(index)
            ends = [self.drawn.boxes[end] for end in (source, *users) if end is not None]
            fewest[kind] = 2 if number and ends and all(box.group for box in ends) else FEWEST_PORTS
        return {ports[0]: ports for kind, ports in found.items() if len(ports) >= fewest[kind] and self.levels}

    def _add_operand(self, index: OperandIndex, together: list[OperandIndex] | None) -> None:
        arrows, key, is_port = self.drawn.arrows, str(index), index in self.ports
        source, users = self._ends(index)
        if source is None and not users and (self.near or self.is_inside or not is_port):
            return
        far = set() if together else self._distant_users(index, source, users)
        for user in far:
            copy = self._operand_box(index, "constant" if self.graph.operands[index].constant else "copy")
            arrows[self._add_among(copy, [user]), user] = key
        users = [user for user in users if user not in far]
        if source is None and not users and not is_port:
            return
        if self.is_inside:
            source, users = self._with_outside(index, source, users)
        ends = users if source is None else [source, *users]
        inner = [end for end in ends if not self.drawn.boxes[end].outside]
        between_closed = all(self.drawn.boxes[end].group for end in inner)
        if source is None or is_port or (not between_closed and (self.detail.tensors or not users)):
            kind = "port" if is_port else "tensor"
            tensor = ports_box(self.subject, together) if together else self._operand_box(index, kind)
            box = self._add_among(tensor, inner)
            if source is not None:
                arrows[source, box] = key
            source = box
        for user in users:
            arrows.setdefault((source, user), key)

    def _with_outside(self, index: OperandIndex, source: int | None, users: list[int]) -> tuple[int | None, list[int]]:
        """Adds where a tensor comes into the open module from, or where it goes."""
        graph, levels = self.graph, self.levels
        assert levels
        if source is None:
            producer = graph.defs.get(index)
            if producer is None or producer in self.hidden:
                return None, users
            return self._outside_box([levels.holder(producer, self.trail) or producer], above=True), users
        leaving = [user for user in graph.uses[index] if user not in self.box_of and user not in self.hidden]
        leaving.sort(key=levels.positions.__getitem__)
        holders = list(dict.fromkeys(levels.holder(user, self.trail) or user for user in leaving))
        boxes = [[holder] for holder in holders] if len(holders) <= MOST_OUTSIDE else [holders]
        return source, users + [self._outside_box(items, above=False) for items in boxes]

    def _outside_box(self, items: Sequence[Group | OperationIndex], above: bool) -> int:
        """It names the first of its items. What both feeds the open module and reads from it is drawn twice."""
        first, identity = items[0], (above, *items)
        if identity not in self.outside:
            box = group_box(self.subject, first) if isinstance(first, Group) else self._operation_box(first)
            title = f"{box.lines[0]} and {len(items) - 1:,} more" if items[1:] else box.lines[0]
            self.outside[identity] = self._add(replace(box, lines=(title,), members=(), shares=(), outside=True))
        return self.outside[identity]

    def _distant_users(self, index: OperandIndex, source: int | None, users: list[int]) -> set[int]:
        if self.graph.operands[index].constant:
            return set(users)
        top = min(map(self.depth.__getitem__, users), default=0) if source is None else self.depth[source]
        spans = {user: self.depth[user] - top for user in users}
        return {user for user, span in spans.items() if span > NEAR} if sum(spans.values()) > MOST_SPAN else set()

    def _add_among(self, box: Box, neighbours: list[int]) -> int:
        """Adds a box, in the frames that all of its neighbours are in."""
        layers = zip(*map(self.frames_of.__getitem__, neighbours), strict=False)
        return self._add(box, tuple(groups[0] for groups in takewhile(lambda groups: len(set(groups)) == 1, layers)))

    def _operation_box(self, index: OperationIndex) -> Box:
        if self.named:
            titles = [statement(self.subject, index)]
        else:
            module = self.levels.sole_module(index) if self.levels else ""
            titles = list(dict.fromkeys(filter(None, [module, short_label(self.subject, index)])))
        weights = [operand for operand in self.graph.operations[index].reads if operand in self.folded]
        return operation_box(self.subject, index, weights, titles)

    def _group_box(self, group: Group) -> Box:
        plan = self.subject.placed
        odd = plan.totals.odd_ones(group) if plan and group.kind is GroupKind.RUN else {}
        return group_box(self.subject, group, odd_line(odd))

    def _operand_box(self, index: OperandIndex, kind: str) -> Box:
        return operand_box(self.subject, index, kind, self.named)
