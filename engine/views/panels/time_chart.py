"""The ExecTime chart: each operation's time on each backend, side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import plotly.graph_objects as go

from engine.backends import Refusal
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.timing import NOT_IMPLEMENTED, Source
from engine.timing.time import Time
from engine.views.parts.breakdown import By, Line, breakdown, module_of
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.figures import blank_figure
from engine.views.parts.spread import with_spread
from engine.views.parts.text import for_plotly, shortened

PAGE = 40  # operations in one chart
BAR_PIXELS, LETTER_PIXELS = 17, 7
CHOSEN = "✓"
UNCHOSEN_OPACITY = 0.4  # the order is that of the chosen bars, so they must stand out
# Only a time that was taken on a device is solid.
PATTERNS = {
    Source.MEASURED: "",
    Source.IMPORTED: "",
    Source.INTERPOLATED: ".",
    Source.EXTRAPOLATED: "|",
    Source.CALIBRATED: ".",
    Source.VELA: "+",
    Source.DESCRIBED: "x",
    Source.ESTIMATED: "/",
    Source.FLOOR: "|",
    Source.STAND_IN: "\\",
    Source.UNKNOWN: "-",
}


@dataclass(frozen=True)
class _TimedOperation:
    """One line of a breakdown on one backend."""

    key: str
    backend: str
    row: float
    time: Time | None
    label: str
    tip: str
    chosen: bool = False


def unit_lines(plan: Blueprint, by: By, slowest_first: bool) -> list[Line]:
    times = {index: span.us for index, span in plan.timeline.items() if index in plan.lowered.units}
    return breakdown(plan, times, by, slowest_first)


def time_on(plan: Blueprint, units: Sequence[OperationIndex], backend: str) -> Time | str:
    """What these units take together on a backend, or else why it has no time for them all."""
    times = [time for index in units if (time := plan.candidates.times[index].get(backend))]
    if len(times) == len(units):
        spreads = [time.spread_us for time in times if time.spread_us is not None]
        return replace(sum(times[1:], times[0]), spread_us=sum(spreads) if spreads else None)
    refusals = refusals_of(plan, units, backend)
    if not refusals:
        return "not needed"
    if len(refusals) < len(units):
        return f"refuses {len(refusals):,} of {len(units):,}"
    if all(refusal.whole_type for refusal in refusals):
        return str(NOT_IMPLEMENTED)
    return "refuses these" if units[1:] else "refuses this one"


def refusals_of(plan: Blueprint, units: Sequence[OperationIndex], backend: str) -> list[Refusal]:
    return [refusal for index in units if (refusal := plan.candidates.refusals(index).get(backend))]


def all_on(plan: Blueprint, units: Sequence[OperationIndex], backend: str) -> bool:
    return all(plan.lowered.backends[index].name == backend for index in units)


def estimates_note(plan: Blueprint) -> str:
    """Says how many of the times are guesses that Measure would replace. It is empty if there are none."""
    times = [time for index in plan.lowered.units for time in plan.candidates.times[index].values()]
    guessed = sum(time.source in (Source.ESTIMATED, Source.INTERPOLATED) for time in times)
    if not guessed:
        return ""
    return f"{guessed:,} of these {len(times):,} times are estimated or interpolated, not measured."


def unit_times_figure(plan: Blueprint, lines: Sequence[Line], logarithmic: bool = False) -> go.Figure:
    """A group of bars for each line, with one bar for each backend."""
    backends = list(plan.candidates.backends)
    pitch = max(len(backends), 1.6) + 0.6  # a group is tall enough for its label's two lines
    entries = [
        _entry(plan, line, name, group * pitch + place)
        for group, line in enumerate(lines)
        for place, name in enumerate(backends)
    ]
    figure = blank_figure("µs", "", showlegend=True, barmode="overlay", dragmode=False)
    for name in backends:
        _add_bars(figure, name, [entry for entry in entries if entry.backend == name])
    _add_labels(figure, entries, logarithmic)
    for source in sorted({entry.time.source for entry in entries if entry.time}, key=list(Source).index):
        figure.add_bar(x=[None], y=[None], orientation="h", name=str(source), marker=_marker(NEUTRAL, [source]))
    names = [_axis_label(plan, line) for line in lines]
    middles = [group * pitch + (len(backends) - 1) / 2 for group in range(len(lines))]
    figure.update_yaxes(range=[len(lines) * pitch - 0.5, -1], tickvals=middles, ticktext=names, fixedrange=True)
    figure.update_yaxes(showgrid=False, zeroline=False)
    figure.update_xaxes(side="top", showgrid=True, type="log" if logarithmic else "linear", title_standoff=2)
    figure.update_xaxes(range=_range(entries, logarithmic), dtick=1 if logarithmic else None, tickformat=",~g")
    longest = max((len(entry.label) for entry in entries if entry.time), default=0) + len(f"{CHOSEN} ")
    return figure.update_layout(
        height=100 + round(len(lines) * pitch * BAR_PIXELS),
        margin={"l": 10, "r": 10 + LETTER_PIXELS * longest, "t": 80, "b": 6},
        legend={"orientation": "h", "yref": "container", "y": 1, "yanchor": "top", "itemclick": False},
    )


def _axis_label(plan: Blueprint, line: Line) -> str:
    if line.name:
        rows = [line.title, line.label]
    else:
        index, _, label = line.title.rpartition(" ") if line.key.startswith("@") else ("", "", line.title)
        rows = [f"{index} {module_of(plan, line.steps[0])}".strip(), label]
    return "<br>".join(for_plotly(shortened(row, 30)) for row in rows if row)


def _entry(plan: Blueprint, line: Line, backend: str, row: float) -> _TimedOperation:
    time = time_on(plan, line.steps, backend)
    name, where = for_plotly(shortened(backend, 14)), for_plotly(f"{shortened(line.title, 80)} on {backend}")
    if isinstance(time, str):
        refusals = refusals_of(plan, line.steps, backend)
        tip = f"{where}<br>{for_plotly(refusals[0].reason) if refusals else time}"
        return _TimedOperation(
            line.key, backend, row, None, f"✕ {name}: {time}" if refusals else f"{name}: {time}", tip
        )
    chosen, amount = all_on(plan, line.steps, backend), with_spread(time.us, time.spread_us)
    label = f"{name} ≈ {amount}" if PATTERNS[time.source] else f"{name} {amount}"
    tip = f"{where}<br>{amount}, {time.source}"
    if chosen:
        tip += "<br>the plan runs it here"
    return _TimedOperation(line.key, backend, row, time, label, tip, chosen)


def _add_bars(figure: go.Figure, backend: str, entries: Sequence[_TimedOperation]) -> None:
    timed = [(entry, entry.time) for entry in entries if entry.time]
    marker = _marker(backend_color(backend), [time.source for _, time in timed])
    marker["line"]["width"] = [2 if entry.chosen else 0.7 for entry, _ in timed]
    marker["opacity"] = [1 if entry.chosen else UNCHOSEN_OPACITY for entry, _ in timed]
    figure.add_bar(
        name=for_plotly(backend),
        showlegend=False,
        orientation="h",
        x=[time.us for _, time in timed],
        y=[entry.row for entry, _ in timed],
        width=0.8,
        marker=marker,
        error_x={"array": [time.spread_us and time.spread_us / 2 for _, time in timed], "thickness": 1.2, "width": 3},
        customdata=[entry.key for entry, _ in timed],
        hovertext=[entry.tip for entry, _ in timed],
        hoverinfo="text",
        unselected={"marker": {"opacity": 1}},
    )


def _marker(color: str, sources: Sequence[Source]) -> dict[str, Any]:
    pattern = {"shape": [PATTERNS[source] for source in sources], "fillmode": "replace", "size": 6, "solidity": 0.25}
    return {"color": color, "pattern": pattern, "line": {"color": color, "width": 1}}


def _add_labels(figure: go.Figure, entries: Sequence[_TimedOperation], logarithmic: bool) -> None:
    """Each label stands after its bar's whisker. Without a bar, it stands at the axis."""
    start = 10 ** _range(entries, True)[0] if logarithmic else 0
    figure.add_scatter(
        name="labels",
        showlegend=False,
        x=[max(_end(entry), start) for entry in entries],
        y=[entry.row for entry in entries],
        mode="markers+text",
        marker={"size": 4, "color": "rgba(0,0,0,0)"},
        text=[f"<b>{CHOSEN} {entry.label}</b>" if entry.chosen else entry.label for entry in entries],
        textposition="middle right",
        cliponaxis=False,
        customdata=[entry.key for entry in entries],
        hovertext=[entry.tip for entry in entries],
        hoverinfo="text",
        unselected={"textfont": {"color": None}, "marker": {"opacity": 1}},
    )


def _end(entry: _TimedOperation) -> float:
    return entry.time.us + (entry.time.spread_us or 0) / 2 if entry.time else 0


def _range(entries: Sequence[_TimedOperation], logarithmic: bool) -> list[float]:
    longest = max(map(_end, entries), default=0) or 1
    if not logarithmic:
        return [0, longest * 1.01]
    shortest = min((entry.time.us for entry in entries if entry.time and entry.time.us), default=1)
    return [math.floor(math.log10(shortest / 1.5)), math.log10(longest * 1.01)]
