"""ONNX's quantised operators, whose scales and zero points are inputs.

Integer products run on BLAS in floating point, in a type wide enough for every partial sum to be exact.
"""

from dataclasses import dataclass
from typing import Unpack

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.numpy.dtypes import FLOAT32, DType, dtype_of, is_integer
from engine.backends.numpy.kernels.casting import convert
from engine.backends.numpy.kernels.convolution import convolution_scratch, convolve, pack_filters, per_channel
from engine.backends.numpy.kernels.matmul import matmul
from engine.backends.numpy.kernels.window import KNOWN_PADDING
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import Scratch, copies, operator
from engine.ir import Array, Node, Operand, Shape
from engine.ops.window import WindowAttributes, window_of

EXACT_IN_FLOAT32 = 1 << 24
LARGEST_CENTRED_BYTE = 255  # an 8-bit value less its zero point
UINT8: DType = np.dtype(np.uint8)


def _spread(values: Array, shape: Shape, axis: int, block_size: int) -> Array:
    """Scales or zero points for the tensor, an axis or blocks along an axis, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    axis = normalize_axis_index(axis, len(shape))
    if block_size:
        return values.take(np.arange(shape[axis]) // block_size, axis)
    return values.reshape(-1, *(1,) * (len(shape) - axis - 1))


def to_integers(steps: Array, zero_point: Array | None, dtype: DType) -> Array:
    """Round half to even, shift and saturate. `steps` is overwritten."""
    steps = np.asarray(steps)
    np.rint(steps, out=steps)
    if zero_point is not None:
        steps += zero_point.astype(steps.dtype)
    limits = ml_dtypes.iinfo(dtype)
    np.fmax(steps, limits.min, out=steps)  # a NaN becomes the least value, as in onnxruntime
    return convert(np.minimum(steps, limits.max, out=steps), dtype)


def centred(x: Array, zero_point: Array | None, dtype: DType = FLOAT32) -> Array:
    values = x.astype(dtype)
    if zero_point is not None:
        values -= zero_point.astype(dtype)
    return values


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear", any_type=True)
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = dtype_of(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.dtype
    steps = x.astype(FLOAT32, copy=False) / _spread(scale, x.shape, axis, block_size).astype(FLOAT32)
    divided_in = dtype_of(precision) if precision else scale.dtype
    if divided_in.itemsize == 2:
        steps = steps.astype(divided_in).astype(FLOAT32)
    zero = None if zero_point is None else _spread(zero_point, x.shape, axis, block_size)
    if is_integer(dtype):
        return to_integers(steps, zero, dtype)
    return convert(np.asarray(steps if zero is None else steps + zero.astype(FLOAT32)), dtype, saturate)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear", any_type=True)
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    real = centred(x, None if zero_point is None else _spread(zero_point, x.shape, axis, block_size))
    real *= _spread(scale, x.shape, axis, block_size).astype(FLOAT32)
    return real.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


@operator("DynamicQuantizeLinear", scratch=copies(2))
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, FLOAT32)
    zero_point = to_integers(-low / scale, None, UINT8)
    return to_integers(x / scale, zero_point, UINT8), scale, zero_point


@dataclass(frozen=True)
class ZeroPoint:
    """An array's zero point in a form that can be part of a cache's key."""

    raw: bytes
    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, values: Array | None) -> "ZeroPoint":
        values = np.zeros((), UINT8) if values is None else values
        return cls(values.tobytes(), values.dtype, values.shape)

    @property
    def values(self) -> Array:
        return np.frombuffer(self.raw, self.dtype).reshape(self.shape)


def _exact(weights: Array, summed: int) -> Array:
    """The weights in float32 if it holds every sum of their products with bytes exactly. Otherwise in float64."""
    largest_sum = np.abs(weights).sum(summed, np.float64).max(initial=0) * LARGEST_CENTRED_BYTE
    return weights if largest_sum <= EXACT_IN_FLOAT32 else weights.astype(np.float64)


def _pack_matrix(b: Array, zero_point: ZeroPoint, transposed: bool) -> Array:
    return _exact(centred(b.T if transposed else b, zero_point.values), -min(b.ndim, 2))


def _pack_filters(filters: Array, zero_point: ZeroPoint, group: int, channels_last: bool) -> Array:
    weights = centred(filters, per_channel(zero_point.values, filters.ndim + 1))
    return _exact(pack_filters(weights, group, channels_last), 1 if channels_last else 2)


def fixed_weights(node: Node, weights: int, zero_point: int) -> Operand | None:
    """The operand that caches the packed weights, or None if their zero point changes from run to run."""
    zero = node.optional_input(zero_point)
    return node.input(weights) if zero is None or zero.constant else None


def per_row(values: Array | None) -> Array | None:
    return values[:, None] if values is not None and values.ndim == 1 and values.size > 1 else values


def integer_product(
    a: Array, a_zero: Array | None, b: Array, b_zero: Array | None, weights: Operand | None, transposed: bool = False
) -> Array:
    """(a - a_zero) @ (b - b_zero), as whole floats."""
    matrix = packed(weights, b, _pack_matrix, ZeroPoint.of(b_zero), transposed)
    return np.asarray(matmul(centred(a, per_row(a_zero), matrix.dtype), matrix))


def _integer_convolution(
    x: Array,
    x_zero: Array | None,
    filters: Array,
    filters_zero: Array | None,
    weights: Operand | None,
    group: int,
    geometry: WindowAttributes,
) -> Array:
    window = window_of(x.shape, filters.shape[2:], **geometry)
    matrices = packed(weights, filters, _pack_filters, ZeroPoint.of(filters_zero), group, window.channels_last)
    return convolve(centred(x, x_zero, matrices.dtype), matrices, window)


def product_scratch(node: Node) -> int:
    """Two float64 copies of every tensor that is not constant."""
    return 16 * sum(operand.size for operand in node.operands if not operand.constant)


def _convolution_scratch(filters: int) -> Scratch:
    def scratch(node: Node) -> int:
        columns = convolution_scratch(node.input().shape, node.input(filters).shape, node.attributes, itemsize=8)
        return columns + product_scratch(node)

    return scratch


@operator("MatMulInteger", scratch=product_scratch)
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None, *, node: Node
) -> Array:
    return integer_product(a, a_zero, b, b_zero, fixed_weights(node, 1, 3)).astype(np.int32)


@operator("ConvInteger", check=KNOWN_PADDING, scratch=_convolution_scratch(1))
def conv_integer(
    x: Array,
    filters: Array,
    x_zero: Array | None = None,
    filters_zero: Array | None = None,
    *,
    node: Node,
    group: int = 1,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    sums = _integer_convolution(x, x_zero, filters, filters_zero, fixed_weights(node, 1, 3), group, geometry)
    return sums.astype(np.int32)


@operator("QLinearMatMul", scratch=product_scratch)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
    *,
    node: Node,
) -> Array:
    sums = integer_product(a, a_zero, b, b_zero, fixed_weights(node, 3, 5))
    sums *= per_row(a_scale) * b_scale / y_scale
    return to_integers(sums, y_zero, y_zero.dtype)


@operator("QLinearConv", "com.microsoft.QLinearConv", check=KNOWN_PADDING, scratch=_convolution_scratch(3))
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    filters: Array,
    filters_scale: Array,
    filters_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    node: Node,
    group: int = 1,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    sums = _integer_convolution(x, x_zero, filters, filters_zero, fixed_weights(node, 3, 5), group, geometry)
    channels_last = geometry.get("channels_last")
    if bias is not None:
        sums += per_channel(bias.astype(sums.dtype), x.ndim, channels_last)
    sums *= per_channel(x_scale * filters_scale / y_scale, x.ndim, channels_last)
    return to_integers(sums, y_zero, y_zero.dtype)
