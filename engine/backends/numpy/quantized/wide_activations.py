"""Activations on int16. We use TFLite's interpolated tables, since exact values differ from them by over a step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.backends.fixed_point import high_product, multiplier_and_shift, rescale, round_away, scale_of
from engine.backends.numpy import dispatch
from engine.backends.numpy.quantized.conversion import twin
from engine.backends.numpy.quantized.generic import any_operation, objection
from engine.backends.numpy.quantized.sigmoids import ONE, saturated
from engine.backends.numpy.registry import Prepared, copies, operator
from engine.ir import Array, Node

SEGMENTS = 512  # of a table, each for 128 inputs
EXP_REACH = 10  # in a softmax, whatever is further below the maximum counts as this far
SIGMOID_SEGMENTS, SIGMOID_STEP = 255, 1 / 24


def _knots(function: Callable[[Array], Array], low: float, high: float, segments: int, unit: float) -> Array:
    """Samples in steps of `unit`, each moved by half of the error in the middle of its segment."""
    exact = np.nan_to_num(function(np.linspace(low, high, 2 * segments + 1)) / unit, neginf=-ONE - 1, posinf=ONE)
    knots, middles = round_away(exact[::2]), round_away(exact[1::2])
    knots[:-1] -= round_away((round_away((knots[:-1] + exact[2::2]) / 2) - middles) / 2)
    return knots.clip(-(2**31), 2**31).astype(np.int64)  # an exponential soon outgrows any integer


def _interpolate(knots: Array, x: Array) -> Array:
    segment = SEGMENTS // 2 + (x >> 7)
    return knots[segment] + high_product(knots[segment + 1] - knots[segment], x & 127, 7)


def _kernel(node: Node, compute: Callable[[Array], Array]) -> Prepared:
    return Prepared(lambda x, out=None: compute(x.astype(np.int64)), copies(14)(node))


@operator("Exp", "Gelu", "Log", "tflite.Rsqrt", quantized=True, prepares=True, check=objection)
def interpolated(node: Node, **attributes: Any) -> Prepared:
    if node.input().dtype != np.int16:
        return any_operation(node)
    plain, scale = dispatch.prepare(twin(node, np.float32)), scale_of(node.input())
    unit = scale_of(node.output()) * 65535 / 65536

    def function(x: Array) -> Array:
        return plain.run((np.maximum(x, 0) if node.type in ("Log", "tflite.Rsqrt") else x).astype(np.float32))[0]

    with np.errstate(all="ignore"):
        knots = saturated(_knots(function, -32768 * scale, 32767 * scale, SEGMENTS, unit))
    return _kernel(node, lambda x: _interpolate(knots, x))


@operator("Softmax", "tflite.Softmax", quantized=True, prepares=True, check=objection)
def softmax(node: Node, *, beta: float = 1, axis: int = -1) -> Prepared:
    if node.input().dtype != np.int16:
        return any_operation(node)
    exp = saturated(_knots(np.exp, -EXP_REACH, 0, SEGMENTS, 2**-15))
    reciprocal = saturated(_knots(lambda x: 1 / (1 + x), 0, 1, SEGMENTS, 2**-15))
    factor = multiplier_and_shift(scale_of(node.input()) * beta * 65535 / EXP_REACH)

    def compute(x: Array) -> Array:
        powers = _interpolate(exp, saturated(rescale(x - x.max(axis, keepdims=True), *factor) + ONE))
        total = powers.sum(axis, keepdims=True)
        bits = np.frexp(total)[1].astype(np.int64) - 1
        mantissa = high_product(total, 1 << (30 - bits), 14)  # in [1, 2], with 16 bits of fraction
        return high_product(powers, _interpolate(reciprocal, saturated(mantissa - 3 * 2**15)), bits).clip(0, ONE)

    return _kernel(node, compute)


@operator("Sigmoid", "Tanh", quantized=True, prepares=True, check=objection)
def sigmoid(node: Node) -> Prepared:
    """Both come from one table of the logistic's upper half, since tanh(x) = 2 logistic(2x) - 1."""
    if node.input().dtype != np.int16:
        return any_operation(node)
    knots = _knots(lambda x: 1 / (1 + np.exp(-x)), 0, SIGMOID_SEGMENTS * SIGMOID_STEP, SIGMOID_SEGMENTS, 2**-16)
    fraction, exponent = np.frexp(scale_of(node.input()) * 512 / SIGMOID_STEP)
    multiplier, shift = int(fraction * 2**15), max(15 - int(exponent), 1)

    def compute(x: Array) -> Array:
        position = high_product(x, multiplier, shift) * (2 if node.type == "Tanh" else 1)
        upper = np.interp(np.abs(position) / 512, np.arange(len(knots)), knots, right=0xFFFF)
        centred = np.sign(position) * (upper - 2**15)
        return saturated(round_away(centred) if node.type == "Tanh" else np.floor(centred / 2 + 2**14 + 0.5))

    return _kernel(node, compute)
