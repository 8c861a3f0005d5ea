"""The 16-bit logistic and tanh of an integer LSTM, as tables. Errors feed back, so they must match LiteRT's.

The method is gemmlowp's: exp by a Taylor series on a quarter and a factor for each higher bit, then a reciprocal by
three Newton-Raphson steps. A fraction has 15 bits unless a comment says otherwise.
"""

import math
from functools import cache

import numpy as np

from engine.backends.fixed_point import high_product, shift_right
from engine.ir import Array

ONE = 0x7FFF
_EVERY_INPUT = np.arange(1 << 16).astype(np.int16).astype(np.int64)  # so that a negative input indexes from the end


def saturated(x: Array) -> Array:
    return x.clip(-ONE - 1, ONE)


@cache
def logistic_table(integer_bits: int) -> Array:
    upper_half = saturated(_twice_reciprocal(_exp_of_negative(-np.abs(_EVERY_INPUT), integer_bits)) * 2)
    return np.select([_EVERY_INPUT > 0, _EVERY_INPUT < 0], [upper_half, ONE - upper_half], 1 << 14)


@cache
def tanh_table(integer_bits: int) -> Array:
    exp_of_double = _exp_of_negative(-np.abs(_EVERY_INPUT), integer_bits + 1)
    return np.sign(_EVERY_INPUT) * saturated((_twice_reciprocal(exp_of_double) - (1 << 13)) * 4)


def _times(a: Array, b: Array | int) -> Array:
    return high_product(a, b, 15)


def _exp_of_negative(x: Array, integer_bits: int) -> Array:
    fraction_bits = 15 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    within = (x & (quarter - 1)) - quarter
    result = _exp_within_quarter(within << integer_bits)
    for exponent in range(-2, min(integer_bits, 5)):
        factor = round(math.exp(-(2.0**exponent)) * 2**15)
        result = np.where((within - x) >> (fraction_bits + exponent) & 1, _times(result, factor), result)
    return np.select([x == 0, x < -32 << fraction_bits], [ONE, 0], result)


def _exp_within_quarter(x: Array) -> Array:
    """For x in [-1/4, 0), expanded about -1/8."""
    centre, offset = round(math.exp(-1 / 8) * 2**15), x + (1 << 12)
    square = _times(offset, offset)
    third_and_fourth = _times(shift_right(_times(square, square), 2) + _times(square, offset), round(2**15 / 3))
    return saturated(centre + _times(offset + shift_right(third_and_fourth + square, 1), centre))


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x), with 13 bits of fraction."""
    half_denominator = (x + ONE + 1) >> 1
    estimate = round(48 / 17 * 2**13) + _times(half_denominator, round(-32 / 17 * 2**13))
    for _ in range(3):
        estimate = estimate + saturated(_times(estimate, (1 << 13) - _times(half_denominator, estimate)) * 4)
    return estimate
