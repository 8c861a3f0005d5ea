"""Transposed convolution: each tap of the kernel is one matrix product, added into the output at its own offset."""

import math
from typing import Unpack

import numpy as np

from engine.backends.numpy.kernels.convolution import per_channel
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.window import KNOWN_PADDING, overlap
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array, Node, Shape
from engine.ops.window import WindowAttributes, window_of


def _pack_taps(filters: Array, group: int) -> Array:
    """[C, M/group, *kernel] as [taps, group, C/group, M/group]."""
    matrices = filters.reshape(group, len(filters) // group, filters.shape[1], math.prod(filters.shape[2:]))
    return np.ascontiguousarray(np.moveaxis(matrices, -1, 0))


@operator("ConvTranspose", check=KNOWN_PADDING, scratch=copies(3))
def conv_transpose(
    x: Array,
    filters: Array,
    bias: Array | None = None,
    *,
    node: Node,
    out: Array | None = None,
    group: int = 1,
    output_padding: Shape = (),
    output_shape: Shape = (),
    **geometry: Unpack[WindowAttributes],
) -> Array:
    window = window_of(x.shape, filters.shape[2:], True, output_padding, output_shape, **geometry)
    channels_last = window.channels_last
    if out is None:
        out = np.empty(window.shape(len(x), group * filters.shape[1], window.output), x.dtype)
    out[...] = 0 if bias is None else per_channel(bias, x.ndim, channels_last)
    leading = (slice(None),) * window.first_axis
    for tap, matrices in zip(np.ndindex(window.kernel), packed(node.input(1), filters, _pack_taps, group), strict=True):
        offsets = np.multiply(window.dilations, tap) - window.before
        sources, targets = zip(*map(overlap, window.input, window.output, window.strides, offsets), strict=True)
        out[leading + targets] += _mix_channels(x, matrices, channels_last)[leading + sources]
    return out


def _mix_channels(x: Array, matrices: Array, channels_last: int) -> Array:
    groups, depth, count = matrices.shape
    if channels_last:
        products = x.reshape(-1, groups, depth).transpose(1, 0, 2) @ matrices
        return products.transpose(1, 0, 2).reshape(*x.shape[:-1], groups * count)
    products = matrices.transpose(0, 2, 1) @ x.reshape(len(x), groups, depth, math.prod(x.shape[2:]))
    return products.reshape(len(x), groups * count, *x.shape[2:])


@operator("Col2Im")
def columns_to_image(
    columns: Array, image: Array, block: Array, *, dilations: Shape = (), pads: Shape = (), strides: Shape = ()
) -> Array:
    shape = check_size([len(columns), columns.shape[1] // block.prod(), *image], columns.dtype)
    window = window_of(shape, tuple(block.tolist()), dilations=dilations, pads=pads, strides=strides)
    windows = columns.reshape(*shape[:2], *window.kernel, *window.output)
    y = np.zeros(shape, columns.dtype)
    for tap in np.ndindex(window.kernel):
        offsets = np.multiply(window.dilations, tap) - window.before
        sources, targets = zip(*map(overlap, window.output, window.input, window.strides, offsets), strict=True)
        y[..., *targets] += windows[:, :, *tap, *sources]
    return y
