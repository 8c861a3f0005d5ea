"""Pads and slides a `Window` over an array."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import one_of
from engine.ir import Array
from engine.ops.window import PADDING_MODES, Window

KNOWN_PADDING = one_of(auto_pad=(*PADDING_MODES, ""))


def slide(window: Window, x: Array, padding: Any = 0) -> Array:
    """A view of every window: [N, C, *kernel, *output], or [N, *output, *kernel, C] if channels are last."""
    padded = _padded(window, x, padding)
    steps = padded.strides[window.first_axis :][: len(window.kernel)]
    within = [step * dilation for step, dilation in zip(steps, window.dilations, strict=True)]
    between = [step * stride for step, stride in zip(steps, window.strides, strict=True)]
    if window.channels_last:
        shape = (len(padded), *window.output, *window.kernel, padded.shape[-1])
        strides = (padded.strides[0], *between, *within, padded.strides[-1])
    else:
        shape = (*padded.shape[:2], *window.kernel, *window.output)
        strides = (*padded.strides[:2], *within, *between)
    return as_strided(padded, shape, strides, writeable=False)


def _padded(window: Window, x: Array, value: Any) -> Array:
    if window.padded_extents == window.input:
        return x
    shape = window.shape(len(x), x.shape[-1 if window.channels_last else 1], window.padded_extents)
    padded = np.full(check_size(shape, x.dtype), value, x.dtype)
    inside = [slice(start, start + extent) for start, extent in zip(window.before, window.input, strict=True)]
    padded[(slice(None),) * window.first_axis + tuple(inside)] = x
    return padded


def overlap(count: int, extent: int, stride: int, offset: int) -> tuple[slice, slice]:
    """The windows whose tap at `offset + window * stride` lies inside `extent`, and the positions of those taps."""
    first = max(-(offset // stride), 0)
    end = min((extent - 1 - offset) // stride + 1, count)
    if end <= first:
        return slice(0), slice(0)
    return slice(first, end), slice(offset + first * stride, offset + (end - 1) * stride + 1, stride)
