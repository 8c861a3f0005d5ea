"""Which part of its input an operator reads for a part of its output. Images are NHWC, and spans are half-open."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from engine.formats.tflite import node_of
from engine.formats.tflite.records import FileTensor, Operator
from engine.ir import Node
from engine.ops import Kind, traits_of
from engine.ops.window import node_window, slide
from engine.ops.work import basic_operations

SAME, VALID = 0, 1  # TFLite's two kinds of padding

Span = tuple[int, int]
Box = tuple[Span, Span]  # rows and columns


class Axis(NamedTuple):
    """A window along one axis. Output n reads the `reach` positions from n * stride - before."""

    input: int
    output: int
    reach: int = 1
    stride: int = 1
    before: int = 0

    def reads(self, span: Span) -> Span:
        """It may start below 0 or end past the input, where the padding is."""
        return span[0] * self.stride - self.before, (span[1] - 1) * self.stride - self.before + self.reach

    def inside(self, span: Span) -> Span:
        return max(span[0], 0), min(span[1], self.input)

    def gives(self, span: Span, padding: int) -> Span | None:
        """The outputs that the operator computes from this part of its input, or None if its windows fall between.

        With SAME padding, the outputs next to a cut are wrong, because they see padding in place of their neighbours.
        """
        count, before = sliding(span[1] - span[0], self.reach, self.stride, padding)
        first, off_grid = divmod(span[0] - before + self.before, self.stride)
        return None if off_grid or first < 0 or first + count > self.output else (first, first + count)

    def same_span(self, wanted: Span) -> Span:
        """The shortest part of the input from which SAME padding computes the `wanted` outputs rightly."""
        low, high = self.inside(self.reads(wanted))
        for extra in range(2 * self.stride):
            for below in range(extra + 1):
                span = low - below, high + extra - below
                if span == self.inside(span) and covers(self.gives(span, SAME), wanted):
                    return span
        return 0, self.input


class PartRule(NamedTuple):
    """How an operator can be computed part by part."""

    type: str  # in the IR
    images: tuple[int, ...]  # the positions of the inputs that are cut with the output; the others are read whole
    rows: Axis
    columns: Axis
    work: int  # the arithmetic for each value of its output


def kind_of(operator: Operator, tensors: Sequence[FileTensor]) -> Kind:
    node = node_of(operator, tensors)
    return traits_of(node.type).kind if node else Kind.OTHER


def has_window(type: str) -> bool:
    return type == "Conv" or traits_of(type).kind is Kind.POOL


def sliding(length: int, reach: int, stride: int, padding: int) -> tuple[int, int]:
    """The number of outputs, and the padding before the first."""
    before, _, _, count = slide(length, reach, stride, (0, 0), "SAME_UPPER" if padding == SAME else "VALID")
    return count, before


def covers(outer: Span | None, inner: Span) -> bool:
    return outer is not None and outer[0] <= inner[0] and inner[1] <= outer[1]


def footprint(operator: Operator, tensors: Sequence[FileTensor]) -> PartRule | None:
    """None for an operator that cannot be tiled, or whose declared shapes are not those that it computes."""
    node = node_of(operator, tensors)
    if node is None or operator.custom or len(operator.outputs) != 1 or node.optional_input(0) is None:
        return None
    output = node.output()
    has_state = any(tensors[index].variable for index in operator.inputs + operator.outputs if index >= 0)
    if len(output.shape) != 4 or 0 in output.shape or has_state:
        return None
    image, work = output.shape[1:3], basic_operations(node) // output.size
    joins_channels = node.type == "Concat" and node.attributes["axis"] in (3, -1)
    if traits_of(node.type).kind is Kind.ELEMENTWISE or joins_channels:
        shapes = [tensors[index].shape for index in operator.inputs]
        cut = tuple(n for n, shape in enumerate(shapes) if len(shape) == 4 and shape[1:3] == image)
        broadcast = all(math.prod(shape[-3:-1]) == 1 for n, shape in enumerate(shapes) if n not in cut)
        rows, columns = (Axis(extent, extent) for extent in image)
        return PartRule(node.type, cut, rows, columns, work) if cut and broadcast else None
    axes = _axes(node) if len(node.input().shape) == 4 else []
    if tuple(axis.output for axis in axes) != image:
        return None
    return PartRule(node.type, (0,), axes[0], axes[1], work)


def _axes(node: Node) -> list[Axis]:
    """The rows and columns of a padding or a window. Any other operation has none."""
    if node.type == "Pad" and (pads := node.input(1).data) is not None and pads.size == 8:
        borders = zip(node.input().shape[1:3], pads[1:3].tolist(), pads[5:7].tolist(), strict=True)
        return [Axis(extent, before + extent + after, before=before) for extent, before, after in borders]
    if not has_window(node.type):
        return []
    try:
        window = node_window(node)
    except ValueError:
        return []
    reaches = ((taps - 1) * dilation + 1 for taps, dilation in zip(window.kernel, window.dilations, strict=True))
    return list(map(Axis, window.input, window.output, reaches, window.strides, window.before))


def arithmetic(operators: Sequence[Operator], tensors: Sequence[FileTensor]) -> int:
    nodes = (node_of(operator, tensors) for operator in operators)
    return sum(basic_operations(node) for node in nodes if node)
