"""Elementwise functions, searches and segment reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.backends.fixed_point import round_away
from engine.backends.numpy.dtypes import extremes
from engine.backends.numpy.kernels import reduction
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import operator
from engine.ir import Array, Node

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Atan2": lambda y, x: np.arctan2(y, x),
    "ComplexAbs": lambda x: np.abs(x),
    "FloorDiv": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "FloorMod": lambda a, b: np.mod(a, b),
    "Imag": lambda x: x.imag,
    "NotEqual": lambda a, b: a != b,
    "Real": lambda x: x.real,
    "RightShift": lambda x, bits: x >> bits.clip(0, 8 * x.itemsize - 1),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SquaredDifference": lambda a, b: np.square(a - b),
    "ZerosLike": lambda x: np.zeros_like(x),
    "ArgMax": lambda x, axis: x.argmax(axis.item()),
    "ArgMin": lambda x, axis: x.argmin(axis.item()),
    "BroadcastArgs": lambda a, b: np.broadcast_shapes(tuple(a), tuple(b)) or [],
    "Rfft2d": lambda x, lengths: np.fft.rfft2(x, check_size(lengths, x.dtype)),
    "Where": lambda x: np.argwhere(x),
}
_SEGMENT_REDUCTIONS = {"Max": np.maximum, "Min": np.minimum, "Prod": np.multiply, "Sum": np.add}


@operator(*(f"tflite.{name}" for name in _FUNCTIONS))
def simple_function(*inputs: Array, node: Node) -> Array:
    return np.asarray(_FUNCTIONS[node.type.removeprefix("tflite.")](*inputs))


@operator("tflite.Bucketize")
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    return np.searchsorted(boundaries, x, side="right")


@operator("tflite.FakeQuant")
def fake_quant(x: Array, *, min: float, max: float, num_bits: int, narrow_range: int) -> Array:
    """Round to the nearest of the levels, which are moved so that one of them is zero."""
    steps = 2.0**num_bits - 1 - narrow_range
    scale = np.float32((max - min) / steps)
    low = -round_away(np.clip(-min / scale, 0, steps)) * scale
    return round_away((x.clip(low, low + steps * scale) - low) / scale) * scale + low


@operator("tflite.TopK")
def top_k(x: Array, count: Array) -> tuple[Array, Array]:
    """Of equal values the earlier comes first."""
    ascending_from_the_end = np.argsort(x[..., ::-1], kind="stable")
    indices = x.shape[-1] - 1 - ascending_from_the_end[..., ::-1][..., : count.item()]
    return np.take_along_axis(x, indices, -1), indices


@operator("tflite.Unique")
def unique(x: Array) -> tuple[Array, Array]:
    """The values come in the order of their first appearance."""
    values, _, positions, _ = reduction.unique(x, sorted=0)
    return values, positions


@operator("tflite.SegmentSum")
def segment_sum(x: Array, segments: Array) -> Array:
    return _reduce_segments(np.add, x, segments, segments.max(initial=-1) + 1)


@operator(*(f"tflite.UnsortedSegment{name}" for name in _SEGMENT_REDUCTIONS))
def unsorted_segments(x: Array, segments: Array, count: Array, *, node: Node) -> Array:
    combine = _SEGMENT_REDUCTIONS[node.type.removeprefix("tflite.UnsortedSegment")]
    return _reduce_segments(combine, x, segments, count.item())


def _reduce_segments(combine: np.ufunc, x: Array, segments: Array, count: int) -> Array:
    lowest, highest = np.nan_to_num(np.array(extremes(x.dtype), x.dtype))
    start = lowest if combine is np.maximum else highest if combine is np.minimum else combine.identity
    result = np.full(check_size((count, *x.shape[segments.ndim :]), x.dtype), start, x.dtype)
    combine.at(result, segments[segments >= 0], x[segments >= 0])
    return result
