"""Finds the kernel of an operation, or the reason why numpy has none."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from engine.backends.base import KernelError, Refusal
from engine.backends.numpy import adapters
from engine.backends.numpy.dtypes import HALF_FLOATS, is_storage_only
from engine.backends.numpy.interpreter import Interpreter, Prepare
from engine.backends.numpy.registry import ANY_OPERATION, PLAIN, QUANTIZED, NumpyOperator, Prepared
from engine.errors import GlassrunError, GraphError, RunError, UnimplementedError
from engine.ir import Node, Operand
from engine.ops.activations import FUSED_ACTIVATIONS

Refuse = Callable[[Node], Refusal | None]

SHAPES_REMEMBERED = 8


def refusal(node: Node, inner: Refuse | None = None) -> Refusal | None:
    """None if numpy can run the operation. If given, `inner` judges the operations in its bodies."""
    operator = _operator(node)
    if operator is None:
        kind = "quantised " if node.type in PLAIN else ""
        return Refusal(f"numpy has no kernel for {kind}{node.type}", whole_type=not kind)
    try:
        reason = next(filter(None, _objections(node, operator)), None)
    except (AttributeError, GraphError, TypeError, ValueError) as error:  # a check met a damaged operation
        reason = f"its inputs or attributes make no sense: {error}"
    if reason:
        return Refusal(reason)
    for name, body in node.operation.bodies.items():
        for member in body.nodes():
            if refused := (inner or refusal)(member):
                return Refusal(f"its {name} holds {member}: {refused.reason}")
    return None


def prepare(node: Node, inner: Prepare | None = None) -> Prepared:
    """The kernel of an operation that is not refused. Its `run` returns a tuple, in the types of the outputs.

    If given, `inner` supplies the kernels of the operations in its bodies.
    """
    operator = _operator(node)
    if operator is None:
        raise UnimplementedError(f"numpy has no kernel for {node}.")
    bodies = {name: Interpreter(body, inner or prepare) for name, body in node.operation.bodies.items()}
    attributes = {**node.attributes, **bodies}
    activation = None if operator.understands("activation") else attributes.pop("activation", None)
    transposes = not operator.understands("channels_last") and attributes.pop("channels_last", False)

    seen_as = adapters.channels_first_node(node) if transposes else node
    try:
        kernel = _bind(operator, seen_as, attributes)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise _failure(node, (), error) from error
    if transposes:
        kernel = adapters.through_channels_first(kernel, node)
    if activation:
        kernel = adapters.with_activation(kernel, activation)
    if not (operator.any_type or node.quantized) and any(map(_may_be_half, node.inputs)):
        kernel = adapters.in_float32(kernel, node)
    return finished(kernel, node)


def works_in_place(node: Node) -> bool:
    """Whether the kernel's `out` may be an input of the same shape and type."""
    operator = _operator(node)
    return operator is not None and operator.in_place and not node.dynamic


def finished(kernel: Prepared, node: Node) -> Prepared:
    """Wrap a kernel so that its results have the declared types, and its errors name the operation."""
    run = kernel.run
    dtypes = [None if output is None or output.dtype.hasobject else output.dtype for output in node.outputs]
    expected = max((position + 1 for position, output in enumerate(node.outputs) if output), default=0)

    def run_checked(*inputs: Any, out: Any = None) -> tuple[Any, ...]:
        try:
            results = run(*inputs, out=out)
            if not isinstance(results, tuple):
                results = (results,)
            if len(results) < expected:
                raise ValueError(f"it has {expected} outputs where {len(results)} are defined")
            return tuple(map(_as_array, results, dtypes))
        except GlassrunError:
            raise
        except Exception as error:
            raise _failure(node, inputs, error) from error

    return Prepared(run_checked, kernel.scratch_bytes)


def _as_array(result: Any, dtype: Any) -> Any:
    return result if result is None or isinstance(result, list) else np.asarray(result, dtype)


def _failure(node: Node, inputs: tuple[Any, ...], error: Exception) -> RunError:
    given = ", ".join(f"{x.dtype.name}{list(x.shape)}" for x in inputs if isinstance(x, np.ndarray))
    cause = str(error).strip().rstrip(".") or type(error).__name__
    return KernelError(f"{node} failed{given and ' on ' + given}: {cause}. Check the model and its inputs.")


def _operator(node: Node) -> NumpyOperator | None:
    if node.quantized and not node.operation.bodies:
        return QUANTIZED.get(node.type) or (QUANTIZED.get(ANY_OPERATION) if node.type in PLAIN else None)
    return None if node.type == ANY_OPERATION else PLAIN.get(node.type)


def _objections(node: Node, operator: NumpyOperator) -> Iterator[str | None]:
    if node.operation.opset is not None:
        yield f"its kernel has the newest meaning of {node.type}, not that of opset {node.operation.opset}"
    for name, value in node.attributes.items():
        applied_here = name == "activation" and not node.quantized and str(value) in FUSED_ACTIVATIONS.values()
        if not (operator.understands(name) or applied_here or name == "channels_last"):
            yield f"its kernel does not understand the attribute {name}"
    for name in sorted(operator.required.difference(node.attributes)):
        yield f"the attribute {name} is missing"
    if not (operator.any_type or node.quantized):
        for operand in node.operands:
            if is_storage_only(operand.dtype):
                yield f"its kernel does not compute with {operand.dtype.name}"
    if operator.check:
        yield operator.check(node)


def _may_be_half(operand: Operand | None) -> bool:
    return operand is not None and (operand.dtype in HALF_FLOATS or operand.dtype.hasobject)


def _bind(operator: NumpyOperator, node: Node, attributes: dict[str, Any]) -> Prepared:
    if operator.prepares:
        specialise = partial(operator.function, **attributes)
        return _specialised_at_run_time(specialise, node) if node.dynamic else specialise(node)
    if "node" in operator.named:
        attributes["node"] = node
    function = partial(operator.function, **attributes)
    scratch_bytes = 0 if node.dynamic else operator.scratch(node)
    if "out" in operator.named:
        return Prepared(function, scratch_bytes)
    return Prepared(lambda *inputs, out=None: function(*inputs), scratch_bytes)


def _specialised_at_run_time(specialise: Prepare, node: Node) -> Prepared:
    @lru_cache(SHAPES_REMEMBERED)
    def kernel_for(*types: Any) -> Prepared:
        inputs = tuple(
            dataclasses.replace(operand, shape=type[0], dtype=type[1]) if operand and type else operand
            for operand, type in zip(node.inputs, types, strict=True)
        )
        return specialise(dataclasses.replace(node, inputs=inputs))

    def run(*inputs: Any, out: Any = None) -> Any:
        types = (
            (x.shape, x.dtype) if operand and operand.dynamic and isinstance(x, np.ndarray) else None
            for operand, x in zip(node.inputs, inputs, strict=True)
        )
        return kernel_for(*types).run(*inputs, out=out)

    return Prepared(run)
