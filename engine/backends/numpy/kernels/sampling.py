"""Sampling an image at coordinates that are data."""

import math
from functools import reduce
from itertools import product
from typing import Unpack

import numpy as np

from engine.backends.numpy.kernels.convolution import pack_filters, per_channel
from engine.backends.numpy.kernels.resize import cubic_weights
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.window import WindowAttributes, window_of

KNOWN_MODES = one_of(mode=("linear", "nearest", "cubic"), padding_mode=("zeros", "border", "reflection"))


@operator("GridSample", check=KNOWN_MODES, scratch=copies(20))
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    # The grid lists the innermost axis first, and runs from -1 to 1.
    bounds = np.array([_bounds(extent, align_corners) for extent in x.shape[2:]], grid.dtype)
    places = bounds[:, 0] + (grid[..., ::-1] + 1) / 2 * (bounds[:, 1] - bounds[:, 0])
    return _sample(x, np.moveaxis(places, -1, 0), mode, padding_mode, align_corners).astype(x.dtype, copy=False)


def _bounds(extent: int, align_corners: int) -> tuple[float, float]:
    return (0, extent - 1) if align_corners else (-0.5, extent - 0.5)


def _sample(x: Array, places: Array, mode: str, padding: str, align_corners: int) -> Array:
    """[N, C, *spatial] at the pixel coordinates [axis, N, ...], as [N, C, ...]."""
    axes = [_taps(along, n, mode, padding, align_corners) for along, n in zip(places, x.shape[2:], strict=True)]
    pixels = np.moveaxis(x, 1, -1)
    batches = np.arange(len(x)).reshape(-1, *(1,) * (places.ndim - 2))
    total = np.zeros((*places.shape[1:], x.shape[1]), np.result_type(x, places))
    for corner in product(*axes):
        indices, weights = zip(*corner, strict=True)
        total += pixels[(batches, *indices)] * reduce(np.multiply, weights)[..., None]
    return np.moveaxis(total, -1, 1)


def _taps(places: Array, extent: int, mode: str, padding: str, align_corners: int) -> list[tuple[Array, Array]]:
    """The indices and weights of each neighbour along one axis."""
    low, high = _bounds(extent, align_corners)
    if mode == "nearest":
        neighbours = [(np.rint(places), np.ones_like(places))]
    else:
        below = np.floor(places)
        near = [below + step for step in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))]
        distances = [np.abs(places - index) for index in near]
        weights = [1 - distance if mode == "linear" else cubic_weights(distance, -0.75) for distance in distances]
        neighbours = list(zip(near, weights, strict=True))

    taps = []
    for index, weight in neighbours:
        if padding == "zeros":
            weight = np.where((index >= 0) & (index < extent), weight, 0)
        elif padding == "reflection" and high > low:
            index = high - np.abs((index - low) % (2 * (high - low)) - (high - low))
        taps.append((np.nan_to_num(index).clip(0, extent - 1).astype(np.intp), weight))
    return taps


@operator("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    extents = size[2:].tolist()
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in extents]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(extents)], axis=-1)
    moved = points.reshape(-1, len(extents) + 1) @ theta.swapaxes(1, 2)
    return moved.reshape(len(theta), *extents, len(extents)).astype(theta.dtype)


def _deformable_scratch(node: Node) -> int:
    """The columns of one image, three times over, and the coordinates of its samples."""
    taps, places = math.prod(node.input(1).shape[2:]), math.prod(node.output().shape[2:])
    return 12 * node.input().shape[1] * taps * places + 16 * node.input(2).nbytes + copies(2)(node)


@operator("DeformConv", scratch=_deformable_scratch)
def deformable_conv(
    x: Array,
    filters: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    window = window_of(x.shape, filters.shape[2:], **geometry)
    rank, taps, places = len(window.kernel), math.prod(window.kernel), math.prod(window.output)
    # [axis, tap, place]: where a plain convolution would sample.
    tap, place = np.indices(window.kernel).reshape(rank, -1, 1), np.indices(window.output).reshape(rank, 1, -1)
    dilations, strides, before = np.reshape([window.dilations, window.strides, window.before], (3, rank, 1, 1))
    regular = (tap * dilations + place * strides - before).astype(x.dtype)

    matrices = pack_filters(filters, group, channels_last=False)
    y = np.empty((len(x), len(filters), *window.output), x.dtype)
    for image in range(len(x)):
        moved = regular + offsets[image].reshape(offset_group, taps, rank, places).swapaxes(1, 2)
        parts = x[image].reshape(offset_group, -1, *window.input)
        columns = _sample(parts, moved.swapaxes(0, 1), "linear", "zeros", align_corners=0)
        if mask is not None:
            columns *= mask[image].reshape(offset_group, 1, taps, places)
        np.matmul(matrices, columns.reshape(group, -1, places), out=y[image].reshape(group, -1, places))
    return y if bias is None else y + per_channel(bias, y.ndim)
