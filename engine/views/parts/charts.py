"""The timeline, the lifespans and the arenas as rectangles, which both the viewer and Plotly draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from engine.common.quantities import duration, size
from engine.compiler.arenas.allocation import Arena
from engine.compiler.blueprint import Blueprint
from engine.compiler.simulation import Span
from engine.ir import PERMUTE, OperandIndex, OperationIndex
from engine.memory import Allocation, Buffer, live_bytes, peak
from engine.reasons import outside_arenas
from engine.runtime.trace import Event, Trace
from engine.views.parts import text
from engine.views.parts.colors import backend_color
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
    tip = f"{index} {label}\n{duration(span.us)}, {source}"
    start, end = round(span.start_us, 2), round(span.end_us, 2)
    return Bar(str(index), start, end, *in_lane(lane), subject.color(index), label, tip)


def timeline_chart(plan: Blueprint, trace: Trace | None = None) -> Chart:
    """One lane for each backend and one for the Permutes. A trace adds a lane for the run under each of them."""
    subject, events = Subject.of(plan), trace.events if trace else ()
    owners = sorted({subject.owner(index) for index in plan.timeline}, key=lambda name: (name == PERMUTE, name))
    # The time that the host takes to emulate a chip must not be labelled as that chip's measured time.
    emulated = {subject.owner(event.operation) for event in events if event.emulated}
    run_lane = {owner: f"{owner} {'emulated' if owner in emulated else 'measured'}" for owner in owners}
    lanes = [lane for owner in owners for lane in ((f"{owner} predicted", run_lane[owner]) if trace else (owner,))]
    lane_of = {index: owners.index(subject.owner(index)) * (2 if trace else 1) for index in plan.timeline}
    bars = [time_bar(subject, index, span, lane_of[index]) for index, span in plan.timeline.items()]
    bars += [time_bar(subject, event.operation, event, lane_of[event.operation] + 1) for event in events]
    caption = f"predicted from {time_sources(plan)} times"
    if trace:
        caption += ", beside the last run"
    return Chart("Timeline", caption, "us", "lanes", bars, lanes)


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


def lifespan_chart(plan: Blueprint) -> Chart:
    """One row for each tensor, sorted by the step that writes it. The viewer reuses rows if they do not all fit."""
    spans = sorted(plan.memory.lifespans.items(), key=lambda item: item[1])
    bars = [_tensor_bar(plan, index, *span, *in_lane(row)) for row, (index, span) in enumerate(spans)]
    return Chart("Lifespans", "each tensor, from its def to its last use", "step", "rows", bars)


def allocation_chart(title: str, buffers: Sequence[Buffer], allocation: Allocation, bars: list[Bar]) -> Chart:
    """Offset against step, with lines for the live bytes, their peak and the arena's size."""
    levels = [Rule(allocation.lower_bound, f"lower bound {size(allocation.lower_bound)}")]
    if allocation.size > allocation.lower_bound:
        levels.append(Rule(allocation.size, f"arena {size(allocation.size)}"))
    caption = f"{text.exact_size(allocation.size)}, {verdict(allocation)}"
    moments = [Rule(peak(buffers, allocation.alignment).step + 0.5, "peak")] if buffers else []
    curve = live_bytes(buffers, allocation.alignment)
    return Chart(title, caption, "step", "bytes", bars, levels=levels, moments=moments, curve=curve)


def arena_chart(plan: Blueprint, arena: Arena) -> Chart:
    name, budget = arena.memory.name, arena.budget
    chart = allocation_chart(f"{name} arena", arena.problem, arena.allocation, list(_arena_bars(plan, arena)))
    if arena.backend.on_host and (outside := outside_arenas(plan)):
        chart.caption += f", without {outside}"
    if budget is not None and budget <= 3 * arena.nbytes:  # a line far above the bars would flatten them
        chart.levels.append(Rule(budget, f"budget {size(budget)}"))
    elif budget is not None and (arena.memory.owner.emulated or name in plan.options.budgets):
        chart.caption += f"; budget {size(budget)}"
    return chart


def verdict(allocation: Allocation) -> str:
    return "proven smallest" if allocation.optimal else f"{allocation.excess:.1%} over the lower bound"


def _arena_bars(plan: Blueprint, arena: Arena) -> Iterator[Bar]:
    for buffer in arena.buffers:
        source, *views = buffer.operands
        yield _tensor_bar(plan, source, buffer.lower, buffer.upper, buffer.offset, buffer.offset + buffer.size)
        for view in views:
            low = buffer.offset + buffer.operands[view]
            bar = _tensor_bar(plan, view, *plan.memory.lifespans[view], low, low + plan.graph.operands[view].nbytes)
            yield replace(bar, inner=True, tip=f"{bar.tip}\na view inside {source}")


def _tensor_bar(plan: Blueprint, index: OperandIndex, lower: int, upper: int, low: float, high: float) -> Bar:
    operand, home = plan.graph.operands[index], plan.lowered.homes[index].name
    tip = f"{index} {text.shortened(operand.name, 48)}\n{text.extents(operand)}, {size(operand.nbytes)} on {home}"
    name = text.shortened(operand.name, 24)
    return Bar(str(index), lower, upper, low, high, backend_color(home), str(index), tip, name=name)
