"""Two plans, or two runs, side by side."""

from collections.abc import Callable, Iterator, Sequence

from engine.common.quantities import duration, size
from engine.ir import OperationIndex
from engine.plan.plan import Plan
from engine.reasons import compare_plans
from engine.reasons.comparison import Crossing
from engine.runtime.trace import Trace
from engine.views.parts.charts import LANE_GAP, Bar, Chart, time_sources
from engine.views.parts.colors import backend_color
from engine.views.parts.runs import Run
from engine.views.parts.sheets import Block, Cell, Row, Sheet, muted
from engine.views.parts.spread import MEANING
from engine.views.parts.subject import Subject
from engine.views.parts.text import signed

MOST_CHANGES = 15


def plans_sheet(before: Plan, after: Plan) -> Sheet:
    found = compare_plans(before, after)
    totals = [
        _change("predicted time", *found.predicted_us, duration),
        _change("Permutes", *found.permutes, "{:,}".format),
        _change("bytes permuted", *found.transfer_bytes, size),
        _change("partitions", *found.partitions, "{:,}".format),
        *(_change(f"{name} arena", *pair, size) for name, pair in found.arena_bytes.items()),
        Row([muted("times are"), muted(time_sources(before)), muted(time_sources(after)), ""]),
    ]
    moves = [
        Row([key := f"@{move.operation.index}", move.operation.type, _backend(move.before), _backend(move.after)], key)
        for move in found.moved
    ]
    blocks = [
        Block(paragraphs=[found.sentence], columns=["", ">before", ">after", ">change"], rows=totals),
        Block("Operations that moved", columns=["", "in the file", "from", "to"], rows=moves),
        _crossings("Permutes gained", found.permutes_gained),
        _crossings("Permutes lost", found.permutes_lost),
    ]
    return Sheet("Differences", blocks)


def runs_sheet(before: Run, after: Run) -> Sheet:
    """The totals, and the units whose time changed most."""
    was, now = _unit_times(before), _unit_times(after)
    changed = sorted(was.keys() & now.keys(), key=lambda index: -abs(now[index] - was[index]))[:MOST_CHANGES]
    label = after.plan.lowered.label
    rows = [_change(f"{index} {label(index)}", was[index], now[index], duration, str(index)) for index in changed]
    caveat = "Host kernels stood in for a chip that is not here: the totals are the host's, and its units are left out."
    columns = ["", ">before", ">after", ">change"]
    total = _change("whole run", before.trace.total_us, after.trace.total_us, duration)
    spreads = f"The warm runs took {before.latency} before and {after.latency} after ({MEANING})."
    blocks = [
        Block(paragraphs=[spreads] + [caveat] * (before.emulated or after.emulated), columns=columns, rows=[total]),
        Block("The largest changes", columns=columns, rows=rows),
    ]
    return Sheet("Measured", blocks)


def timelines_chart(before: Plan, after: Plan, traces: tuple[Trace, Trace] | None = None) -> Chart:
    """Both on one axis: predicted, or as they ran."""
    lanes: list[str] = []
    bars = []
    for side, plan, trace in zip(("before", "after"), (before, after), traces or (None, None), strict=True):
        subject = Subject.of(plan)
        for index, start, end, source in sorted(_spans(plan, trace), key=lambda span: subject.owner(span[0])):
            lane, label = f"{side}: {subject.owner(index)}", subject.label(index)
            lanes += [lane] * (lane not in lanes)
            low, tip = lanes.index(lane), f"{index} {label}\n{duration(end - start)}, {source}"
            # The inspector is about the later plan, where an earlier Permute's index means something else.
            key = "" if plan is not after and subject.is_permute(index) else str(index)
            bars.append(Bar(key, start, end, low + LANE_GAP, low + 1 - LANE_GAP, subject.color(index), label, tip))
    return Chart("Timelines", "as they ran" if traces else "predicted", "us", "lanes", bars, lanes)


def _spans(plan: Plan, trace: Trace | None) -> Iterator[tuple[OperationIndex, float, float, str]]:
    if trace is None:
        yield from ((index, span.start_us, span.end_us, span.source) for index, span in plan.timeline.items())
    for event in trace.events if trace else ():
        yield event.operation, event.start_us, event.end_us, "emulated on the host" if event.emulated else "measured"


def _unit_times(run: Run) -> dict[OperationIndex, float]:
    events = (event for event in run.trace.events if not event.emulated)
    return {event.operation: event.us for event in events if event.operation in run.plan.lowered.units}


def _change(what: str, before: float, after: float, write: Callable[[float], str], key: str | None = None) -> Row:
    change = Cell(signed(after - before, write), tone="good" if after < before else "bad")
    return Row([what, write(before), write(after), muted("none") if write(before) == write(after) else change], key)


def _backend(name: str) -> Cell:
    return Cell(name, color=backend_color(name))


def _crossings(title: str, crossings: Sequence[Crossing]) -> Block:
    rows = [
        Row(
            [str(c.operand), _backend(c.source), _backend(c.destination), size(c.nbytes), duration(c.us)],
            str(c.operand),
        )
        for c in crossings
    ]
    return Block(title, columns=["tensor", "from", "to", ">bytes", ">predicted"], rows=rows)
