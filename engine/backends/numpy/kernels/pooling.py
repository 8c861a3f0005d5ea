"""Pooling. A rectangular window is separable, so each spatial axis is reduced in turn."""

import math
from functools import lru_cache, reduce
from typing import Unpack

import numpy as np

from engine.backends.numpy.dtypes import extremes
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.window import KNOWN_PADDING, overlap, slide
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array, Node, Shape
from engine.ops.window import Window, WindowAttributes, window_of

MOST_TAPS_IN_TURN = 8  # a longer window is cheaper as one reduction than as one pass for each tap


def pool(x: Array, window: Window, combine: np.ufunc, out: Array | None = None) -> Array:
    """Combine the elements of each window. The padding takes no part."""
    for position in range(len(window.kernel)):
        last = position == len(window.kernel) - 1
        x = _pool_axis(x, window, position, combine, out if last else None)
    return x


def _pool_axis(x: Array, window: Window, position: int, combine: np.ufunc, out: Array | None) -> Array:
    axis, extent, count = window.first_axis + position, window.input[position], window.output[position]
    taps, stride, dilation = window.kernel[position], window.strides[position], window.dilations[position]
    if count == 1 and taps == extent > MOST_TAPS_IN_TURN and dilation == 1 and not window.before[position]:
        return combine.reduce(x, axis, x.dtype, out, keepdims=True)
    if out is None:
        out = np.empty((*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype)
    leading = (slice(None),) * axis
    out.fill(extremes(x.dtype)[0] if combine is np.maximum else 0)
    for tap in range(taps if out.size else 0):
        windows, cells = overlap(count, extent, stride, tap * dilation - window.before[position])
        place = out[*leading, windows]
        combine(place, x[*leading, cells], out=place)
    return out


@lru_cache(256)
def cells_per_window(window: Window, count_include_pad: bool = False) -> Array:
    """How many cells each window covers, shaped to broadcast over the output."""
    counts = []
    for position, extent in enumerate(window.input):
        before, after = window.before[position], window.after[position]
        low, high = (-before, extent + after) if count_include_pad else (0, extent)
        cells = _cells(window, position)
        counts.append(((cells >= low) & (cells < high)).sum(axis=0))
    cells = reduce(np.multiply.outer, counts).astype(np.float32)
    return cells[..., None] if window.channels_last else cells


def _cells(window: Window, position: int) -> Array:
    """[tap, window]: the input coordinates along one axis."""
    starts = np.arange(window.output[position]) * window.strides[position] - window.before[position]
    return starts + np.arange(window.kernel[position])[:, None] * window.dilations[position]


def _max_pool_scratch(node: Node) -> int:
    if len(node.operation.writes) == 1:
        return copies(2)(node)
    return copies(2)(node) * 2 + node.output().size * 8 * (math.prod(node.attributes["kernel_shape"]) + 8)


@operator("MaxPool", check=KNOWN_PADDING, scratch=_max_pool_scratch)
def max_pool(
    x: Array, *, node: Node, out: Array | None = None, storage_order: int = 0, **geometry: Unpack[WindowAttributes]
) -> Array | tuple[Array, Array]:
    window = window_of(x.shape, **geometry)
    maxima = pool(x, window, np.maximum, out)
    if not any(node.outputs[1:]):
        return maxima
    if window.channels_last:
        raise ValueError("the indices of its maxima are defined for channels first only")
    return maxima, _indices_of(maxima, x, window, storage_order)


def _indices_of(maxima: Array, x: Array, window: Window, storage_order: int) -> Array:
    """Where each window first has its maximum, as an index into the flattened input."""
    plane = math.prod(window.input)
    cells = np.arange(plane).reshape(window.input, order="F" if storage_order else "C")
    rank = len(window.kernel)
    places = slide(window, cells[None, None], -1)
    values = slide(window, x)
    is_maximum = (values == np.expand_dims(maxima, tuple(range(2, 2 + rank)))) & (places >= 0)
    first = is_maximum.reshape(*x.shape[:2], -1, *window.output).argmax(axis=2, keepdims=True)
    within = np.take_along_axis(places.reshape(1, 1, -1, *window.output), first, axis=2)[:, :, 0]
    return within + plane * np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * rank)


@operator("AveragePool", check=KNOWN_PADDING, scratch=copies(2))
def average_pool(
    x: Array, *, out: Array | None = None, count_include_pad: int = 0, **geometry: Unpack[WindowAttributes]
) -> Array:
    window = window_of(x.shape, **geometry)
    sums = pool(x, window, np.add, out)
    return np.divide(sums, cells_per_window(window, bool(count_include_pad)), out=sums)


@operator("LpPool", check=KNOWN_PADDING)
def lp_pool(x: Array, *, p: int = 2, **geometry: Unpack[WindowAttributes]) -> Array:
    return pool(np.abs(x) ** p, window_of(x.shape, **geometry), np.add) ** (1 / p)


def _spatial_axes(x: Array, channels_last: int) -> Shape:
    return tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


@operator("GlobalAveragePool", scratch=copies(1))
def global_average_pool(x: Array, *, channels_last: int = 0) -> Array:
    axes = _spatial_axes(x, channels_last)
    return np.add.reduce(x, axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


@operator("GlobalMaxPool", scratch=copies(1))
def global_max_pool(x: Array, *, channels_last: int = 0) -> Array:
    return x.max(_spatial_axes(x, channels_last), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Array, *, channels_last: int = 0, p: int = 2) -> Array:
    return (np.abs(x) ** p).sum(_spatial_axes(x, channels_last), keepdims=True) ** (1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    rank = x.ndim - 2
    trimmed = np.reshape(pads or (0,) * (2 * rank), (2, rank)).sum(axis=0)
    extents = (np.array(x.shape[2:]) - 1) * (strides or 1) + kernel_shape - trimmed
    spread = np.zeros(check_size((*x.shape[:2], *extents) if output_shape is None else output_shape, x.dtype), x.dtype)
    spread.reshape(-1)[indices] = x
    return spread
