"""How much arithmetic an operation does, and how much of a table it reads."""

import math

from engine.ir import Node, Operand
from engine.ops.table import traits_of
from engine.ops.traits import Kind

# The inputs from which an operator looks up one row for each token.
ROW_TABLES = {
    "RotaryEmbedding": (1, 2),
    "com.microsoft.RotaryEmbedding": (2, 3),
    "com.microsoft.GroupQueryAttention": (7, 8),
    "com.microsoft.GatherBlockQuantized": (0, 2, 3),
}


def flops(node: Node) -> int:
    """A multiply-add counts as two, and a function such as Tanh as the several that it takes."""
    if (products := _multiply_adds(node)) is not None:
        return 2 * products
    if (taps := _taps(node)) is not None:
        return taps
    return max((operand.size for operand in node.operands), default=0) * traits_of(node.type).flops


def basic_operations(node: Node) -> int:
    """A product's multiply-adds, a pooling's taps, or an elementwise operation's results. Copying counts nothing."""
    if traits_of(node.type).kind is Kind.ELEMENTWISE:
        return node.output().size
    return _multiply_adds(node) or _taps(node) or 0


def looked_up_bytes(node: Node) -> dict[Operand, int]:
    """The tables of which it reads only some rows, each with the bytes of those rows."""
    tables = [table for position in ROW_TABLES.get(node.type, ()) if (table := node.optional_input(position))]
    if not tables or node.dynamic:
        return {}
    if traits_of(node.type).kind is Kind.SELECTION:
        rows, axis = node.input(1).size, node.attributes.get("gather_axis", 0)
    else:  # a row of angles for each token
        rows, axis = int(node.input().shape[0] * node.input().shape[-2]), 0
    return {
        table: min(table.nbytes * rows // max(table.shape[axis], 1), table.nbytes) for table in tables if table.shape
    }


def _multiply_adds(node: Node) -> int | None:
    traits = traits_of(node.type)
    if traits.multiply_adds and not node.dynamic and (weights := node.optional_input(traits.weights)) and weights.size:
        return traits.multiply_adds(node, weights)
    return None


def _taps(node: Node) -> int | None:
    window = node.attributes.get("kernel_shape")
    if isinstance(window, tuple) and all(isinstance(extent, int) and extent > 0 for extent in window):
        return sum(operand.size for operand in node.outputs[:1] if operand) * math.prod(window)
    return None
