"""What the linked viewer draws, as JSON, and the viewer's own script and style.

A scene is columns of slots, and a slot shows one of its panels at a time. The inspector stands to their right.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from engine.ir import Graph
from engine.runtime.plan import Plan
from engine.runtime.reasons import Advice, critical_path
from engine.runtime.trace import Trace
from engine.views import text
from engine.views.charts import Chart, arena_chart, lifespan_chart, timeline_charts
from engine.views.diagram import Box, Detail, diagram
from engine.views.findings import finding_sheets
from engine.views.layout import Point, Rectangle, geometry
from engine.views.sheets import Action, Sheet
from engine.views.subject import Subject, operand_in

SCRIPTS = ("dom.js", "sheet.js", "chart.js", "graph.js", "minimap.js", "toolbar.js", "viewer.js")
FITTED = 0  # the height of a slot of sheets that takes just what it needs
ROUGH = "Graphviz ran out of time, so the operations just stand in rows."


class Shape(NamedTuple):
    key: str
    kind: str
    rectangle: Rectangle
    lines: Sequence[str]
    color: str
    name: str
    us: float = 0
    nbytes: int = 0
    step: int = -1
    members: Sequence[str] = ()  # of a collapsed group


@dataclass
class Drawing:
    title: str
    caption: str
    shapes: list[Shape]
    arrows: list[tuple[str, int, int, list[Point]]]  # the tensor's key, the two shapes, the curve
    frames: list[tuple[str, str, str, Rectangle]]  # key, title, colour
    legend: dict[str, str]
    critical: list[str]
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
class Scene:
    name: str  # scenes of one name share their zoom
    columns: Sequence[Column]
    searchable: list[tuple[str, str, str]] = field(default_factory=list)  # key, what it is, its name
    steps: list[str] = field(default_factory=list)


def scene_of(subject: Subject, columns: Sequence[Column], stepping: bool = True) -> Scene:
    """`stepping` offers to step through the run, where the graph is a plan's lowered one."""
    graph, plan = subject.graph, subject.plan
    steps = list(map(str, graph.operations)) if stepping and plan and graph is plan.graph else []
    model = plan.model if plan else graph
    return Scene(f"{model.name} {model.digest}", columns, _searchable(subject, model), steps)


def _searchable(subject: Subject, model: Graph) -> list[tuple[str, str, str]]:
    """What is drawn, and what the file has that was fused or folded away."""
    graph = subject.graph
    operations = {index: (subject.label(index), found.name) for index, found in graph.operations.items()}
    operands = {index: (text.extents(found), subject.operand_name(index)) for index, found in graph.operands.items()}
    for index, operation in model.operations.items():
        operations.setdefault(index, (operation.type, operation.name))
    for number, operand in model.operands.items():
        if number not in operands:
            operands[number] = (text.extents(operand), operand.name)
    return [(str(index), *words) for found in (operations, operands) for index, words in found.items()]


def overview(plan: Plan, graph: Drawing, advice: Sequence[Advice] | str, charts: Sequence[Slot] = ()) -> list[Column]:
    """Every view of a plan at once. `charts` are its `chart_slots`, for a caller that keeps them or has a run."""
    slots = [Slot(finding_sheets(plan, advice), 2.1), *(charts or chart_slots(plan))]
    return [Column([Slot([graph])], 1), Column(slots, 1.35)]


def chart_slots(plan: Plan, trace: Trace | None = None) -> list[Slot]:
    arenas = sorted(plan.memory.arenas, key=lambda arena: -arena.nbytes)
    timelines = timeline_charts(plan, trace)
    return [
        Slot(timelines, 0.6 + 0.16 * len(timelines[0].lanes)),
        Slot([lifespan_chart(plan)], 0.9),
        Slot([arena_chart(plan, arena) for arena in arenas], 1.3),
    ]


def drawing(subject: Subject, detail: Detail | None = None, title: str = "Graph") -> Drawing:
    drawn = diagram(subject, detail)
    placed = geometry(drawn)
    shapes = [_shape(subject, box, rectangle) for box, rectangle in zip(drawn.boxes, placed.boxes, strict=True)]
    arrows = [(key, *ends, curve) for (ends, key), curve in zip(drawn.arrows.items(), placed.arrows, strict=True)]
    groups = (group for group, _ in drawn.frames)
    frames = [(group.key, group.title, group.color, at) for group, at in zip(groups, placed.frames, strict=False)]
    legend = {subject.owner(index): subject.color(index) for index in subject.graph.operations if subject.owner(index)}
    critical = list(map(str, critical_path(subject.placed))) if subject.placed else []
    return Drawing(title, ROUGH if placed.rough else drawn.note, shapes, arrows, frames, legend, critical)


def _shape(subject: Subject, box: Box, rectangle: Rectangle) -> Shape:
    graph, plan = subject.graph, subject.placed
    shape = Shape(box.key, box.kind, rectangle, box.lines, box.color, text.shortened(box.name, 80))
    if (operand := operand_in(box.key)) is not None:
        return shape._replace(step=plan.memory.lifespans.get(operand, (-1,))[0] if plan else -1)
    written = (graph.operands[index].nbytes for member in box.members for index in graph.operations[member].writes)
    return shape._replace(
        us=round(sum(plan.timeline[member].us for member in box.members), 2) if plan else 0,
        nbytes=max(written, default=0),
        step=plan.lowered.positions[box.members[0]] if plan else -1,
        members=list(map(str, box.members)) if box.kind == "group" else (),
    )


def to_json(value: object, offer: Callable[[Action], int] | None = None) -> str:
    """`offer` gives each action the number that the viewer sends back. Without it there are no buttons."""

    def plain(found: Any) -> object:
        if isinstance(found, Action):
            return offer(found) if offer else False
        if is_dataclass(found):
            return {name: member for name, member in vars(found).items() if member is not None}
        return found.item()  # a NumPy scalar

    # With no "<" in it, the text can stand inside a <script> element.
    return json.dumps(value, default=plain, separators=(",", ":")).replace("<", "\\u003c")


@cache
def viewer_script() -> str:
    """It defines the class `Viewer`; viewer/viewer.js says how to use it."""
    return "\n".join(map(_asset, SCRIPTS))


@cache
def viewer_style() -> str:
    return _asset("viewer.css")


def _asset(name: str) -> str:
    return (Path(__file__).with_name("viewer") / name).read_text(encoding="utf-8")
