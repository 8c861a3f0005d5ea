"""Sampling an image at coordinates that are data."""

from functools import reduce
from itertools import product

import numpy as np

from engine.backends.numpy.kernels.resize import cubic_weights
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array

KNOWN_MODES = one_of(mode=("linear", "nearest", "cubic"), padding_mode=("zeros", "border", "reflection"))


@operator("GridSample", check=KNOWN_MODES, scratch=copies(20))
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    # The grid lists the innermost axis first.
    coordinates = np.moveaxis(grid[..., ::-1], -1, 0)
    axes = [
        _taps(along, extent, mode, padding_mode, align_corners)
        for along, extent in zip(coordinates, x.shape[2:], strict=True)
    ]
    pixels = np.moveaxis(x, 1, -1)
    batches = np.arange(len(x)).reshape(-1, *(1,) * (grid.ndim - 2))
    total = np.zeros((*grid.shape[:-1], x.shape[1]), np.result_type(x, grid))
    for corner in product(*axes):
        indices, weights = zip(*corner, strict=True)
        total += pixels[(batches, *indices)] * reduce(np.multiply, weights)[..., None]
    return np.moveaxis(total, -1, 1).astype(x.dtype, copy=False)


def _taps(normalised: Array, extent: int, mode: str, padding: str, align_corners: int) -> list[tuple[Array, Array]]:
    """The indices and weights of each neighbour along one axis."""
    low, high = (0, extent - 1) if align_corners else (-0.5, extent - 0.5)
    places = low + (normalised + 1) / 2 * (high - low)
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
