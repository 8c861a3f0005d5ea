"""MatMulNBits: a product with weights of a few bits, which have a scale for each block of the depth.

The weights stay packed. Each lane is a 32-bit word of one column, and a shift and a mask give one step's fields.
A first launch puts the input in the order of those fields, and rounds it to 8 bits where `accuracy_level` allows that.
The second sums each block's products in a register tile, whose rows share the unpacking, and then scales the sums.
For a token on a CPU one launch does both, and each thread reads its weights as one stream. Both forms read one table.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from engine.backends.opencl.codegen.index import ZERO, Index, ceil_div, length, unravel_in_run
from engine.backends.opencl.codegen.language import WIDEST_VECTOR, c_type, convert, literal, vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import ITEMS_PER_THREAD, Writer, plus, scratch_tensor
from engine.backends.opencl.kernels.dot_products import DotProduct
from engine.backends.opencl.kernels.registry import FLOAT, Form, check_broadcast, one_of, operator
from engine.backends.opencl.kernels.rows import SUM, across_lanes
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile, tile_grid
from engine.backends.opencl.kernels.values import Stage, Values
from engine.common.paging import page_out
from engine.ir import Array, Node, Operand, varying
from engine.ops.blocks import LARGEST_STEP, SMALLEST_BLOCK_MAXIMUM, BlockMatrix

AHEAD = 1024  # how many words before their use a token's weights are prefetched
STREAM_BYTES = 256 << 10  # of weights, for which a token's work item arranges the input once
LINE = 16  # words in a cache line


def _check(node: Node) -> str | None:
    matrix = BlockMatrix.of(node)
    stored, scales, zero_points = node.input(1), node.input(2), node.optional_input(3)
    if node.optional_input(4):
        return "a g_idx"
    if not all(operand.constant for operand in node.inputs[1:4] if operand):
        return "weights that are not constants"
    if matrix.block_size <= 0 or matrix.block_size % WIDEST_VECTOR:
        return f"block_size={matrix.block_size}"
    count = matrix.columns * matrix.blocks
    fits = node.input().shape[-1:] == (matrix.depth,) and scales.size == count and scales.dtype.name in FLOAT
    fits &= stored.dtype == np.uint8 and 8 * stored.size == count * matrix.block_size * matrix.bits
    if zero_points:
        packed = matrix.columns * ceil_div(matrix.blocks * matrix.bits, 8)
        fits &= zero_points.size == (packed if zero_points.dtype == np.uint8 else count)
    if not fits:
        return f"inputs that do not fit K={matrix.depth} and N={matrix.columns}"
    return check_broadcast(node.inputs[5:], node.output().shape)


@operator(
    "com.microsoft.MatMulNBits",
    form=Form.STAGES,
    attributes=("K", "N", "accuracy_level", "bits", "block_size"),
    checks=[one_of("bits", 4, 2, 8), _check],
    bounded=True,
)
def matmul_n_bits(node: Node, target: Target) -> list[Stage]:
    product = _BlockProduct(node, target)
    return [product.stream] if product.streams else [product.arrange_input, product.multiply]


class _BlockProduct:
    def __init__(self, node: Node, target: Target) -> None:
        self.node, self.target = node, target
        self.matrix = matrix = BlockMatrix.of(node)
        self.rows = math.prod(node.input().shape[:-1])
        self.dot = DotProduct.of_fields(target, matrix.bits) if matrix.rounds_input else None
        self.channels = self.dot.channels if self.dot else 1  # that one step multiplies
        self.type = "int" if self.dot else "float"
        self.scale_type = "ushort" if _fit_bfloat16(node.input(2)) else "float"
        self.words = matrix.block_size * matrix.bits // 32  # in a block
        self.steps = 32 // matrix.bits // self.channels  # in a word
        self.vectors = Columns(matrix.columns, target.width(matrix.columns), 1)  # the tables' order, whatever the tile
        self.streams = target.cpu and self.rows == 1
        turns = min(ceil_div(node.input(1).nbytes, STREAM_BYTES * target.threads), ITEMS_PER_THREAD)
        self.parts = min(turns * target.threads, self.vectors.blocks)
        # Each part of a token has a row of its own here, which ends with a cache line.
        blocks = self.parts if self.streams else int(self.rows), ceil_div(matrix.blocks, LINE) * LINE
        dtype = np.int32 if self.dot else np.float32
        self.inputs = scratch_tensor((*blocks, self.words * self.steps), dtype)
        self.input_scales = scratch_tensor(blocks, np.float32)
        # Minus each block's sum. It is multiplied by the zero point here, if all blocks have the same one.
        self.excess = scratch_tensor(blocks, dtype)

    def stream(self, values: Values) -> None:
        """One row on a CPU. Each work item arranges the input for itself, while its first weights are on their way."""
        writer, vectors = values.writer, self.vectors
        with writer.grid(("part", self.parts)) as (part,):
            first = writer.index("first", part * vectors.blocks // self.parts)
            words = self.words * vectors.width  # in one block of a vector
            with writer.loop("k", self.matrix.blocks) as block:
                with (
                    writer.when([f"{block * words} < {AHEAD}"]),
                    writer.unrolled("line", ceil_div(words, LINE)) as line,
                ):
                    self._prefetch(writer, (first * self.matrix.blocks + block) * words + line * LINE)
                self._arrange_block(values, ZERO, block, part)
            with writer.loop("vector", (part + 1) * vectors.blocks // self.parts - first) as number:
                self._multiply_tile(values, ZERO, first + number, 1, vectors, part)

    def _prefetch(self, writer: Writer, word: Index) -> None:
        writer.line(f"expect_soon({plus(self._weights(writer), word)});")

    def _weights(self, writer: Writer) -> str:
        return writer.table("weights", "int", _packed_words, self.node.input(1), self.vectors)

    # The first launch

    def arrange_input(self, values: Values) -> None:
        writer, blocks = values.writer, self.matrix.blocks
        each = blocks if self.target.cpu else 1
        with writer.grid(("row", self.rows), ("part", blocks // each)) as (row, part), writer.loop("own", each) as own:
            self._arrange_block(values, row, part * each + own, row)

    def _arrange_block(self, values: Values, row: Index, block: Index, slot: Index) -> None:
        """`slot` is the row of the scratch that takes it."""
        writer, width, size = values.writer, WIDEST_VECTOR, self.matrix.block_size
        parts = [self._input(values, row, block * size + first) for first in range(0, size, width)]
        if self.dot:
            parts = self._rounded(writer, parts, slot, block)
        total = writer.let(vector(self.type, width), "total", " + ".join(parts))
        factor = 1 if self.node.optional_input(3) else self.matrix.usual_zero_point
        writer.store(self.excess, ((slot, block),), f"{-factor} * {across_lanes(writer, SUM, total, width, self.type)}")
        count = width // self.channels
        for number, part in enumerate(parts):
            lanes = tuple((slot, block, ZERO + number * count + lane) for lane in range(count))
            writer.store(self.inputs, lanes, self._as_steps(part) if self.dot else part)

    def _input(self, values: Values, row: Index, first: Index) -> str:
        """A vector of the input, with zeros after its end."""
        source, depth, width = self.node.input(), self.matrix.depth, WIDEST_VECTOR
        leading = unravel_in_run(row, source.shape[:-1])
        elements = values.at(source, tuple((*leading, (first + lane).at_most(depth - 1)) for lane in range(width)))
        if first.high + width <= depth:
            return elements
        inside = f"(int{width}){tuple(range(width))} + {first.grouped} < {depth}"
        return values.writer.let(vector("float", width), "filled", f"{inside} ? {elements} : 0.0f")

    def _rounded(self, writer: Writer, parts: list[str], slot: Index, block: Index) -> list[str]:
        """A block as integers. Stores their scale."""
        width = WIDEST_VECTOR
        # Without their signs, floats have the order of their bits, and a NaN is the largest.
        top = writer.variable(vector("int", width), "top", "0")
        for part in parts:
            writer.line(f"{top} = int_max({top}, as_int{width}({part}) & 0x7fffffff);")
        top = across_lanes(writer, ("int_max({0}, {1})", "0"), top, width, "int")
        largest = writer.let("float", "largest", f"as_float({top})")
        writer.store(self.input_scales, ((slot, block),), f"{largest} / {LARGEST_STEP}.0f")
        inverse = f"{largest} > {literal(SMALLEST_BLOCK_MAXIMUM)} ? {LARGEST_STEP}.0f / {largest} : 0.0f"
        inverse = writer.let("float", "inverse", inverse)
        steps = (convert(f"rint({part} * {inverse})", "int", width) for part in parts)
        return [writer.let(vector("int", width), "rounded", step) for step in steps]

    def _as_steps(self, integers: str) -> str:
        """One int for each step. Shifting a word by one field brings every `steps`-th element under the mask."""
        width = WIDEST_VECTOR
        order = np.arange(width).reshape(-1, self.channels, self.steps).swapaxes(1, 2).ravel()
        narrow = convert(integers, "char" if self.channels == 4 else "short", width)
        return f"as_int{width // self.channels}(({narrow}).s{''.join(f'{lane:x}' for lane in order)})"

    # The second launch

    def multiply(self, values: Values) -> None:
        writer, node = values.writer, self.node
        height, columns = self._tile()
        row_bytes, weight_bytes = self.inputs.nbytes // int(self.rows), node.input(1).nbytes
        with tile_grid(writer, self.rows, height, columns.blocks, row_bytes, weight_bytes) as piece:
            tile = partial(self._multiply_tile, values, piece.first_row, piece.block)
            if not varying([self.rows]):
                tile(height, columns, piece.first_row)
                return
            with writer.block(f"if ({piece.first_row + 1} == {length(self.rows)})"):
                tile(1, columns, piece.first_row)
            with writer.block("else"):
                tile(height, columns, piece.first_row)

    def _multiply_tile(
        self, values: Values, first_row: Index, column_block: Index, height: int, columns: Columns, slot: Index
    ) -> None:
        writer, node, bias = values.writer, self.node, self.node.optional_input(5)
        totals = Tile(writer, height, columns)
        with writer.loop("k", self.matrix.blocks) as block:
            self._add_block(totals, slot, column_block, block)
        with totals.each() as (i, j, total), writer.when((first_row + i).within(self.rows)):
            leading = unravel_in_run(first_row + i, node.output().shape[:-1])
            lanes = tuple((*leading, columns.first(column_block, j) + lane) for lane in range(columns.width))
            values.finish(node, lanes, f"{total} + {values.broadcast(bias, lanes)}" if bias else total)

    def _tile(self) -> tuple[int, Columns]:
        target, count = self.target, self.matrix.columns
        if self.rows == 1:
            return 1, Columns(count, target.width(count), 1)
        # Each result has two registers: the block's sum, and the total so far.
        return choose_tile(replace(target, accumulators=target.accumulators // 2), int(self.rows), count)

    def _add_block(self, totals: Tile, slot: Index, column_block: Index, block: Index) -> None:
        writer, columns, node, matrix = totals.writer, totals.columns, self.node, self.matrix
        width, zero_points, vectors = columns.width, node.optional_input(3), self.vectors

        def place(j: Index) -> Index:
            return (column_block * columns.vectors + j).at_most(vectors.blocks - 1) * matrix.blocks + block

        def read(type: str, table: str, position: Index) -> str:
            return writer.read(type, table, [position * width + lane for lane in range(width)])

        def of_row(tensor: Operand, i: Index, *inner: Index) -> str:
            return writer.load(tensor, ((slot + i, block, *inner),))

        weights = self._weights(writer)
        sums = Tile(writer, totals.height, columns, self.type)
        if not zero_points:
            with sums.each() as (i, _, total):
                writer.line(f"{total} = {of_row(self.excess, i)};")
        update = self.dot.update(writer, width) if self.dot else "{} + {} * {}"
        with writer.loop("word", self.words, unroll=4) as word:
            if self.streams:
                self._prefetch(writer, (place(ZERO) * self.words + word) * width + AHEAD)
            with writer.unrolled("step", self.steps) as step:
                sums.step(
                    lambda i: of_row(self.inputs, i, word * self.steps + step),
                    lambda j: self._fields(read("int", weights, place(j) * self.words + word), step, width),
                    update,
                )
        scale_type = self.scale_type
        scales = writer.table("scales", scale_type, _packed_scales, node.input(2), vectors, scale_type)
        with totals.each() as (i, j, total):
            exact = convert(f"{sums.sums}[{i}][{j}]", "float", width)
            if zero_points:
                type = c_type(zero_points.dtype)
                table = writer.table("zero_points", type, _packed_zero_points, zero_points, matrix, vectors)
                zero = convert(read(type, table, place(j)), "float", width)
                exact = f"({exact} + {zero} * (float){of_row(self.excess, i)})"
            scale = read(scale_type, scales, place(j))
            if scale_type == "ushort":
                scale = f"as_{vector('float', width)}({convert(scale, 'uint', width)} << 16)"
            if self.dot:
                scale = f"({scale} * {of_row(self.input_scales, i)})"
            writer.line(f"{total} += {exact} * {scale};")

    def _fields(self, words: str, step: Index, width: int) -> str:
        """The weights of one step."""
        bits = self.matrix.bits
        mask = sum((2**bits - 1) << shift for shift in range(0, 32, 32 // self.channels))
        fields = f"(({words} >> {step * bits}) & (int){mask:#x})"
        return fields if self.dot else convert(fields, "float", width)


def _packed_words(stored: Array, vectors: Columns) -> Array:
    return vectors.pack(np.ascontiguousarray(stored).reshape(vectors.count, -1).view("<i4").T)


def _fit_bfloat16(scales: Operand) -> bool:
    """Whether their upper halves hold them exactly, as is usual for a model that was trained in bfloat16."""
    fit = scales.data is not None and not (np.asarray(scales.data, np.float32).view(np.uint32) & 0xFFFF).any()
    page_out(scales.data)
    return fit


def _packed_scales(scales: Array, vectors: Columns, type: str) -> Array:
    stored = (scales.view(np.uint32) >> 16).astype(np.uint16) if type == "ushort" else scales
    return vectors.pack(stored.reshape(vectors.count, -1).T)


def _packed_zero_points(zero_points: Array, matrix: BlockMatrix, vectors: Columns) -> Array:
    return vectors.pack(matrix.zero_points(zero_points).T)
