"""Wrappers that handle layouts, fused activations and 16-bit floats, so that the kernels do not have to."""

import dataclasses
from typing import Any

import numpy as np

from engine.backends.numpy.dtypes import FLOAT32, HALF_FLOATS, DType, widened
from engine.backends.numpy.halves import NARROWING_BYTES, to_halves
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import PLAIN, Prepared
from engine.ir import Array, Node, Operand, Role
from engine.ops.activations import ACTIVATIONS, CLAMPS


def activate(name: str | None, x: Array, *values: float, out: Array | None = None, **parameters: float) -> Array:
    """Apply the activation that an attribute names, if it names one. `values` are its parameters, in order."""
    if not name:
        return x
    if bounds := CLAMPS.get(name) or (name == "Clip" and values):
        low, high = bounds
        # numpy's clip is vectorised only if it has both bounds.
        return x.clip(low, np.inf if high is None and x.dtype.kind == "f" else high, out)
    kernel, given = PLAIN[name], dict(zip(ACTIVATIONS[name].parameters, values, strict=False)) | parameters
    return kernel.function(x, **given, out=out) if "out" in kernel.named else kernel.function(x, **given)


def with_activation(kernel: Prepared, name: str) -> Prepared:
    run = kernel.run

    def run_and_activate(*inputs: Any, out: Array | None = None) -> tuple[Any, ...]:
        first, *others = _as_tuple(run(*inputs, out=out))
        # Only `out` may be overwritten: a result elsewhere may be a view of an input.
        return activate(name, np.asarray(first), out=out), *others

    return Prepared(run_and_activate, kernel.scratch_bytes)


def in_float32(kernel: Prepared, node: Node) -> Prepared:
    """Give the kernel float32 for 16-bit floats, and round its results once."""
    run = kernel.run

    def run_widened(*inputs: Any, out: Array | None = None) -> Any:
        half = next((x.dtype for x in inputs if isinstance(x, np.ndarray) and x.dtype in HALF_FLOATS), None)
        if half is None:
            return run(*inputs, out=out)
        results = _as_tuple(run(*map(_widened_input, node.inputs, inputs), out=None))
        return tuple(_rounded(result, output, half) for result, output in zip(results, node.outputs, strict=False))

    copied = sum(operand.size for operand in node.operands if not operand.constant)
    rounded = sum(output.nbytes for output in node.outputs if output)
    return Prepared(run_widened, kernel.scratch_bytes + copied * FLOAT32.itemsize + rounded + NARROWING_BYTES)


def _rounded(result: Any, output: Operand | None, half: DType) -> Any:
    """An output of unknown type gets that of the inputs."""
    if output is None or not isinstance(result, np.ndarray | np.generic) or result.dtype != FLOAT32:
        return result
    dtype = half if output.dtype.hasobject else output.dtype
    return to_halves(np.asarray(result)) if dtype == np.float16 else result.astype(dtype, copy=False)


def _widened_input(operand: Operand | None, value: Any) -> Any:
    if operand is None or operand.role is Role.STATE or not isinstance(value, np.ndarray):
        return value
    return packed(operand, value, widened)


def channels_first_node(node: Node) -> Node:
    """The operation as `through_channels_first` shows it to a kernel."""
    rank = len(node.input().shape)

    def moved(operand: Operand | None) -> Operand | None:
        if operand is None or len(operand.shape) != rank or rank < 3:
            return operand
        first, *spatial, channels = operand.shape
        return dataclasses.replace(operand, shape=(first, channels, *spatial))

    return Node(node.operation, (moved(node.input()), *node.inputs[1:]), tuple(map(moved, node.outputs)))


def through_channels_first(kernel: Prepared, node: Node) -> Prepared:
    """Run a kernel for N,C,... on N,...,C, by views of its first input and of its outputs of that rank."""
    run = kernel.run

    def run_transposed(x: Array, *others: Any, out: Array | None = None) -> tuple[Any, ...]:
        results = _as_tuple(run(np.moveaxis(x, -1, 1), *others, out=None))
        return tuple(np.moveaxis(result, 1, -1) if np.ndim(result) == x.ndim else result for result in results)

    return Prepared(run_transposed, kernel.scratch_bytes + node.input().nbytes + node.output().nbytes)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
