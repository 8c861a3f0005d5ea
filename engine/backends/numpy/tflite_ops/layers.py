"""Products and normalisations in TFLite's forms."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from engine.backends.numpy import dispatch
from engine.backends.numpy.kernels.pooling import cells_per_window, pool
from engine.backends.numpy.registry import operator
from engine.ir import Array, Node, Shape
from engine.ops.tflite import transposed_padding
from engine.ops.window import WindowAttributes, window_of

SMALLEST_NORM = 1e-6


@operator("tflite.FullyConnected")
def fully_connected(x: Array, weights: Array, bias: Array | None = None, *, keep_dims: int) -> Array:
    y = x.reshape(-1, weights.shape[1]) @ weights.T
    if bias is not None:
        y += bias.reshape(-1)
    return y.reshape(*x.shape[:-1], len(weights)) if keep_dims else y


@operator("tflite.BatchMatMul")
def batch_matmul(a: Array, b: Array, *, adj_x: int, adj_y: int) -> Array:
    return (a.swapaxes(-1, -2) if adj_x else a) @ (b.swapaxes(-1, -2) if adj_y else b)


@operator("tflite.TransposeConv")
def transpose_conv(
    x: Array,
    filters: Array,
    bias: Array | None,
    shape: Array,
    *,
    node: Node,
    strides: Shape,
    channels_last: int,
    auto_pad: str = "",
) -> Array:
    """A ConvTranspose whose padding follows from an output shape that is known only now."""
    padding = transposed_padding(x.shape[1:-1], tuple(shape[1:-1].tolist()), filters.shape[2:], strides, bool(auto_pad))
    attributes = {"strides": strides, "channels_last": channels_last, **padding}
    operation = replace(node.operation, type="ConvTranspose", attributes=attributes)
    return dispatch.prepare(Node(operation, node.inputs[:3], node.outputs)).run(x, filters, bias)[0]


@operator("tflite.L2Pool")
def l2_pool(x: Array, **geometry: Unpack[WindowAttributes]) -> Array:
    window = window_of(x.shape, **geometry)
    return np.sqrt(pool(x * x, window, np.add) / cells_per_window(window))


@operator("tflite.Softmax")
def softmax(x: Array, *, beta: float) -> Array:
    powers = np.exp((x - x.max(-1, keepdims=True)) * beta)
    return powers / powers.sum(-1, keepdims=True)


@operator("tflite.L2Normalization")
def l2_normalization(x: Array) -> Array:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), SMALLEST_NORM)


@operator("tflite.LocalResponseNormalization")
def local_response_normalization(x: Array, *, radius: int, bias: float, alpha: float, beta: float) -> Array:
    radius = min(radius, x.shape[-1])
    squares = np.pad(x * x, [*[(0, 0)] * (x.ndim - 1), (radius, radius)])
    nearby = np.lib.stride_tricks.sliding_window_view(squares, 2 * radius + 1, axis=-1).sum(-1)
    return x * (bias + alpha * nearby) ** -beta


@operator("tflite.InstanceNorm")
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    """Circle takes a rank-3 input as [N, C, length], and any other as channels-last."""
    axes, along = ((2,), (-1, 1)) if x.ndim == 3 else (tuple(range(1, x.ndim - 1)), (-1,))
    normal = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return normal * scale.reshape(along) + bias.reshape(along)


@operator("tflite.RmsNorm")
def rms_norm(x: Array, scale: Array, *, epsilon: float) -> Array:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * scale
