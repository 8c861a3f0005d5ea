"""How much arithmetic an operation does."""

import math

from engine.ir import Node
from engine.ops.table import traits_of
from engine.ops.traits import Kind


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
