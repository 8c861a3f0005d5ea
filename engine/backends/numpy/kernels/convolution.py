"""Convolution as matrix products. The windows are copied into columns a tile at a time, which bounds the scratch."""

import math
from typing import Any, Unpack

import numpy as np

from engine.backends.numpy.kernels.window import KNOWN_PADDING, slide
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import operator
from engine.ir import Array, Node, Shape
from engine.ops.window import Window, WindowAttributes, window_of

TILE_ELEMENTS = 1 << 19  # large enough for BLAS to reach its full speed
DEPTHWISE_TILE_ELEMENTS = 1 << 16  # a single filter is bound by memory, so its columns should stay in the cache


def pack_filters(filters: Array, group: int, channels_last: bool) -> Array:
    """[M, C/group, *kernel] as a matrix for each group: [M/group, K], or [K, M/group] if channels are last."""
    count, depth = len(filters) // group, math.prod(filters.shape[1:])
    if not channels_last:
        return np.ascontiguousarray(filters).reshape(group, count, depth)
    matrices = np.ascontiguousarray(np.moveaxis(filters, 1, -1)).reshape(group, count, depth)
    return matrices.transpose(0, 2, 1)


def convolve(x: Array, filters: Array, window: Window, out: Array | None = None) -> Array:
    """Convolve with the result of `pack_filters`, in the type of `x`, padding with zeros."""
    groups = len(filters)
    depth, count = filters.shape[1:] if window.channels_last else filters.shape[:0:-1]
    channels = x.shape[-1 if window.channels_last else 1]
    if channels * math.prod(window.kernel) != groups * depth:
        raise ValueError(f"its filters, in {groups} groups, do not fit {channels} channels")
    if out is None:
        out = np.empty(window.shape(len(x), groups * count, window.output), x.dtype)
    if not (out.size and x.size):
        out.fill(0)
        return out

    if window.pointwise and not window.channels_last:
        np.matmul(filters, x.reshape(len(x), groups, depth, -1), out=out.reshape(len(x), groups, count, -1))
        return out
    if window.pointwise and groups == 1:
        np.matmul(x.reshape(-1, depth), filters[0], out=out.reshape(-1, count))
        return out

    if not window.channels_last:
        multiply = _channels_first
    elif groups == channels and groups > 1:
        multiply = _depthwise_channels_last
    else:
        multiply = _channels_last
    for image in range(len(x)):
        multiply(slide(window, x[image : image + 1])[0], filters, out[image])
    return out


def _channels_first(windows: Array, filters: Array, out: Array) -> None:
    """`windows` is [C, *kernel, *output]."""
    groups, count, depth = filters.shape
    rows, row = out.shape[1], math.prod(out.shape[2:])
    windows = windows.reshape(groups, -1, *windows.shape[1:])
    kernel_axes = (slice(None),) * out.ndim
    products = out.reshape(groups, count, rows * row)

    budget = DEPTHWISE_TILE_ELEMENTS if count == 1 else TILE_ELEMENTS
    tile_rows = _even_tile(rows, budget // (depth * row))
    tile_groups = _even_tile(groups, budget // (depth * row * tile_rows))
    for group in range(0, groups, tile_groups):
        some = slice(group, group + tile_groups)
        for top in range(0, rows, tile_rows):
            tile = np.ascontiguousarray(windows[(some, *kernel_axes, slice(top, top + tile_rows))])
            place = products[some, :, top * row : (top + tile_rows) * row]
            np.matmul(filters[some], tile.reshape(len(tile), depth, -1), out=place)
            del tile


def _channels_last(windows: Array, filters: Array, out: Array) -> None:
    """`windows` is [*output, *kernel, C]."""
    groups, depth, count = filters.shape
    rows, row = len(out), math.prod(out.shape[1:-1])
    last = windows.ndim - 1
    windows = windows.reshape(*windows.shape[:-1], groups, -1).transpose(last, *range(last), last + 1)
    products = out.reshape(rows * row, groups, count).transpose(1, 0, 2)

    tile_rows = _even_tile(rows, TILE_ELEMENTS // (groups * depth * row))
    for top in range(0, rows, tile_rows):
        tile = np.ascontiguousarray(windows[:, top : top + tile_rows])
        np.matmul(tile.reshape(groups, -1, depth), filters, out=products[:, top * row : (top + tile_rows) * row])
        del tile


def _depthwise_channels_last(windows: Array, filters: Array, out: Array) -> None:
    """A depthwise filter sums no channels, so BLAS does not help. `einsum` sums the taps of all channels at once."""
    channels, _, multiplier = filters.shape
    rank = out.ndim - 1
    taps = np.ascontiguousarray(filters.transpose(2, 1, 0)).reshape(multiplier, *windows.shape[rank:])
    places = out.reshape(*out.shape[:-1], channels, multiplier)
    if windows.strides[rank - 1] == channels * windows.strides[-1]:
        # At stride 1 a row's pixels lie end to end: as one long pixel, they make a far longer inner loop.
        row = windows.shape[rank - 1]
        windows = np.moveaxis(windows, rank - 1, -2)
        windows = windows.reshape(*windows.shape[:-2], row * channels)
        taps, places = np.tile(taps, row), places.reshape(*out.shape[:-2], row * channels, multiplier)
    kernel, channel, copy = range(rank), rank, rank + 1
    np.einsum(windows, [..., *kernel, channel], taps, [copy, *kernel, channel], [..., channel, copy], out=places)


def _even_tile(total: int, most: int) -> int:
    """The size of the fewest equal tiles that cover `total`, so that the last one is not tiny."""
    tiles = -(-total // max(most, 1))
    return -(-total // tiles)


def per_channel(values: Array, rank: int, channels_last: Any = False) -> Array:
    """A vector shaped to broadcast along the channels of a tensor."""
    return values if channels_last else values.reshape(-1, *(1,) * (rank - 2))


def convolution_scratch(shape: Shape, filters: Shape, attributes: Any, itemsize: int = 4) -> int:
    """What `convolve` takes: one padded image, and a tile that holds at least a row of columns."""
    geometry = {name: value for name, value in attributes.items() if name in WindowAttributes.__annotations__}
    window = window_of(shape, filters[2:], **geometry)
    channels, groups = shape[-1 if window.channels_last else 1], attributes.get("group", 1)
    padded = 0 if window.padded_extents == window.input else channels * math.prod(window.padded_extents)
    if window.channels_last and groups == channels > 1:
        return (padded + math.prod(filters) * (2 + window.output[-1])) * itemsize
    if window.pointwise and (groups == 1 or not window.channels_last):
        return 0
    row = channels * math.prod(window.kernel + window.output[1:])
    return (padded + min(max(TILE_ELEMENTS, row), row * window.output[0])) * itemsize


def float_convolution_scratch(node: Node) -> int:
    x, filters = node.input(0), node.input(1)
    itemsize = max(x.dtype.itemsize, 4)
    repacked = 0 if filters.constant else filters.size * itemsize
    return convolution_scratch(x.shape, filters.shape, node.attributes, itemsize) + repacked


@operator("Conv", check=KNOWN_PADDING, scratch=float_convolution_scratch)
def conv(
    x: Array,
    filters: Array,
    bias: Array | None = None,
    *,
    node: Node,
    out: Array | None = None,
    group: int = 1,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    window = window_of(x.shape, filters.shape[2:], **geometry)
    out = convolve(x, packed(node.input(1), filters, pack_filters, group, window.channels_last), window, out)
    if bias is not None and window.channels_last:
        # Repeated along a row, since numpy's inner loop would otherwise be only as long as the channels.
        out += packed(node.input(2), bias, np.tile, (out.shape[-2], 1))
    elif bias is not None:
        out += per_channel(bias, out.ndim)
    return out
