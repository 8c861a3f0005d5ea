"""Conversions between element types."""

import ml_dtypes
import numpy as np

from engine.backends.numpy.dtypes import DType, dtype_of, is_integer, is_storage_only
from engine.backends.numpy.halves import from_halves, to_halves
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array

POWER_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
KNOWN_ROUNDING = one_of(round_mode=("up", "down", "nearest"))


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    """`astype` with ONNX's rules for strings and for the types of 8 bits or less."""
    if x.dtype == dtype:
        return x
    if {x.dtype.type, dtype.type} == {np.float16, np.float32}:
        return to_halves(x) if dtype == np.float16 else from_halves(x)
    if dtype.hasobject:
        return _to_text(x)
    if x.dtype.hasobject:
        x = _from_text(x, dtype)
    elif is_storage_only(x.dtype):
        x = x.astype(np.int8 if is_integer(x.dtype) else np.float32)

    if dtype == POWER_OF_TWO:
        return _to_power_of_two(x.astype(np.float64), saturate, round_mode)
    if not is_storage_only(dtype):
        return x.astype(dtype)
    if is_integer(dtype):
        return x.astype(np.int64 if x.dtype.kind in "biu" else np.float32).astype(dtype)
    limit = float(ml_dtypes.finfo(dtype).max)
    real = x if x.dtype == np.float64 else x.astype(np.float32)
    return np.asarray(real.clip(-limit, limit) if saturate else real).astype(dtype)


def _to_text(x: Array) -> Array:
    plain = x.astype(np.int64) if x.dtype.kind == "b" else x
    text = plain.astype(str).astype(object)
    if plain.dtype.kind == "f":
        for special, spelling in ((np.isnan(x), "NaN"), (np.isposinf(x), "INF"), (np.isneginf(x), "-INF")):
            text[special] = spelling
    return text


def _from_text(x: Array, dtype: DType) -> Array:
    text = x.astype(str)
    whole = is_integer(dtype) and np.char.isdigit(np.char.lstrip(text, "+-")).all()
    return text.astype((dtype if dtype.kind in "iu" else np.int64) if whole else np.float64)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    fraction, exponent = np.frexp(np.abs(x))  # with the fraction in [0.5, 1)
    rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    code = np.where(x == 0, -1, np.where(np.isinf(x), 255, exponent + 126 + rounds_up))
    not_a_number = np.isnan(x) if saturate else np.isnan(x) | (code < 0) | (code > 254)
    return np.where(not_a_number, 255, code.clip(0, 254)).astype(np.uint8).view(POWER_OF_TWO)


@operator("Cast", any_type=True, check=KNOWN_ROUNDING, scratch=copies(3))
def cast(x: Array, *, round_mode: str = "up", saturate: int = 1, to: int) -> Array:
    return convert(x, dtype_of(to), saturate, round_mode)


@operator("CastLike", any_type=True, check=KNOWN_ROUNDING, scratch=copies(3))
def cast_like(x: Array, like: Array, *, round_mode: str = "up", saturate: int = 1) -> Array:
    return convert(x, like.dtype, saturate, round_mode)


@operator("BitCast", any_type=True, scratch=copies(0))
def bit_cast(x: Array, *, to: int) -> Array:
    if dtype_of(to).itemsize != x.itemsize:
        raise ValueError(f"{dtype_of(to).name} is not as wide as {x.dtype.name}")
    return x.view(dtype_of(to))
