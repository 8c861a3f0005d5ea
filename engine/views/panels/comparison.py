"""Two plans, or two runs, side by side."""

from collections.abc import Callable, Sequence

from engine.common.quantities import duration, size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.reasons import compare_plans
from engine.reasons.comparison import Crossing
from engine.runtime.trace import Trace
from engine.views.parts.charts import Chart, time_bar, time_sources
from engine.views.parts.runs import Run
from engine.views.parts.sheets import Cell, Row, Sheet, SheetPart, backend_cell, muted
from engine.views.parts.spread import MEANING
from engine.views.parts.subject import Subject
from engine.views.parts.text import signed

MOST_CHANGES = 15
CHANGE_COLUMNS = ("", ">before", ">after", ">change")


def plans_sheet(before: Blueprint, after: Blueprint) -> Sheet:
    comparison = compare_plans(before, after)
    totals = [
        _change("predicted time", *comparison.predicted_us, duration),
        _change("Permutes", *comparison.permutes, "{:,}".format),
        _change("bytes permuted", *comparison.transfer_bytes, size),
        _change("partitions", *comparison.partitions, "{:,}".format),
        *(_change(f"{name} arena", *pair, size) for name, pair in comparison.arena_bytes.items()),
        Row([muted("times are"), muted(time_sources(before)), muted(time_sources(after)), ""]),
    ]
    moves = []
    for move in comparison.moved:
        key = f"@{move.operation.index}"
        moves.append(Row([key, move.operation.type, backend_cell(move.before), backend_cell(move.after)], key))
    blocks = [
        SheetPart(paragraphs=[comparison.sentence], columns=CHANGE_COLUMNS, rows=totals),
        SheetPart("Operations that moved", columns=["", "in the file", "from", "to"], rows=moves),
        _crossings("Permutes gained", comparison.permutes_gained),
        _crossings("Permutes lost", comparison.permutes_lost),
    ]
    return Sheet("Differences", blocks)


def runs_sheet(before: Run, after: Run) -> Sheet:
    """Compares the total times, and lists the units whose time changed most."""
    was, now = _unit_times(before), _unit_times(after)
    changed = sorted(was.keys() & now.keys(), key=lambda index: -abs(now[index] - was[index]))[:MOST_CHANGES]
    label = after.plan.lowered.label
    rows = [_change(f"{index} {label(index)}", was[index], now[index], duration, str(index)) for index in changed]
    caveat = "The host emulated a chip. The totals are the host's times, and the chip's units are not listed."
    total = _change("whole run", before.trace.total_us, after.trace.total_us, duration)
    notes = [f"The warm runs took {before.latency} before and {after.latency} after ({MEANING})."]
    if before.emulated or after.emulated:
        notes.append(caveat)
    whole_run = SheetPart("", notes, CHANGE_COLUMNS, [total])
    return Sheet("Measured", [whole_run, SheetPart("The largest changes", columns=CHANGE_COLUMNS, rows=rows)])


def timelines_chart(before: Blueprint, after: Blueprint, traces: tuple[Trace, Trace] | None = None) -> Chart:
    """Both timelines on one axis. They show the traces if there are any, and otherwise the predictions."""
    lanes: dict[str, int] = {}
    bars = []
    for side, plan, trace in zip(("before", "after"), (before, after), traces or (None, None), strict=True):
        subject = Subject.of(plan)
        spans = {event.operation: event for event in trace.events} if trace else plan.timeline
        for index in sorted(spans, key=subject.owner):
            lane = lanes.setdefault(f"{side}: {subject.owner(index)}", len(lanes))
            bars.append(bar := time_bar(subject, index, spans[index], lane))
            if plan is not after and subject.is_permute(index):
                bar.key = ""  # the inspector shows the later plan, where this index means something else
    return Chart("Timelines", "as they ran" if traces else "predicted", "us", "lanes", bars, list(lanes))


def _unit_times(run: Run) -> dict[OperationIndex, float]:
    events = (event for event in run.trace.events if not event.emulated)
    return {event.operation: event.us for event in events if event.operation in run.plan.lowered.units}


def _change(what: str, before: float, after: float, write: Callable[[float], str], key: str | None = None) -> Row:
    change = Cell(signed(after - before, write), tone="good" if after < before else "bad")
    return Row([what, write(before), write(after), muted("none") if write(before) == write(after) else change], key)


def _crossings(title: str, crossings: Sequence[Crossing]) -> SheetPart:
    rows = []
    for crossing in crossings:
        key, ends = str(crossing.operand), map(backend_cell, (crossing.source, crossing.destination))
        rows.append(Row([key, *ends, size(crossing.nbytes), duration(crossing.us)], key))
    return SheetPart(title, columns=["tensor", "from", "to", ">bytes", ">predicted"], rows=rows)
