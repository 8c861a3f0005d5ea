"""Turns a graph into boxes and arrows. `layout.py` gives them positions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from engine.common.quantities import counted, duration
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, OperandIndex, OperationIndex, Role
from engine.views.parts import text
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.groups import Group
from engine.views.parts.subject import Subject, neighbourhood

# Long edges make Graphviz slow. A tensor whose edges would pass more boxes than this, such as an
# attention mask, is drawn again beside each of its distant users.
MOST_SPAN = 120
NEAR = 3
LONGEST_LINE = 34


@dataclass(frozen=True)
class Detail:
    """How much of a graph is drawn."""

    tensors: bool = True  # as nodes between def and uses; otherwise as edges
    constants: bool = False  # as nodes; otherwise folded into their operations
    partitions: bool = False  # as clusters
    collapsed: frozenset[str] = frozenset()  # the keys of collapsed partitions
    opened: tuple[str, ...] | None = ("S0",)  # a huge graph's open sections; None draws the whole graph
    around: str | None = None  # draw only the neighbourhood of this key
    radius: int = 3
    names: bool = False  # of tensors; a file in the text form always shows them


@dataclass(frozen=True)
class Box:
    key: str
    kind: str  # operation, permute, group, tensor, port, constant or copy
    lines: tuple[str, ...]
    color: str = NEUTRAL
    name: str = ""
    members: tuple[OperationIndex, ...] = ()  # the operations that it stands for


@dataclass
class Diagram:
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], str] = field(default_factory=dict)  # from box to box, with the tensor's key
    frames: list[tuple[Group, list[int]]] = field(default_factory=list)  # open groups and their boxes
    note: str = ""

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1


def diagram(shown: Graph | Blueprint | Subject, detail: Detail | None = None) -> Diagram:
    return _DiagramBuilder(Subject.of(shown), detail or Detail()).build()


def section_diagram(subject: Subject, section: Group) -> Diagram:
    """One section alone, in its frame. The time that this takes does not grow with the rest of the graph."""
    return _DiagramBuilder(subject, Detail(opened=(section.key,)), section).build()


def groups_of(subject: Subject, detail: Detail) -> list[Group]:
    if subject.sections and detail.opened is not None:
        return subject.sections
    return subject.partitions if detail.partitions and subject.placed else []


def is_collapsed(group: Group, detail: Detail) -> bool:
    return group.key in detail.collapsed if group.partition else group.key not in (detail.opened or ())


class _DiagramBuilder:
    def __init__(self, subject: Subject, detail: Detail, section: Group | None = None) -> None:
        self.section = section
        self.subject, self.graph, self.detail = subject, subject.graph, detail
        self.named = detail.names or self.graph.format == "text"
        self.drawn = Diagram()
        self.box_of: dict[OperationIndex, int] = {}
        self.frame_of: dict[int, list[int]] = {}
        self.depth: dict[int, int] = {}
        self.ports = {*self.graph.inputs, *self.graph.outputs}
        self.hidden, self.folded = (set(), set()) if detail.constants else subject.constant_chains
        self.near = neighbourhood(self.graph, detail.around, detail.radius) if detail.around else set()
        self.operations = section.members if section else [i for i in self.graph.operations if self._is_near(i)]

    def build(self) -> Diagram:
        self._add_operations()
        operands: Iterable[OperandIndex] = self.graph.operands
        if self.section:
            members = map(self.graph.operations.__getitem__, self.operations)
            operands = sorted({index for member in members for index in (*member.reads, *member.writes)})
        for index in operands:
            if index not in self.folded or index in self.ports:
                self._add_operand(index)
        return self.drawn

    def _is_near(self, index: OperationIndex) -> bool:
        return not self.near or index in self.near

    def _add_operations(self) -> None:
        groups = [self.section] if self.section else [] if self.near else groups_of(self.subject, self.detail)
        group_of = {index: group for group in groups for index in group.members}
        frames: dict[str, list[int]] = {}
        for index in self.operations:
            if index in self.box_of or index in self.hidden:
                continue
            group = group_of.get(index)
            if group and is_collapsed(group, self.detail):
                self.box_of.update(dict.fromkeys(group.members, self.drawn.add(self._group_box(group))))
                continue
            self.box_of[index] = box = self.drawn.add(self._operation_box(index))
            if group:
                self.frame_of[box] = frames.setdefault(group.key, [])
                self.frame_of[box].append(box)
        self.drawn.frames = [(group, frames[group.key]) for group in groups if group.key in frames]
        self._measure_depths()
        if self.near:
            self.drawn.note = f"{len(self.box_of):,} of {len(self.graph.operations):,} operations, around the selection"
        elif self.section:
            self.drawn.note = f"{self.section.title} alone. Double-click its frame to close it."
        elif groups and groups[0].partition is None:
            self.drawn.note = f"{len(self.graph.operations):,} operations. Double-click a section to open it."

    def _measure_depths(self) -> None:
        for index in self.operations:
            if (box := self.box_of.get(index)) is not None:
                above = {self.box_of.get(earlier, box) for earlier in self.graph.predecessors[index]} - {box}
                self.depth[box] = max([self.depth.get(box, 1), *(self.depth.get(other, 0) + 1 for other in above)])

    def _add_operand(self, index: OperandIndex) -> None:
        graph, arrows, key = self.graph, self.drawn.arrows, str(index)
        source = self.box_of.get(graph.defs[index]) if index in graph.defs else None
        users = sorted({self.box_of[user] for user in graph.uses[index] if user in self.box_of} - {source})
        ends = users if source is None else [source, *users]
        if not ends and (self.near or index not in self.ports):
            return
        far = self._distant_users(index, source, users)
        for user in far:
            copy = self._operand_box(index, "constant" if graph.operands[index].constant else "copy")
            arrows[self._add_inside(copy, [user]), user] = key
        users = [user for user in users if user not in far]
        if source is None and not users and index not in self.ports:
            return
        beside_operation = any(self.drawn.boxes[end].kind != "group" for end in ends)
        if source is None or index in self.ports or (beside_operation and (self.detail.tensors or not users)):
            box = self._add_inside(self._operand_box(index, "port" if index in self.ports else "tensor"), ends)
            if source is not None:
                arrows[source, box] = key
            source = box
        for user in users:
            arrows.setdefault((source, user), key)

    def _distant_users(self, index: OperandIndex, source: int | None, users: list[int]) -> set[int]:
        if self.graph.operands[index].constant:
            return set(users)
        top = min(map(self.depth.__getitem__, users), default=0) if source is None else self.depth[source]
        spans = {user: self.depth[user] - top for user in users}
        return {user for user, span in spans.items() if span > NEAR} if sum(spans.values()) > MOST_SPAN else set()

    def _add_inside(self, box: Box, neighbours: list[int]) -> int:
        """Adds a box. If one frame holds all its neighbours, the box goes into that frame."""
        added = self.drawn.add(box)
        frames = [self.frame_of.get(neighbour) for neighbour in neighbours]
        if box.kind != "port" and frames and frames[0] is not None and all(frame is frames[0] for frame in frames):
            frames[0].append(added)
        return added

    def _operation_box(self, index: OperationIndex) -> Box:
        subject, operation = self.subject, self.graph.operations[index]
        facts, kind = [str(index)], "permute" if subject.is_permute(index) else "operation"
        if subject.placed:
            place = operation.name if kind == "permute" else subject.owner(index)
            facts += [place, duration(subject.placed.timeline[index].us)]
        lines = [subject.label(index), " · ".join(facts)]
        if self.named and kind == "permute":
            lines[0] += f" of {self.graph.operands[operation.writes[0]].name}"
        elif self.named:
            lines[0] = f"{', '.join(map(subject.operand_name, operation.writes))} = {lines[0]}"
        weights = [self.graph.operands[operand] for operand in operation.reads if operand in self.folded]
        if largest := max(weights, key=lambda operand: operand.size, default=None):
            others = f" +{len(weights) - 1}" if len(weights) > 1 else ""
            lines.append(f"const {text.extents(largest)}{others}")
        if bodies := self.graph.bodies(index):
            lines.append("▸ " + ", ".join(bodies))
        return Box(str(index), kind, _fitted(lines), subject.color(index), operation.name, (index,))

    def _group_box(self, group: Group) -> Box:
        facts = [counted(len(group.members), "operation")]
        if plan := self.subject.placed:
            facts.append(duration(sum(plan.timeline[index].us for index in group.members)))
        commonest = Counter(self.graph.operations[index].type for index in group.members).most_common(2)
        lines = [group.title, " · ".join(facts), ", ".join(f"{count} {type}" for type, count in commonest)]
        return Box(group.key, "group", _fitted(lines), group.color, members=group.members)

    def _operand_box(self, index: OperandIndex, kind: str) -> Box:
        operand, plan = self.graph.operands[index], self.subject.placed
        name = self.subject.operand_name(index) if kind == "port" else operand.name
        title = f"{index} {text.shortened(operand.name, 14)}" if self.named else index
        state = " state" if operand.role is Role.STATE else ""
        lines = [f"{title} · {text.extents(operand)}{state}"]
        if kind == "port":
            lines = [name or str(index), f"{index} · {operand.dtype.name} {text.extents(operand)}"]
        color = backend_color(plan.lowered.homes[index].name) if plan and index in plan.lowered.homes else NEUTRAL
        return Box(str(index), kind, _fitted(lines), color, name)


def _fitted(lines: list[str]) -> tuple[str, ...]:
    return tuple(text.shortened(line, LONGEST_LINE) for line in lines)
