"""ExecTime on screen: a plan's times on each backend, a table's series, runs against predictions, and the roofline."""

from collections.abc import Sequence
from statistics import median

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from engine.backends import Backend
from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.measure.peaks import PeakRates
from engine.runtime.trace import Trace
from engine.timing import ExecTime, NoTime, Source, work
from engine.timing.keys import timing_key
from engine.views.panels.time_chart import all_on, refusals_of, time_on
from engine.views.parts.breakdown import module_of, with_totals
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.figures import DASHED, add_records, blank_figure
from engine.views.parts.sheets import Cell, Content, Row, Sheet, SheetPart, muted
from engine.views.parts.spread import MEANING, with_spread
from engine.views.parts.subject import Subject
from engine.views.parts.text import for_plotly, shortened

LOG_AXIS = {"type": "log", "minorloglabels": "complete"}
CURVE_POINTS = 48

Points = dict[OperationIndex, tuple[float, float]]


def unit_times_sheet(plan: Blueprint) -> Sheet:
    """Every unit's time on every backend, the slowest unit first."""
    names = list(plan.candidates.backends)
    columns = [f">{name}" for name in names]

    def cells(units: Sequence[OperationIndex], _share: float = 0) -> list[Content]:
        return [_time_cell(plan, units, name) for name in names]

    def row(index: OperationIndex) -> Row:
        name = [Cell(f"{index} {shortened(plan.lowered.label(index), 26)}"), muted(module_of(plan, index))]
        return Row([name, *cells([index])], str(index))

    times = {index: plan.timeline[index].us for index in plan.lowered.units}
    each = SheetPart(columns=["operation", *columns], rows=list(map(row, sorted(times, key=lambda i: -times[i]))))
    caption = f"slowest first; a dot marks the time that the plan uses; {MEANING}"
    return Sheet("Each operation on each backend", with_totals(plan, each, times, columns, cells), caption)


def _time_cell(plan: Blueprint, units: Sequence[OperationIndex], name: str) -> Content:
    time = time_on(plan, units, name)
    if not isinstance(time, str):
        color = backend_color(name) if all_on(plan, units, name) else None
        return [Cell(with_spread(time.us, time.spread_us), color=color, tone=color and "strong"), muted(time.source)]
    refusals = refusals_of(plan, units, name)
    return Cell(time, tone="bad", tip=refusals[0].reason) if refusals else muted(time)


def series_frame(times: ExecTime) -> pd.DataFrame:
    """Summarises the table, with one row for each operation and one column for each backend."""

    def known(backend: str, operation: str, quantized: bool) -> str:
        series = times.series(backend, operation, quantized=quantized)
        if isinstance(series, NoTime):
            return str(series)
        low, high = duration(min(series.times_us)), duration(max(series.times_us))
        span = f"{low} to {high} at {len(series.sizes)} sizes" if series.sizes[1:] else low
        return f"{span}, {Source.MEASURED if series.measured else Source.IMPORTED}"

    rows = [[series_name(*key), *(known(backend, *key) for backend in times.backends)] for key in series_keys(times)]
    return pd.DataFrame(rows, columns=["operation ", *times.backends])  # with a space, it cannot equal a backend's name


def series_keys(times: ExecTime) -> list[tuple[str, bool]]:
    return sorted({(key.operation, key.quantized) for key in times.keys})


def series_name(operation: str, quantized: bool) -> str:
    return f"{operation}, quantised" if quantized else operation


def series_figure(plan: Blueprint, operation: str, quantized: bool) -> go.Figure:
    """Time against size: the records, the line that interpolates them, and the sizes in this model."""
    times = plan.options.times
    figure = blank_figure("size: bytes read and written", "µs", height=440, showlegend=True)
    for backend in times.backends:
        series = times.series(backend, operation, quantized=quantized)
        color, name = backend_color(backend), for_plotly(backend)
        if isinstance(series, NoTime):  # only an entry in the legend
            marker = {"color": color, "symbol": "x"}
            figure.add_scatter(x=[None], y=[None], mode="markers", marker=marker, name=f"{name}: {series}")
            continue
        # A straight piece of the line is a curve on logarithmic axes, so it needs many points.
        between = np.geomspace(max(series.sizes[0] // 2, 1), max(series.sizes[-1] * 5 // 4, 1), CURVE_POINTS)
        sizes = sorted({*series.sizes, *map(round, between)})
        line, interpolated = {"color": color, "width": 1, "dash": "dot"}, [series.at(n).us for n in sizes]
        figure.add_scatter(x=sizes, y=interpolated, mode="lines", line=line, name=f"{name}, interpolated")
        records = [record for record in times if record.key == (backend, operation, quantized)]
        tips = [f"{for_plotly(shortened(r.signature, 90))}<br>{r.samples} samples" for r in records]
        add_records(figure, f"{backend}, {records[0].source}", records, tips)
    keys = map(timing_key, plan.lowered.units.values())
    if own := sorted({key.size for key in keys if (key.operation, key.quantized) == (operation, quantized)}):
        marker = {"color": NEUTRAL, "symbol": "triangle-up"}
        figure.add_scatter(
            x=own, y=[0] * len(own), yaxis="y2", mode="markers", marker=marker, name="this model's sizes"
        )
    ruler = {"overlaying": "y", "range": [-0.02, 1], "visible": False, "fixedrange": True}  # it has a zero
    return figure.update_layout(xaxis=LOG_AXIS, yaxis=LOG_AXIS, yaxis2=ruler)


def accuracy_figure(plan: Blueprint, trace: Trace) -> go.Figure:
    """Each operation's measured time against its prediction. Emulated operations are left out."""
    subject, events = Subject.of(plan), [event for event in trace.events if not event.emulated]
    figure = blank_figure("predicted, µs", "measured in the run, µs", height=400, showlegend=True)
    for owner in dict.fromkeys(subject.owner(event.operation) for event in events):
        own = [event for event in events if subject.owner(event.operation) == owner]
        points = {event.operation: (plan.timeline[event.operation].us, event.us) for event in own}
        _add_operations(figure, subject, owner, subject.color(own[0].operation), points)
    every = [us for event in events for us in (event.us, plan.timeline[event.operation].us) if us > 0]
    ends = [min(every, default=1), max(every, default=1)]
    figure.add_scatter(x=ends, y=ends, mode="lines", line=DASHED, name="as predicted")
    return figure.update_xaxes(LOG_AXIS).update_yaxes(LOG_AXIS)


def accuracy_sentence(plan: Blueprint, trace: Trace) -> str:
    errors = [abs(plan.timeline[e.operation].us / e.us - 1) for e in trace.events if e.us and not e.emulated]
    if not errors:
        return "Every step was emulated on the host, so there is nothing to compare."
    emulated = any(event.emulated for event in trace.events)
    left_out = " Steps that the host emulated are left out." if emulated else ""
    return (
        f"The median prediction error is {median(errors):.0%}. Timing every operation slows a run a little. "
        f"Press Measure to replace estimates with measured times.{left_out}"
    )


def roofline_figure(plan: Blueprint, backend: Backend, peak: PeakRates | None) -> go.Figure:
    """The achieved rate of each measured unit against its arithmetic intensity."""
    figure = blank_figure("FLOP per byte", "GFLOP/s", height=400, showlegend=True)
    achieved = achieved_frame(plan, backend).query("gflops > 0 and gbps > 0")
    points = {OperationIndex(row.operation): (row.gflops / row.gbps, row.gflops) for row in achieved.itertuples()}
    _add_operations(figure, Subject.of(plan), backend.name, backend_color(backend.name), points)
    for name, gbps in (("memory", peak.memory_gbps), ("cache", peak.cache_gbps)) if peak else ():
        assert peak
        x = np.array(sorted([0.03, peak.gflops / gbps, max([300, *(intensity for intensity, _ in points.values())])]))
        label = f"{name} roof: {gbps:.0f} GB/s, {peak.gflops:.0f} GFLOP/s, measured"
        line = DASHED if name == "cache" else {"color": NEUTRAL, "width": 2}
        figure.add_scatter(x=x, y=np.minimum(x * gbps, peak.gflops), mode="lines", line=line, name=label)
    return figure.update_xaxes(LOG_AXIS).update_yaxes(LOG_AXIS)


def achieved_frame(plan: Blueprint, backend: Backend) -> pd.DataFrame:
    """Uses measured times only. A rate computed from an estimate would just repeat the estimate's assumption."""
    rows = []
    for index, unit in plan.lowered.units.items():
        time = plan.candidates.times[index].get(backend.name)
        if time and time.source is Source.MEASURED and time.us and index not in plan.memory.elided:
            done = work(unit)
            rows.append((int(index), unit.label, time.us, done.flops / time.us / 1000, done.nbytes / time.us / 1000))
    return pd.DataFrame(rows, columns=["operation", "type", "us", "gflops", "gbps"])


def _add_operations(figure: go.Figure, subject: Subject, name: str, color: str, points: Points) -> None:
    figure.add_scatter(
        x=[x for x, _ in points.values()],
        y=[y for _, y in points.values()],
        mode="markers",
        name=for_plotly(name),
        marker={"color": color, "size": 8, "opacity": 0.75},
        customdata=list(map(str, points)),
        hovertext=[for_plotly(f"{index} {subject.label(index)}") for index in points],
    )
