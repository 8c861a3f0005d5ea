"""Converts between stored integers and the real numbers that they stand for."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends.fixed_point import ACTIVATION_BOUNDS, round_away
from engine.ir import Array, Node, Operand, Quantization

PIECE = 1 << 14  # elements
PIECE_SCRATCH_BYTES = 64 * PIECE


def parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The scales and zero points in float32, shaped to broadcast over a tensor."""
    shape = (-1, *(1,) * (rank - quantization.axis - 1)) if len(quantization.scale) > 1 else ()
    scale, zero_point = np.array([quantization.scale, quantization.zero_point], np.float32)
    return scale.reshape(shape), zero_point.reshape(shape)


def dequantized(stored: Array, quantization: Quantization) -> Array:
    scale, zero_point = parameters(quantization, stored.ndim)
    return np.asarray(np.subtract(stored, zero_point, dtype=np.float32) * scale)


def quantized(real: Array, operand: Operand) -> Array:
    if operand.quantization is None:
        return real
    limits, stored = np.iinfo(operand.dtype), np.empty(real.shape, operand.dtype)
    # In pieces, because rounding as LiteRT does takes several temporaries.
    with np.nditer(
        [np.asarray(real, np.float32), *parameters(operand.quantization, real.ndim), stored],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"], ["readonly"], ["readonly"], ["writeonly"]],
        buffersize=PIECE,
    ) as pieces:
        for values, scale, zero_point, result in pieces:
            steps = np.nan_to_num(values / scale).clip(-(2.0**32), 2.0**32)
            result[...] = (round_away(steps) + zero_point).astype(np.float64).clip(limits.min, limits.max)
    return stored


def twin(node: Node, dtype: Any = None, without: tuple[str, ...] = (), **changes: Any) -> Node:
    """The operation on plain operands: those that were quantised have `dtype`, or else their stored type."""

    def plain(operand: Operand | None) -> Operand | None:
        if operand is None or operand.quantization is None:
            return operand
        return replace(operand, quantization=None, dtype=np.dtype(dtype or operand.dtype), data=None)

    attributes = {name: value for name, value in node.attributes.items() if name not in ("rounding", *without)}
    operation = replace(node.operation, attributes=attributes, **changes)
    return Node(operation, tuple(map(plain, node.inputs)), tuple(map(plain, node.outputs)))


def all_integer(node: Node) -> bool:
    """Whether its first two inputs and its output are quantised, and its activation is a clamp."""
    operands = (*node.inputs[:2], *node.outputs)
    clamps = node.attributes.get("activation") in ACTIVATION_BOUNDS
    return clamps and all(operand and operand.quantization for operand in operands)
