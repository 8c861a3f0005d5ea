"""Charts as rectangles, which both the viewer and Plotly draw; and the timeline as one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.compiler.simulation import Span
from engine.ir import PERMUTE, OperationIndex
from engine.runtime.trace import Event, Trace
from engine.views.parts import text
from engine.views.parts.colors import NEUTRAL
from engine.views.parts.flame import ModuleSpan, module_spans
from engine.views.parts.subject import Subject

LANE_GAP = 0.12


@dataclass
class Bar:
    key: str
    left: float
    right: float
    low: float
    high: float
    color: str
    label: str
    tip: str
    inner: bool = False  # drawn dashed: a view inside its source, or a scheduler's rejected choice
    name: str | None = None  # follows the label where there is room
    short: str | None = None  # stands for the label where there is none


@dataclass
class Rule:
    at: float
    label: str


@dataclass
class Chart:
    title: str
    caption: str
    x_unit: str  # "us", "step" or "number"
    y_unit: str  # "bytes" or "marks", which grow upwards; or "lanes" or "rows", which go downwards
    bars: list[Bar]
    lanes: list[str] = field(default_factory=list)
    levels: list[Rule] = field(default_factory=list)  # horizontal lines
    moments: list[Rule] = field(default_factory=list)  # vertical lines
    curve: Sequence[tuple[int, float]] = field(default_factory=list)  # the points (x, y) of a staircase
    ceiling: float = 0  # the y axis goes at least this high
    marks: list[Rule] = field(default_factory=list)  # the labels of a y axis in "marks"
    kind: str = "chart"


def in_lane(lane: int) -> tuple[float, float]:
    """The `low` and `high` of a bar in this lane or row."""
    return lane + LANE_GAP, lane + 1 - LANE_GAP


def time_bar(subject: Subject, index: OperationIndex, span: Span | Event, lane: int) -> Bar:
    """An operation's bar on a timeline, from its predicted span or from its event in a run."""
    label, source = subject.label(index), event_source(span) if isinstance(span, Event) else span.source
    module = f" in {text.shortened(path, 80)}" if (path := subject.tree.paths[index]) else ""
    tip = f"{index} {label}{module}\n{duration(span.us)}, {source}"
    start, end = round(span.start_us, 2), round(span.end_us, 2)
    return Bar(str(index), start, end, *in_lane(lane), subject.color(index), label, tip)


def timeline_chart(plan: Blueprint, trace: Trace | None = None) -> Chart:
    """Rows of modules, then a lane for each backend and one for the Permutes. A trace adds the run's under each."""
    modules = list(module_spans(plan))
    rows = 1 + max((span.row for span in modules), default=-1)
    subject, events = Subject.of(plan), trace.events if trace else ()
    owners = sorted({subject.owner(index) for index in plan.timeline}, key=lambda name: (name == PERMUTE, name))
    # The time that the host takes to emulate a chip must not be labelled as that chip's measured time.
    emulated = {subject.owner(event.operation) for event in events if event.emulated}
    run_lane = {owner: f"{owner} {'emulated' if owner in emulated else 'measured'}" for owner in owners}
    lanes = [lane for owner in owners for lane in ((f"{owner} predicted", run_lane[owner]) if trace else (owner,))]
    lane_of = {index: rows + owners.index(subject.owner(index)) * (2 if trace else 1) for index in plan.timeline}
    bars = [time_bar(subject, index, span, lane_of[index]) for index, span in plan.timeline.items()]
    bars += [time_bar(subject, event.operation, event, lane_of[event.operation] + 1) for event in events]
    caption = f"predicted from {time_sources(plan)} times"
    if trace:
        caption += ", beside the last run"
    if modules:
        bars += [_module_bar(plan, span) for span in modules]
        lanes = [f"modules{' predicted' if trace else ''}", *[""] * (rows - 1), *lanes]
    return Chart("Timeline", caption, "us", "lanes", bars, lanes)


def _module_bar(plan: Blueprint, span: ModuleSpan) -> Bar:
    module = span.module
    tip = f"{text.shortened(module.path, 80)}\n{duration(plan.totals[module].us)} in all"
    start, end = round(span.start_us, 2), round(span.end_us, 2)
    number = re.search(r"\d+$", module.title) if module.is_module else None
    label, short = text.shortened(module.title, 28), number[0] if number else None
    return Bar(module.key, start, end, *in_lane(span.row), NEUTRAL, label, tip, short=short)


def timeline_charts(plan: Blueprint, trace: Trace | None) -> list[Chart]:
    """An emulated run is so slow that it would dwarf the prediction, so the prediction also gets its own chart."""
    chart = timeline_chart(plan, trace)
    if trace and any(event.emulated for event in trace.events):
        return [timeline_chart(plan), replace(chart, title="Emulated run")]
    return [chart]


def event_source(event: Event) -> str:
    return "emulated on the host" if event.emulated else "measured"


def time_sources(plan: Blueprint) -> str:
    return text.sources(span.source for span in plan.timeline.values()) or "no"
