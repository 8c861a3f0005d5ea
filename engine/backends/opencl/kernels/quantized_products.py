"""Convolution and fully-connected layers on 8-bit tensors, with exact integer sums.

Each step of the depth takes the two or four channels that a `DotProduct` keeps in one int. On a CPU, a tile's inputs
are gathered into that form once, for all its output channels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.backends.fixed_point import zero_of
from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div, unravel
from engine.backends.opencl.codegen.language import WIDEST_VECTOR, convert, vector
from engine.backends.opencl.kernels.convolution import CONV_ATTRIBUTES, check_filters, constant_weights, filter_matrices
from engine.backends.opencl.kernels.dot_products import DotProduct
from engine.backends.opencl.kernels.matmul import FULLY_CONNECTED, Product, check_product
from engine.backends.opencl.kernels.quantized import check_bytes, quantized
from engine.backends.opencl.kernels.registry import Form, first_reason, one_of
from engine.backends.opencl.kernels.rescaling import bias_of, centred, requantized
from engine.backends.opencl.kernels.stencil import Stencil, folded, is_depthwise, weighted
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_run, choose_tile, first_row_of
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import WINDOW_CHECKS, plane_of
from engine.ir import Array, Node

MOST_GATHERED_BYTES = 64 * 1024  # of a work item's private memory
MOST_TAPS_IN_FLOATS = 2**24 // 255**2  # float32 adds this many products of bytes exactly


@dataclass(frozen=True)
class Matrices:
    """An operation as `groups` products of [rows, taps x depth] and [taps x depth, columns]."""

    rows: int
    image_width: int  # the number of consecutive rows whose inputs lie a fixed distance apart
    groups: int
    taps: int
    depth: int
    columns: int
    # From a row, tap and channel: the input element, and the conditions for its not being padding.
    source: Callable[[Index, Index, Index], tuple[Point, list[str]]]
    # From a row, a first channel and a width: the output elements.
    result: Callable[[Index, Index, int], Lanes]


def _check_operands(node: Node) -> str | None:
    weights, bias = node.input(1), node.optional_input(2)
    if reason := first_reason(map(check_bytes, (node.input(), weights, node.output()))):
        return reason
    if bias is not None and bias.size and (bias.dtype != np.int32 or bias.shape != weights.shape[:1]):
        return f"a bias of {bias.type_text}"
    return None


def _check_scales(node: Node) -> str | None:
    weights = node.input(1)
    assert weights.quantization
    if len(weights.quantization.scale) not in (1, weights.shape[0]):
        return "scales along another axis than the output channels"
    return "a zero point for each channel" if len(set(weights.quantization.zero_point)) > 1 else None


_CHECKS = (_check_operands, constant_weights, _check_scales, one_of("rounding", "double", "float"))
_CONV_CHECKS = (*_CHECKS, *WINDOW_CHECKS, check_filters)
_DENSE_CHECKS = (*_CHECKS, check_product, lambda node: None if Product.of(node).flip_right else "transB=0")
_DENSE_ATTRIBUTES = ("transB", "keep_dims", "rounding")


@quantized("Conv", form=Form.PRODUCT, attributes=(*CONV_ATTRIBUTES, "rounding"), checks=_CONV_CHECKS)
def convolution(values: Values, node: Node) -> None:
    window, groups = plane_of(node), node.attributes.get("group", 1)
    taps = window.y.taps * window.x.taps
    if is_depthwise(node) and taps <= MOST_TAPS_IN_FLOATS:
        _depthwise(values, node)
        return

    def source(row: Index, tap: Index, channel: Index) -> tuple[Point, list[str]]:
        (image, y, x), (ky, kx) = unravel(row, window.pixels), unravel(tap, (window.y.taps, window.x.taps))
        y, x = window.y.source(y, ky), window.x.source(x, kx)
        return window.point(image, y, x, channel), y.within(window.y.inputs) + x.within(window.x.inputs)

    def result(row: Index, channel: Index, width: int) -> Lanes:
        image, y, x = unravel(row, window.pixels)
        return window.lanes(image, y, x, channel, width)

    depth, columns = window.channels_in // groups, window.channels_out // groups
    pixels = math.prod(window.pixels)
    image_width = pixels if taps * window.x.stride * window.y.stride == 1 else window.x.outputs
    _Products(values, node, Matrices(pixels, image_width, groups, taps, depth, columns, source, result)).write()


@quantized("Gemm", FULLY_CONNECTED, form=Form.PRODUCT, attributes=_DENSE_ATTRIBUTES, checks=_DENSE_CHECKS)
def fully_connected(values: Values, node: Node) -> None:
    product = Product.of(node)
    matrices = Matrices(
        rows=math.prod(product.rows),
        image_width=math.prod(product.rows),
        groups=1,
        taps=1,
        depth=product.depth,
        columns=product.columns,
        source=lambda row, _, channel: (product.left(ZERO, row, channel), []),
        result=lambda row, channel, width: product.result(ZERO, row, channel, width),
    )
    _Products(values, node, matrices).write()


class _Products:
    def __init__(self, values: Values, node: Node, matrices: Matrices) -> None:
        self.values, self.writer, self.node, self.matrices = values, values.writer, node, matrices
        target = self.writer.target
        self.dot = DotProduct.of(target, node)
        self.per_tap = ceil_div(matrices.depth, self.dot.channels)  # steps
        self.steps = matrices.taps * self.per_tap
        self.run = choose_run(target, matrices.rows, matrices.image_width, matrices.columns, self.steps, spare=2)
        self.height, self.columns = choose_tile(target, self.run, matrices.columns, spare=2)

    def write(self) -> None:
        writer, matrices, height, blocks = self.writer, self.matrices, self.height, self.columns.blocks
        gathers = writer.target.cpu and 4 * height * self.steps <= MOST_GATHERED_BYTES
        tiles = matrices.rows // self.run * ceil_div(self.run, height)
        # The blocks of columns are shared out only where there are too few tiles to keep the threads busy.
        each = ceil_div(blocks, ceil_div(8 * writer.target.threads, tiles * matrices.groups)) if gathers else 1
        counts = [("part", ceil_div(blocks, each)), ("tile", tiles), ("group", matrices.groups)]
        with writer.grid(*(counts if gathers else counts[::-1])) as piece:
            part, tile, group = piece if gathers else piece[::-1]
            first_row = first_row_of(writer, tile, matrices.rows, height, self.run)
            gathered = self._gather(first_row, group) if gathers else None
            with writer.loop("block", each) as own, writer.when((part * each + own).within(blocks)):
                self._multiply(first_row, group, part * each + own, gathered)

    def _gather(self, first_row: Index, group: Index) -> str:
        """Copy the tile's inputs into a private array of ints."""
        writer, matrices, channels = self.writer, self.matrices, self.dot.channels
        gathered = writer.name("gathered")
        writer.line(f"int {gathered}[{self.height}][{self.steps}];")
        unroll = matrices.taps if self.steps <= 32 else 1
        with writer.loop("i", self.height) as i, writer.loop("tap", matrices.taps, unroll) as tap:
            done = 0
            while done < self.per_tap:
                full = matrices.depth // channels - done
                width = writer.target.width(min(full, WIDEST_VECTOR // channels))
                count = max(full // width, 1)
                with writer.loop("vector", count) as number:
                    first = number * width + done
                    ints = self._inputs(first_row + i, tap, group, first, width)
                    at = f"{gathered}[{i}][{tap * self.per_tap + first}]"
                    writer.line(f"{at} = {ints};" if width == 1 else f"store_private(int, {width}, &{at}, {ints});")
                done += count * width
        return gathered

    def _inputs(self, row: Index, tap: Index, group: Index, first: Index, width: int) -> str:
        """The ints for `width` steps. The last channel fills up the last int, where the weights are zeros."""
        writer, matrices, source, dot = self.writer, self.matrices, self.node.input(), self.dot
        channels = [(first * dot.channels + lane).at_most(matrices.depth - 1) for lane in range(dot.channels * width)]
        places = [matrices.source(row, tap, channel + group * matrices.depth) for channel in channels]
        ints = writer.variable(vector("int", width), "inputs", f"(int){dot.zero(source) * 0x01010101:#x}")
        with writer.when(places[0][1]):
            stored = writer.load(source, tuple(point for point, _ in places))
            writer.line(f"{ints} = {dot.inputs(source, stored, width)};")
        return ints

    def _multiply(self, first_row: Index, group: Index, block: Index, gathered: str | None) -> None:
        writer, matrices, columns, weights = self.writer, self.matrices, self.columns, self.node.input(1)

        def first_channel(j: Index) -> Index:
            return columns.first(block, j) + group * columns.count

        table = writer.table("weights", "int", _packed, weights, zero_of(weights), matrices.groups, self.dot, columns)
        tile = Tile(writer, self.height, columns, "int", lambda j: self._start(first_channel(j)))
        update, start = self.dot.update(writer, columns.width), (group * columns.blocks + block) * self.steps
        if gathered:
            with writer.loop("step", self.steps) as step:
                tile.step(lambda i: f"{gathered}[{i}][{step}]", tile.packed(table, start + step), update)
        else:
            with writer.loop("tap", matrices.taps) as tap, writer.loop("step", self.per_tap) as step:
                packed = tile.packed(table, start + tap * self.per_tap + step)
                tile.step(lambda i: self._inputs(first_row + i, tap, group, step, 1), packed, update)
        with tile.each() as (i, j, total):
            channel = first_channel(j)
            result = requantized(writer, self.node, total, channel, columns.width)
            self.values.finish(self.node, matrices.result(first_row + i, channel, columns.width), result)

    def _start(self, channel: Index) -> str:
        """The initial value of a vector of sums: the bias, less the excess that the inputs' zero point will add."""
        writer, width = self.writer, self.columns.width
        start = bias_of(writer, self.node, channel, width)
        if zero := self.dot.zero(self.node.input()):
            excess = writer.table("excess", "int", _excess, self.node.input(1), zero)
            start += f" - {writer.read('int', excess, [channel + lane for lane in range(width)])}"
        return start


def _packed(weights: Array, zero_point: int, groups: int, dot: DotProduct, columns: Columns) -> Array:
    matrices = filter_matrices(weights.astype(np.int16) - np.int16(zero_point), groups)
    by_tap = dot.pack(matrices.reshape(groups, -1, weights.shape[1], columns.count))
    return columns.pack(by_tap.reshape(groups, -1, columns.count))


def _excess(weights: Array, zero: int) -> Array:
    """What each output channel's sum gains when the inputs keep their zero point."""
    return weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int32) * np.int32(zero)


def _depthwise(values: Values, node: Node) -> None:
    """The sums are small enough to be exact in floats, which multiply faster than ints."""
    writer, weights = values.writer, node.input(1)

    def to_floats(stored: str, width: int) -> str:
        return convert(centred(node.input(), stored, width), "float", width)

    with folded(values, node, Stencil("float", "0", weighted(writer, weights, zero_of(weights)), to_floats)) as result:
        width = len(result.lanes)
        sums = f"{convert(result.total, 'int', width)} + {bias_of(writer, node, result.channel, width)}"
        values.finish(node, result.lanes, requantized(writer, node, sums, result.channel, width))
