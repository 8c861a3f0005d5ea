"""Pooling and depthwise convolution: each channel's window is folded on its own, a vector of channels at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from engine.backends.opencl.codegen.index import Index, Lanes, Point, ceil_div
from engine.backends.opencl.codegen.language import c_type, vector
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.dot_products import DotProduct
from engine.backends.opencl.kernels.registry import BYTES, FLOAT, Form, operator
from engine.backends.opencl.kernels.tiles import Columns
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import ATTRIBUTES, WINDOW_CHECKS, WindowAxis, plane_of
from engine.ir import Array, Node, Operand

MOST_UNROLLED_TAPS = 7
POOL_ATTRIBUTES = (*ATTRIBUTES, "ceil_mode", "count_include_pad", "storage_order")


@dataclass(frozen=True)
class Stencil:
    """How a window is folded. Padding is skipped, which is right only if folding it in would not change the total."""

    type: str  # of the totals
    initial: str  # the total of an empty window
    # The new total, from the old one, an element, the tap's number and the number of the vector of channels.
    fold: Callable[[str, str, Index, Index], str]
    convert: Callable[[str, int], str] | None = None  # gives `type` from a stored vector and its width


@dataclass(frozen=True)
class Folded:
    lanes: Lanes
    total: str
    y: Index
    x: Index
    channel: Index


@contextmanager
def folded(values: Values, node: Node, stencil: Stencil) -> Iterator[Folded]:
    """Fold every window. A piece of work is a few neighbouring pixels, which share the columns that they load."""
    writer, window = values.writer, plane_of(node)
    width = writer.target.width(window.channels_out)
    pixels = _pixels_together(window.x, writer.target.accumulators * 2 // 3)
    counts = window.batch, window.y.outputs, ceil_div(window.x.outputs, pixels), ceil_div(window.channels_out, width)
    dimensions = zip(("image", "y", "tile", "vector"), counts, strict=True)
    with writer.grid(*dimensions, light=True) as (image, y, tile, block):
        x = writer.index("x", (tile * pixels).at_most(int(window.x.outputs) - pixels))
        with folded_pixels(values, node, stencil, (image, y, x), pixels, block) as result:
            yield result


@contextmanager
def folded_pixels(
    values: Values, node: Node, stencil: Stencil, first: Point, pixels: int, block: Index
) -> Iterator[Folded]:
    """Fold one vector of channels, for the pixels in a row from `first`: an image, a row and a column."""
    writer, window, (image, y, x) = values.writer, plane_of(node), first
    width = writer.target.width(window.channels_out)
    channel = block * width
    if window.channels_out % width:
        channel = writer.index("channel", channel.at_most(window.channels_out - width))
    totals, type = writer.name("totals"), vector(stencil.type, width)
    writer.line(f"{type} {totals}[{pixels}] = {{{', '.join([stencil.initial] * pixels)}}};")

    def fold_column(row: Index, column: Index, uses: list[tuple[int, Index]]) -> None:
        multiplier = window.channels_out // window.channels_in
        lanes = tuple(window.point(image, row, column, (channel + lane) // multiplier) for lane in range(width))
        with writer.when(column.within(window.x.inputs)):
            element = values.at(node.input(), lanes)
            if stencil.convert:
                element = writer.let(type, "x", stencil.convert(element, width))
            for pixel, tap in uses:
                writer.line(f"{totals}[{pixel}] = {stencil.fold(f'{totals}[{pixel}]', element, tap, block)};")

    with writer.loop("ky", window.y.taps) as ky:
        row = writer.index("row", window.y.source(y, ky))
        with writer.when(row.within(window.y.inputs)):
            if window.x.taps > MOST_UNROLLED_TAPS:
                with writer.loop("kx", window.x.taps) as kx:
                    fold_column(row, window.x.source(x, kx), [(0, ky * window.x.taps + kx)])
            else:
                for offset, uses in _columns(window.x, pixels).items():
                    taps = [(pixel, ky * window.x.taps + kx) for pixel, kx in uses]
                    fold_column(row, window.x.source(x) + offset, taps)
    with writer.unrolled("i", pixels) as i, writer.when((x + i).within(window.x.outputs) if node.varies else []):
        yield Folded(window.lanes(image, y, x + i, channel, width), f"{totals}[{i}]", y, x + i, channel)


def _pixels_together(axis: WindowAxis, most: int) -> int:
    if axis.taps > MOST_UNROLLED_TAPS:
        return 1

    def loads(pixels: int) -> int:
        return ceil_div(int(axis.outputs), pixels) * (len(_columns(axis, pixels)) + axis.taps + pixels * axis.taps)

    return min(range(1, min(most, axis.outputs) + 1), key=loads)


def _columns(axis: WindowAxis, pixels: int) -> dict[int, list[tuple[int, int]]]:
    """For each column that neighbouring pixels read, the pixels and taps that read it."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(pixels):
        for tap in range(axis.taps):
            columns.setdefault(pixel * axis.stride + tap * axis.dilation, []).append((pixel, tap))
    return dict(sorted(columns.items()))


def is_depthwise(node: Node) -> bool:
    return node.type != "ConvTranspose" and node.input(1).shape[1] == 1 and node.attributes.get("group", 1) > 1


def depthwise(values: Values, node: Node) -> None:
    with folded(values, node, Stencil("float", "0", weighted(values.writer, node.input(1)))) as result:
        values.finish(node, result.lanes, with_bias(values, node, result.total, result.channel, len(result.lanes)))


def weighted(
    writer: Writer, weights: Operand, zero_point: int | Operand = 0, dot: DotProduct | None = None
) -> Callable[[str, str, Index, Index], str]:
    """The fold of a depthwise convolution: in floats, or in ints as pairs whose second weight is zero."""
    channels, taps = weights.shape[0], math.prod(weights.shape[1:])
    columns = Columns(channels, writer.target.width(channels), vectors=1)
    type, update = ("int", dot.update(writer, columns.width)) if dot else ("float", "{} + {} * {}")
    table = writer.table("weights", type, _packed, weights, zero_point, columns, dot)

    def fold(total: str, element: str, tap: Index, block: Index) -> str:
        positions = [(block * taps + tap) * columns.width + lane for lane in range(columns.width)]
        return update.format(total, element, writer.read(type, table, positions))

    return fold


def _packed(weights: Array, zero_point: int | Array, columns: Columns, dot: DotProduct | None) -> Array:
    centred = weights.reshape(len(weights), -1).T.astype(np.float32) - np.ravel(zero_point).astype(np.float32)
    return columns.pack(dot.pack(centred[:, None])[:, 0] if dot else centred)


def with_bias(values: Values, node: Node, total: str, channel: Index, width: int) -> str:
    bias = node.optional_input(2)
    if bias is None or not bias.size:
        return total
    return f"{total} + {values.at(bias, tuple((channel + lane,) for lane in range(width)))}"


# A NaN in the total stays there, since `greatest` keeps one that is its first argument.
MAXIMUM = Stencil("float", "-INFINITY", lambda total, x, *_: f"({x} != {x} ? {x} : greatest({total}, {x}))")
SUM = Stencil("float", "0", lambda total, element, *_: f"{total} + {element}")
POOL_CHECKS = (lambda node: "the output of indices" if any(node.outputs[1:]) else None, *WINDOW_CHECKS)


def _maximum_of(operand: Operand) -> Stencil:
    if operand.dtype.kind == "f":
        return MAXIMUM
    return Stencil(c_type(operand.dtype), str(np.iinfo(operand.dtype).min), "greatest({}, {})".format)


@operator("MaxPool", form=Form.SWEEP, attributes=POOL_ATTRIBUTES, dtypes=FLOAT | BYTES, checks=POOL_CHECKS)
@operator("AveragePool", form=Form.SWEEP, attributes=POOL_ATTRIBUTES, checks=POOL_CHECKS)
def pool(values: Values, node: Node) -> None:
    with folded(values, node, _maximum_of(node.input()) if node.type == "MaxPool" else SUM) as result:
        average = f" * (1.0f / {window_size(values, node, result)})" if node.type == "AveragePool" else ""
        values.finish(node, result.lanes, result.total + average)


def window_size(values: Values, node: Node, at: Folded) -> str:
    """The C expression for the divisor of an average."""
    window = plane_of(node)
    with_padding = bool(node.attributes.get("count_include_pad"))
    factors = []
    for axis, position in ((window.y, at.y), (window.x, at.x)):
        table = values.writer.table("counts", "int", _counts, axis, with_padding) if axis.padded else None
        factors.append(f"{table}[{position}]" if table else str(axis.taps))
    return f"({' * '.join(factors)})"


def _counts(axis: WindowAxis, with_padding: bool) -> Array:
    sources = np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before
    low, high = (-axis.before, axis.inputs + axis.after) if with_padding else (0, axis.inputs)
    return ((sources >= low) & (sources < high)).sum(axis=1).clip(min=1).astype(np.int32)
