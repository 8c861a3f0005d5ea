"""Convolution as a matrix product whose rows are pixels, read in place.

Nothing is copied for padding: where a tap falls outside the image, its pixel's pointer goes to a row of zeros.
A transposed convolution is one ordinary convolution for each phase of its strides, and their outputs interleave.
"""

import math
from collections.abc import Sequence

import numpy as np

from engine.backends.opencl.codegen.halves import FLOAT16
from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div, unravel, unravel_in_run
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import address, plus, stored_type, stride
from engine.backends.opencl.kernels.registry import Form, all_floats, one_of, operator
from engine.backends.opencl.kernels.rows import SUM, TensorRow
from engine.backends.opencl.kernels.stencil import depthwise, is_depthwise, with_bias
from engine.backends.opencl.kernels.tiles import Columns, Piece, Tile, choose_run, choose_tile, tile_grid, weights_type
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import ATTRIBUTES, WINDOW_CHECKS, plane_of
from engine.backends.opencl.kernels.winograd import Winograd, choose_scheme
from engine.ir import Array, Node, varying
from engine.ops.window import node_window

CONV_ATTRIBUTES = (*ATTRIBUTES, "group")
PLACES = ("images", "ys", "xs")
MOST_DILATION = 16  # with a stride, a transposed convolution multiplies by the zeros between its taps
MOST_NARROW_TAPS = 9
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


def _check_varying(node: Node) -> str | None:
    channels = node.input().shape[-1 if node.attributes.get("channels_last") else 1]
    if node.varies and varying([channels, *node_window(node).before]):
        return "channels or padding that follow a bounded dimension"
    return None


def _check_dilation(node: Node) -> str | None:
    window = plane_of(node)
    sparse = any(axis.stride > 1 and axis.dilation > MOST_DILATION for axis in (window.y, window.x))
    return f"strides together with dilations over {MOST_DILATION}" if sparse else None


_CHECKS = (all_floats, constant_weights, *WINDOW_CHECKS, _check_varying, check_filters)
_TRANSPOSED_ATTRIBUTES = (*CONV_ATTRIBUTES, "output_padding")
_TRANSPOSED_CHECKS = (*_CHECKS, one_of("auto_pad", "NOTSET", "VALID"), _check_dilation)


@operator(
    "ConvTranspose", form=Form.PRODUCT, attributes=_TRANSPOSED_ATTRIBUTES, checks=_TRANSPOSED_CHECKS, bounded=True
)
@operator("Conv", form=Form.PRODUCT, attributes=CONV_ATTRIBUTES, checks=_CHECKS, bounded=True)
def convolution(values: Values, node: Node) -> None:
    if is_depthwise(node):
        depthwise(values, node)
    elif _is_narrow(node, values.writer.target):
        _narrow(values, node)
    elif not node.varies and (scheme := choose_scheme(values.writer.target, node)):
        Winograd(values, node, scheme).write()
    else:
        _Direct(values, node).write()


def _is_narrow(node: Node, target: Target) -> bool:
    """Whether it has so few filters that vectors of them would be nearly empty. With several taps, that is one."""
    window = plane_of(node)
    simple = window.y.taps * window.x.taps <= (MOST_NARROW_TAPS if window.channels_out == 1 else 1)
    plain = node.type == "Conv" and node.attributes.get("group", 1) == 1
    return target.cpu and plain and simple and 4 * window.channels_out < target.lanes + 4 <= window.channels_in


def _narrow(values: Values, node: Node) -> None:
    """Each output is a dot product, whose vectors run along the input's channels."""
    writer, window, source = values.writer, plane_of(node), node.input()
    weights = writer.table("weights", "float", np.moveaxis, node.input(1), 1, -1)
    counts, taps = (*window.pixels, window.channels_out), list(np.ndindex(window.y.taps, window.x.taps))
    with writer.grid(*zip(("image", "y", "x", "filter"), counts, strict=True), light=True) as (image, y, x, number):
        first = window.point(image, y, x, ZERO)
        axis = len(first) - 1 if window.channels_last else 1

        def products(lanes: Lanes) -> str:
            terms, channels = [], [point[axis] for point in lanes]
            for tap, (ky, kx) in enumerate(taps):
                row, column = window.y.source(y, ky), window.x.source(x, kx)
                inputs = writer.load(source, tuple(window.point(image, row, column, channel) for channel in channels))
                if tests := row.within(window.y.inputs) + column.within(window.x.inputs):
                    inputs = f"({' && '.join(tests)} ? {inputs} : ({vector('float', len(lanes))})(0))"
                start = (number * len(taps) + tap) * window.channels_in
                terms.append(f"{inputs} * {writer.read('float', weights, [start + channel for channel in channels])}")
            return f"({' + '.join(terms)})"

        total = TensorRow(writer, (first,), [axis], [window.channels_in], writer.target.lanes).fold(
            "sum", SUM, products
        )
        values.finish(node, (window.point(image, y, x, number),), with_bias(values, node, total, number, 1))


class _Direct:
    def __init__(self, values: Values, node: Node) -> None:
        self.values, self.writer, self.node = values, values.writer, node
        self.whole, self.transposed = plane_of(node), node.type == "ConvTranspose"
        self.window = window = self.whole.one_phase if self.transposed else self.whole
        self.phases = (self.whole.y.stride, self.whole.x.stride) if self.transposed else (1, 1)
        self.groups = node.attributes.get("group", 1)
        self.depth = window.channels_in // self.groups
        self.taps = window.y.taps * window.x.taps
        self.channel_step = stride(node.input(), len(node.input().shape) - 1 if window.channels_last else 1)

    def write(self) -> None:
        writer, window, pixels = self.writer, self.window, math.prod(self.window.pixels)
        count, run, lines = window.channels_out // self.groups, pixels, 1
        if self.node.varies:  # a tensor is stored at its bound, so a tile must stay in one row of the image
            pixels = run = window.x.outputs
            lines = window.batch * window.y.outputs
        elif self.taps * window.x.stride * window.y.stride > 1:  # otherwise all pixels are a fixed distance apart
            run = choose_run(writer.target, pixels, window.x.outputs, count, self.taps * self.depth)
        height, columns = choose_tile(writer.target, int(run), count)
        row_bytes = 4 * window.channels_in * min(self.taps, window.x.stride * window.y.stride)
        blocks = self.groups * math.prod(self.phases) * columns.blocks
        with tile_grid(writer, pixels, height, blocks, row_bytes, self.node.input(1).nbytes, lines, run) as piece:
            tile = Tile(writer, height, columns)
            self._accumulate(tile, piece)
            group, *phase, block = unravel(piece.block, (self.groups, *self.phases, columns.blocks))
            with tile.each() as (i, j, total):
                channel = columns.first(block, j) + group * columns.count
                self._finish(self._pixel(piece, i), phase, channel, total, columns.width)

    def _finish(self, pixel: Point, phase: Sequence[Index], channel: Index, total: str, width: int) -> None:
        whole, (image, y, x) = self.whole, pixel
        if self.transposed:
            y, x = whole.y.in_phase(y, phase[0]), whole.x.in_phase(x, phase[1])
        may_overhang = self.transposed or self.node.varies
        with self.writer.when(y.within(whole.y.outputs) + x.within(whole.x.outputs) if may_overhang else []):
            result = with_bias(self.values, self.node, total, channel, width)
            self.values.finish(self.node, whole.lanes(image, y, x, channel, width), result)

    def _pixel(self, piece: Piece, i: Index) -> Point:
        """The image, row and column of one of the tile's output pixels."""
        if self.node.varies:
            return *unravel_in_run(piece.batch, self.window.pixels[:2]), piece.first_row + i
        return unravel(piece.first_row + i, self.window.pixels)

    def _first_channel(self, tile: Tile, piece: Piece) -> Index:
        """Of the input, in the group that the piece belongs to."""
        return piece.block // (math.prod(self.phases) * tile.columns.blocks) * self.depth

    def _accumulate(self, tile: Tile, piece: Piece) -> None:
        writer, window = self.writer, self.window
        writer.line(f"__global const {stored_type(self.node.input())} *pixels[{tile.height}];")
        if not (window.y.padded or window.x.padded):
            self._unpadded(tile, piece)
            return
        writer.line(f"int images[{tile.height}], ys[{tile.height}], xs[{tile.height}];")
        with writer.unrolled("i", tile.height) as i:
            for place, coordinate in zip(PLACES, self._pixel(piece, i), strict=True):
                writer.line(f"{place}[{i}] = {coordinate};")
        if self.depth >= SHALLOW or not writer.target.cpu:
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
        """A `_pixel`, as it was stored for the loop over the taps."""
        extents = zip(PLACES, self.window.pixels, strict=True)
        return [Index.of(f"{place}[{i}]", 0, int(extent) - 1) for place, extent in extents]

    def _padded(self, tile: Tile, piece: Piece) -> None:
        writer, window, source = self.writer, self.window, self.node.input()
        zeros = writer.table("zeros", stored_type(source), np.zeros, self.depth * self.channel_step, source.dtype)
        channel = self._first_channel(tile, piece)
        with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps) as kx:
            with writer.unrolled("i", tile.height) as i:
                image, y, x = self._place(i)
                row, column = window.y.source(y, ky), window.x.source(x, kx)
                tests = row.within(window.y.inputs) + column.within(window.x.inputs)
                at = address(source, window.point(image, row, column, channel))
                inside = " & ".join(f"({test})" for test in tests) or "true"
                writer.line(f"pixels[{i}] = {inside} ? {writer.pointer(source)} + {at.grouped} : {zeros};")
            self._steps(tile, piece, ky * window.x.taps + kx, ZERO)

    def _unpadded(self, tile: Tile, piece: Piece) -> None:
        """Write the sums of a tile whose windows all lie inside the image."""
        writer, window, source = self.writer, self.window, self.node.input()
        channel = self._first_channel(tile, piece)
        with writer.unrolled("i", tile.height) as i:
            image, y, x = self._pixel(piece, i)
            corner = window.point(image, window.y.source(y), window.x.source(x), channel)
            writer.line(f"pixels[{i}] = {plus(writer.pointer(source), address(source, corner))};")
        with writer.loop("ky", window.y.taps) as ky, writer.loop("kx", window.x.taps) as kx:
            offset = address(source, window.point(ZERO, ky * window.y.dilation, kx * window.x.dilation, ZERO))
            self._steps(tile, piece, ky * window.x.taps + kx, offset)

    def _steps(self, tile: Tile, piece: Piece, tap: Index, offset: Index) -> None:
        """Write one tap's part of the sums, whose inputs are `offset` beyond each pixel's pointer."""
        writer, source, filters = self.writer, self.node.input(), self.node.input(1)
        type = weights_type(writer.target, filters, math.prod(self.window.pixels))
        spacing = tuple((axis.stride, axis.dilation) for axis in (self.whole.y, self.whole.x) if self.transposed)
        weights = writer.table("weights", type, packed_filters, filters, self.groups, spacing, tile.columns)

        def read(i: Index, steps: Sequence[Index]) -> str:
            stored = writer.read(stored_type(source), f"pixels[{i}]", [offset + k * self.channel_step for k in steps])
            return writer.widened(stored, len(steps)) if source.dtype == FLOAT16 else stored

        with tile.along(self.depth, source, read) as (k, element):
            step, steps = tap * self.depth + k, self.taps * self.depth
            if piece.turns > 1:
                tile.prefetch(weights, (piece.block + 1) * steps, steps, step, piece.turn, piece.turns)
            tile.step(element, tile.packed(weights, piece.block * steps + step))


def filter_matrices(weights: Array, groups: int) -> Array:
    """Weights as [group, tap and input channel, output channel]."""
    ordered = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1).transpose(0, 3, 2, 1)
    return ordered.reshape(groups, -1, ordered.shape[-1])


def _phase_matrices(weights: Array, groups: int, spacing: Sequence[tuple[int, int]]) -> Array:
    """A transposed convolution's weights as [group and phase, tap and input channel, output channel]."""
    taps = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1, weights.shape[-1])
    for step, dilation in spacing:  # each turn replaces the first axis of taps with two last ones: phase and tap
        spread = dilation if step > 1 else 1
        places = np.arange(taps.shape[3]) * spread
        dense = np.zeros((*taps.shape[:3], *taps.shape[4:], ceil_div(places[-1] + 1, step) * step), taps.dtype)
        dense[..., places] = np.moveaxis(taps, 3, -1)
        taps = dense.reshape(*dense.shape[:-1], -1, step)[..., ::-1, :].swapaxes(-1, -2)
    ordered = taps.transpose(0, 3, 5, 4, 6, 1, 2)
    return ordered.reshape(math.prod(ordered.shape[:3]), -1, ordered.shape[-1])


def packed_filters(weights: Array, groups: int, spacing: Sequence[tuple[int, int]], columns: Columns) -> Array:
    """`spacing` has the stride and the dilation of each axis, if the convolution is transposed."""
    return columns.pack(_phase_matrices(weights, groups, spacing) if spacing else filter_matrices(weights, groups))
