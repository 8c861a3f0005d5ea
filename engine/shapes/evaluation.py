"""Running one operation while planning, on values that the model fixes."""

from collections.abc import Sequence

import numpy as np

from engine.ir import Array, Node, Role
from engine.ops import traits_of


def has_effect(node: Node) -> bool:
    """Whether it, or an operation inside it, touches a state. Inside a body, a state looks like any other input."""
    if node.type == "tflite.AssignVariable" or any(operand.role is Role.STATE for operand in node.operands):
        return True
    return any(has_effect(inner) for body in node.operation.bodies.values() for inner in body.nodes())


def is_random(node: Node) -> bool:
    """Whether it, or an operation inside it, may draw random numbers."""
    may_be_training = node.type == "Dropout" and len(node.inputs) > 2
    if traits_of(node.type).random or may_be_training:
        return True
    return any(is_random(inner) for body in node.operation.bodies.values() for inner in body.nodes())


def is_pure(node: Node) -> bool:
    """Whether its outputs follow from its inputs, in one step."""
    return not (node.operation.bodies or is_random(node) or has_effect(node))


def has_kernel(node: Node) -> bool:
    from engine.backends.numpy.dispatch import refusal

    return refusal(node) is None


def try_evaluate(node: Node, values: Sequence[Array | None]) -> list[Array | None] | None:
    """Its outputs by position, or None if they cannot be computed now. The run then reports any error."""
    from engine.backends.numpy import evaluate

    try:
        with np.errstate(all="ignore"):
            results = evaluate(node, values)
    except Exception:  # a kernel may fail in any way on a damaged model, or in a branch that is never taken
        return None
    pairs = list(zip(node.outputs, results, strict=False))
    if len(pairs) < len(node.outputs) or any(x and not isinstance(y, np.ndarray | np.generic) for x, y in pairs):
        return None
    return [np.asarray(y, None if x.dtype.hasobject else x.dtype) if x else None for x, y in pairs]
