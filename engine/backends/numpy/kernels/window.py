"""The geometry that convolutions and poolings share: a window sliding over padded spatial axes."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypedDict

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.backends.numpy.registry import one_of
from engine.common.limits import TENSOR_BYTES, check_limit
from engine.ir import Array, Shape

KNOWN_PADDING = one_of(auto_pad=("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""))


class WindowAttributes(TypedDict, total=False):
    auto_pad: str
    ceil_mode: int
    channels_last: int
    dilations: Shape
    kernel_shape: Shape
    pads: Shape
    strides: Shape


@dataclass(frozen=True)
class Window:
    """Each tuple has one entry for each spatial axis."""

    input: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    overhang: Shape  # how far `ceil_mode` lets the last window reach beyond the padding
    output: Shape
    channels_last: bool

    @property
    def first_axis(self) -> int:
        return 1 if self.channels_last else 2

    @cached_property
    def padded_extents(self) -> Shape:
        return tuple(map(sum, zip(self.before, self.input, self.after, self.overhang, strict=True)))

    @cached_property
    def pointwise(self) -> bool:
        """Whether each window is one pixel and each pixel one window."""
        return self.output == self.input == self.padded_extents and set(self.kernel) == {1}

    def shape(self, batch: int, channels: int, spatial: Shape) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def padded(self, x: Array, value: Any = 0) -> Array:
        extents = self.padded_extents
        if extents == self.input:
            return x
        shape = self.shape(len(x), x.shape[-1 if self.channels_last else 1], extents)
        check_limit("A padded tensor's size in bytes", math.prod(shape) * x.itemsize, TENSOR_BYTES)
        padded = np.full(shape, value, x.dtype)
        inside = [slice(start, start + extent) for start, extent in zip(self.before, self.input, strict=True)]
        padded[(slice(None),) * self.first_axis + tuple(inside)] = x
        return padded

    def slide(self, padded: Array) -> Array:
        """A view of every window: [N, C, *kernel, *output], or [N, *output, *kernel, C] if channels are last."""
        steps = padded.strides[self.first_axis :][: len(self.kernel)]
        within = [step * dilation for step, dilation in zip(steps, self.dilations, strict=True)]
        between = [step * stride for step, stride in zip(steps, self.strides, strict=True)]
        if self.channels_last:
            shape = (len(padded), *self.output, *self.kernel, padded.shape[-1])
            strides = (padded.strides[0], *between, *within, padded.strides[-1])
        else:
            shape = (*padded.shape[:2], *self.kernel, *self.output)
            strides = (*padded.strides[:2], *within, *between)
        return as_strided(padded, shape, strides, writeable=False)


@lru_cache(1024)
def window_of(
    shape: Shape,
    kernel: Shape | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    dilations: Shape = (),
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Window:
    """The window of an operation on a tensor of this shape. A convolution's `kernel` is that of its filters."""
    spatial = shape[1:-1] if channels_last else shape[2:]
    rank = len(spatial)
    kernel = kernel or kernel_shape
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * (2 * rank)
    # `slide` trusts these numbers with raw memory.
    if not rank or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"its kernel, strides, dilations and pads do not fit {rank} spatial axes")
    if min(kernel + strides + dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and its pads not negative")
    axes = [
        _axis(spatial[i], (kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i::rank], auto_pad, ceil_mode)
        for i in range(rank)
    ]
    before, after, overhang, output = zip(*axes, strict=True)
    return Window(spatial, kernel, strides, dilations, before, after, overhang, output, bool(channels_last))


def _axis(extent: int, span: int, stride: int, pads: Shape, auto_pad: str, ceil_mode: int) -> Shape:
    """The padding before and after, the overhang, and the number of windows."""
    if auto_pad.startswith("SAME"):
        count = -(-extent // stride)
        return *split_padding(max((count - 1) * stride + span - extent, 0), auto_pad), 0, count
    before, after = (0, 0) if auto_pad == "VALID" else pads
    room = before + extent + after - span
    count = room // stride + 1
    if ceil_mode and room % stride and count * stride < before + extent:
        count += 1
    count = max(count, 0)
    return before, after, max((count - 1) * stride - room, 0) if count else 0, count


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """An odd cell goes after the data for SAME_UPPER, and before it otherwise."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def overlap(count: int, extent: int, stride: int, offset: int) -> tuple[slice, slice]:
    """Of `count` windows, those whose tap at `offset + window * stride` lies inside `extent`, and where it does."""
    first = max(-(offset // stride), 0)
    end = min((extent - 1 - offset) // stride + 1, count)
    if end <= first:
        return slice(0), slice(0)
    return slice(first, end), slice(offset + first * stride, offset + (end - 1) * stride + 1, stride)
