"""A plan's charts as Plotly figures."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from engine.compiler.blueprint import Blueprint
from engine.errors import OptionError
from engine.runtime.trace import Trace
from engine.timing import Record
from engine.views.parts.charts import Chart, timeline_chart
from engine.views.parts.colors import NEUTRAL, backend_color, tint
from engine.views.parts.memory_charts import lifespan_chart, plan_arena_chart
from engine.views.parts.text import for_plotly

DASHED = {"color": NEUTRAL, "dash": "dash", "width": 1}
READABLE = {"mode": "hide", "minsize": 9}  # a label that would have to be smaller is left out
INK = "#1d2530"  # on a tinted bar, in both themes
ROW_PIXELS, MOST_PIXELS = 18, 1200
_AXIS_TITLES = {"us": "µs", "step": "step", "number": "time", "bytes": "offset, bytes", "rows": "tensors", "lanes": ""}


def timeline_figure(plan: Blueprint, trace: Trace | None = None) -> go.Figure:
    """The Gantt chart, with a run beside the prediction if one is given."""
    return chart_figure(timeline_chart(plan, trace))


def lifespan_figure(plan: Blueprint) -> go.Figure:
    chart = lifespan_chart(plan)
    height = min(max(320, 100 + ROW_PIXELS * len(chart.bars)), MOST_PIXELS)
    figure = chart_figure(chart, labelled=True).update_traces(textposition="auto", textangle=0, cliponaxis=False)
    return figure.update_layout(height=height)


def arena_figure(plan: Blueprint, backend: str | None = None) -> go.Figure:
    """Draws one backend's arena, or the largest arena if no backend is named."""
    arenas = plan.memory.largest_first
    if backend is not None and backend not in arenas:
        raise OptionError(f"The plan has no arena on {backend!r}. Choose from {', '.join(plan.arena_sizes)}.")
    return chart_figure(plan_arena_chart(plan, arenas[backend or next(iter(arenas))]), labelled=True)


def chart_figure(chart: Chart, labelled: bool = False) -> go.Figure:
    """With `labelled`, each bar that has room for its label shows it."""
    bars = chart.bars
    figure = blank_figure(_AXIS_TITLES[chart.x_unit], _AXIS_TITLES[chart.y_unit], showlegend=False)
    figure.add_bar(
        orientation="h",
        base=[bar.left for bar in bars],
        x=[bar.right - bar.left for bar in bars],
        y=[(bar.low + bar.high) / 2 for bar in bars],
        width=[bar.high - bar.low for bar in bars],
        marker={
            "color": [tint(bar.color, 0.3 if bar.inner else 0.6) for bar in bars],
            "line": {"color": [bar.color for bar in bars], "width": 1},
        },
        customdata=[bar.key for bar in bars],
        hovertext=[for_plotly(bar.tip).replace("\n", "<br>") for bar in bars],
        hoverinfo="text",
        text=[for_plotly(f"{bar.label} {bar.name or ''}".strip()) for bar in bars] if labelled else None,
        textposition="inside",
        insidetextfont={"color": INK},
        insidetextanchor="middle",
    )
    if chart.curve:
        steps, live = zip(*chart.curve, strict=True)
        figure.add_scatter(x=steps, y=live, mode="lines", line={"shape": "hv", "color": NEUTRAL}, name="live bytes")
    for level in chart.levels:
        figure.add_hline(level.at, line=DASHED, annotation_text=for_plotly(level.label))
    if chart.y_unit != "bytes":
        ticks = [lane + 0.5 for lane in range(len(chart.lanes))]
        figure.update_yaxes(autorange="reversed", tickvals=ticks, ticktext=list(map(for_plotly, chart.lanes)))
    title = {"text": for_plotly(f"{chart.title}: {chart.caption}"), "font": {"size": 13}}
    return figure.update_layout(title=title, barmode="overlay", margin={"t": 40}, uniformtext=READABLE)


def add_records(figure: go.Figure, name: str, records: Sequence[Record], tips: Sequence[str]) -> None:
    """Plots one backend's records as time against size, with error bars. `tips` are already escaped."""
    figure.add_scatter(
        x=[record.size for record in records],
        y=[record.us for record in records],
        error_y={"array": [record.spread_us / 2 for record in records], "thickness": 1, "width": 2},
        hovertext=tips,
        mode="markers",
        marker={"color": backend_color(records[0].backend), "size": 7},
        name=for_plotly(name),
    )


def blank_figure(x_title: str, y_title: str, **layout: Any) -> go.Figure:
    """An empty figure with the size and margins that all figures share."""
    shared = {
        "height": 320,
        "margin": {"l": 10, "r": 10, "t": 28, "b": 10},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "xaxis": {"title": {"text": x_title}},
        "yaxis": {"title": {"text": y_title}},
    }
    return go.Figure(layout=shared | layout)
