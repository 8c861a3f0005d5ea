"""Pooling, means and bilinear resizing, which TFLite does on the stored values."""

from typing import Any, Unpack

import numpy as np

from engine.backends.fixed_point import (
    ACTIVATION_BOUNDS,
    activation_range,
    mean_parameters,
    rescale,
    shift_right,
    zero_of,
)
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.pooling import cells_per_window, pool
from engine.backends.numpy.quantized.generic import any_operation, objection
from engine.backends.numpy.registry import Prepared, copies, one_of, operator
from engine.backends.resampling import FRACTION_BITS, ONE, fixed_point_neighbours
from engine.ir import Array, Node
from engine.ops.window import WindowAttributes, window_of

_CLAMPS = one_of(activation=tuple(ACTIVATION_BOUNDS))


@operator("AveragePool", quantized=True, check=_CLAMPS, scratch=copies(8))
def average_pool(x: Array, *, node: Node, activation: str | None = None, **geometry: Unpack[WindowAttributes]) -> Array:
    window = window_of(x.shape, **geometry)
    totals, counts = pool(x.astype(np.int32), window, np.add), cells_per_window(window).astype(np.int32)
    means = np.sign(totals) * ((np.abs(totals) + counts // 2) // counts)
    return means.clip(*activation_range(node.output(), activation))


@operator("MaxPool", quantized=True, check=_CLAMPS)
def max_pool(x: Array, *, node: Node, activation: str | None = None, **geometry: Unpack[WindowAttributes]) -> Array:
    return pool(x, window_of(x.shape, **geometry), np.maximum).clip(*activation_range(node.output(), activation))


@operator("ReduceMean", quantized=True)
def mean(x: Array, axes: Array, *, node: Node, keepdims: int, noop_with_empty_axes: int) -> Array:
    totals = x.sum(tuple(np.unique(axes % max(x.ndim, 1)).tolist()), np.int64, keepdims=bool(keepdims))
    count = max(x.size // max(totals.size, 1), 1)
    steps = rescale(totals - count * zero_of(node.input()), *mean_parameters(node, count))
    return np.clip(steps + zero_of(node.output()), *activation_range(node.output(), None))


@operator("Resize", quantized=True, prepares=True, check=objection)
def resize(node: Node, **attributes: Any) -> Prepared:
    if attributes.get("mode") != "linear" or node.input().dtype.kind != "i":
        return any_operation(node)

    def run(x: Array, roi: None, scales: None, sizes: Array, out: Array | None = None) -> Array:
        check_size((len(x), *sizes, x.shape[-1]), np.dtype(np.int64))
        y = x.astype(np.int32 if x.itemsize == 1 else np.int64)
        for axis, size in enumerate(sizes.tolist(), 1):
            y = _interpolated(y, axis, size, attributes["coordinate_transformation_mode"])
        return shift_right(y, 2 * FRACTION_BITS)

    return Prepared(run, copies(10)(node))


def _interpolated(x: Array, axis: int, size: int, mode: str) -> Array:
    """Interpolate along one axis. The result is scaled by `ONE`."""
    lower, upper, fractions = fixed_point_neighbours(x.shape[axis], size, mode)
    weights = fractions.astype(x.dtype).reshape(-1, *(1,) * (x.ndim - axis - 1))
    return x.take(lower, axis) * (ONE - weights) + x.take(upper, axis) * weights
