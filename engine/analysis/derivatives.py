"""What each operation would have to keep from the forward pass in order to be trained through."""

from collections.abc import Collection

from engine.ir import Node, Operand
from engine.ops import Keeps, traits_of


def passes_derivative(operand: Operand) -> bool:
    """Whether it holds real numbers, quantised or not, and not indices or truth values."""
    kind = operand.dtype.kind
    return kind != "b" and (kind not in "iu" or operand.dtype.itemsize <= 2 or operand.quantization is not None)


def weights_of(node: Node) -> list[Operand]:
    """A single number in an Add or a Mul is taken for part of a formula, and not for a weight."""
    inputs = map(node.optional_input, traits_of(node.type).trainable)
    constants = [operand for operand in inputs if operand and operand.constant and passes_derivative(operand)]
    return constants if any(operand.size > 1 for operand in constants) else []


def kept_for_gradient(node: Node) -> list[Operand | None]:
    return [*(() if traits_of(node.type).keeps is Keeps.NOTHING else node.inputs), *_activated(node)]


def kept_for_derivative(node: Node, of: Collection[Operand | None]) -> list[Operand | None]:
    """`of` are the inputs whose derivative is wanted."""
    keeps = traits_of(node.type).keeps
    if keeps is Keeps.NOTHING:
        return _activated(node)
    if keeps is Keeps.OUTPUT:
        return list(node.outputs)
    if keeps is Keeps.OTHER_INPUTS and len(of) == 1:
        return [*(operand for operand in node.inputs if operand not in of), *_activated(node)]
    return [*node.inputs, *_activated(node)]


def _activated(node: Node) -> list[Operand | None]:
    """The derivative of a fused activation is computed from the output."""
    return list(node.outputs) if node.attributes.get("activation") else []
