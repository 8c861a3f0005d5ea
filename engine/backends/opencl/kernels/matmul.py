"""Matrix products: Gemm, MatMul and TFLite's fully-connected layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from engine.backends.opencl.codegen.index import (
    ZERO,
    Index,
    Lanes,
    Point,
    broadcast,
    ceil_div,
    length,
    ravel,
    unravel,
    unravel_in_run,
)
from engine.backends.opencl.codegen.language import c_type, literal
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.registry import Form, all_floats, check_broadcast, operator
from engine.backends.opencl.kernels.rows import SUM, across_lanes
from engine.backends.opencl.kernels.tiles import Columns, Piece, Tile, choose_tile, tile_grid, weights_type
from engine.backends.opencl.kernels.values import Values
from engine.ir import Array, Extent, Node, varying
from engine.ir.extent import same_padding

FULLY_CONNECTED = "tflite.FullyConnected"
PRODUCTS = ("Gemm", "MatMul", "tflite.BatchMatMul", FULLY_CONNECTED)
ATTRIBUTES = ("alpha", "beta", "transA", "transB", "adj_x", "adj_y", "keep_dims")
# What tiles are chosen for, where the rows or the columns vary.
MANY_ROWS = 240
FEW_COLUMNS = 64
FEW_ROWS = 32  # the next weights are prefetched while this many rows use the present ones


@dataclass(frozen=True)
class Product:
    """An operation as `batches` products of [rows, depth] and [depth, columns], and where their elements are."""

    node: Node
    batches: tuple[int, ...]
    rows: tuple[int, ...]  # if all batches share one right matrix, the left's batch axes count as rows
    depth: int
    columns: int
    flip_left: bool
    flip_right: bool

    @classmethod
    def of(cls, node: Node) -> "Product":
        left, right, result = node.input().shape, node.input(1).shape, node.output().shape
        flip_left = bool(node.attributes.get("transA") or node.attributes.get("adj_x"))
        flip_right = bool(node.attributes.get("transB") or node.attributes.get("adj_y")) or node.type == FULLY_CONNECTED
        depth, columns = (right[0], 1) if len(right) == 1 else right[:-3:-1] if flip_right else right[-2:]
        leading = result if len(right) == 1 else result[:-1]
        row_axes = 1 if len(left) > 1 else 0
        split = 0 if len(right) <= 2 else len(leading) - row_axes
        # The rows must have no gaps, so only their first axis may vary.
        split = max([split, *(axis for axis, extent in enumerate(leading) if isinstance(extent, Extent))])
        return cls(node, leading[:split], leading[split:], depth, columns, flip_left, flip_right)

    @property
    def packs(self) -> bool:
        """Whether the right matrix is a weight, which is packed once in the order that a tile reads it."""
        return self.node.input(1).constant and len(self.node.input(1).shape) == 2

    def left(self, batch: Index, row: Index, k: Index) -> Point:
        shape = self.node.input().shape
        if self.node.type == FULLY_CONNECTED:
            return unravel(row * self.depth + k, shape)
        point = (*self._leading(batch, row), k)
        return broadcast(_flipped(point) if self.flip_left else point, shape)

    def right(self, batch: Index, k: Index, column: Index) -> Point:
        shape = self.node.input(1).shape
        point = (*unravel(batch, self.batches), k, column)
        return (k,) if len(shape) == 1 else broadcast(_flipped(point) if self.flip_right else point, shape)

    def result(self, batch: Index, row: Index, column: Index, width: int) -> Lanes:
        if len(self.node.input(1).shape) == 1:
            return (self._leading(batch, row),)
        return tuple((*self._leading(batch, row), column + lane) for lane in range(width))

    def _leading(self, batch: Index, row: Index) -> Point:
        return (*unravel(batch, self.batches), *unravel(row, self.rows))


def _flipped(point: Point) -> Point:
    return (*point[:-2], point[-1], point[-2])


def check_product(node: Node) -> str | None:
    left, right, product = node.input(), node.input(1), Product.of(node)
    if node.type == FULLY_CONNECTED:
        fits = same_padding(left.shape, (*product.rows, product.depth)) and math.prod(product.batches) == 1
    else:
        fits = left.shape[-2 if product.flip_left else -1] == product.depth
    if not fits:
        return f"{left.type_text} and {right.type_text}, which cannot be multiplied"
    if node.varies and len(left.shape) > 1 and len(right.shape) > 1 and node.type != FULLY_CONNECTED:
        stacks = [replace(matrices, shape=matrices.shape[:-2]) for matrices in (left, right)]
        if reason := check_broadcast(stacks, node.output().shape[:-2]):
            return reason
    return check_broadcast(node.inputs[2:], node.output().shape)


@operator(*PRODUCTS, form=Form.SWEEP, attributes=ATTRIBUTES, checks=[all_floats, check_product], bounded=True)
def matrix_product(values: Values, node: Node) -> None:
    writer, product = values.writer, Product.of(node)
    rows, batches, row_bytes = math.prod(product.rows), math.prod(product.batches), 4 * int(product.depth)
    if rows == 1 and (width := _dense_depth(values, product)):
        _dot_products(values, product, width)
        return
    height, columns = _tile_of(writer.target, product)
    with tile_grid(writer, rows, height, columns.blocks, row_bytes, row_bytes * int(columns.count), batches) as piece:
        if varying(product.batches[1:]):
            stored = ravel(unravel_in_run(piece.batch, product.batches), product.batches)
            piece = replace(piece, batch=writer.index("batch", stored))
        if isinstance(rows, Extent) and height > 1:
            with writer.block(f"if ({piece.first_row + 1} == {length(rows)})"):  # as for a decoder's one new token
                _multiply(values, product, piece, 1, columns)
            with writer.block("else"):
                _multiply(values, product, piece, height, columns)
        else:
            _multiply(values, product, piece, height, columns)


def _dense_depth(values: Values, product: Product) -> int:
    """A vector's width, if the right matrix is computed and lies transposed in memory, as a cache's keys do. Else 0."""
    right, target = product.node.input(1), values.writer.target
    width = target.width(int(product.depth))
    if right.constant or len(right.shape) < 2 or width < 4 or product.depth % width != 0 or varying([product.depth]):
        return 0
    trial, column = Values(Writer(target), values.members), Index.of("column", 0, int(product.columns) - 1)
    trial.at(right, tuple(product.right(ZERO, ZERO + lane, column) for lane in range(width)))
    return 0 if trial.writer.gathers else width


def _dot_products(values: Values, product: Product, width: int) -> None:
    writer, node = values.writer, product.node
    batches = [("batch", extent) for extent in product.batches]
    with writer.grid(*batches, ("column", product.columns), light=True) as (*stack, column):
        batch, total = ravel(stack, product.batches), writer.variable(f"float{width}", "total", "0")
        with writer.loop("k", product.depth // width, unroll=8) as k:
            steps = [k * width + lane for lane in range(width)]
            left = values.at(node.input(), tuple(product.left(batch, ZERO, step) for step in steps))
            right = values.at(node.input(1), tuple(product.right(batch, step, column) for step in steps))
            writer.line(f"{total} += {left} * {right};")
        lanes = product.result(batch, ZERO, column, 1)
        values.finish(node, lanes, _scaled_with_bias(values, node, lanes, across_lanes(writer, SUM, total, width)))


def _tile_of(target: Target, product: Product) -> tuple[int, Columns]:
    """One row takes the columns that a bounded number of rows would, so a decoder's plans share packed weights."""
    rows, count = math.prod(product.rows), product.columns
    like_many = isinstance(rows, Extent) or (rows == 1 and product.packs)
    chosen_for = min(int(count), FEW_COLUMNS) if isinstance(count, Extent) else count
    height, columns = choose_tile(target, MANY_ROWS if like_many else rows, chosen_for)
    return min(height, int(rows)), replace(columns, count=count)


def _multiply(values: Values, product: Product, piece: Piece, height: int, columns: Columns) -> None:
    """Writes one tile. Its rows and columns past those of the run are computed, but not stored."""
    writer, node, depth, width = values.writer, product.node, product.depth, columns.width
    batch, first_row, block, right = piece.batch, piece.first_row, piece.block, node.input(1)
    type = c_type(node.output().dtype)

    def left(i: Index, steps: Sequence[Index]) -> str:
        return values.at(node.input(), tuple(product.left(batch, first_row + i, step) for step in steps))

    def unpacked(j: Index) -> str:
        first = columns.first(block, j)
        return values.at(right, tuple(product.right(batch, k, first + lane) for lane in range(width)))

    def finish(row: Index, column: Index, count: int, total: str) -> None:
        lanes = product.result(batch, row, column, count)
        values.finish(node, lanes, _scaled_with_bias(values, node, lanes, total))

    tile, rows = Tile(writer, height, columns, type), math.prod(product.rows)
    with tile.along(depth, node.input(), left) as (k, element):
        weights: Callable[[Index], str] = unpacked
        if product.packs:
            stored = weights_type(writer.target, right, rows)
            table = writer.table("weights", stored, _packed, right, product.flip_right, columns)
            weights = tile.packed(table, block * depth + k)
            if piece.turns > 1:
                turns = min(piece.turns, ceil_div(FEW_ROWS, height)) if isinstance(rows, Extent) else piece.turns
                tile.prefetch(table, (block + 1) * depth, depth, k, piece.turn, turns)
        tile.step(element, weights)
    with tile.each() as (i, j, total), writer.when((first_row + i).within(rows) if isinstance(rows, Extent) else []):
        first = columns.first(block, j)
        if not isinstance(columns.count, Extent):
            finish(first_row + i, first, width, total)
            return
        with writer.block(f"if ({first + width} <= {length(columns.count)})"):
            finish(first_row + i, first, width, total)
        with writer.block("else"):
            sums = writer.name("lanes")
            writer.line(f"{type} {sums}[{width}];")
            writer.line(f"store_private({type}, {width}, {sums}, {total});" if width > 1 else f"{sums}[0] = {total};")
            with writer.loop("lane", length(columns.count) - first) as lane:
                finish(first_row + i, first + lane, 1, f"{sums}[{lane}]")


def _scaled_with_bias(values: Values, node: Node, lanes: Lanes, total: str) -> str:
    def scaled(value: str, attribute: str) -> str:
        factor = float(node.attributes.get(attribute, 1))
        return value if factor == 1 else f"{literal(factor)} * {value}"

    bias = node.optional_input(2)
    if bias is None or not bias.size or node.attributes.get("beta") == 0:
        return scaled(total, "alpha")
    return f"{scaled(total, 'alpha')} + {scaled(values.broadcast(bias, lanes), 'beta')}"


def _packed(weights: Array, flip: bool, columns: Columns) -> Array:
    return columns.pack(weights.T if flip else weights)
