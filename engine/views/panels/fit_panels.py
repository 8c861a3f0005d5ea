"""Whether a model fits a board: its whole arena, the trade of time for memory, and the tiles' lifespans."""

from dataclasses import replace

import plotly.graph_objects as go

from engine.backends.micro.footprint import COMPUTED, graph_instructions
from engine.common.quantities import duration, size
from engine.fitting.fit import Fit
from engine.fitting.verdict import Verdict
from engine.formats.tflite.records import Subgraph
from engine.memory import Arena, Buffer
from engine.rewrites.regions import part_number
from engine.views.parts.charts import Rule
from engine.views.parts.colors import NEUTRAL, PERMUTE_COLOR, backend_color, tint
from engine.views.parts.figures import INK, READABLE, blank_figure, chart_figure
from engine.views.parts.memory_charts import arena_chart

WHOLE = backend_color("numpy")
PART_COLORS = ("#E69F00", "#009E73", "#CC79A7", "#6F63C9", "#D55E00", "#999933")
LIMIT = {"color": PERMUTE_COLOR, "dash": "dash", "width": 2}
FAR = 4  # a limit that is this many times the arena is not drawn, since it would flatten the picture


def _how(verdict: Verdict) -> str:
    return COMPUTED if verdict.arena_source == COMPUTED else "measured"


def arena_figure(result: Fit) -> go.Figure:
    """One bar of the whole arena for the model, and one for its copy."""
    verdicts = {"copy": result, "original": result.original or result} if result.rewrites else {"model": result}
    names = [f"{name}: {verdict.arena_bytes:,}" for name, verdict in verdicts.items()]
    parts = {
        "tensors": (WHOLE, [each.head_bytes - each.scratch_bytes for each in verdicts.values()]),
        "scratch": ("#56B4E9", [each.scratch_bytes for each in verdicts.values()]),
        "tail": (NEUTRAL, [each.tail_bytes for each in verdicts.values()]),
        "planning": ("#E69F00", [each.planning_bytes for each in verdicts.values()]),
    }
    height = 90 + 40 * len(names)
    figure = blank_figure(f"bytes, {_how(result)}", "", height=height, barmode="stack", uniformtext=READABLE)
    for part, (color, sizes) in parts.items():
        if any(sizes):
            figure.add_bar(
                orientation="h",
                x=sizes,
                y=names,
                name=part,
                marker={"color": tint(color, 0.6), "line": {"color": color, "width": 1}},
                text=[f"{part} {nbytes:,}" for nbytes in sizes],
                textposition="inside",
                textangle=0,
                insidetextfont={"color": INK},
                hoverinfo="text",
                hovertext=[f"{part}: {nbytes:,} bytes" for nbytes in sizes],
            )
    largest, ram = max(each.arena_bytes for each in verdicts.values()), result.board.ram
    if ram and ram <= FAR * largest:
        figure.add_vline(ram, line=LIMIT, annotation_text=f"RAM {size(ram)}", annotation_position="top")
        figure.update_xaxes(range=[0, 1.05 * max(ram, largest)])
    return figure.update_layout(showlegend=False)


def _clock(result: Fit) -> int:
    return result.board.mhz or result.target.core.mhz


def copy_labels(result: Fit) -> list[str]:
    """One for each point of the curve."""
    return [f"{each.arena_bytes:,} bytes, {duration(each.instructions / _clock(result))}" for each in result.curve]


def curve_figure(result: Fit) -> go.Figure:
    """Arena against time. A point's key is its number in the curve."""
    per_ms = 1000 * _clock(result)
    figure = blank_figure(f"least time on a {result.priced_on} at {_clock(result)} MHz, ms", "arena, bytes")
    figure.add_scatter(
        x=[point.instructions / per_ms for point in result.curve],
        y=[point.arena_bytes for point in result.curve],
        customdata=list(range(len(result.curve))),
        mode="lines+markers",
        line={"shape": "hv", "color": WHOLE},
        marker={"symbol": "circle-open", "size": 9},
        name="copies found, estimated",
        hovertemplate="%{y:,} bytes, %{x:.4g} ms. Click to choose it.<extra></extra>",
    )
    for name, verdict, color in [("this copy", result, PART_COLORS[1]), ("original", result.original, NEUTRAL)]:
        if verdict and not verdict.failure:
            figure.add_scatter(
                x=[graph_instructions(verdict.graph, result.target) / per_ms],
                y=[result.board.ram_needed(verdict.footprint.size)],
                mode="markers",
                marker={"color": color, "size": 11, "symbol": "diamond"},
                name=f"{name}, arena {_how(verdict)}",
                hoverinfo="skip",  # so that a click reaches the point under it
            )
    if result.board.ram:
        figure.add_hline(result.board.ram, line=LIMIT, annotation_text=f"RAM {size(result.board.ram)}")
    return figure


def head_figure(title: str, graph: Subgraph, head: Arena, original: Arena) -> go.Figure:
    """Each tensor's lifespan and offset, on the `original` head's scale. Each tile has a colour of its own."""

    def color(buffer: Buffer) -> str:
        if buffer.tensor is None:
            return NEUTRAL
        number = part_number(graph.tensors[buffer.tensor])
        return PART_COLORS[(number - 1) % len(PART_COLORS)] if number else WHOLE

    chart = arena_chart(head, title, color)
    if head.nbytes < (bound := original.allocation.lower_bound):
        chart.levels = [Rule(bound, f"the original's lower bound, {size(bound)}")]
    for bar, buffer in zip(chart.bars, head.buffers, strict=True):
        if buffer.tensor is not None:
            tensor = graph.tensors[buffer.tensor]
            bar.tip += f"\n{tensor.dtype}{list(tensor.shape)}"
            bar.label = f"part {part_number(tensor)}" if part_number(tensor) else bar.label
    figure = chart_figure(replace(chart, caption=f"a head of {head.nbytes:,} bytes, computed"), labelled=True)
    return figure.update_yaxes(range=[0, 1.08 * max(original.nbytes, head.nbytes)]).update_traces(
        textangle=0, selector={"type": "bar"}
    )


def head_figures(result: Fit) -> list[go.Figure]:
    """On one scale, before and after."""
    original = result.original or result
    shown: dict[str, Verdict] = {"Original": original, "Copy": result} if result.rewrites else {"Model": result}
    return [head_figure(title, verdict.graph, verdict.head, original.head) for title, verdict in shown.items()]
