"""The timeline, the lifespans and the arenas as rectangles, which the viewer and Plotly both draw."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from engine.common.quantities import duration, size
from engine.compiler.arenas.allocation import Arena
from engine.ir import PERMUTE, OperandIndex, OperationIndex
from engine.memory import Allocation, live_bytes, peak
from engine.plan.plan import Plan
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
    inner: bool = False  # a view, drawn inside its source


@dataclass
class Rule:
    at: float
    label: str


@dataclass
class Chart:
    title: str
    caption: str
    x_unit: str  # "us", "step" or "number"
    y_unit: str  # "bytes", which grow upwards; or "lanes" or "rows", which go downwards
    bars: list[Bar]
    lanes: list[str] = field(default_factory=list)
    levels: list[Rule] = field(default_factory=list)  # horizontal lines
    moments: list[Rule] = field(default_factory=list)  # vertical lines
    curve: list[tuple[int, int]] = field(default_factory=list)  # the points (x, y) of a staircase
    ceiling: float = 0  # the least that the y axis reaches
    kind: str = "chart"


def timeline_chart(plan: Plan, trace: Trace | None = None) -> Chart:
    """A lane a backend and one for the Permutes. A run's lanes stand beside the predicted ones."""
    subject = Subject.of(plan)
    owners = sorted({subject.owner(index) for index in plan.timeline}, key=lambda name: (name == PERMUTE, name))
    # What the host did in place of an absent chip is not that chip's time.
    emulated = {subject.owner(event.operation) for event in trace.events if event.emulated} if trace else set()
    run_lane = {owner: f"{owner} {'emulated' if owner in emulated else 'measured'}" for owner in owners}
    lanes = [lane for owner in owners for lane in ((f"{owner} predicted", run_lane[owner]) if trace else (owner,))]
    lane_of = {owner: position * (2 if trace else 1) for position, owner in enumerate(owners)}

    def bar(index: OperationIndex, start: float, end: float, below: int, source: str) -> Bar:
        lane, label = lane_of[subject.owner(index)] + below, subject.label(index)
        tip = f"{index} {label}\n{duration(end - start)}, {source}"
        span = round(start, 2), round(end, 2)
        return Bar(str(index), *span, lane + LANE_GAP, lane + 1 - LANE_GAP, subject.color(index), label, tip)

    bars = [bar(index, span.start_us, span.end_us, 0, span.source) for index, span in plan.timeline.items()]
    for event in trace.events if trace else ():
        bars.append(bar(event.operation, event.start_us, event.end_us, 1, event_source(event)))
    caption = f"predicted from {time_sources(plan)} times" + ", beside the last run" * bool(trace)
    return Chart("Timeline", caption, "us", "lanes", bars, lanes)


def timeline_charts(plan: Plan, trace: Trace | None) -> list[Chart]:
    """The host stands in for a chip so slowly that such a run would dwarf the prediction, so that comes alone first."""
    chart = timeline_chart(plan, trace)
    if trace and any(event.emulated for event in trace.events):
        return [timeline_chart(plan), replace(chart, title="Emulated run")]
    return [chart]


def event_source(event: Event) -> str:
    return "emulated on the host" if event.emulated else "measured"


def time_sources(plan: Plan) -> str:
    return text.sources(span.source for span in plan.timeline.values()) or "no"


def lifespan_chart(plan: Plan) -> Chart:
    """A row a tensor, in order of birth."""
    spans = sorted(plan.memory.lifespans.items(), key=lambda item: item[1])
    bars = [
        _tensor_bar(plan, index, lower, upper, row + LANE_GAP, row + 1 - LANE_GAP)
        for row, (index, (lower, upper)) in enumerate(spans)
    ]
    return Chart("Lifespans", "each tensor, from its def to its last use", "step", "rows", bars)


def arena_chart(plan: Plan, arena: Arena) -> Chart:
    """Offset against time, with the live bytes, their peak, which is the bound, and the budget."""
    name, allocation = arena.memory.name, arena.allocation
    levels = [Rule(allocation.lower_bound, f"lower bound {size(allocation.lower_bound)}")]
    if arena.nbytes > allocation.lower_bound:
        levels.append(Rule(arena.nbytes, f"arena {size(arena.nbytes)}"))
    budget = arena.budget
    caption = f"{text.exact_size(arena.nbytes)}, {verdict(allocation)}"
    if budget is not None and budget <= 3 * arena.nbytes:  # a far larger one would flatten the picture
        levels.append(Rule(budget, f"budget {size(budget)}"))
    elif budget is not None and (arena.memory.owner.emulated or name in plan.options.budgets):
        caption += f"; budget {size(budget)}"
    return Chart(
        f"{name} arena",
        caption,
        "step",
        "bytes",
        list(_arena_bars(plan, arena)),
        levels=levels,
        moments=[Rule(peak(arena.problem, allocation.alignment).step + 0.5, "peak")] if arena.buffers else [],
        curve=live_bytes(arena.problem, allocation.alignment),
    )


def verdict(allocation: Allocation) -> str:
    return "proven smallest" if allocation.optimal else f"{allocation.excess:.1%} over the lower bound"


def _arena_bars(plan: Plan, arena: Arena) -> Iterator[Bar]:
    for buffer in arena.buffers:
        source, *views = buffer.operands
        yield _tensor_bar(plan, source, buffer.lower, buffer.upper, buffer.offset, buffer.offset + buffer.size)
        for view in views:
            low = buffer.offset + buffer.operands[view]
            bar = _tensor_bar(plan, view, *plan.memory.lifespans[view], low, low + plan.graph.operands[view].nbytes)
            yield replace(bar, inner=True, tip=f"{bar.tip}\na view inside {source}")


def _tensor_bar(plan: Plan, index: OperandIndex, lower: int, upper: int, low: float, high: float) -> Bar:
    operand, home = plan.graph.operands[index], plan.lowered.homes[index].name
    tip = f"{index} {text.shortened(operand.name, 48)}\n{text.extents(operand)}, {size(operand.nbytes)} on {home}"
    return Bar(str(index), lower, upper, low, high, backend_color(home), str(index), tip)
