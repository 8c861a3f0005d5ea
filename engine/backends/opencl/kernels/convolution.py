"""Convolution as a matrix product whose rows are pixels, read in place.

Nothing is copied for padding: where a tap falls outside the image, its pixel's pointer goes to a row of zeros.
"""

import math

import numpy as np

from engine.backends.opencl.codegen.index import ZERO, Index, unravel
from engine.backends.opencl.codegen.writer import address, element, plus, stride
from engine.backends.opencl.kernels.registry import Form, one_of, operator
from engine.backends.opencl.kernels.stencil import depthwise, is_depthwise, with_bias
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile, tile_grid
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import ATTRIBUTES, Axis, check_window, window_of
from engine.backends.opencl.kernels.winograd import Winograd, choose_scheme
from engine.ir import Array, Node

CONV_ATTRIBUTES = (*ATTRIBUTES, "group")
SHALLOW = 8  # with fewer channels than this, a tap's bounds cost more than its arithmetic


def check_convolution(node: Node) -> str | None:
    if not node.input(1).constant:
        return "weights that are not constant"
    return check_window(node)


def _check_float(node: Node) -> str | None:
    dtype = node.input(1).dtype.name
    return check_convolution(node) if dtype == "float32" else f"weights of dtype {dtype}"


def _check_transposed(node: Node) -> str | None:
    return _check_float(node) or one_of(node, "auto_pad", "NOTSET", "VALID")


@operator("ConvTranspose", form=Form.PRODUCT, attributes=(*CONV_ATTRIBUTES, "output_padding"), check=_check_transposed)
@operator("Conv", form=Form.PRODUCT, attributes=CONV_ATTRIBUTES, check=_check_float)
def convolution(values: Values, node: Node) -> None:
    if is_depthwise(node):
        depthwise(values, node)
    elif scheme := choose_scheme(values.writer.target, node):
        Winograd(values, node, scheme).write()
    else:
        _Direct(values, node).write()


class _Direct:
    def __init__(self, values: Values, node: Node) -> None:
        self.values, self.writer, self.node = values, values.writer, node
        self.window = window = window_of(node)
        self.transposed = node.type == "ConvTranspose"
        self.groups = node.attributes.get("group", 1)
        self.depth = window.channels_in // self.groups
        self.taps = window.y.taps * window.x.taps
        self.pixels = math.prod(window.pixels)
        self.height, self.columns = choose_tile(self.writer.target, self.pixels, window.channels_out // self.groups)
        self.channel_step = stride(node.input(), len(node.input().shape) - 1 if window.channels_last else 1)

    def write(self) -> None:
        writer, window, columns = self.writer, self.window, self.columns
        row_bytes = 4 * window.channels_in * min(self.taps, window.x.stride * window.y.stride)
        blocks = self.groups * columns.blocks
        with tile_grid(writer, self.pixels, self.height, blocks, row_bytes, self.node.input(1).nbytes) as piece:
            self.piece, first_pixel, block = piece, piece.first_row, piece.block
            group, own_block = divmod(block, columns.blocks)
            tile = Tile(writer, self.height, columns)
            self._accumulate(tile, first_pixel, block, group)
            with tile.each() as (i, j, total):
                channel = columns.first(own_block, j) + group * columns.count
                image, y, x = unravel(first_pixel + i, window.pixels)
                lanes = tuple(window.point(image, y, x, channel + lane) for lane in range(columns.width))
                self.values.finish(self.node, lanes, with_bias(self.values, self.node, total, channel, columns.width))

    def _accumulate(self, tile: Tile, first_pixel: Index, block: Index, group: Index) -> None:
        writer, window, source = self.writer, self.window, self.node.input()
        pointer, rows = writer.pointer(source), writer.name("pixels")
        writer.line(f"__global const float *{rows}[{self.height}];")
        if not (self.transposed or window.y.padded or window.x.padded):
            self._unpadded(tile, rows, first_pixel, block, group)
            return
        places = writer.name("places")
        writer.line(f"int {places}[{self.height}][3];")
        with writer.unrolled("i", self.height) as i:
            for axis, coordinate in enumerate(unravel(first_pixel + i, window.pixels)):
                writer.line(f"{places}[{i}][{axis}] = {coordinate};")

        def place(i: Index) -> list[Index]:
            return [Index.of(f"{places}[{i}][{axis}]", 0, extent - 1) for axis, extent in enumerate(window.pixels)]

        def padded() -> None:
            zeros = writer.table("zeros", "float", np.zeros, self.depth * self.channel_step, "float32")
            with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps) as kx:
                with writer.unrolled("i", self.height) as i:
                    image, y, x = place(i)
                    (row, row_tests), (column, column_tests) = (
                        self._source(window.y, y, ky),
                        self._source(window.x, x, kx),
                    )
                    at = address(source, window.point(image, row, column, group * self.depth))
                    inside = " & ".join(f"({test})" for test in row_tests + column_tests) or "true"
                    writer.line(f"{rows}[{i}] = {inside} ? {pointer} + {at.grouped} : {zeros};")
                self._steps(tile, rows, ZERO, block, ky * window.x.taps + kx)

        if self.transposed or self.depth >= SHALLOW or not writer.target.cpu:
            padded()
            return
        inside = writer.variable("bool", "inside", "true")
        with writer.unrolled("i", self.height) as i:
            for axis, position in zip((window.y, window.x), place(i)[1:], strict=True):
                for test in axis.source(position).within(axis.inputs - axis.reach + 1):
                    writer.line(f"{inside} &= {test};")
        with writer.block(f"if ({inside})"):
            self._unpadded(tile, rows, first_pixel, block, group)
        with writer.block("else"):
            padded()

    def _unpadded(self, tile: Tile, rows: str, first_pixel: Index, block: Index, group: Index) -> None:
        """The sums of a tile whose windows all lie inside the image."""
        writer, window, source = self.writer, self.window, self.node.input()
        with writer.unrolled("i", self.height) as i:
            image, y, x = unravel(first_pixel + i, window.pixels)
            corner = window.point(image, window.y.source(y), window.x.source(x), group * self.depth)
            writer.line(f"{rows}[{i}] = {plus(writer.pointer(source), address(source, corner))};")
        unroll = window.x.taps if self.depth * window.x.taps <= 9 else 1
        with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps, unroll) as kx:
            offset = address(source, window.point(ZERO, ky * window.y.dilation, kx * window.x.dilation, ZERO))
            self._steps(tile, rows, offset, block, ky * window.x.taps + kx)

    def _steps(self, tile: Tile, rows: str, offset: Index, block: Index, tap: Index) -> None:
        """One tap's part of the sums."""
        writer, columns = self.writer, self.columns
        weights = writer.table("weights", "float", _packed, self.node.input(1), self.groups, self.transposed, columns)
        with writer.loop("k", self.depth, unroll=4) as k:
            step, steps = tap * self.depth + k, self.taps * self.depth
            if self.piece.turns > 1:
                tile.expect(weights, (block + 1) * steps, steps, step, self.piece.turn, self.piece.turns)
            tile.step(
                lambda i: element(f"{rows}[{i}]", offset + k * self.channel_step),
                tile.packed(weights, block * steps + step),
            )

    def _source(self, axis: Axis, output: Index, tap: Index) -> tuple[Index, list[str]]:
        """The input position that a tap reads, and the conditions for there being one."""
        if not self.transposed:
            position = axis.source(output, tap)
            return position, position.within(axis.inputs)
        spread = output - tap * axis.dilation + axis.before
        aligned = [f"{spread.grouped} % {axis.stride} == 0"] * (axis.stride > 1)
        return spread // axis.stride, spread.within(axis.inputs * axis.stride) + aligned


def filter_matrices(weights: Array, groups: int, transposed: bool = False) -> Array:
    """Weights as [group, tap and input channel, output channel]."""
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    ordered = grouped.transpose(0, 3, 1, 2) if transposed else grouped.transpose(0, 3, 2, 1)
    return ordered.reshape(groups, -1, ordered.shape[-1])


def _packed(weights: Array, groups: int, transposed: bool, columns: Columns) -> Array:
    return columns.pack(filter_matrices(weights, groups, transposed))
