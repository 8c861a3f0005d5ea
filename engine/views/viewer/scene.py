"""What the linked viewer draws. The viewer gets these records as JSON objects with the same field names.

A scene has columns of slots, and a slot shows one of its panels at a time. The inspector is to their right.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from engine.common.glossary import plain_glossary
from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, Operand, OperationIndex
from engine.modules import Group, GroupKind
from engine.reasons import Advice
from engine.runtime.trace import Trace
from engine.views.graph.boxes import Box, group_color
from engine.views.graph.diagram import Detail, Diagram, diagram, levels_of
from engine.views.graph.geometry import Point, Rectangle
from engine.views.graph.layout import geometry
from engine.views.graph.navigation import Place, place_of
from engine.views.graph.stages import stages
from engine.views.panels.findings import findings_sheet
from engine.views.panels.own_algorithms import own_algorithm_sheets
from engine.views.parts import text
from engine.views.parts.charts import Chart, timeline_charts
from engine.views.parts.colors import NEUTRAL
from engine.views.parts.levels import Levels
from engine.views.parts.memory_charts import lifespan_chart, plan_arena_charts
from engine.views.parts.sheets import Action, Enter, Sheet
from engine.views.parts.subject import Subject, bodies_of, is_huge, operand_in, touching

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
    members: Sequence[str] = ()  # the keys that a closed group, or a stack of ports, stands for
    opens: str | None = None  # the level that a double click draws
    marks: Sequence[str] = ()  # any of stack, odd and outside
    shares: Sequence[tuple[str, float]] | None = None  # of a closed group's time, by colour
    colors: Mapping[str, str] | None = None  # by the names of the drawing's `legends`


@dataclass
class Arrow:
    key: str  # of the tensor
    source: int  # a position in the drawing's shapes
    target: int
    points: list[Point]
    label: str | None = None  # the tensor's shape, where it has no box of its own
    is_cyclic: bool | None = None


@dataclass
class Drawing:
    title: str
    caption: str
    shapes: list[Shape]
    arrows: list[Arrow]
    frames: list[Shape]  # around the members of each open group
    legend: dict[str, str]
    critical: list[str]
    file_name: str  # for its download, without a suffix
    place: Place | None = None  # None if the whole graph is drawn flat
    legends: Mapping[str, Mapping[str, str]] | None = None  # its own ways to colour, in place of the usual ones
    kind: str = "graph"


@dataclass
class Canvas:
    """Stands for the drawing with this title. That is sent apart, so that opening a module sends nothing else."""

    title: str = "Graph"
    kind: str = "canvas"


Panel = Drawing | Canvas | Chart | Sheet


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
    """Lists the modules, all that is drawn, and the file's operations and operands that were fused or folded away."""
    graph = subject.graph
    operations = {index: (subject.label(index), op.name) for index, op in graph.operations.items()}
    operands = {i: (_operand_label(operand), subject.operand_name(i)) for i, operand in graph.operands.items()}
    for index, operation in model.operations.items():
        operations.setdefault(index, (operation.type, operation.name))
    for number, operand in model.operands.items():
        operands.setdefault(number, (_operand_label(operand), operand.name))
    modules = [module for module in subject.tree.modules.values() if module.path]
    entries = [SearchEntry(module.key, module.title, f"{module.path} {module.class_name}") for module in modules]
    return [
        *entries,
        *(SearchEntry(str(index), *words) for table in (operations, operands) for index, words in table.items()),
    ]


def _operand_label(operand: Operand) -> str:
    return f"constant {text.extents(operand)}" if operand.constant else text.extents(operand)


def overview(plan: Blueprint, advice: Sequence[Advice] | str, charts: Slot | None = None) -> list[Column]:
    """The graph, the findings and a chart. A caller that caches `chart_slot`, or has a trace, passes it as `charts`."""
    slots = [Slot([*own_algorithm_sheets(plan), findings_sheet(plan, advice)], 2), charts or chart_slot(plan)]
    return [Column([Slot([Canvas()])], 1.15), Column(slots, 1)]


def chart_slot(plan: Blueprint, trace: Trace | None = None) -> Slot:
    timelines = timeline_charts(plan, trace)
    return Slot([*timelines, lifespan_chart(plan), *plan_arena_charts(plan)], 0.7 + 0.14 * len(timelines[0].lanes))


def drawing(subject: Subject, detail: Detail | None = None, title: str = "Graph") -> Drawing:
    detail = drawable(subject, detail or Detail())
    return laid_out(subject, detail, diagram(subject, detail), title, drawing_name(subject, detail))


def drawable(subject: Subject, detail: Detail) -> Detail:
    return replace(detail, flat=False) if detail.flat and is_huge(subject.graph) else detail


def drawing_name(subject: Subject, detail: Detail) -> str:
    """A file name that says what is drawn, such as `resnet50-lowered-around-operation-12`."""
    plan, words = subject.plan, [subject.graph.name]
    if plan:
        words = [plan.model.name, *[name for name, graph in stages(plan).items() if graph is subject.graph][-1:]]
    if detail.around and touching(subject.graph, detail.around):
        words += ["around", "tensor" if detail.around[0] == "%" else "operation", detail.around[1:]]
    if (levels := levels_of(subject, detail)) and (level := levels.find(detail.inside)) is not levels.tree.root:
        words.append(level.path if level.is_module else level.title)
    if detail.constants:
        words.append("constants")
    if detail.partitions and subject.placed:
        words.append("partitions")
    return re.sub(r"\W+", "-", " ".join(words)).strip("-")[-120:]


def laid_out(subject: Subject, detail: Detail, drawn: Diagram, title: str, file_name: str) -> Drawing:
    placed, levels = geometry(drawn), levels_of(subject, detail)
    place = place_of(subject, levels, levels.find(detail.inside)) if levels else None
    shapes = [_shape(subject, levels, *boxed) for boxed in zip(drawn.boxes, placed.boxes, strict=True)]
    arrows = [Arrow(key, *ends, curve) for (ends, key), curve in zip(drawn.arrows.items(), placed.arrows, strict=True)]
    for number, arrow in enumerate(arrows):
        operand, ends = operand_in(arrow.key), (drawn.boxes[arrow.source], drawn.boxes[arrow.target])
        if operand is not None and any(box.group for box in ends) and all(box.key[0] != "%" for box in ends):
            arrow.label = text.extents(subject.graph.operands[operand])
        arrow.is_cyclic = number in placed.cyclic or None
    framed = zip(drawn.frames, placed.frames, strict=False)  # a rough layout has no frames
    frames = [_frame(subject, groups[-1], rectangle, place) for groups, rectangle in framed]
    members = {index for box in drawn.boxes for index in box.members}
    legend = {subject.owner(index): subject.color(index) for index in sorted(members) if subject.owner(index)}
    on_path = subject.critical_path
    critical = [box.key for box in drawn.boxes if not on_path.isdisjoint(box.members)]
    caption = ROUGH if placed.rough else drawn.note
    return Drawing(title, caption, shapes, arrows, frames, legend, critical, file_name, place)


def _shape(subject: Subject, levels: Levels | None, box: Box, rectangle: Rectangle) -> Shape:
    graph, plan = subject.graph, subject.placed
    marks = {"stack": box.is_stack, "odd": box.odd, "outside": box.outside}
    shape = Shape(box.key, box.kind, *rectangle, box.lines, box.color, text.shortened(box.name, 400))
    shape.marks = [name for name, is_set in marks.items() if is_set]
    if (operand := operand_in(box.key)) is not None:
        shape.members = list(map(str, box.tensors))
        return replace(shape, step=plan.memory.lifespans.get(operand, (-1,))[0] if plan else -1)
    if levels and box.group:
        shape.opens, shape.shares = levels.entry(box.group).key, box.shares
        shape.members = list(map(str, box.members))
    written = (graph.operands[index].nbytes for member in box.members for index in graph.operations[member].writes)
    return replace(
        shape,
        us=round(sum(plan.timeline[member].us for member in box.members), 2) if plan else 0,
        nbytes=max(written, default=0),
        step=min((plan.lowered.positions[member] for member in box.members), default=-1) if plan else -1,
    )


def _frame(subject: Subject, group: Group, rectangle: Rectangle, place: Place | None) -> Shape:
    """A double click on the frame of the whole level closes it."""
    facts = [duration(subject.placed.totals[group].us) if subject.placed else "", group.class_name]
    lines = [text.shortened(group.title, 40), text.shortened(" · ".join(filter(None, facts)), 60)]
    color = group_color(subject, group) if group.kind is GroupKind.PARTITION else NEUTRAL
    back = place.back if place and place.level == group.key else None
    return Shape(group.key, "frame", *rectangle, lines, color, group.path, opens=back)


def all_levels(subject: Subject, draw: Callable[[Detail], Drawing], detail: Detail) -> dict[str, Drawing]:
    """Every drawing that opening boxes can reach, by its level. They are for a file, which cannot run Graphviz."""
    levels = levels_of(subject, detail)
    return {key: draw(replace(detail, inside=key)) for key in ([x.key for x in levels] if levels else [detail.inside])}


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
