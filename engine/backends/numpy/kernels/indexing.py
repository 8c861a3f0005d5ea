"""Gathering and scattering by indices that are data."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.host import updatable
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node

SCATTER_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
KNOWN_REDUCTION = one_of(reduction=("none", *SCATTER_REDUCTIONS))


def _gather_scratch(node: Node) -> int:
    """The result and the indices in numpy's own type, but nothing of the table, which may be huge."""
    return 2 * node.output().nbytes + 16 * node.input(1).size


@operator("Gather", any_type=True, scratch=_gather_scratch)
def gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(data.take(indices, axis), data.dtype)


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    """`indices` along one axis, and each element's own position along the others."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@operator("GatherElements", any_type=True, scratch=_gather_scratch)
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    return data[_element_index(indices, axis)]


@operator("GatherND", any_type=True, scratch=_gather_scratch)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    if not indices.shape[-1]:
        leading = np.expand_dims(data, tuple(range(batch_dims, indices.ndim - 1)))
        return np.broadcast_to(leading, indices.shape[:-1] + data.shape[batch_dims:])
    return np.asarray(data[(*batches, *_coordinates(indices))], data.dtype)


def _coordinates(indices: Array) -> tuple[Array, ...]:
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


def _scatter(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    else:
        SCATTER_REDUCTIONS[reduction].at(result, index, updates)
    return result


@operator("ScatterElements", any_type=True, check=KNOWN_REDUCTION)
def scatter_elements(data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    return _scatter(data, _element_index(indices, axis), updates, reduction)


@operator("ScatterND", any_type=True, check=KNOWN_REDUCTION)
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scatter(data, _coordinates(indices), updates, reduction)


@operator("TensorScatter", any_type=True, check=one_of(mode=("linear", "circular")), scratch=copies(6), in_place=True)
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    out: Array | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    axis = normalize_axis_index(axis, cache.ndim)
    batches = np.arange(len(cache))[:, None]
    places = np.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    if mode == "circular":
        places %= cache.shape[axis]
    if out is not None and np.may_share_memory(update, out):  # an update of the cache's own size may lie there
        update = update.copy()
    result = updatable(cache, out)
    np.moveaxis(result, axis, 1)[batches, places] = np.moveaxis(update, axis, 1)
    return result


@operator("Compress", any_type=True)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@operator("NonZero", any_type=True)
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)
