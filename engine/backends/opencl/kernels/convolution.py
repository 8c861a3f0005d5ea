"""Convolution as a matrix product whose rows are pixels, read in place.

Nothing is copied for padding: where a tap falls outside the image, its pixel's pointer goes to a row of zeros.
"""

import math
from collections.abc import Sequence

import numpy as np

from engine.backends.opencl.codegen.halves import FLOAT16
from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, unravel
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import address, plus, stored_type, stride
from engine.backends.opencl.kernels.registry import Form, all_floats, one_of, operator
from engine.backends.opencl.kernels.rows import SUM, TensorRow
from engine.backends.opencl.kernels.stencil import depthwise, is_depthwise, with_bias
from engine.backends.opencl.kernels.tiles import Columns, Piece, Tile, choose_run, choose_tile, tile_grid, weights_type
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import ATTRIBUTES, WINDOW_CHECKS, WindowAxis, plane_of
from engine.backends.opencl.kernels.winograd import Winograd, choose_scheme
from engine.ir import Array, Node

CONV_ATTRIBUTES = (*ATTRIBUTES, "group")
PLACES = ("images", "ys", "xs")
SHALLOW = 8  # with fewer channels than this, testing a tap's bounds costs more than its arithmetic


def constant_weights(node: Node) -> str | None:
    return None if node.input(1).constant else "weights that are not constant"


def check_filters(node: Node) -> str | None:
    weights, bias, groups = node.input(1), node.optional_input(2), node.attributes.get("group", 1)
    if len(weights.shape) != len(node.input().shape) or groups < 1 or weights.shape[0] % groups:
        return f"weights of {weights.type_text} with group={groups}"
    window, channels = plane_of(node), (weights.shape[1] * groups, weights.shape[0])
    if (window.channels_in, window.channels_out) != (channels[::-1] if node.type == "ConvTranspose" else channels):
        return f"weights of {weights.type_text}, which do not fit {node.input().type_text} with group={groups}"
    if bias is not None and bias.size and bias.shape != (window.channels_out,):
        return f"a bias of {bias.type_text} for {window.channels_out} channels"
    return None


_CHECKS = (all_floats, constant_weights, *WINDOW_CHECKS, check_filters)
_TRANSPOSED_ATTRIBUTES = (*CONV_ATTRIBUTES, "output_padding")
_TRANSPOSED_CHECKS = (*_CHECKS, one_of("auto_pad", "NOTSET", "VALID"))


@operator("ConvTranspose", form=Form.PRODUCT, attributes=_TRANSPOSED_ATTRIBUTES, checks=_TRANSPOSED_CHECKS)
@operator("Conv", form=Form.PRODUCT, attributes=CONV_ATTRIBUTES, checks=_CHECKS)
def convolution(values: Values, node: Node) -> None:
    if is_depthwise(node):
        depthwise(values, node)
    elif _is_narrow(node, values.writer.target):
        _narrow(values, node)
    elif scheme := choose_scheme(values.writer.target, node):
        Winograd(values, node, scheme).write()
    else:
        _Direct(values, node).write()


def _is_narrow(node: Node, target: Target) -> bool:
    """Whether it is a 1x1 convolution with so few filters that vectors of them would be nearly empty."""
    window = plane_of(node)
    pointwise = all(axis.taps == 1 and not axis.padded for axis in (window.y, window.x))
    plain = node.type == "Conv" and node.attributes.get("group", 1) == 1
    return target.cpu and plain and pointwise and 4 * window.channels_out < target.lanes + 4 <= window.channels_in


def _narrow(values: Values, node: Node) -> None:
    """Each output is a dot product, whose vectors run along the input's channels."""
    writer, window, source = values.writer, plane_of(node), node.input()
    weights = writer.table("weights", "float", np.ravel, node.input(1))
    counts = *window.pixels, window.channels_out
    with writer.grid(*zip(("image", "y", "x", "filter"), counts, strict=True), light=True) as (image, y, x, number):
        first = window.point(image, window.y.source(y), window.x.source(x), ZERO)
        axis = len(first) - 1 if window.channels_last else 1

        def products(lanes: Lanes) -> str:
            taps = [number * window.channels_in + point[axis] for point in lanes]
            return f"{writer.load(source, lanes)} * {writer.read('float', weights, taps)}"

        total = TensorRow(writer, (first,), [axis], [window.channels_in], writer.target.lanes).fold(
            "sum", SUM, products
        )
        values.finish(node, (window.point(image, y, x, number),), with_bias(values, node, total, number, 1))


class _Direct:
    def __init__(self, values: Values, node: Node) -> None:
        self.values, self.writer, self.node = values, values.writer, node
        self.window = window = plane_of(node)
        self.transposed = node.type == "ConvTranspose"
        self.groups = node.attributes.get("group", 1)
        self.depth = window.channels_in // self.groups
        self.taps = window.y.taps * window.x.taps
        self.channel_step = stride(node.input(), len(node.input().shape) - 1 if window.channels_last else 1)

    def write(self) -> None:
        writer, window, pixels = self.writer, self.window, math.prod(self.window.pixels)
        count, run = window.channels_out // self.groups, pixels
        if self.taps * window.x.stride * window.y.stride > 1:  # otherwise all pixels are a fixed distance apart
            run = choose_run(writer.target, pixels, window.x.outputs, count, self.taps * self.depth)
        height, columns = choose_tile(writer.target, run, count)
        row_bytes = 4 * window.channels_in * min(self.taps, window.x.stride * window.y.stride)
        blocks = self.groups * columns.blocks
        with tile_grid(writer, pixels, height, blocks, row_bytes, self.node.input(1).nbytes, run=run) as piece:
            tile = Tile(writer, height, columns)
            self._accumulate(tile, piece)
            group, block = divmod(piece.block, columns.blocks)
            with tile.each() as (i, j, total):
                channel = columns.first(block, j) + group * columns.count
                image, y, x = unravel(piece.first_row + i, window.pixels)
                lanes = window.lanes(image, y, x, channel, columns.width)
                self.values.finish(self.node, lanes, with_bias(self.values, self.node, total, channel, columns.width))

    def _accumulate(self, tile: Tile, piece: Piece) -> None:
        writer, window = self.writer, self.window
        writer.line(f"__global const {stored_type(self.node.input())} *pixels[{tile.height}];")
        if not (self.transposed or window.y.padded or window.x.padded):
            self._unpadded(tile, piece)
            return
        writer.line(f"int images[{tile.height}], ys[{tile.height}], xs[{tile.height}];")
        with writer.unrolled("i", tile.height) as i:
            for place, coordinate in zip(PLACES, unravel(piece.first_row + i, window.pixels), strict=True):
                writer.line(f"{place}[{i}] = {coordinate};")
        if self.transposed or self.depth >= SHALLOW or not writer.target.cpu:
            self._padded(tile, piece)
            return
        inside = writer.variable("bool", "inside", "true")
        with writer.unrolled("i", tile.height) as i:
            for axis, position in zip((window.y, window.x), self._place(i)[1:], strict=True):
                for test in axis.source(position).within(axis.inputs - axis.reach + 1):
                    writer.line(f"{inside} &= {test};")
        with writer.block(f"if ({inside})"):
            self._unpadded(tile, piece)
        with writer.block("else"):
            self._padded(tile, piece)

    def _place(self, i: Index) -> list[Index]:
        """The image, row and column of one of the tile's output pixels."""
        extents = zip(PLACES, self.window.pixels, strict=True)
        return [Index.of(f"{place}[{i}]", 0, extent - 1) for place, extent in extents]

    def _padded(self, tile: Tile, piece: Piece) -> None:
        writer, window, source = self.writer, self.window, self.node.input()
        zeros = writer.table("zeros", stored_type(source), np.zeros, self.depth * self.channel_step, source.dtype)
        channel = piece.block // tile.columns.blocks * self.depth
        with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps) as kx:
            with writer.unrolled("i", tile.height) as i:
                image, y, x = self._place(i)
                row, row_tests = self._source(window.y, y, ky)
                column, column_tests = self._source(window.x, x, kx)
                at = address(source, window.point(image, row, column, channel))
                inside = " & ".join(f"({test})" for test in row_tests + column_tests) or "true"
                writer.line(f"pixels[{i}] = {inside} ? {writer.pointer(source)} + {at.grouped} : {zeros};")
            self._steps(tile, piece, ky * window.x.taps + kx, ZERO)

    def _unpadded(self, tile: Tile, piece: Piece) -> None:
        """Write the sums of a tile whose windows all lie inside the image."""
        writer, window, source = self.writer, self.window, self.node.input()
        channel = piece.block // tile.columns.blocks * self.depth
        with writer.unrolled("i", tile.height) as i:
            image, y, x = unravel(piece.first_row + i, window.pixels)
            corner = window.point(image, window.y.source(y), window.x.source(x), channel)
            writer.line(f"pixels[{i}] = {plus(writer.pointer(source), address(source, corner))};")
        with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps) as kx:
            offset = address(source, window.point(ZERO, ky * window.y.dilation, kx * window.x.dilation, ZERO))
            self._steps(tile, piece, ky * window.x.taps + kx, offset)

    def _steps(self, tile: Tile, piece: Piece, tap: Index, offset: Index) -> None:
        """Write one tap's part of the sums, whose inputs are `offset` beyond each pixel's pointer."""
        writer, source, filters = self.writer, self.node.input(), self.node.input(1)
        type = weights_type(writer.target, filters, math.prod(self.window.pixels))
        weights = writer.table("weights", type, packed_filters, filters, self.groups, self.transposed, tile.columns)

        def read(i: Index, steps: Sequence[Index]) -> str:
            stored = writer.read(stored_type(source), f"pixels[{i}]", [offset + k * self.channel_step for k in steps])
            return writer.widened(stored, len(steps)) if source.dtype == FLOAT16 else stored

        with tile.along(self.depth, source, read) as (k, element):
            step, steps = tap * self.depth + k, self.taps * self.depth
            if piece.turns > 1:
                tile.prefetch(weights, (piece.block + 1) * steps, steps, step, piece.turn, piece.turns)
            tile.step(element, tile.packed(weights, piece.block * steps + step))

    def _source(self, axis: WindowAxis, output: Index, tap: Index) -> tuple[Index, list[str]]:
        """The input position that a tap reads, and the conditions for there being one."""
        if not self.transposed:
            position = axis.source(output, tap)
            return position, position.within(axis.inputs)
        spread = output - tap * axis.dilation + axis.before
        aligned = [f"{spread.grouped} % {axis.stride} == 0"] if axis.stride > 1 else []
        return spread // axis.stride, spread.within(axis.inputs * axis.stride) + aligned


def filter_matrices(weights: Array, groups: int, transposed: bool = False) -> Array:
    """Weights as [group, tap and input channel, output channel]."""
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    ordered = grouped.transpose(0, 3, 1, 2) if transposed else grouped.transpose(0, 3, 2, 1)
    return ordered.reshape(groups, -1, ordered.shape[-1])


def packed_filters(weights: Array, groups: int, transposed: bool, columns: Columns) -> Array:
    return columns.pack(filter_matrices(weights, groups, transposed))
