"""The geometry of convolution and pooling: a window that slides over padded spatial axes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypedDict, Unpack

from engine.ir import Node, Shape
from engine.ops.table import traits_of
from engine.ops.traits import Kind

PADDING_MODES = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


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
    """Each tuple has one entry for each spatial axis.

    Output position o reads the input positions o * stride + tap * dilation - before. In a transposed convolution,
    that formula leads from an input position to the output positions that it adds to.
    """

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


def node_window(node: Node) -> Window:
    """The window of a convolution or a pooling. Raises ValueError if its attributes do not fit its input."""
    traits = traits_of(node.type)
    kernel = node.input(traits.weights).shape[2:] if traits.kind is Kind.PRODUCT else None
    names = (*WindowAttributes.__annotations__, "output_padding", "output_shape")
    geometry = {name: node.attributes[name] for name in names if name in node.attributes}
    return window_of(node.input().shape, kernel, node.type == "ConvTranspose", **geometry)


@lru_cache(1024)
def window_of(
    shape: Shape,
    kernel: Shape | None = None,
    transposed: bool = False,
    output_padding: Shape = (),
    output_shape: Shape = (),
    **attributes: Unpack[WindowAttributes],
) -> Window:
    """The window over a tensor of this shape. A convolution's `kernel` is the spatial shape of its filters."""
    channels_last, mode = bool(attributes.get("channels_last")), attributes.get("auto_pad", "NOTSET")
    spatial = shape[1:-1] if channels_last else shape[2:]
    rank = len(spatial)
    kernel = kernel or attributes.get("kernel_shape", ())
    strides, dilations = attributes.get("strides") or (1,) * rank, attributes.get("dilations") or (1,) * rank
    pads = (mode != "VALID" and attributes.get("pads")) or (0,) * (2 * rank)
    output_padding, wanted = output_padding or (0,) * rank, output_shape[-rank:] or (None,) * rank
    # Kernels compute addresses from these numbers, and test no bounds.
    if not rank or {*map(len, (kernel, strides, dilations, output_padding, wanted)), len(pads) / 2} != {rank}:
        raise ValueError(f"its kernel, strides, dilations and pads do not fit {rank} spatial axes")
    if min(kernel + strides + dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and its pads not negative")
    axes = []
    for i, extent in enumerate(spatial):
        axis = extent, (kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i::rank], mode
        if transposed:
            axes.append(_transposed_axis(*axis, output_padding[i], wanted[i]))
        else:
            axes.append(slide(*axis, attributes.get("ceil_mode", 0)))
    before, after, overhang, output = zip(*axes, strict=True)
    return Window(spatial, kernel, strides, dilations, before, after, overhang, output, channels_last)


def slide(extent: int, span: int, stride: int, pads: Shape, mode: str, ceil_mode: int = 0) -> Shape:
    """Along one axis: the padding before and after, the overhang, and the number of windows."""
    if mode.startswith("SAME"):
        count = -(-extent // stride)
        return *_split((count - 1) * stride + span - extent, mode), 0, count
    before, after = pads
    room = before + extent + after - span
    count = room // stride + 1
    if ceil_mode and room % stride and count * stride < before + extent:
        count += 1
    count = max(count, 0)
    return before, after, max((count - 1) * stride - room, 0) if count else 0, count


def _transposed_axis(
    extent: int, span: int, stride: int, pads: Shape, mode: str, extra: int, wanted: int | None
) -> Shape:
    """As `slide`, but here the padding is cut from the output."""
    full = stride * (extent - 1) + span + extra
    if wanted is None and mode.startswith("SAME"):
        wanted = min(stride * extent, full)
    return (*pads, 0, full - sum(pads)) if wanted is None else (*_split(full - wanted, mode), 0, wanted)


def _split(total: int, mode: str) -> tuple[int, int]:
    """Divide padding between the two ends. An odd cell goes last for SAME_UPPER, and first otherwise."""
    total = max(total, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before
