"""The operators that ONNX Runtime's quantiser writes. Each tensor comes with its scale and its zero point."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from engine.backends.numpy.kernels import activations, pooling
from engine.backends.numpy.kernels.normalization import softmax
from engine.backends.numpy.kernels.quantization import (
    centred,
    dynamic_quantize_linear,
    fixed_weights,
    integer_product,
    product_scratch,
    to_integers,
)
from engine.backends.numpy.kernels.window import KNOWN_PADDING
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array, Node
from engine.ops.window import WindowAttributes

Zero = Array | None


def _real(x: Array, scale: Array, zero_point: Zero) -> Array:
    values = centred(x, zero_point)
    values *= scale
    return values


def _stored(real: Array, scale: Array, zero_point: Zero, like: Array) -> Array:
    return to_integers(real / scale, zero_point, like.dtype)


def _by_table(function: Callable[[Array], Array], x: Array, *scales: Any) -> Array:
    """Compute the function for all 256 values of a byte, and look `x` up in the results."""
    x_scale, x_zero, y_scale, y_zero = scales
    every = np.arange(256, dtype=np.uint8).view(x.dtype)
    return _stored(function(_real(every, x_scale, x_zero)), y_scale, y_zero, x).take(x.view(np.uint8))


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(x: Array, x_scale: Array, x_zero: Zero, y_scale: Array, y_zero: Zero = None) -> Array:
    return _by_table(activations.sigmoid, x, x_scale, x_zero, y_scale, y_zero)


@operator("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Array, x_scale: Array, x_zero: Zero, y_scale: Array, y_zero: Zero = None, *, alpha: float = 0.01
) -> Array:
    return _by_table(lambda real: activations.leaky_relu(real, alpha=alpha), x, x_scale, x_zero, y_scale, y_zero)


@operator("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(
    a: Array, a_scale: Array, a_zero: Zero, b: Array, b_scale: Array, b_zero: Zero, *output: Any, node: Node
) -> Array:
    scale, zero, *_ = *output, None
    combine: np.ufunc = np.add if node.type == "com.microsoft.QLinearAdd" else np.multiply
    return _stored(combine(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a)


@operator("com.microsoft.QLinearWhere", scratch=copies(5))
def qlinear_where(condition: Array, *inputs: Array) -> Array:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = inputs
    return _stored(np.where(condition, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero)), scale, zero, x)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Array, zero_point: Array, *triples: Array, axis: int) -> Array:
    parts = map(_real, triples[0::3], triples[1::3], triples[2::3])
    return np.concatenate([_stored(part, scale, zero_point, zero_point) for part in parts], axis)


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    x: Array, x_scale: Array, x_zero: Zero, y_scale: Array, y_zero: Zero = None, *, axis: int = -1, opset: int = 13
) -> Array:
    real = _real(x, x_scale, x_zero)
    # Before opset 13, Softmax took all the axes from `axis` on as one.
    shares = softmax(real, axis=axis) if opset >= 13 else softmax(real.reshape(*x.shape[:axis], -1))
    return _stored(shares.reshape(x.shape), y_scale, y_zero, x)


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Array, x_scale: Array, x_zero: Zero, y_scale: Array, y_zero: Zero = None, *, channels_last: int = 0
) -> Array:
    means = pooling.global_average_pool(_real(x, x_scale, x_zero), channels_last=channels_last)
    return _stored(means, y_scale, y_zero, x)


@operator("com.microsoft.QLinearAveragePool", check=KNOWN_PADDING)
def qlinear_average_pool(
    x: Array,
    x_scale: Array,
    x_zero: Zero,
    y_scale: Array,
    y_zero: Zero = None,
    *,
    count_include_pad: int = 0,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    means = pooling.average_pool(_real(x, x_scale, x_zero), count_include_pad=count_include_pad, **geometry)
    return _stored(means, y_scale, y_zero, x)


@operator("com.microsoft.QGemm", scratch=product_scratch)
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Zero = None,
    *,
    node: Node,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sums = integer_product(a.T if transA else a, a_zero, b, b_zero, fixed_weights(node, 3, 5), bool(transB))
    if bias is not None:
        sums += bias
    sums *= alpha * a_scale * b_scale
    if y_scale is None:
        return sums.astype(np.float32, copy=False)
    return _stored(sums, y_scale, y_zero, a if y_zero is None else y_zero)


def _scaled(sums: Array, scale: Array, bias: Array | None, out: Array | None) -> Array:
    out = np.multiply(sums, scale, out=out, dtype=np.float32)
    return out if bias is None else np.add(out, bias, out=out)


@operator("com.microsoft.MatMulIntegerToFloat", scratch=product_scratch)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Zero = None,
    b_zero: Zero = None,
    bias: Array | None = None,
    *,
    node: Node,
    out: Array | None = None,
) -> Array:
    return _scaled(integer_product(a, a_zero, b, b_zero, fixed_weights(node, 1, 5)), a_scale * b_scale, bias, out)


@operator("com.microsoft.DynamicQuantizeMatMul", scratch=product_scratch)
def dynamic_quantize_matmul(
    x: Array,
    b: Array,
    b_scale: Array,
    b_zero: Zero = None,
    bias: Array | None = None,
    *,
    node: Node,
    out: Array | None = None,
) -> Array:
    a, a_scale, a_zero = dynamic_quantize_linear(x)
    return _scaled(integer_product(a, a_zero, b, b_zero, fixed_weights(node, 1, 3)), a_scale * b_scale, bias, out)
