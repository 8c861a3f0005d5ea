"""TFLite's integer arithmetic: the parameters that every backend's quantised kernels share, and what they mean.

A real factor is held as `multiplier * 2**(shift - 31)`, with the multiplier in [2**30, 2**31). Scales are combined
in the precision that LiteRT's reference kernels use, since the last bit of a multiplier decides some results.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.ir import Array, Node, Operand
from engine.ops.activations import CLAMPS

ACTIVATION_BOUNDS = dict([(None, (None, None)), *CLAMPS.items()])


def scale_of(operand: Operand) -> float:
    return operand.quantization.scale[0] if operand.quantization else 1.0


def zero_of(operand: Operand) -> int:
    return operand.quantization.zero_point[0] if operand.quantization else 0


def round_away(x: Any) -> Any:
    """C's `round`: halves go away from zero."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


def multiplier_and_shift(factor: ArrayLike) -> tuple[Array, Array]:
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carried = multiplier == 1 << 31
    multiplier, shift = multiplier >> carried, exponent.astype(np.int64) + carried
    # Some files give a tensor an absurdly small scale. Processors then shift by the count's low five bits.
    shift = np.where(shift > 31, shift & 31, shift)
    negligible = shift < -31
    return np.where(negligible, 0, multiplier), np.where(negligible, 0, shift)


def high_product(a: Any, b: Any, bits: int = 31) -> Any:
    """The product of two fractions of `bits` bits. Halves go up."""
    return (a * b + (1 << (bits - 1))) >> bits


def shift_right(x: Any, bits: Any) -> Any:
    """Divide by a power of two. Halves go away from zero."""
    return (x + (((1 << bits) - (x < 0)) >> 1)) >> bits


def rescale(x: Any, multiplier: Any, shift: Any) -> Any:
    """The rounding "double", on int64: once after the multiplication, and again after the shift."""
    if np.any(shift > 0):
        x = np.asarray(x << np.maximum(shift, 0)).astype(np.int32).astype(np.int64)
    return shift_right(high_product(x, multiplier), np.maximum(-shift, 0))


def rescale_wide(x: Any, multiplier: Any, shift: Any) -> Any:
    """For the 64-bit sums of int16 activations: a multiplier of 15 bits, and one rounding."""
    return high_product(x, np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF), 15 - shift)


def activation_range(output: Operand, activation: str | None) -> tuple[int, int]:
    """The stored values to which a result is clamped."""
    limits = np.iinfo(output.dtype)
    low, high = (
        limit if bound is None else zero_of(output) + int(round_away(np.float32(bound) / np.float32(scale_of(output))))
        for bound, limit in zip(ACTIVATION_BOUNDS[activation], (limits.min, limits.max), strict=True)
    )
    return max(low, limits.min), min(high, limits.max)


def product_factors(node: Node) -> Array:
    """The factors that turn a product's integer sums into output steps: one for all, or one for each channel.

    With the rounding "float" a sum is multiplied by it in float64; with "double" it becomes a multiplier and shift.
    """
    weights = node.input(1).quantization
    products = scale_of(node.input(0)) * np.array(weights.scale if weights else [1.0])
    if node.attributes.get("rounding") == "double" and "MatMul" in node.type:
        products = products.astype(np.float32).astype(np.float64)
    return products / scale_of(node.output())


class AddParameters(NamedTuple):
    """out = rescale(rescale((a - zero_a) << left_shift, *a) ± rescale((b - zero_b) << left_shift, *b), *out)."""

    left_shift: int
    a: tuple[int, int]
    b: tuple[int, int]
    out: tuple[int, int]


def add_parameters(node: Node) -> AddParameters:
    """For Add and Sub, which first bring both inputs to a common, finer scale."""
    left_shift = 15 if node.output().dtype == np.int16 else 20
    a, b, out = scale_of(node.input(0)), scale_of(node.input(1)), scale_of(node.output())
    common = 2 * max(a, b)
    return AddParameters(
        left_shift, factor_of(a / common), factor_of(b / common), factor_of(common / (2**left_shift * out))
    )


def mul_parameters(node: Node) -> tuple[int, int]:
    """out = rescale((a - zero_a) * (b - zero_b), multiplier, shift)."""
    return factor_of(scale_of(node.input(0)) * scale_of(node.input(1)) / scale_of(node.output()))


def mean_parameters(node: Node, count: int) -> tuple[int, int]:
    """out = rescale(sum(x - zero_x), multiplier, shift), over `count` elements."""
    multiplier, shift = factor_of(scale_of(node.input()) / scale_of(node.output()))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return (multiplier << extra) // count, shift - extra


def factor_of(real: float) -> tuple[int, int]:
    """`multiplier_and_shift` of one number, as ints."""
    multiplier, shift = multiplier_and_shift(real)
    return int(multiplier), int(shift)
