"""Operations that make a tensor from a few numbers, or at random."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from engine.backends.numpy.dtypes import FLOAT32, DType, dtype_of
from engine.backends.numpy.registry import copies, operator
from engine.common.limits import TENSOR_BYTES, check_limit
from engine.ir import Array, Shape


def check_size(shape: Iterable[int], dtype: DType) -> Shape:
    """Return a shape that came from data, or raise LimitError if such a tensor would be too large."""
    extents = tuple(map(int, shape))
    check_limit(
        f"The size in bytes of a tensor of shape {list(extents)}", math.prod(extents) * dtype.itemsize, TENSOR_BYTES
    )
    return extents


@operator("ConstantOfShape", any_type=True, scratch=copies(0))
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), FLOAT32) if value is None else np.reshape(value, ())
    return np.broadcast_to(fill, check_size(shape.reshape(-1).tolist(), fill.dtype))


@operator("Range", scratch=copies(6))
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, end, step = start.item(), limit.item(), delta.item()
    count = -((first - end) // step) if isinstance(step, int) else math.ceil((end - first) / step)
    (count,) = check_size([max(count, 0)], np.dtype(np.int64))
    return (first + np.arange(count) * step).astype(start.dtype)


@operator("EyeLike", any_type=True)
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@operator("OneHot", any_type=True)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    *_, count = check_size([*indices.shape, depth.item()], values.dtype)
    classes = indices.astype(np.int64)
    hot = np.where(classes < 0, classes + count, classes)[..., None] == np.arange(count)
    return np.moveaxis(np.where(hot, values[1:2], values[:1]), -1, axis)


def _generator(seed: float | None) -> "np.random.Generator":
    """With a seed, every run draws the same values."""
    return np.random.default_rng(None if seed is None else np.float64(seed).view(np.uint64))


def _requested(like: Array | None, shape: Shape, dtype: int) -> tuple[Shape, DType]:
    type = dtype_of(dtype) if dtype else FLOAT32 if like is None else like.dtype
    return check_size(shape if like is None else like.shape, type), type


@operator("RandomNormal", "RandomNormalLike", any_type=True)
def random_normal(
    like: Array | None = None,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Shape = (),
) -> Array:
    size, type = _requested(like, shape, dtype)
    return _generator(seed).normal(mean, scale, size).astype(type)


@operator("RandomUniform", "RandomUniformLike", any_type=True)
def random_uniform(
    like: Array | None = None,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Shape = (),
) -> Array:
    size, type = _requested(like, shape, dtype)
    return _generator(seed).uniform(low, high, size).astype(type)


@operator("Bernoulli", any_type=True)
def bernoulli(chances: Array, *, dtype: int = 0, seed: float | None = None) -> Array:
    size, type = _requested(chances, (), dtype)
    return np.asarray(_generator(seed).random(size) < chances, type)


@operator("Dropout", any_type=True)
def dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int | None = None
) -> tuple[Array, Any]:
    share = 0.5 if ratio is None else float(ratio.item())
    if training is None or not training.item() or not share:
        return x, np.broadcast_to(True, x.shape)
    # The generator of ONNX's own examples, so that a seed drops the same elements here.
    kept = np.random.RandomState(seed).uniform(0, 1, x.shape) >= share
    return np.asarray(x * kept / (1 - share), x.dtype), kept


@operator("Multinomial", scratch=lambda node: 24 * node.input().size * node.attributes.get("sample_size", 1))
def multinomial(logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Array:
    # The Gumbel-max trick: with this noise added, a class is the largest with its softmax probability.
    noise = _generator(seed).gumbel(size=check_size((sample_size, *logits.shape), np.dtype(np.float64)))
    return (logits + noise).argmax(axis=-1).T.astype(dtype_of(dtype))
