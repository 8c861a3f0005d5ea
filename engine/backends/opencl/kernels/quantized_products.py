"""Convolution and fully-connected layers on 8-bit tensors, with exact integer sums.

Inputs and weights lose their zero points and become 16-bit numbers, two neighbouring channels to an int, because a CPU
multiplies and adds such pairs in one instruction. There a tile's inputs are widened once, for all its output channels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from string import Template

import numpy as np

from engine.backends.fixed_point import zero_of
from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div, unravel
from engine.backends.opencl.codegen.language import convert, vector
from engine.backends.opencl.kernels.convolution import CONV_ATTRIBUTES, check_convolution, filter_matrices
from engine.backends.opencl.kernels.matmul import FULLY_CONNECTED, Product, check_product
from engine.backends.opencl.kernels.registry import BYTES, Form, one_of, operator
from engine.backends.opencl.kernels.rescaling import centred, requantized
from engine.backends.opencl.kernels.stencil import Stencil, by_tap, folded, is_depthwise, weighted
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import window_of
from engine.ir import Array, Node

MOST_WIDENED_BYTES = 64 * 1024  # of a work item's private memory
MOST_TAPS_IN_FLOATS = 2**24 // 255**2  # float32 adds this many products of bytes exactly

_PAIRS = Template("""\
// Each int holds two shorts. Multiplies them by the two in `pair`, and adds the products.
INLINE $int pairs_$int(int pair, $int weights)
{
#if defined(FOR_CPU) && defined(__AVX2__) && $width == 8
    return __builtin_ia32_pmaddwd256(as_short16((int8)(pair)), as_short16(weights));
#else
    return (pair << 16 >> 16) * (weights << 16 >> 16) + (pair >> 16) * (weights >> 16);
#endif
}
""")


@dataclass(frozen=True)
class Matrices:
    """An operation as `groups` products of [rows, taps x depth] and [taps x depth, columns]."""

    rows: int
    groups: int
    taps: int
    depth: int
    columns: int
    # From a row, tap and channel: the input element, and the conditions for its not being padding.
    source: Callable[[Index, Index, Index], tuple[Point, list[str]]]
    # From a row, a first channel and a width: the output elements.
    result: Callable[[Index, Index, int], Lanes]

    @property
    def pairs(self) -> int:
        return ceil_div(self.depth, 2)


def _check(node: Node) -> str | None:
    source, weights, bias, output = node.input(), node.input(1), node.optional_input(2), node.output()
    for operand in (source, weights, output):
        if operand.dtype.name not in BYTES or not operand.quantization:
            return f"dtype {operand.dtype.name}" + ("" if operand.quantization else " without a scale")
    if bias is not None and bias.size and (bias.dtype != np.int32 or bias.shape != weights.shape[:1]):
        return f"a bias of {bias.type_text}"
    if not weights.constant:
        return "weights that are not constant"
    assert weights.quantization
    if len(weights.quantization.scale) not in (1, weights.shape[0]):
        return "scales along another axis than the output channels"
    if len(set(weights.quantization.zero_point)) > 1:
        return "a zero point for each channel"
    return one_of(node, "rounding", "double", "float")


def _check_fully_connected(node: Node) -> str | None:
    return _check(node) or check_product(node) or (None if Product.of(node).flip_right else "transB=0")


def _check_convolution(node: Node) -> str | None:
    return _check(node) or check_convolution(node)


@operator(
    "Conv",
    form=Form.PRODUCT,
    attributes=(*CONV_ATTRIBUTES, "rounding"),
    dtypes=BYTES,
    check=_check_convolution,
    quantized=True,
)
def convolution(values: Values, node: Node) -> None:
    window, groups = window_of(node), node.attributes.get("group", 1)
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
        return tuple(window.point(image, y, x, channel + lane) for lane in range(width))

    depth, columns = window.channels_in // groups, window.channels_out // groups
    _Products(values, node, Matrices(math.prod(window.pixels), groups, taps, depth, columns, source, result)).write()


@operator(
    "Gemm",
    FULLY_CONNECTED,
    form=Form.PRODUCT,
    attributes=("transB", "keep_dims", "rounding"),
    dtypes=BYTES,
    check=_check_fully_connected,
    quantized=True,
)
def fully_connected(values: Values, node: Node) -> None:
    product = Product.of(node)
    matrices = Matrices(
        rows=math.prod(product.rows),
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
        self.height, self.columns = choose_tile(self.writer.target, matrices.rows, matrices.columns, spare=2)
        self.steps = matrices.taps * matrices.pairs

    def write(self) -> None:
        writer, matrices, height, blocks = self.writer, self.matrices, self.height, self.columns.blocks
        widens = writer.target.cpu and 4 * height * self.steps <= MOST_WIDENED_BYTES
        tiles = ceil_div(matrices.rows, height)
        # The blocks of columns are shared out only where there are too few tiles to keep the threads busy.
        each = ceil_div(blocks, ceil_div(8 * writer.target.threads, tiles * matrices.groups)) if widens else 1
        counts = [("part", ceil_div(blocks, each)), ("tile", tiles), ("group", matrices.groups)]
        with writer.grid(*(counts if widens else counts[::-1])) as piece:
            part, tile, group = piece if widens else piece[::-1]
            first_row = writer.index("first_row", (tile * height).at_most(matrices.rows - height))
            widened = self._widen(first_row, group) if widens else None
            with writer.loop("block", each) as own, writer.when((part * each + own).within(blocks)):
                self._multiply(first_row, group, part * each + own, widened)

    def _widen(self, first_row: Index, group: Index) -> str:
        """Copy the tile's inputs into a private array, as pairs."""
        writer, matrices = self.writer, self.matrices
        widened = writer.name("widened")
        writer.line(f"int {widened}[{self.height}][{self.steps}];")
        unroll = matrices.taps if self.steps <= 32 else 1
        with writer.loop("i", self.height) as i, writer.loop("tap", matrices.taps, unroll) as tap:
            done = 0
            while done < matrices.pairs:
                width = writer.target.width(matrices.depth // 2 - done)
                count = max((matrices.depth // 2 - done) // width, 1)
                with writer.loop("run", count) as run:
                    first = run * width + done
                    pairs = self._pairs(first_row + i, tap, group, first, width)
                    at = f"{widened}[{i}][{tap * matrices.pairs + first}]"
                    writer.line(f"{at} = {pairs};" if width == 1 else f"store_private(int, {width}, &{at}, {pairs});")
                done += count * width
        return widened

    def _pairs(self, row: Index, tap: Index, group: Index, first: Index, width: int) -> str:
        """Neighbouring pairs of input channels. An odd last channel is paired with itself, and has a weight of zero."""
        writer, matrices, source = self.writer, self.matrices, self.node.input()
        channels = [(first * 2 + lane).at_most(matrices.depth - 1) for lane in range(2 * width)]
        places = [matrices.source(row, tap, channel + group * matrices.depth) for channel in channels]
        pairs = writer.variable(vector("int", width), "pairs", "0")
        with writer.when(places[0][1]):
            shorts = convert(writer.load(source, tuple(point for point, _ in places)), "short", 2 * width)
            writer.line(f"{pairs} = as_{vector('int', width)}({shorts} - (short)({zero_of(source)}));")
        return pairs

    def _multiply(self, first_row: Index, group: Index, block: Index, widened: str | None) -> None:
        writer, matrices, columns, weights = self.writer, self.matrices, self.columns, self.node.input(1)
        table = writer.table("weights", "int", _packed, weights, zero_of(weights), matrices.groups, columns)
        tile = Tile(writer, self.height, columns, "int")
        writer.function(_PAIRS.substitute(int=tile.type, width=columns.width))
        product, start = f"pairs_{tile.type}({{}}, {{}})", (group * columns.blocks + block) * self.steps
        if widened:
            with writer.loop("step", self.steps) as step:
                tile.step(lambda i: f"{widened}[{i}][{step}]", tile.packed(table, start + step), product)
        else:
            with writer.loop("tap", matrices.taps) as tap, writer.loop("pair", matrices.pairs) as pair:
                packed = tile.packed(table, start + tap * matrices.pairs + pair)
                tile.step(lambda i: self._pairs(first_row + i, tap, group, pair, 1), packed, product)
        with tile.each() as (i, j, total):
            channel = columns.first(block, j) + group * columns.count
            result = requantized(writer, self.node, total, channel, columns.width)
            self.values.finish(self.node, matrices.result(first_row + i, channel, columns.width), result)


def _packed(weights: Array, zero_point: int, groups: int, columns: Columns) -> Array:
    depth = weights.shape[1]
    matrices = filter_matrices(weights.astype(np.int16) - np.int16(zero_point), groups)
    even = np.pad(matrices.reshape(groups, -1, depth, columns.count), [(0, 0), (0, 0), (0, depth % 2), (0, 0)])
    pairs = np.ascontiguousarray(even.reshape(groups, -1, 2, columns.count).swapaxes(-1, -2))
    return columns.pack(pairs.view(np.int32)[..., 0])


def _depthwise(values: Values, node: Node) -> None:
    """The sums are small enough for floats, whose multiplication is the quicker."""
    writer, weights = values.writer, node.input(1)
    channels, width = weights.shape[0], writer.target.width(weights.shape[0])
    table = writer.table("weights", "float", _centred_by_tap, weights, zero_of(weights))

    def element(stored: str) -> str:
        return writer.let(vector("float", width), "x", convert(centred(node.input(), stored, width), "float", width))

    with folded(values, node, Stencil("float", "0", weighted(writer, table, channels), element)) as result:
        sums = convert(result.total, "int", width)
        values.finish(node, result.lanes, requantized(writer, node, sums, result.channel, width))


def _centred_by_tap(weights: Array, zero_point: int) -> Array:
    return by_tap(weights).astype(np.float32) - zero_point
