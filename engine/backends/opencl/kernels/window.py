"""A `Window` as kernels index it: always two axes, so one spatial dimension becomes a single row."""

from dataclasses import dataclass, replace

from engine.backends.opencl.codegen.index import Index, Lanes, Point, ceil_div
from engine.backends.opencl.kernels.registry import one_of
from engine.ir import Node, varying
from engine.ops.window import PADDING_MODES, node_window

ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "channels_last")
MOST_EXTENT = 1 << 15  # so that a product of two such numbers fits an int


@dataclass(frozen=True)
class WindowAxis:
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
        if varying([self.inputs]):
            return self.before > 0 or self.after > 0 or self.reach * self.stride > 1 or self.outputs != self.inputs
        return self.before > 0 or (self.outputs - 1) * self.stride + self.reach - self.before > self.inputs

    @property
    def one_phase(self) -> "WindowAxis":
        """For a transposed convolution: the ordinary one that gives every `stride`-th output, from some of the taps."""
        taps, dilation = (self.taps, self.dilation) if self.stride == 1 else (ceil_div(self.reach, self.stride), 1)
        outputs = ceil_div(self.outputs + self.before % self.stride, self.stride)
        return WindowAxis(self.inputs, outputs, taps, 1, dilation, (taps - 1) * dilation - self.before // self.stride)

    def in_phase(self, position: Index, phase: Index) -> Index:
        """Where an output of `one_phase` belongs. The first and the last may lie outside."""
        return position * self.stride + phase - self.before % self.stride


@dataclass(frozen=True)
class Plane:
    batch: int
    channels_in: int
    channels_out: int
    y: WindowAxis
    x: WindowAxis
    channels_last: bool
    flat: bool  # the tensors have no y axis

    def point(self, image: Index, y: Index, x: Index, channel: Index) -> Point:
        place = (x,) if self.flat else (y, x)
        return (image, *place, channel) if self.channels_last else (image, channel, *place)

    def lanes(self, image: Index, y: Index, x: Index, channel: Index, width: int) -> Lanes:
        return tuple(self.point(image, y, x, channel + lane) for lane in range(width))

    @property
    def pixels(self) -> tuple[int, int, int]:
        return self.batch, self.y.outputs, self.x.outputs

    @property
    def one_phase(self) -> "Plane":
        return replace(self, y=self.y.one_phase, x=self.x.one_phase)


def _check_geometry(node: Node) -> str | None:
    rank = len(node.input().shape)
    if rank not in (3, 4):
        return f"rank {rank}"
    if min(node.attributes.get("pads", ()), default=0) < 0:
        return "negative pads"
    for name in ("pads", "strides", "dilations", "kernel_shape"):
        if max(node.attributes.get(name, ()), default=0) > MOST_EXTENT:
            return f"{name} over {MOST_EXTENT:,}"
    return None


WINDOW_CHECKS = (_check_geometry, one_of("auto_pad", *PADDING_MODES))


def plane_of(node: Node) -> Plane:
    window, source, result = node_window(node), node.input().shape, node.output().shape
    outputs = result[window.first_axis :][: len(window.input)] if node.varies else window.output
    sizes = window.input, outputs, window.kernel, window.strides, window.dilations, window.before, window.after
    *rows, x = map(WindowAxis, *sizes)
    channel = -1 if window.channels_last else 1
    return Plane(
        source[0],
        source[channel],
        result[channel],
        rows[0] if rows else WindowAxis(),
        x,
        window.channels_last,
        not rows,
    )
