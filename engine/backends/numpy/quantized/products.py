"""Convolutions and matrix products, bit for bit. BLAS adds up whole numbers exactly while they fit the mantissa."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends import fixed_point
from engine.backends.numpy import dispatch
from engine.backends.numpy.packing import packed
from engine.backends.numpy.quantized.conversion import all_integer, parameters, twin
from engine.backends.numpy.quantized.generic import objection, through_floats
from engine.backends.numpy.registry import Prepared, operator
from engine.ir import Array, Node, Quantization

EXACT_IN_FLOAT32 = 1 << 24
TILE_ELEMENTS = 1 << 14  # rescaling makes several passes over int64, which should stay in the cache
BIAS = 2
# The axis of the weights that is the output's channel.
CHANNEL_AXES = {"Conv": 0, "Gemm": 0, "tflite.FullyConnected": 0, "ConvTranspose": 1, "tflite.TransposeConv": 1}


@operator(*CHANNEL_AXES, "MatMul", "tflite.BatchMatMul", quantized=True, prepares=True, check=objection)
def product(node: Node, **attributes: Any) -> Prepared:
    """The plain kernel multiplies the inputs less their zero points. The bias and the scales are applied after it."""
    if not all_integer(node):
        return through_floats(node)
    dtype = _exact_type(node)
    weights = node.input(1)
    sums = _sums(node, dtype)
    zero_point, requantize = dtype(fixed_point.zero_of(node.input(0))), _requantizer(node)

    def run(x: Array, stored: Array, bias: Array | None = None, *others: Array, out: Array | None = None) -> Array:
        centred = packed(weights, stored, _centred, weights.quantization, dtype)
        (totals,) = sums.run(np.subtract(x, zero_point, dtype=dtype), centred, *((None, *others) if others else ()))
        return requantize(totals, bias, np.empty(totals.shape, node.output().dtype) if out is None else out)

    copied = node.input(0).size + node.output().size + (0 if weights.constant else weights.size)
    return Prepared(run, sums.scratch_bytes + copied * np.dtype(dtype).itemsize + 5 * 8 * TILE_ELEMENTS)


def _sums(node: Node, dtype: Any) -> Prepared:
    plain, weights = twin(node, dtype, without=("activation",)), node.input(1)
    inputs = [*plain.inputs[:BIAS], *((None, *plain.inputs[BIAS + 1 :]) if len(plain.inputs) > BIAS + 1 else ())]
    if weights.constant and weights.data is not None:
        inputs[1] = replace(plain.input(1), data=packed(weights, weights.data, _centred, weights.quantization, dtype))
    return dispatch.prepare(replace(plain, inputs=tuple(inputs)))


def _centred(stored: Array, quantization: Quantization, dtype: Any) -> Array:
    return np.subtract(stored, parameters(quantization, stored.ndim)[1], dtype=dtype)


def _exact_type(node: Node) -> Any:
    """float32 if it holds every partial sum exactly, for any input. Otherwise float64."""
    x, weights = node.input(0), node.input(1)
    if weights.data is None or weights.quantization is None or node.type not in CHANNEL_AXES:
        return np.float64
    limits, zero_point = np.iinfo(x.dtype), fixed_point.zero_of(x)
    magnitudes = np.abs(_centred(weights.data, weights.quantization, np.float64))
    others = tuple(axis for axis in range(magnitudes.ndim) if axis != CHANNEL_AXES[node.type])
    largest = magnitudes.sum(others).max(initial=0) * max(limits.max - zero_point, zero_point - limits.min)
    return np.float32 if largest <= EXACT_IN_FLOAT32 else np.float64


def _requantizer(node: Node) -> Callable[[Array, Array | None, Array], Array]:
    factors = fixed_point.product_factors(node)
    multiplier, shift = fixed_point.multiplier_and_shift(factors)
    zero_point = fixed_point.zero_of(node.output())
    low, high = fixed_point.activation_range(node.output(), node.attributes.get("activation"))
    bias_operand = node.optional_input(BIAS)
    wide = node.input(0).dtype == np.int16 and (bias_operand is None or bias_operand.dtype == np.int64)
    rescale = fixed_point.rescale_wide if wide else fixed_point.rescale

    def steps(totals: Array) -> Array:
        if node.attributes.get("rounding") == "float":
            return fixed_point.round_away(totals * factors)
        return rescale(totals, multiplier, shift)

    def requantize(totals: Array, bias: Array | None, out: Array) -> Array:
        shape = math.prod(totals.shape[:-1]), totals.shape[-1]
        rows, places, count = totals.reshape(shape), out.reshape(shape), max(TILE_ELEMENTS // max(shape[1], 1), 1)
        for top in range(0, len(rows), count):
            tile = rows[top : top + count].astype(np.int64)
            if bias is not None:
                tile += bias.reshape(-1)
            places[top : top + count] = (steps(tile) + zero_point).clip(low, high)
        return out

    return requantize
