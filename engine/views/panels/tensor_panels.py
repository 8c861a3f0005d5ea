"""A captured tensor on screen: statistics, a histogram and heat maps."""

import math

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from engine.common.quantities import counted, percent
from engine.ir import Array, Layout, Operand
from engine.views.parts.colors import backend_color
from engine.views.parts.figures import blank_figure
from engine.views.parts.runs import Run, Statistics, real_values

BINS = 64
MAPS = 16  # channels shown at once
MOST_CELLS = 96  # along one side of a heat map; in a larger map, a cell stands for a block of values


def statistics_frame(run: Run) -> pd.DataFrame:
    graph, rows = run.plan.graph, []
    for index, statistics in run.statistics.items():
        operand, producer = graph.operands[index], graph.defs.get(index)
        origin = "input" if producer is None else f"{run.plan.lowered.label(producer)} {producer}"
        about = {"tensor": str(index), "name": operand.name, "def": origin, "type": operand.type_text}
        rows.append(about | vars(statistics))
    return pd.DataFrame(rows)


def statistics_sentence(operand: Operand, stats: Statistics) -> str:
    values = counted(stats.count, "value")
    finite = f"{stats.nans:,} NaN, {stats.infinities:,} infinite" if stats.nans or stats.infinities else "all finite"
    if stats.nans + stats.infinities == stats.count:
        return f"{values}: {finite}." if stats.count else "It holds no values."
    note = " These are the real values that the stored integers stand for." if operand.quantization else ""
    return (
        f"{values}, {finite}: from {stats.minimum:.4g} to {stats.maximum:.4g}, mean {stats.mean:.4g}, "
        f"deviation {stats.deviation:.4g}, {percent(stats.zeros, stats.count)} zero.{note}"
    )


def histogram_figure(operand: Operand, value: Array, backend: str) -> go.Figure:
    real = real_values(operand, value)
    levels, counts = np.unique(real[np.isfinite(real)], return_counts=True)
    if len(levels) > (256 if value.dtype.kind in "iub" else 1):  # binning a few integer levels would alias
        edges = np.linspace(levels[0] / 2, levels[-1] / 2, BINS + 1) * 2  # halved, so that the range cannot overflow
        levels, counts = edges[:-1] / 2 + edges[1:] / 2, np.histogram(levels, edges, weights=counts)[0]
    figure = blank_figure("value", "count", height=300, bargap=0.05)
    # The axis starts below 1, so that a single value has a bar.
    figure.update_yaxes(type="log", dtick=1, range=[-0.3, math.log10(counts.max(initial=1)) + 0.1])
    return figure.add_bar(x=levels, y=counts, marker={"color": backend_color(backend), "line": {"width": 0}})


def channels(operand: Operand, value: Array) -> Array:
    """Returns (channel, row, column): the first image of a batch, a vector, or a tensor split by its last two axes."""
    real = real_values(operand, value)
    if not real.size:
        return np.zeros((0, 1, 1))
    if max(real.shape, default=1) == real.size:
        return real.reshape(1, 1, -1)
    if operand.layout in (Layout.NCHW, Layout.NHWC):
        return np.transpose(real, operand.axes(Layout.NCHW))[0]
    return real.reshape(-1, *np.atleast_2d(real).shape[-2:])


def heat_map_figure(maps: Array, first: int) -> go.Figure:
    """Draws the channels from `first` on, side by side. They share one colour scale, centred on zero."""
    if maps.shape[:2] == (1, 1):
        return _vector_figure(maps.ravel())
    shown = _reduced(maps[first : first + MAPS])
    count, height, width = shown.shape
    columns = min(count, max(1, round(math.sqrt(2.2 * count * height / width))))
    gap = max(1, height // 5)
    mosaic = np.full((math.ceil(count / columns) * (height + gap), columns * (width + 1)), np.nan, np.float32)
    labels = []
    for number, picture in enumerate(shown):
        top, left = number // columns * (height + gap) + gap, number % columns * (width + 1)
        mosaic[top : top + height, left : left + width] = picture
        place = {"x": left - 0.5, "y": top - 0.5, "xanchor": "left", "yanchor": "bottom", "borderpad": 0}
        labels.append({"text": str(first + number), "showarrow": False, "font": {"size": 10}, **place})
    figure = _heat_map(mosaic, hovertemplate="%{z:.4g}<extra></extra>").update_layout(annotations=labels)
    return figure.update_yaxes(scaleanchor="x" if height > 1 else None)


def _vector_figure(vector: Array) -> go.Figure:
    """A vector is wrapped into rows like text, so that thousands of values each keep a cell."""
    run = math.ceil(len(vector) / MOST_CELLS**2)
    cells = _extremes(vector[None, None], 1, run).ravel()
    width = len(cells) if len(cells) <= 20 else 10 * math.ceil(math.sqrt(2 * len(cells)) / 10)
    grid = np.pad(cells, (0, -len(cells) % width), constant_values=np.nan).reshape(-1, width)
    where = "at %{customdata}" if run == 1 else f"among the {run} values from %{{customdata}}"
    positions = np.arange(grid.size).reshape(grid.shape) * run
    return _heat_map(grid, customdata=positions, hovertemplate=f"%{{z:.4g}} {where}<extra></extra>")


def _reduced(maps: Array) -> Array:
    return _extremes(maps, *(math.ceil(extent / MOST_CELLS) for extent in maps.shape[1:]))


def _extremes(maps: Array, down: int, across: int) -> Array:
    """Each block's value furthest from zero, so that no peak is lost. A map's highest value is always kept."""
    maps = np.where(np.abs(maps) < 3e38, maps, np.nan)  # the browser draws float32
    rows, columns = np.arange(0, maps.shape[1], down), np.arange(0, maps.shape[2], across)
    high, low = (each.reduceat(each.reduceat(maps, rows, 1), columns, 2) for each in (np.fmax, np.fmin))
    highest = np.fmax.reduce(high, axis=(1, 2), keepdims=True)
    return np.where((high >= -low) | (high == highest), high, low)


def _heat_map(cells: Array, **hover: object) -> go.Figure:
    figure = blank_figure("", "", height=300)
    figure.add_heatmap(z=cells, zmid=0, colorscale="RdBu_r", colorbar={"thickness": 10}, hoverongaps=False, **hover)
    return figure.update_xaxes(visible=False, constrain="domain").update_yaxes(visible=False, autorange="reversed")
