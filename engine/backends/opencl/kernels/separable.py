"""A depthwise and a pointwise convolution as one kernel, for a CPU.

A piece of work folds the windows of a few neighbouring pixels, for all channels. Those are the rows of the pointwise
convolution's tiles, so they never leave the core's first cache.
"""

from engine.backends.opencl.codegen.index import ZERO, Index, Point, ceil_div
from engine.backends.opencl.codegen.writer import Writer, address, plus
from engine.backends.opencl.kernels.convolution import packed_filters
from engine.backends.opencl.kernels.stencil import Stencil, folded_pixels, weighted, with_bias
from engine.backends.opencl.kernels.tiles import Tile, choose_tile
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import plane_of
from engine.ir import Node
from engine.ops.separable import Separable


def convolve_separably(pair: Separable, values: Values) -> None:
    writer, first, second = values.writer, pair.depthwise, pair.pointwise
    window = plane_of(second)
    depth, across, width = window.channels_in, window.x.outputs, writer.target.width(window.channels_in)
    height, columns = choose_tile(writer.target, across, window.channels_out)
    stencil = Stencil("float", "0", weighted(writer, first.input(1)))
    weights = writer.table("weights", "float", packed_filters, second.input(1), 1, (), columns)
    counts = ("image", window.batch), ("y", window.y.outputs), ("tile", ceil_div(across, height))
    with writer.grid(*counts) as (image, y, number):
        x = writer.index("x", (number * height).at_most(across - height))
        writer.line(f"float rows[{height}][{ceil_div(depth, width) * width}] __attribute__((aligned(64)));")
        with (
            writer.loop("vector", ceil_div(depth, width)) as block,
            folded_pixels(values, first, stencil, (image, y, x), height, block) as result,
        ):
            total = values.let(
                first.output(), result.lanes, with_bias(values, first, result.total, result.channel, width)
            )
            values.define(first, lambda _: total)
            row = f"rows[{result.x - x}] + {result.channel}"
            writer.line(f"store_private(float, {width}, {row}, {values.at(second.input(), result.lanes)});")
        with writer.loop("block", columns.blocks) as block:
            tile = Tile(writer, height, columns)
            with writer.loop("k", depth, unroll=4) as k:
                _prefetch(writer, first, (image, y + 1, x), k * height)
                tile.step(lambda i: f"rows[{i}][{k}]", tile.packed(weights, block * depth + k))
            with tile.each() as (i, j, sums):
                channel = columns.first(block, j)
                lanes = window.lanes(image, y, x + i, channel, columns.width)
                values.finish(second, lanes, with_bias(values, second, sums, channel, columns.width))


def _prefetch(writer: Writer, depthwise: Node, first: Point, done: Index) -> None:
    """Asks for a little of the input that the pixels from `first` are the first to read. The products hide the wait."""
    window, source, (image, y, x) = plane_of(depthwise), depthwise.input(), first
    for tap in range(window.y.taps)[-window.y.stride :]:
        corner = address(source, window.point(image, window.y.source(y, tap), window.x.source(x), ZERO))
        writer.line(f"expect({plus(writer.pointer(source), corner + done * window.x.stride)});")
