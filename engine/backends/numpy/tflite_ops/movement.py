"""Operations that move data, make it, or keep it between runs."""

from functools import partial
from typing import Any

import numpy as np

from engine.backends.host import updatable
from engine.backends.numpy.interpreter import Interpreter
from engine.backends.numpy.kernels import shapes
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import operator
from engine.ir import Array, Node
from engine.ops.tflite import slice_index, split_sizes, strided_index

FIXED_SHAPE = "a variable cannot change its shape"

mover = partial(operator, any_type=True)


@mover("tflite.Rank")
def rank(x: Array) -> Array:
    return np.array(x.ndim)


@mover("tflite.Bitcast")
def bitcast(x: Array, *, node: Node) -> Array:
    dtype = node.output().dtype
    cast = x.flatten().view(dtype)
    if dtype.itemsize < x.itemsize:
        return cast.reshape(*x.shape, -1)
    return cast.reshape(x.shape if dtype.itemsize == x.itemsize else x.shape[:-1])


@mover("tflite.Pack")
def pack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis)


@mover("tflite.Unpack")
def unpack(x: Array, *, axis: int) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@mover("tflite.Split")
def split(x: Array, axis: Array, sizes: Array | None = None, *, node: Node) -> tuple[Array, ...]:
    ends = np.cumsum(split_sizes(x.shape[axis.item()], len(node.outputs), sizes))
    return tuple(np.split(x, ends[:-1], axis.item()))


@mover("tflite.Transpose")
def transpose(x: Array, order: Array) -> Array:
    return x.transpose(order.tolist())


@mover("tflite.Slice")
def slice_by_sizes(x: Array, starts: Array, sizes: Array) -> Array:
    return x[slice_index(starts, sizes)]


@mover("tflite.StridedSlice")
def strided_slice(x: Array, starts: Array, ends: Array, steps: Array, **masks: Any) -> Array:
    return x[strided_index(starts, ends, steps, **masks)]


@mover("tflite.DynamicUpdateSlice")
def dynamic_update_slice(x: Array, update: Array, starts: Array) -> Array:
    result = updatable(x, None)
    result[slice_index(starts.clip(0, np.subtract(x.shape, update.shape)), np.array(update.shape))] = update
    return result


@mover("tflite.Pad")
def pad(x: Array, pairs: Array, value: Array | None = None, *, mode: Any = "constant") -> Array:
    check_size(np.add(x.shape, pairs.sum(axis=1)), x.dtype)
    if mode != "constant" or value is None:
        return np.pad(x, pairs, mode)
    return np.pad(x, pairs, constant_values=value.item())


@mover("tflite.SpaceToBatch")
def space_to_batch(x: Array, block: Array, pairs: Array, value: Array | None = None) -> Array:
    count = len(block)
    padded = pad(x, np.pad(pairs, [(1, x.ndim - count - 1), (0, 0)]), value)
    grid, rest = padded.shape[1 : count + 1] // block, x.shape[count + 1 :]
    tiled = padded.reshape(len(x), *np.stack([grid, block], 1).ravel(), *rest)
    return np.moveaxis(tiled, range(2, 2 * count + 1, 2), range(count)).reshape(-1, *grid, *rest)


@mover("tflite.BatchToSpace")
def batch_to_space(x: Array, block: Array, crops: Array) -> Array:
    count = len(block)
    extents = x.shape[1 : count + 1] * block
    tiled = np.moveaxis(x.reshape(*block, -1, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    whole = tiled.reshape(-1, *extents, *x.shape[count + 1 :])
    return whole[:, *map(slice, crops[:, 0], extents - crops[:, 1])]


@mover("tflite.ResizeNearest")
def resize_nearest(x: Array, sizes: Array, *, align_corners: int, half_pixel_centers: int) -> Array:
    check_size((len(x), *sizes, x.shape[-1]), x.dtype)
    for axis, size in enumerate(sizes.tolist(), 1):
        extent = x.shape[axis]
        scale = np.float32((extent - 1) / (size - 1) if align_corners and size > 1 else extent / size)
        positions = (np.arange(size, dtype=np.float32) + 0.5 * half_pixel_centers) * scale
        x = x.take(np.floor(positions.astype(np.float64) + 0.5 * align_corners).astype(np.intp), axis, mode="clip")
    return x


@mover("tflite.Reverse")
def reverse(x: Array, axes: Array) -> Array:
    return np.flip(x, tuple(axes.ravel().tolist()))


@mover("tflite.ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    return shapes.reverse_sequence(x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@mover("tflite.SelectRows")
def select_rows(condition: Array, a: Array, b: Array) -> Array:
    """The condition's axes are the first of the values', where `Where` takes them for the last."""
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@mover("tflite.EmbeddingLookup")
def embedding_lookup(indices: Array, table: Array) -> Array:
    return table[indices]


@mover("tflite.BatchGather")
def batch_gather(x: Array, indices: Array, *, axis: int, batch_dims: int) -> Array:
    axis %= x.ndim
    if batch_dims < 0:
        batch_dims += indices.ndim
    lined_up = indices.reshape(
        *indices.shape[:batch_dims], *(1,) * (axis - batch_dims), -1, *(1,) * (x.ndim - axis - 1)
    )
    picked = np.take_along_axis(x, lined_up, axis)
    return picked.reshape(*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])


@mover("tflite.OneHot")
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    check_size((*indices.shape, depth.item()), np.dtype(np.int64))
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, axis)


@mover("tflite.MatrixDiag")
def matrix_diag(diagonal: Array) -> Array:
    shape = check_size((*diagonal.shape, diagonal.shape[-1]), diagonal.dtype)
    return matrix_set_diag(np.zeros(shape, diagonal.dtype), diagonal)


@mover("tflite.MatrixSetDiag")
def matrix_set_diag(x: Array, diagonal: Array) -> Array:
    result, along = x.copy(), np.arange(diagonal.shape[-1])
    result[..., along, along] = diagonal
    return result


@mover("tflite.ScatterNd")
def scatter(indices: Array, updates: Array, extents: Array) -> Array:
    result = np.zeros(check_size(extents, updates.dtype), updates.dtype)
    np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
    return result


@mover("tflite.SparseToDense")
def sparse_to_dense(indices: Array, extents: Array, values: Array, default: Array) -> Array:
    result = np.full(check_size(extents, values.dtype), default.item(), values.dtype)
    result[tuple(indices.reshape(-1, len(extents)).T)] = values
    return result


@mover("tflite.ReadVariable")
def read_variable(state: Array) -> Array:
    return state.copy()


def _keeps_its_shape(node: Node) -> str | None:
    return FIXED_SHAPE if not node.dynamic and node.input(0).shape != node.input(1).shape else None


@mover("tflite.AssignVariable", check=_keeps_its_shape)
def assign_variable(state: Array, value: Array) -> tuple[()]:
    if state.shape != value.shape:
        raise ValueError(FIXED_SHAPE)
    state[...] = value
    return ()


@mover("tflite.Call")
def call(*inputs: Array, body: Interpreter) -> tuple[Array, ...]:
    return tuple(body(*inputs))
