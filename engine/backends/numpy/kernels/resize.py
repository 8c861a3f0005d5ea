"""Resize. Every mode is separable: along each axis, an output element is a weighted sum of a few input elements."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from engine.backends.numpy.dtypes import extremes
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import copies, one_of, operator
from engine.backends.resampling import ROUNDINGS, unscaled
from engine.ir import Array, Shape

KNOWN_MODES = one_of(
    mode=("nearest", "linear", "cubic"),
    nearest_mode=tuple(ROUNDINGS),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    coordinate_transformation_mode=(
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ),
)


@dataclass(frozen=True)
class ResizedAxis:
    """What happens to one axis. `start` and `end` are the region of interest, as fractions."""

    extent: int
    resized: int
    scale: float
    start: float
    end: float


@dataclass(frozen=True)
class Method:
    mode: str
    coordinates: str
    nearest_mode: str
    antialias: bool
    cubic_coefficient: float
    exclude_outside: bool


@operator("Resize", check=KNOWN_MODES, scratch=copies(8))
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Shape | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    method = Method(
        mode, coordinate_transformation_mode, nearest_mode, bool(antialias), cubic_coeff_a, bool(exclude_outside)
    )
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    along = [range(x.ndim)[axis] for axis in axes or range(x.ndim)]
    changes = _changes(
        [x.shape[axis] for axis in along], roi if crops else None, scales, sizes, keep_aspect_ratio_policy
    )
    changed = {
        axis: change
        for axis, change in zip(along, changes, strict=True)
        if change != ResizedAxis(change.extent, change.extent, 1, 0, 1)
    }
    check_size([changed[axis].resized if axis in changed else n for axis, n in enumerate(x.shape)], x.dtype)

    y = x if mode == "nearest" or x.dtype.kind == "f" else x.astype(np.float64)
    # Resizing an inner axis moves single elements and is slow, so it is done while the tensor is at its smallest.
    for axis in sorted(changed, key=lambda axis: axis if changed[axis].scale < 1 else 2 * x.ndim - axis):
        y = _resample(y, axis, *_taps(changed[axis], method))
    if y.dtype != x.dtype:
        y = np.rint(y).clip(*extremes(x.dtype)).astype(x.dtype)
    for axis, change in changed.items() if crops else ():
        positions = _positions(change, method.coordinates)
        np.moveaxis(y, axis, 0)[(positions < 0) | (positions > change.extent - 1)] = extrapolation_value
    return y


def _changes(
    extents: list[int], roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[ResizedAxis]:
    starts, ends = ([0] * len(extents), [1] * len(extents)) if roi is None else roi.reshape(2, -1).tolist()
    if sizes is not None and sizes.size:
        resized = sizes.tolist()
        factors = [size / extent if extent else 1 for size, extent in zip(resized, extents, strict=True)]
        if policy != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(extents)
            resized = [math.floor(factors[0] * extent + 0.5) for extent in extents]
    elif scales is not None:
        factors = scales.tolist()
        # In float32, as exporters meant it: 10 * 0.7 is then 7, where the same scale in float64 gives 6.
        resized = np.floor(np.array(extents, np.float32) * scales.astype(np.float32)).astype(int).tolist()
    else:
        raise ValueError("it has neither scales nor sizes")
    return [ResizedAxis(*fields) for fields in zip(extents, resized, factors, starts, ends, strict=True)]


def _positions(axis: ResizedAxis, coordinates: str) -> Array:
    """Where each output element lies in the input."""
    index = np.arange(axis.resized, dtype=np.float64)
    last, steps = axis.extent - 1, axis.resized - 1
    match coordinates:
        case "asymmetric":
            return unscaled(index, axis.scale)
        case "tf_half_pixel_for_nn":
            return unscaled(index + 0.5, axis.scale)
        case "align_corners":
            return index * last / max(steps, 1)
        case "tf_crop_and_resize":
            fractions = axis.start + index * (axis.end - axis.start) / steps if steps else (axis.start + axis.end) / 2
            return np.broadcast_to(fractions * last, index.shape)
        case "pytorch_half_pixel" if not steps:
            return index
        case "half_pixel_symmetric":
            return (axis.extent - axis.resized / axis.scale) / 2 + unscaled(index + 0.5, axis.scale) - 0.5
    return unscaled(index + 0.5, axis.scale) - 0.5


@lru_cache(256)
def _taps(axis: ResizedAxis, method: Method) -> tuple[Array, Array | None]:
    """The input indices of each output element, as [tap, output], and their weights if there is more than one tap."""
    # Rounding keeps a position that is a whole or a half in exact arithmetic from falling just short of it.
    positions = _positions(axis, method.coordinates).round(9)
    if method.mode == "nearest":
        return ROUNDINGS[method.nearest_mode](positions).clip(0, axis.extent - 1).astype(np.intp)[None], None
    squeeze = min(axis.scale, 1) if method.antialias else 1
    reach = math.ceil((1 if method.mode == "linear" else 2) / squeeze)
    indices = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(indices - positions) * squeeze
    linear = method.mode == "linear"
    weights = np.maximum(1 - distances, 0) if linear else cubic_weights(distances, method.cubic_coefficient)
    if method.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < axis.extent))
    return indices.clip(0, axis.extent - 1).astype(np.intp), weights / weights.sum(axis=0)


def cubic_weights(distances: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


def _resample(x: Array, axis: int, indices: Array, weights: Array | None) -> Array:
    total = x.take(indices[0], axis)
    if weights is None:
        return total
    factors = weights.astype(x.dtype).reshape(*weights.shape, *(1,) * (x.ndim - axis - 1))
    total *= factors[0]
    for index, factor in zip(indices[1:], factors[1:], strict=True):
        term = x.take(index, axis)
        term *= factor
        total += term
    return total
