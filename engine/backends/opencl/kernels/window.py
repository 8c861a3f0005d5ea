"""The geometry of convolution and pooling. One spatial dimension is treated as two, with a single row."""

from dataclasses import dataclass

from engine.backends.opencl.codegen.index import Index, Point, ceil_div
from engine.backends.opencl.kernels.registry import one_of
from engine.ir import Node

ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "channels_last")
FARTHEST = 1 << 15  # so that a product of two such numbers is an int


@dataclass(frozen=True)
class Axis:
    """One spatial axis. Output position o reads input positions o * stride + tap * dilation - before."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def source(self, output: Index, tap: Index | int = 0) -> Index:
        return output * self.stride + tap * self.dilation - self.before

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> bool:
        return self.before > 0 or (self.outputs - 1) * self.stride + self.reach - self.before > self.inputs


@dataclass(frozen=True)
class Window:
    batch: int
    channels_in: int
    channels_out: int
    y: Axis
    x: Axis
    channels_last: bool
    flat: bool  # the tensors have no y axis

    def point(self, image: Index, y: Index, x: Index, channel: Index) -> Point:
        place = (x,) if self.flat else (y, x)
        return (image, *place, channel) if self.channels_last else (image, channel, *place)

    @property
    def pixels(self) -> tuple[int, int, int]:
        return self.batch, self.y.outputs, self.x.outputs


def check_window(node: Node) -> str | None:
    rank = len(node.input().shape)
    if rank not in (3, 4):
        return f"rank {rank}"
    if min(node.attributes.get("pads", ()), default=0) < 0:
        return "negative pads"
    for name in ("pads", "strides", "dilations", "kernel_shape"):
        if max(node.attributes.get(name, ()), default=0) > FARTHEST:
            return f"{name} over {FARTHEST:,}"
    return one_of(node, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_of(node: Node) -> Window:
    attributes, last = node.attributes, bool(node.attributes.get("channels_last"))
    source, result = node.input().shape, node.output().shape
    channel, spatial = (-1, slice(1, -1)) if last else (1, slice(2, None))
    rank, mode = len(source) - 2, attributes.get("auto_pad", "NOTSET")
    taps = attributes["kernel_shape"] if node.type.endswith("Pool") else node.input(1).shape[2:]
    strides, dilations = attributes.get("strides") or (1,) * rank, attributes.get("dilations") or (1,) * rank
    pads = (mode == "NOTSET" and attributes.get("pads")) or (0,) * 2 * rank
    axes = []
    for axis, (inputs, outputs) in enumerate(zip(source[spatial], result[spatial], strict=True)):
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max((outputs - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1 - inputs, 0)
            before = total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2)
            after = total - before
        axes.append(Axis(inputs, outputs, taps[axis], strides[axis], dilations[axis], before, after))
    return Window(
        source[0], source[channel], result[channel], axes[0] if rank == 2 else Axis(), axes[-1], last, rank == 1
    )
