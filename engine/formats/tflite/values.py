"""A constant's bytes as an array: plain, packed, strings or sparse."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from engine.formats.tflite.schema import DTYPES, PACKED_TYPES
from engine.ir import Array, Shape


def decode(raw: Array, type_name: str, count: int) -> Array:
    """The first `count` values in these bytes. Plain ones stay in the file's memory."""
    if type_name == "STRING":
        values = _strings(raw)
    elif type_name in PACKED_TYPES:
        values = _unpacked(raw, *PACKED_TYPES[type_name])
    elif type_name == "BOOL":
        values = raw != 0
    else:
        dtype = DTYPES[type_name]
        values = np.require(raw[: raw.size - raw.size % dtype.itemsize].view(dtype), requirements="A")
    if values.size < count:
        raise ValueError(f"it should hold {count:,} values but has {values.size:,}")
    return values[:count]


def _strings(raw: Array) -> Array:
    (count,) = np.frombuffer(raw, "<u4", 1)
    bounds = np.frombuffer(raw, "<u4", int(count) + 1, offset=4).tolist()
    if bounds != sorted(bounds):
        raise ValueError("its strings overlap")
    return np.array([raw[start:end].tobytes().decode(errors="replace") for start, end in pairwise(bounds)], object)


def _unpacked(raw: Array, dtype: np.dtype[Any], bits: int) -> Array:
    # Lowest bits first. Each value goes to the top of its byte, so that shifting it down extends its sign.
    at_top = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (at_top.view(dtype) >> (8 - bits)).ravel()


def densify(raw: Array, type_name: str, shape: Shape, sparsity: Any) -> Array:
    """Expand a tensor whose axes, and those of its blocks, are each stored dense or as compressed rows."""
    order = [int(axis) for axis in sparsity.traversalOrder]
    blocked = [] if sparsity.blockMap is None else [int(axis) for axis in sparsity.blockMap]
    levels = _coordinates(sparsity.dimMetadata, math.prod(shape))
    along = dict(zip(order, levels, strict=True))
    coordinates = [along[axis] for axis in range(len(shape))]
    for block_axis, axis in enumerate(blocked, len(shape)):
        block_size = sparsity.dimMetadata[order.index(block_axis)].denseSize
        coordinates[axis] = coordinates[axis] * block_size + along[block_axis]
    values = decode(raw, type_name, len(levels[0]))
    dense = np.zeros(shape, values.dtype)
    dense[tuple(coordinates)] = values
    return dense


def _coordinates(dimensions: list[Any], most: int) -> list[Array]:
    """For each level of the traversal, every stored value's index along it."""
    levels: list[Array] = []
    count = 1
    for dimension in dimensions:
        if dimension.format == circle.DimensionType.DimensionType.DENSE:
            if not 0 <= count * dimension.denseSize <= most:
                raise ValueError("its sparse form is larger than its shape")
            children = np.full(count, dimension.denseSize)
            indices = np.tile(np.arange(dimension.denseSize), count)
        else:
            children = np.diff(np.asarray(dimension.arraySegments.values, np.int64))
            indices = np.asarray(dimension.arrayIndices.values, np.int64)
            if children.sum() != indices.size:
                raise ValueError("its sparse segments do not match its indices")
        levels = [*(np.repeat(level, children) for level in levels), indices]
        count = indices.size
    return levels
