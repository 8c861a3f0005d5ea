"""Bit-exact Add, Sub, Mul and comparisons, and the conversions to and from quantised form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.backends import fixed_point
from engine.backends.fixed_point import rescale, scale_of, shift_right, zero_of
from engine.backends.numpy.quantized.conversion import all_integer, dequantized, quantized
from engine.backends.numpy.quantized.generic import objection, tabulated, through_floats
from engine.backends.numpy.registry import Prepared, Scratch, copies, operator
from engine.ir import Array, Node, Operand, Quantization

COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "tflite.NotEqual": np.not_equal,
}


def _centred(stored: Array, operand: Operand) -> Array:
    return stored.astype(np.int64) - zero_of(operand)


def _stored(steps: Array, node: Node) -> Array:
    low, high = fixed_point.activation_range(node.output(), node.attributes.get("activation"))
    return np.clip(steps + zero_of(node.output()), low, high).astype(node.output().dtype)


def unary(node: Node, scratch: Scratch, steps: Callable[[Array], Array]) -> Prepared:
    """A kernel for `steps`, which takes and gives stored values less their zero points."""

    def run(x: Array, out: Array | None = None) -> Array:
        return _stored(steps(_centred(x, node.input())), node)

    return tabulated(run, node) if node.input().dtype.itemsize == 1 else Prepared(run, scratch(node))


def _binary(node: Node, steps: Callable[[Array, Array], Array]) -> Prepared:
    """As `unary`, for two inputs."""
    if not all_integer(node):
        return through_floats(node)
    first, second = node.input(0), node.input(1)

    def compute(a: Array, b: Array, out: Array | None = None) -> Array:
        return _stored(steps(_centred(a, first), _centred(b, second)), node)

    if first.dtype.itemsize > 1 or second.dtype.itemsize > 1 or node.output().size < 1 << 14:
        return Prepared(compute, copies(12)(node))
    every_byte = np.arange(256, dtype=np.uint8)
    table = compute(every_byte.view(first.dtype)[:, None], every_byte.view(second.dtype)).ravel()

    def look_up(a: Array, b: Array, out: Array | None = None) -> Array:
        return table.take(a.view(np.uint8) * np.uint16(256) + b.view(np.uint8), out=out, mode="wrap")

    return Prepared(look_up, copies(3)(node))


@operator("Add", "Sub", quantized=True, prepares=True, check=objection)
def add(node: Node, **attributes: Any) -> Prepared:
    combine = np.add if node.type == "Add" else np.subtract
    if attributes.get("rounding") == "shift":
        first, second = (round(math.log2(scale_of(node.output()) / scale_of(node.input(n)))) for n in range(2))
        if min(first, second) >= 0:
            return _binary(node, lambda a, b: combine(shift_right(a, first), shift_right(b, second)))
    common = fixed_point.add_parameters(node)

    def steps(a: Array, b: Array) -> Array:
        total = combine(rescale(a << common.left_shift, *common.a), rescale(b << common.left_shift, *common.b))
        return rescale(total, *common.out)

    return _binary(node, steps)


@operator("PRelu", quantized=True, prepares=True, check=objection)
def prelu(node: Node) -> Prepared:
    x, slope, y = map(scale_of, (node.input(0), node.input(1), node.output()))
    rising, leaking = fixed_point.multiplier_and_shift(x / y), fixed_point.multiplier_and_shift(x * slope / y)
    return _binary(node, lambda a, b: np.where(a < 0, rescale(a * b, *leaking), rescale(a, *rising)))


@operator("tflite.SquaredDifference", quantized=True, prepares=True, check=objection)
def squared_difference(node: Node) -> Prepared:
    """As in a Sub, both inputs come to a common scale, but one coarse enough for the square to fit in 32 bits."""
    left_shift = 7 if node.input().dtype.itemsize == 1 else 0
    scales = scale_of(node.input(0)), scale_of(node.input(1))
    common = 2 * max(scales)
    first, second = (fixed_point.multiplier_and_shift(scale / common) for scale in scales)
    factor = fixed_point.multiplier_and_shift((common / 2**left_shift) ** 2 / scale_of(node.output()))

    def steps(a: Array, b: Array) -> Array:
        return rescale((rescale(a << left_shift, *first) - rescale(b << left_shift, *second)) ** 2, *factor)

    return _binary(node, steps)


@operator("Mul", quantized=True, prepares=True, check=objection)
def multiply(node: Node, **attributes: Any) -> Prepared:
    if node.input().dtype == np.int16 and node.output().dtype.itemsize == 1:
        # This is the output of an old LSTM cell. LiteRT ignores the scales here, and takes all three as fractions.
        return _binary(node, lambda a, b: shift_right(fixed_point.high_product(a, b, 15), 8))
    factor = fixed_point.mul_parameters(node)
    return _binary(node, lambda a, b: rescale(a * b, *factor))


@operator(*COMPARISONS, quantized=True)
def compare(a: Array, b: Array, *, node: Node) -> Array:
    """Real values are compared in 256ths, so that two which are closer than that may count as equal."""
    sides = (
        rescale(_centred(stored, operand) << 8, *fixed_point.multiplier_and_shift(scale_of(operand)))
        for stored, operand in ((a, node.input(0)), (b, node.input(1)))
    )
    return COMPARISONS[node.type](*sides)


@operator("tflite.Quantize", quantized=True, prepares=True)
def quantize(node: Node) -> Prepared:
    source, target = node.input(), node.output()
    if source.quantization is None:
        return Prepared(lambda x, out=None: quantized(x, target), copies(8)(node))
    factor = fixed_point.multiplier_and_shift(scale_of(source) / scale_of(target))
    return unary(node, copies(10), lambda x: rescale(x, *factor))


@operator("tflite.Dequantize", quantized=True)
def dequantize(x: Array, *, node: Node) -> Array:
    quantization = node.input().quantization
    return dequantized(x, quantization) if quantization else x


@operator("tflite.EmbeddingLookup", quantized=True)
def embedding_lookup(indices: Array, table: Array, *, node: Node) -> Array:
    """Only the rows that are asked for become floats: the table may be most of the model."""
    rows, quantization = table[indices], node.input(1).quantization
    if quantization is None or node.output().dtype.kind != "f":
        return rows
    if len(quantization.scale) > 1 and quantization.axis == 0:
        scales = tuple(quantization.scale[index] for index in indices.tolist())
        quantization = Quantization(scales or (1.0,), (0,) * max(len(scales), 1))
    return dequantized(rows, quantization)
