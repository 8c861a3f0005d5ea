"""The exact sums of a convolution or matrix product of integers, for TFLite's operators and for ONNX's.

Each step of the depth takes the two or four channels that a `DotProduct` keeps in one int. On a CPU, a tile's inputs
are gathered into that form once, for all its output channels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from engine.backends.fixed_point import zero_of
from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div
from engine.backends.opencl.codegen.language import WIDEST_VECTOR, c_type, convert, vector
from engine.backends.opencl.codegen.writer import SCRATCH, address
from engine.backends.opencl.kernels.convolution import filter_matrices
from engine.backends.opencl.kernels.dot_products import DotProduct
from engine.backends.opencl.kernels.matmul import FEW_ROWS, MANY_ROWS
from engine.backends.opencl.kernels.rescaling import bias_of, requantized
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_run, choose_tile, first_row_of
from engine.backends.opencl.kernels.values import Values
from engine.ir import Array, Extent, Node, Operand, OperandIndex

MOST_GATHERED_BYTES = 64 * 1024  # of a work item's private memory
MOST_UNROLLED_STEPS = 32
WIDE_STEPS = 64  # an int holds the sum of this many pairs of products of a 16-bit and an 8-bit number


@dataclass(frozen=True)
class Matrices:
    """An operation as `batches` x `groups` products of [rows, taps x depth] and [taps x depth, columns]."""

    rows: int
    image_width: int  # the number of consecutive rows whose inputs lie a fixed distance apart
    depth: int
    columns: int
    # From a batch, row, tap and channel: the input element, and the conditions for its not being padding.
    source: Callable[[Index, Index, Index, Index], tuple[Point, list[str]]]
    # From a batch, a row, a first channel and a width: the output elements.
    result: Callable[[Index, Index, Index, int], Lanes]
    batches: int = 1
    groups: int = 1
    taps: int = 1
    by_column: bool = True  # whether the first axis of the weights is that of the columns


def zero_point(node: Node, position: int) -> int | Operand:
    """Of the input or of the weights. It is a number if planning knows it, and it is the same for all elements."""
    if node.quantized:
        return zero_of(node.input(position))
    given = node.optional_input(position + 2)
    if given is None:
        return 0
    known = given.constant and given.data is not None and given.data.min() == given.data.max()
    return int(given.data.min()) if known and given.data is not None else given


def zero_point_at(values: Values, node: Node, position: int, lanes: Lanes) -> str:
    """The zero points of these elements, as ints. A list of them goes by the input's rows or the weights' columns."""
    zero = zero_point(node, position)
    if isinstance(zero, int):
        return f"({zero})"
    by_row = position == 0 and len(zero.shape) == 1
    return convert(values.broadcast(zero, tuple(at[:-1] for at in lanes) if by_row else lanes), "int", len(lanes))


def centred_operand(values: Values, node: Node, position: int, dtype: type) -> Operand:
    """A stand-in for the input or the weights, whose elements are theirs less the zero point."""
    stored = node.input(position)
    index = OperandIndex(SCRATCH - 1 - position)
    centred = Operand(index, "", stored.shape, np.dtype(dtype), layout=stored.layout)

    def expression(lanes: Lanes) -> str:
        steps = convert(values.at(stored, lanes), "int", len(lanes))
        steps += f" - {zero_point_at(values, node, position, lanes)}"
        return convert(steps, "float", len(lanes)) if dtype is np.float32 else steps

    values.definitions[index] = expression
    return centred


class IntegerSums:
    def __init__(self, values: Values, node: Node, matrices: Matrices) -> None:
        self.values, self.writer, self.node, self.matrices = values, values.writer, node, matrices
        self.source, self.weights = node.input(), node.input(1)
        self.weights_zero = zero_point(node, 1)
        target, rows = self.writer.target, matrices.rows
        self.wide = self.source.dtype.itemsize > 1
        self.dot = DotProduct.of(target, self.source, self.weights, self.weights_zero)
        self.per_tap = ceil_div(matrices.depth, self.dot.channels)  # steps
        self.steps = matrices.taps * self.per_tap
        spare = 4 if target.dots_bytes else 2  # without VNNI, each product needs a register too
        self.run = rows
        if not isinstance(rows, Extent):
            self.run = choose_run(target, rows, matrices.image_width, matrices.columns, self.steps, spare)
        chosen_for = MANY_ROWS if isinstance(rows, Extent) else self.run
        height, self.columns = choose_tile(target, chosen_for, matrices.columns, spare)
        self.height = min(height, int(rows))
        self.batch = ZERO

    def write(self) -> None:
        writer, matrices, height, blocks = self.writer, self.matrices, self.height, self.columns.blocks
        gathers = writer.target.cpu and 4 * height * self.steps <= MOST_GATHERED_BYTES
        tiles = matrices.rows // self.run * ceil_div(self.run, height)
        each = ceil_div(blocks, self._parts(tiles)) if gathers else 1
        counts = [("part", ceil_div(blocks, each)), ("batch", matrices.batches), ("tile", tiles)]
        counts.append(("group", matrices.groups))
        with writer.grid(*(counts if gathers else counts[::-1])) as piece:
            part, self.batch, tile, group = piece if gathers else piece[::-1]
            first_row = first_row_of(writer, tile, matrices.rows, height, self.run)
            gathered = self._gather(first_row, group) if gathers else None
            with writer.loop("block", each) as own, writer.when((part * each + own).within(blocks)):
                self._multiply(first_row, group, part * each + own, gathered)

    def _parts(self, tiles: int) -> int:
        """The columns are shared out if there are too few tiles for the threads, or if they overfill the cache."""
        target, groups = self.writer.target, self.matrices.groups
        usual = ceil_div(FEW_ROWS, self.height) if isinstance(tiles, Extent) else tiles
        packed_bytes = 4 * self.steps * self.columns.count * groups
        return max(ceil_div(8 * target.threads, usual * groups), ceil_div(packed_bytes, target.cached_bytes))

    def _gather(self, first_row: Index, group: Index) -> str:
        """Copy the tile's inputs into a private array of ints."""
        writer, taps = self.writer, self.matrices.taps
        gathered = writer.name("gathered")
        writer.line(f"int {gathered}[{self.height}][{self.steps}];")
        unroll = taps if self.steps <= MOST_UNROLLED_STEPS else 1
        with writer.loop("i", self.height) as i:
            row, place = first_row + i, f"{gathered}[{i}]"
            if conditions := self._can_read_whole_ints(row, group):
                with writer.when(conditions):
                    self._gather_row(place, unroll, partial(self._whole_ints, row, group))
                with writer.block("else"):
                    self._gather_row(place, 1, partial(self._inputs, row, group))
            else:
                self._gather_row(place, unroll, partial(self._inputs, row, group))
        return gathered

    def _gather_row(self, place: str, unroll: int, inputs: Callable[[Index, Index, int], str]) -> None:
        writer, matrices, channels = self.writer, self.matrices, self.dot.channels
        with writer.loop("tap", matrices.taps, unroll) as tap:
            done = 0
            while done < self.per_tap:
                full = matrices.depth // channels - done
                width = writer.target.width(min(full, WIDEST_VECTOR // channels))
                count = max(full // width, 1)
                with writer.loop("vector", count) as number:
                    first = number * width + done
                    ints, at = inputs(tap, first, width), f"{place}[{tap * self.per_tap + first}]"
                    writer.line(f"{at} = {ints};" if width == 1 else f"store_private(int, {width}, &{at}, {ints});")
                done += count * width

    def _can_read_whole_ints(self, row: Index, group: Index) -> list[str]:
        """For an image's few channels: the conditions that no tap is padding, and that none is the last pixel."""
        matrices = self.matrices
        if matrices.taps == 1 or matrices.depth % self.dot.channels == 0:
            return []
        (_, before), (last, after), (beside, _) = (
            matrices.source(self.batch, row, ZERO + tap, group * matrices.depth + channel)
            for tap, channel in ((0, 0), (matrices.taps - 1, 0), (matrices.taps - 1, 1))
        )
        if address(self.source, beside) != address(self.source, last) + 1:
            return []
        end = address(self.source, last) + self.per_tap * self.dot.channels
        return [*before, *after, f"{end} <= {self.source.size}"]

    def _whole_ints(self, row: Index, group: Index, tap: Index, first: Index, width: int) -> str:
        """Like `_inputs`, but the next pixel fills up the last int, so that one load reads it."""
        writer, source, channels = self.writer, self.source, self.dot.channels
        pixel, _ = self.matrices.source(self.batch, row, tap, group * self.matrices.depth)
        positions = [address(source, pixel) + first * channels + lane for lane in range(width * channels)]
        stored = writer.read(c_type(source.dtype), writer.pointer(source), positions)
        return self.dot.inputs(source, stored, self._zero(row), width)

    def _inputs(self, row: Index, group: Index, tap: Index, first: Index, width: int) -> str:
        """The ints for `width` steps. The last channel fills up the last int, where the weights are zeros."""
        writer, matrices, source, dot = self.writer, self.matrices, self.source, self.dot
        channels = [(first * dot.channels + lane).at_most(matrices.depth - 1) for lane in range(dot.channels * width)]
        places = [matrices.source(self.batch, row, tap, channel + group * matrices.depth) for channel in channels]
        zero = self._zero(row)
        ints = writer.variable(vector("int", width), "inputs", dot.padding(source, zero))
        with writer.when(places[0][1]):
            stored = writer.load(source, tuple(point for point, _ in places))
            writer.line(f"{ints} = {dot.inputs(source, stored, zero, width)};")
        return ints

    def _zero(self, row: Index) -> str:
        return zero_point_at(self.values, self.node, 0, (self.matrices.source(self.batch, row, ZERO, ZERO)[0],))

    def _multiply(self, first_row: Index, group: Index, block: Index, gathered: str | None) -> None:
        writer, matrices, columns = self.writer, self.matrices, self.columns

        def first_channel(j: Index) -> Index:
            return columns.first(block, j) + group * columns.count

        packing = matrices.by_column, matrices.groups, self.dot, columns
        table = writer.table("weights", "int", _packed, self.weights, self.weights_zero, *packing)
        tile = Tile(writer, self.height, columns, "int", lambda j: self._start(first_channel(j)))
        carried = Tile(writer, self.height, columns, "long") if self.wide else None
        update, start = self.dot.update(writer, columns.width), (group * columns.blocks + block) * self.steps
        if gathered:
            with writer.loop("step", self.steps) as step:
                tile.step(lambda i: f"{gathered}[{i}][{step}]", tile.packed(table, start + step), update)
                self._carry(tile, carried, step)
        else:
            with writer.loop("tap", matrices.taps) as tap, writer.loop("step", self.per_tap) as step:
                packed = tile.packed(table, start + tap * self.per_tap + step)
                tile.step(lambda i: self._inputs(first_row + i, group, tap, step, 1), packed, update)
                self._carry(tile, carried, tap * self.per_tap + step)
        with tile.each() as (i, j, total):
            row, channel = first_row + i, first_channel(j)
            with writer.when(row.within(matrices.rows) if isinstance(matrices.rows, Extent) else []):
                if carried:
                    total = f"{carried.sums}[{i}][{j}] + {convert(total, 'long', columns.width)}"
                lanes = matrices.result(self.batch, row, channel, columns.width)
                self.values.finish(self.node, lanes, self._result(total, row, channel))

    def _carry(self, tile: Tile, carried: Tile | None, step: Index) -> None:
        """Moves the sums into 64 bits before they can overflow."""
        if carried and self.steps > WIDE_STEPS:
            with self.writer.when([f"{step.grouped} % {WIDE_STEPS} == {WIDE_STEPS - 1}"]), tile.each() as (i, j, total):
                self.writer.line(f"{carried.sums}[{i}][{j}] += {convert(total, 'long', self.columns.width)};")
                self.writer.line(f"{total} = 0;")

    def _start(self, channel: Index) -> str:
        """The initial value of a vector of sums: the bias, less the excess that a known zero point will add."""
        has_bias = self.node.quantized and not self.wide
        start = bias_of(self.writer, self.node, channel, self.columns.width) if has_bias else "0"
        zero = zero_point(self.node, 0)
        if self.dot.keeps_zero and isinstance(zero, int) and (kept := zero + self.dot.offset(self.source)):
            start += f" - {self._weight_sums(channel, kept)}"
        return start

    def _result(self, total: str, row: Index, channel: Index) -> str:
        writer, node, width = self.writer, self.node, self.columns.width
        if self.wide:
            total += f" + {convert(bias_of(writer, node, channel, width), 'long', width)}"
        if self.dot.keeps_zero and isinstance(zero_point(node, 0), Operand):
            total += f" - ({self._zero(row)} + {self.dot.offset(self.source)}) * {self._weight_sums(channel, 1)}"
        return requantized(writer, node, total, channel, width) if node.quantized else total

    def _weight_sums(self, channel: Index, factor: int) -> str:
        arguments = self.weights, self.weights_zero, self.matrices.by_column, factor
        table = self.writer.table("excess", "int", _excess, *arguments)
        return self.writer.read("int", table, [channel + lane for lane in range(self.columns.width)])


def _centred(weights: Array, zero: int | Array, by_column: bool) -> Array:
    """The weights less their zero points, with the columns on the first axis."""
    filters = weights if by_column else weights.T
    return filters.astype(np.int16) - np.asarray(zero, np.int16).reshape(-1, *(1,) * (filters.ndim - 1))


def _packed(
    weights: Array, zero: int | Array, by_column: bool, groups: int, dot: DotProduct, columns: Columns
) -> Array:
    filters = _centred(weights, zero, by_column)
    by_tap = dot.pack(filter_matrices(filters, groups).reshape(groups, -1, filters.shape[1], columns.count))
    return columns.pack(by_tap.reshape(groups, -1, columns.count))


def _excess(weights: Array, zero: int | Array, by_column: bool, kept: int) -> Array:
    """What each column's sum gains when the inputs keep a zero point."""
    filters = _centred(weights, zero, by_column)
    return filters.reshape(len(filters), -1).sum(axis=1, dtype=np.int32) * np.int32(kept)
