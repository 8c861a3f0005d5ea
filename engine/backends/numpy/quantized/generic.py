"""Runs any quantised operation through its plain kernel, on either the stored values or the real ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.backends.fixed_point import zero_of
from engine.backends.numpy import dispatch
from engine.backends.numpy.packing import packed
from engine.backends.numpy.quantized.conversion import PIECE_SCRATCH_BYTES, dequantized, quantized, twin
from engine.backends.numpy.registry import ANY_OPERATION, Prepared, copies, operator
from engine.backends.numpy.tflite_ops.hybrid import as_hybrid_sees
from engine.ir import Array, Node, Operand
from engine.ops import Axes, traits_of

# The position of the value to pad with, which is the zero point unless the operation gives one.
PADDING_VALUE = {"Pad": 2, "tflite.Pad": 2, "tflite.SpaceToBatch": 3}


def _on_stored_values(node: Node) -> bool:
    if node.type == "Resize":
        return node.attributes.get("mode") == "nearest"
    traits = traits_of(node.type)
    if traits.moves_data and not traits.ignores_scale and "activation" not in node.attributes:
        return len({operand.quantization for operand in node.operands}) == 1  # the parts of a Concat may differ
    return traits.ignores_scale


def _float_twin(node: Node) -> Node:
    return twin(node, np.float32, without=("quantize_input",))


def objection(node: Node) -> str | None:
    refusal = dispatch.refusal(twin(node) if _on_stored_values(node) else _float_twin(node))
    return refusal.reason if refusal else None


@operator(ANY_OPERATION, quantized=True, prepares=True, check=objection)
def any_operation(node: Node, **attributes: Any) -> Prepared:
    if _on_stored_values(node):
        return through_stored_values(node)
    kernel = through_floats(node)
    by_table = traits_of(node.type).tabulated and node.input().dtype.itemsize == 1
    return tabulated(kernel.run, node) if by_table else kernel


def through_stored_values(node: Node) -> Prepared:
    kernel, position = dispatch.prepare(twin(node)), PADDING_VALUE.get(node.type)
    if position is None or node.optional_input(position):
        return kernel
    zero = np.array(zero_of(node.output())).astype(node.output().dtype)
    return Prepared(lambda *inputs, out=None: kernel.run(*inputs[:position], zero, out=out), kernel.scratch_bytes)


def through_floats(node: Node) -> Prepared:
    kernel = dispatch.prepare(_float_twin(node))
    hybrid = node.attributes.get("quantize_input")

    def run(*inputs: Any, out: Array | None = None) -> tuple[Any, ...]:
        reals = list(map(real_values, node.inputs, inputs))
        if hybrid:
            reals[0] = _hybrid_input(node, reals[0], hybrid)
        with np.errstate(all="ignore"):
            results = zip(kernel.run(*reals), node.outputs, strict=False)
            return tuple(operand and quantized(result, operand) for result, operand in results)

    # The real values of every tensor, and the stored ones of the outputs; a hybrid input takes several temporaries.
    reals = sum(4 * operand.size for operand in node.operands if not operand.constant)
    stored = sum(operand.nbytes for operand in node.outputs if operand)
    requantizing = copies(6)(node) if hybrid and not node.dynamic else 4 * node.input().size
    return Prepared(run, kernel.scratch_bytes + reals + stored + requantizing + PIECE_SCRATCH_BYTES)


def real_values(operand: Operand | None, stored: Any) -> Any:
    if operand is None or operand.quantization is None:
        return stored
    return packed(operand, stored, dequantized, operand.quantization)


def _hybrid_input(node: Node, x: Array, how: str) -> Array:
    """A convolution finds one scale for each image, and a matrix product one for each row."""
    if node.type == "tflite.FullyConnected":
        return as_hybrid_sees(x.reshape(-1, node.input(1).shape[1]), how).reshape(x.shape)
    if traits_of(node.type).axes is Axes.IMAGE:
        return as_hybrid_sees(x, how, tuple(range(1, x.ndim)))
    return as_hybrid_sees(x, how, -2 if node.attributes.get("adj_x") else -1)


def tabulated(function: Callable[..., Any], node: Node) -> Prepared:
    """An elementwise function of bytes as a look-up."""
    table = np.ravel(function(np.arange(256, dtype=np.uint8).view(node.input().dtype))).astype(node.output().dtype)
    return Prepared(lambda x, out=None: table.take(x.view(np.uint8), out=out, mode="wrap"), 8 * node.input().size)
