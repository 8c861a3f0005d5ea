"""Transposed convolution: each tap of the kernel is one matrix product, added into the output at its own offset."""

import math

import numpy as np

from engine.backends.numpy.kernels.convolution import per_channel
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.window import KNOWN_PADDING, overlap, split_padding, window_of
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array, Node, Shape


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
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Array:
    spatial, kernel = x.shape[1:-1] if channels_last else x.shape[2:], filters.shape[2:]
    rank = len(spatial)
    steps, gaps = np.array(strides or (1,) * rank), np.array(dilations or (1,) * rank)
    full = steps * (np.array(spatial) - 1) + gaps * (np.array(kernel) - 1) + 1 + (output_padding or 0)
    if output_shape or auto_pad.startswith("SAME"):
        extents = np.array(output_shape[-rank:]) if output_shape else np.minimum(steps * spatial, full)
        before = [split_padding(max(int(total), 0), auto_pad)[0] for total in full - extents]
    else:
        before, after = np.reshape(pads or (0,) * (2 * rank), (2, rank)).tolist()
        extents = full - before - after

    channels = group * filters.shape[1]
    if out is None:
        out = np.empty((len(x), *extents, channels) if channels_last else (len(x), channels, *extents), x.dtype)
    out[...] = 0 if bias is None else per_channel(bias, x.ndim, channels_last)
    leading = (slice(None),) * (1 if channels_last else 2)
    for tap, matrices in zip(np.ndindex(kernel), packed(node.input(1), filters, _pack_taps, group), strict=True):
        sources, targets = zip(*map(overlap, spatial, extents, steps, gaps * tap - before), strict=True)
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
