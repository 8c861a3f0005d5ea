"""Elementwise arithmetic, comparison and logic, with broadcasting."""

from functools import reduce

import numpy as np

from engine.backends.numpy.dtypes import extremes
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node

UFUNCS: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Add": np.add,
    "And": np.logical_and,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Equal": np.equal,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tan": np.tan,
    "Tanh": np.tanh,
    "Xor": np.logical_xor,
}
VARIADIC: dict[str, np.ufunc] = {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}


def _register(type: str, ufunc: np.ufunc) -> None:
    @operator(type, scratch=copies(0), in_place=True)
    def kernel(*inputs: Array, out: Array | None = None) -> Array:
        return ufunc(*inputs, out=out, casting="unsafe")


for _type, _ufunc in UFUNCS.items():
    _register(_type, _ufunc)


@operator(*VARIADIC, scratch=lambda node: copies(2 if len(node.inputs) > 2 else 0)(node), in_place=True)
def variadic(first: Array, *others: Array, node: Node, out: Array | None = None) -> Array:
    combine = VARIADIC[node.type]
    return combine(reduce(combine, others[:-1], first), others[-1], out=out) if others else first


@operator("Mean")
def mean(*inputs: Array) -> Array:
    return reduce(np.add, inputs) / len(inputs)


def _scratch_if_integer(node: Node) -> int:
    return 0 if node.input().dtype.kind == "f" else copies(3)(node)


@operator("Div", scratch=_scratch_if_integer, in_place=True)
def divide(a: Array, b: Array, *, out: Array | None = None) -> Array:
    if a.dtype.kind not in "iu":
        return np.divide(a, b, out=out)
    # ONNX rounds towards zero, and numpy rounds down. Without the remainder, there is nothing to round.
    return np.floor_divide(a - np.fmod(a, b), b, out=out)


@operator("Mod", scratch=copies(0), in_place=True)
def modulo(a: Array, b: Array, *, out: Array | None = None, fmod: int = 0) -> Array:
    return np.fmod(a, b, out=out) if fmod else np.mod(a, b, out=out)


@operator("Pow", scratch=copies(3), in_place=True)
def power(base: Array, exponent: Array, *, out: Array | None = None) -> Array:
    if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        return np.multiply(base, base if exponent.item() == 2 else base * base, out=out)
    if base.dtype.kind == "f":
        return np.power(base, exponent.astype(base.dtype, copy=False), out=out)
    if exponent.dtype.kind == "f" or (exponent < 0).any():
        return np.power(base, exponent, dtype=np.float64).astype(base.dtype)
    return np.power(base, exponent.astype(base.dtype), out=out)


@operator("BitShift", check=one_of(direction=("LEFT", "RIGHT")), scratch=copies(0), in_place=True)
def bit_shift(x: Array, amount: Array, *, out: Array | None = None, direction: str) -> Array:
    return (np.left_shift if direction == "LEFT" else np.right_shift)(x, amount, out=out)


@operator("Clip", scratch=copies(0), in_place=True)
def clip(x: Array, low: Array | None = None, high: Array | None = None, *, out: Array | None = None) -> Array:
    least, greatest = extremes(x.dtype)
    return x.clip(least if low is None else low.reshape(()), greatest if high is None else high.reshape(()), out)


@operator("Where", any_type=True, scratch=copies(1))
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@operator("IsNaN", any_type=True)
def is_nan(x: Array) -> Array:
    return np.isnan(x)


@operator("IsInf", any_type=True)
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.isinf(x) & np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))
