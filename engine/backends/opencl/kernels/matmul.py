"""Matrix products: Gemm, MatMul and TFLite's fully-connected layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from engine.backends.opencl.codegen.index import Index, Lanes, Point, broadcast, unravel
from engine.backends.opencl.codegen.language import literal
from engine.backends.opencl.kernels.registry import Form, all_floats, check_broadcast, operator
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile, tile_grid
from engine.backends.opencl.kernels.values import Values
from engine.ir import Array, Node

FULLY_CONNECTED = "tflite.FullyConnected"
PRODUCTS = ("Gemm", "MatMul", "tflite.BatchMatMul", FULLY_CONNECTED)
ATTRIBUTES = ("alpha", "beta", "transA", "transB", "adj_x", "adj_y", "keep_dims")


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
        return cls(node, leading[:split], leading[split:], depth, columns, flip_left, flip_right)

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
        fits = left.size == math.prod(product.rows) * product.depth
    else:
        fits = left.shape[-2 if product.flip_left else -1] == product.depth
    if not fits:
        return f"{left.type_text} and {right.type_text}, which cannot be multiplied"
    return check_broadcast(node.inputs[2:], node.output().shape)


@operator(*PRODUCTS, form=Form.SWEEP, attributes=ATTRIBUTES, checks=[all_floats, check_product])
def matrix_product(values: Values, node: Node) -> None:
    writer, product, right = values.writer, Product.of(node), node.input(1)
    rows, depth = math.prod(product.rows), product.depth
    height, columns = choose_tile(writer.target, rows, product.columns)
    width, batches = columns.width, math.prod(product.batches)
    with tile_grid(writer, rows, height, columns.blocks, 4 * depth, 4 * depth * columns.count, batches) as piece:
        batch, first_row, block = piece.batch, piece.first_row, piece.block

        def unpacked(j: Index) -> str:
            first = columns.first(block, j)
            return values.at(right, tuple(product.right(batch, k, first + lane) for lane in range(width)))

        tile = Tile(writer, height, columns)
        with writer.loop("k", depth, unroll=4) as k:
            weights: Callable[[Index], str] = unpacked
            if right.constant and len(right.shape) == 2:
                table = writer.table("weights", "float", _packed, right, product.flip_right, columns)
                weights = tile.packed(table, block * depth + k)
                if piece.turns > 1:
                    tile.prefetch(table, (block + 1) * depth, depth, k, piece.turn, piece.turns)
            tile.step(lambda i: values.at(node.input(), (product.left(batch, first_row + i, k),)), weights)
        with tile.each() as (i, j, total):
            lanes = product.result(batch, first_row + i, columns.first(block, j), width)
            values.finish(node, lanes, _scaled_with_bias(values, node, lanes, total))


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
