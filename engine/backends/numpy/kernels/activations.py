"""Activation functions."""

import math
from collections.abc import Callable

import numpy as np

from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node

# A function that makes many passes works on this many elements at a time, so that they stay in the cache.
CHUNK = 1 << 15

# erf(x) = tanh(x * P(x²)) within 2e-7, which is float32's own resolution. P is a minimax fit on |x| <= 4, highest
# power first. It keeps growing beyond that, where erf rounds to 1.
ERF_SERIES = (1.53329787e-7, -5.87799974e-6, 8.89745391e-5, -6.23455621e-4, -1.87551764e-4, 0.102767303, 1.1283794)
# GELU is x * (1 + tanh(y)) / 2 with y an odd polynomial, or x / (1 + exp(-2y)), which is quicker. These give -2y.
GELU_SERIES = tuple(-2 * term / math.sqrt(2) ** (2 * power + 1) for power, term in enumerate(ERF_SERIES[::-1]))[::-1]
GELU_TANH_SERIES = (-2 * 0.044715 * math.sqrt(2 / math.pi), -2 * math.sqrt(2 / math.pi))

# For float64: erf(x) = exp(-x²) * x * Q(x²), with no term negative. These terms reach 6, where erf rounds to 1.
SLOW_ERF_SERIES = tuple(1 / math.gamma(power + 1.5) for power in reversed(range(110)))

KNOWN_APPROXIMATION = one_of(approximate=("none", "tanh"))


def _in_chunks(function: Callable[[Array, Array], object], x: Array, out: Array | None) -> Array:
    if out is None:
        out = np.empty(x.shape, x.dtype)
    source, target = x.reshape(-1), out.reshape(-1)
    for start in range(0, x.size, CHUNK):
        function(source[start : start + CHUNK], target[start : start + CHUNK])
    return out


def _chunk_scratch(node: Node) -> int:
    return 5 * CHUNK * 8 + (copies(3)(node) if node.input().dtype == np.float64 else 0)


def gated_scratch(node: Node) -> int:
    """For a GELU with one more operation before or after it."""
    return _chunk_scratch(node) + copies(1)(node)


def _odd_polynomial(x: Array, series: tuple[float, ...]) -> Array:
    square = x * x
    total = square * series[0]
    for term in series[1:-1]:
        total += term
        total *= square
    total += series[-1]
    total *= x
    return total


def _erf_in_float64(x: Array, place: Array) -> None:
    x = x.astype(np.float64).clip(-6, 6)
    place[...] = (_odd_polynomial(x, SLOW_ERF_SERIES) * np.exp(-x * x)).clip(-1, 1)


@operator("Erf", scratch=_chunk_scratch, in_place=True)
def erf(x: Array, *, out: Array | None = None) -> Array:
    if x.dtype != np.float32:
        return _in_chunks(_erf_in_float64, x, out)
    return _in_chunks(lambda part, place: np.tanh(_odd_polynomial(part, ERF_SERIES), out=place), x, out)


@operator("Gelu", check=KNOWN_APPROXIMATION, scratch=_chunk_scratch, in_place=True)
def gelu(x: Array, *, out: Array | None = None, approximate: str = "none") -> Array:
    if approximate == "none" and x.dtype != np.float32:
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))
    series = GELU_TANH_SERIES if approximate == "tanh" else GELU_SERIES

    def of_chunk(part: Array, place: Array) -> None:
        divisor = _odd_polynomial(part, series)
        np.exp(divisor, out=divisor)
        divisor += 1
        np.divide(part, divisor, out=place)

    return _in_chunks(of_chunk, x, out)


@operator("Relu", scratch=copies(0), in_place=True)
def relu(x: Array, *, out: Array | None = None) -> Array:
    # With a scalar, numpy's clip is vectorised and its maximum is not.
    return x.clip(0, np.inf if x.dtype.kind == "f" else None, out)


@operator("Sigmoid", scratch=copies(0), in_place=True)
def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    out = np.asarray(np.negative(x, out=out))
    np.exp(out, out=out)
    out += 1
    return np.divide(1, out, out=out)


@operator("HardSigmoid", scratch=copies(0), in_place=True)
def hard_sigmoid(x: Array, *, out: Array | None = None, alpha: float = 0.2, beta: float = 0.5) -> Array:
    out = np.asarray(np.multiply(x, alpha, out=out))
    out += beta
    return out.clip(0, 1, out)


@operator("HardSwish", scratch=copies(1), in_place=True)
def hard_swish(x: Array, *, out: Array | None = None) -> Array:
    return np.multiply(x, hard_sigmoid(x, alpha=1 / 6), out=out)


@operator("Swish", scratch=copies(1), in_place=True)
def swish(x: Array, *, out: Array | None = None, alpha: float = 1.0) -> Array:
    gate = np.asarray(x * alpha)
    return np.multiply(x, sigmoid(gate, out=gate), out=out)


@operator("SwiGLU", scratch=copies(2), in_place=True)
def swiglu(gate: Array, value: Array, *, out: Array | None = None, alpha: float = 1.0) -> Array:
    return np.multiply(swish(gate, alpha=alpha), value, out=out)


@operator("GeGLU", check=KNOWN_APPROXIMATION, scratch=gated_scratch)
def geglu(gate: Array, value: Array, *, out: Array | None = None, approximate: str = "none") -> Array:
    return np.multiply(gelu(gate, approximate=approximate), value, out=out)


@operator("PRelu", scratch=copies(2), in_place=True)
def prelu(x: Array, slope: Array, *, out: Array | None = None) -> Array:
    # Adding the negative part to the positive part is several times quicker than `np.where`.
    negative = x.clip(-np.inf if x.dtype.kind == "f" else None, 0) * slope
    return np.add(relu(x, out=out), negative, out=out)


@operator("LeakyRelu", scratch=copies(2), in_place=True)
def leaky_relu(x: Array, *, out: Array | None = None, alpha: float = 0.01) -> Array:
    if 0 < alpha <= 1:
        return np.maximum(x, x * alpha, out=out)
    return prelu(x, np.asarray(alpha, x.dtype), out=out)


@operator("Elu", in_place=True)
def elu(x: Array, *, out: Array | None = None, alpha: float = 1.0) -> Array:
    return np.add(relu(x), alpha * np.expm1(x.clip(-np.inf, 0)), out=out)


@operator("Selu", in_place=True)
def selu(
    x: Array, *, out: Array | None = None, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return np.multiply(elu(x, alpha=alpha), gamma, out=out)


@operator("Celu", scratch=copies(5))
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return relu(x) + np.minimum(alpha * np.expm1(x / alpha), 0)


@operator("Softplus", in_place=True)
def softplus(x: Array, *, out: Array | None = None) -> Array:
    return np.add(relu(x), np.log1p(np.exp(-np.abs(x))), out=out)


@operator("Softsign", scratch=copies(2), in_place=True)
def softsign(x: Array, *, out: Array | None = None) -> Array:
    return np.divide(x, 1 + np.abs(x), out=out)


@operator("Mish", in_place=True)
def mish(x: Array, *, out: Array | None = None) -> Array:
    return np.multiply(x, np.tanh(softplus(x)), out=out)


@operator("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@operator("Shrink", scratch=copies(10))
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


operator("Affine")(lambda x, *, alpha=1.0, beta=0.0: alpha * x + beta)
operator("ParametricSoftplus", scratch=copies(5))(lambda x, *, alpha=1.0, beta=1.0: alpha * softplus(beta * x))
operator("ScaledTanh")(lambda x, *, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x))
