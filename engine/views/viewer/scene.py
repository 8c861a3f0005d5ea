"""What the linked viewer draws. The viewer gets these records as JSON objects with the same field names.

A scene has columns of slots, and a slot shows one of its panels at a time. The inspector is to their right.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from engine.common.glossary import plain_glossary
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, Operand, OperationIndex
from engine.reasons import Advice
from engine.runtime.trace import Trace
from engine.views.graph.diagram import Box, Detail, Diagram, diagram
from engine.views.graph.layout import Point, Rectangle, geometry
from engine.views.graph.stages import stages
from engine.views.panels.findings import findings_sheet
from engine.views.parts import text
from engine.views.parts.charts import Chart, timeline_charts
from engine.views.parts.memory_charts import lifespan_chart, plan_arena_charts
from engine.views.parts.sheets import Action, Enter, Sheet
from engine.views.parts.subject import Subject, bodies_of, operand_in, touching

FITTED = 0  # as a slot's height: the slot is as tall as its content
ROUGH = "Graphviz ran out of time, so the operations are drawn in plain rows."


@dataclass
class Shape:
    key: str
    kind: str
    x: float
    y: float
    width: float
    height: float
    lines: Sequence[str]
    color: str
    name: str
    us: float = 0
    nbytes: int = 0
    step: int = -1
    members: Sequence[str] = ()  # of a collapsed group
    colors: Mapping[str, str] | None = None  # by the names of the drawing's `legends`


@dataclass
class Arrow:
    key: str  # of the tensor
    source: int  # a position in the drawing's shapes
    target: int
    points: list[Point]


@dataclass
class Drawing:
    title: str
    caption: str
    shapes: list[Shape]
    arrows: list[Arrow]
    frames: list[Shape]  # around the members of each expanded group
    legend: dict[str, str]
    critical: list[str]
    file_name: str  # for its download, without a suffix
    legends: Mapping[str, Mapping[str, str]] | None = None  # its own ways to colour, in place of the usual ones
    kind: str = "graph"


Panel = Drawing | Chart | Sheet


@dataclass
class Slot:
    panels: Sequence[Panel]
    height: float = 1  # its share of the column, or FITTED


@dataclass
class Column:
    slots: Sequence[Slot]
    width: float = 1


@dataclass
class SearchEntry:
    key: str
    label: str  # an operation's type, or a tensor's shape
    name: str


@dataclass
class SearchedBody:
    title: str
    holder: str  # the key of the drawn graph's operation that it lies in
    action: Enter
    searchable: list[SearchEntry]


@dataclass
class Scene:
    name: str  # scenes with the same name share their zoom
    columns: Sequence[Column]
    searchable: list[SearchEntry]
    bodies: list[SearchedBody]
    steps: list[str]  # the operations' keys, in execution order
    glossary: dict[str, str] = field(default_factory=plain_glossary)  # for the tooltips


def scene_of(subject: Subject, columns: Sequence[Column], stepping: bool = True) -> Scene:
    """`stepping` adds the slider that steps through the run. It applies only to a plan's lowered graph."""
    graph, plan = subject.graph, subject.plan
    steps = list(map(str, graph.operations)) if stepping and plan and graph is plan.graph else []
    model = plan.model if plan else graph
    bodies = [body for index in graph.operations for body in _searched_bodies(graph, index, str(index))]
    return Scene(f"{model.name} {model.digest}", columns, _searchable(subject, model), bodies, steps)


def _searched_bodies(
    graph: Graph, index: OperationIndex, holder: str, outer: tuple[tuple[str, Graph], ...] = ()
) -> Iterator[SearchedBody]:
    for title, body in bodies_of(graph, index).items():
        path = (*outer, (title, body))
        yield SearchedBody(title, holder, Enter(path), _searchable(Subject(body), body))
        for inner in body.operations:
            yield from _searched_bodies(body, inner, holder, path)


def _searchable(subject: Subject, model: Graph) -> list[SearchEntry]:
    """Lists everything that is drawn, and the file's operations and operands that were fused or folded away."""
    graph = subject.graph
    operations = {index: (subject.label(index), op.name) for index, op in graph.operations.items()}
    operands = {i: (_operand_label(operand), subject.operand_name(i)) for i, operand in graph.operands.items()}
    for index, operation in model.operations.items():
        operations.setdefault(index, (operation.type, operation.name))
    for number, operand in model.operands.items():
        operands.setdefault(number, (_operand_label(operand), operand.name))
    return [SearchEntry(str(index), *words) for table in (operations, operands) for index, words in table.items()]


def _operand_label(operand: Operand) -> str:
    return f"constant {text.extents(operand)}" if operand.constant else text.extents(operand)


def overview(
    plan: Blueprint, graph: Drawing, advice: Sequence[Advice] | str, charts: Slot | None = None
) -> list[Column]:
    """The graph, the findings and a chart. A caller that caches `chart_slot`, or has a trace, passes it as `charts`."""
    slots = [Slot([findings_sheet(plan, advice)], 2), charts or chart_slot(plan)]
    return [Column([Slot([graph])], 1), Column(slots, 1.2)]


def chart_slot(plan: Blueprint, trace: Trace | None = None) -> Slot:
    timelines = timeline_charts(plan, trace)
    return Slot([*timelines, lifespan_chart(plan), *plan_arena_charts(plan)], 0.7 + 0.14 * len(timelines[0].lanes))


def drawing(subject: Subject, detail: Detail | None = None, title: str = "Graph") -> Drawing:
    return laid_out(subject, diagram(subject, detail), title, drawing_name(subject, detail or Detail()))


def drawing_name(subject: Subject, detail: Detail) -> str:
    """A file name that says what is drawn, such as `resnet50-lowered-around-operation-12`."""
    plan, words = subject.plan, [subject.graph.name]
    if plan:
        words = [plan.model.name, *[name for name, graph in stages(plan).items() if graph is subject.graph][-1:]]
    if detail.around and touching(subject.graph, detail.around):
        words += ["around", "tensor" if detail.around[0] == "%" else "operation", detail.around[1:]]
    if detail.constants:
        words.append("constants")
    if detail.partitions and subject.placed:
        words.append("partitions")
    return re.sub(r"\W+", "-", " ".join(words)).strip("-")[-120:]


def laid_out(subject: Subject, drawn: Diagram, title: str, file_name: str) -> Drawing:
    placed = geometry(drawn)
    shapes = [_shape(subject, box, rectangle) for box, rectangle in zip(drawn.boxes, placed.boxes, strict=True)]
    arrows = [Arrow(key, *ends, curve) for (ends, key), curve in zip(drawn.arrows.items(), placed.arrows, strict=True)]
    framed = zip(drawn.frames, placed.frames, strict=False)  # a rough layout has no frames
    frames = [Shape(group.key, "frame", *rectangle, (), group.color, group.title) for (group, _), rectangle in framed]
    members = {index for box in drawn.boxes for index in box.members}
    legend = {subject.owner(index): subject.color(index) for index in sorted(members) if subject.owner(index)}
    critical = [str(index) for index in subject.critical_path if index in members]
    return Drawing(title, ROUGH if placed.rough else drawn.note, shapes, arrows, frames, legend, critical, file_name)


def _shape(subject: Subject, box: Box, rectangle: Rectangle) -> Shape:
    graph, plan = subject.graph, subject.placed
    shape = Shape(box.key, box.kind, *rectangle, box.lines, box.color, text.shortened(box.name, 80))
    if (operand := operand_in(box.key)) is not None:
        return replace(shape, step=plan.memory.lifespans.get(operand, (-1,))[0] if plan else -1)
    written = (graph.operands[index].nbytes for member in box.members for index in graph.operations[member].writes)
    return replace(
        shape,
        us=round(sum(plan.timeline[member].us for member in box.members), 2) if plan else 0,
        nbytes=max(written, default=0),
        step=plan.lowered.positions[box.members[0]] if plan else -1,
        members=list(map(str, box.members)) if box.kind == "group" else (),
    )


def to_json(value: object, offer: Callable[[Action], int] | None = None) -> str:
    """`offer` gives each action the number that the viewer sends back. Without it there are no buttons."""

    def plain(record: Any) -> object:
        if isinstance(record, Action):
            return offer(record) if offer else False
        if is_dataclass(record):
            return {name: member for name, member in vars(record).items() if member is not None}
        return record.item()  # a NumPy scalar

    # With no "<" in it, the text can stand inside a <script> element.
    return json.dumps(value, default=plain, separators=(",", ":")).replace("<", "\\u003c")
