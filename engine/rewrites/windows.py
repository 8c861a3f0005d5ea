"""Which part of its input an operator reads for a part of its output. Images are NHWC, and spans are half-open."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from engine.formats.tflite.records import OMITTED, FileTensor, Operator

SAME, VALID = 0, 1
CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D"}
POOLINGS = {"AVERAGE_POOL_2D", "MAX_POOL_2D"}
PADDINGS = {"PAD", "PADV2", "MIRROR_PAD"}
UNARY = {
    *("ABS", "CAST", "CEIL", "COS", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC"),
    *("NEG", "QUANTIZE", "RELU", "RELU6", "RELU_N1_TO_1", "ROUND", "RSQRT", "SIN", "SQRT", "SQUARE", "TANH"),
}
BINARY = {"ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB"}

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


class Footprint(NamedTuple):
    """How an operator can be computed part by part."""

    images: tuple[int, ...]  # the positions of the inputs that are cut with the output; the others are read whole
    rows: Axis
    columns: Axis


def sliding(length: int, reach: int, stride: int, padding: int) -> tuple[int, int]:
    """TFLite's rule: the number of outputs, and the padding before the first."""
    count = -(-(length if padding == SAME else length - reach + 1) // stride)
    return count, max((count - 1) * stride + reach - length, 0) // 2 if padding == SAME else 0


def covers(outer: Span | None, inner: Span) -> bool:
    return outer is not None and outer[0] <= inner[0] and inner[1] <= outer[1]


def footprint(operator: Operator, tensors: Sequence[FileTensor]) -> Footprint | None:
    """None for an operator that cannot be tiled, or whose declared shapes are not those that it computes."""
    inputs = [tensors[index] for index in operator.inputs if index != OMITTED]
    if operator.custom or not inputs or len(operator.outputs) != 1 or operator.inputs[0] == OMITTED:
        return None
    output = tensors[operator.outputs[0]]
    if len(output.shape) != 4 or 0 in output.shape or any(each.variable for each in (*inputs, output)):
        return None
    image = output.shape[1:3]
    joins_channels = operator.type == "CONCATENATION" and operator.options.get("axis") in (3, -1)
    if operator.type in UNARY | BINARY or joins_channels:
        cut = tuple(n for n, each in enumerate(inputs) if len(each.shape) == 4 and each.shape[1:3] == image)
        broadcast = all(math.prod(each.shape[-3:-1]) == 1 for n, each in enumerate(inputs) if n not in cut)
        return Footprint(cut, *(Axis(extent, extent) for extent in image)) if cut and broadcast else None
    if len(inputs[0].shape) != 4 or (axes := _axes(operator, inputs)) is None:
        return None
    return Footprint((0,), *axes) if tuple(axis.output for axis in axes) == image else None


def _axes(operator: Operator, inputs: Sequence[FileTensor]) -> list[Axis] | None:
    image, options = inputs[0].shape[1:3], operator.options
    if operator.type in PADDINGS:
        pads = inputs[1].data if len(inputs) > 1 else None
        if pads is None or pads.shape != (4, 2) or pads.min() < 0:
            return None
        return [Axis(n, n + sum(pair), before=pair[0]) for n, pair in zip(image, pads[1:3].tolist(), strict=True)]
    if operator.type in POOLINGS:
        kernel = options.get("filter_height", 0), options.get("filter_width", 0)
    elif operator.type in CONVOLUTIONS and len(inputs) > 1 and len(inputs[1].shape) == 4:
        kernel = inputs[1].shape[1], inputs[1].shape[2]
    else:
        return None
    axes = []
    for length, taps, letter in zip(image, kernel, "hw", strict=True):
        stride, dilation = options.get(f"stride_{letter}", 0), options.get(f"dilation_{letter}_factor", 1)
        if min(taps, stride, dilation) < 1 or options.get("padding") not in (SAME, VALID):
            return None
        reach = (taps - 1) * dilation + 1
        count, before = sliding(length, reach, stride, options["padding"])
        axes.append(Axis(length, count, reach, stride, before))
    return axes


def work_per_output(operator: Operator, tensors: Sequence[FileTensor]) -> int:
    """Multiply-adds for each value of a product's output, taps for a pooling's, and 1 for elementwise arithmetic."""
    weights = tensors[operator.inputs[1]].shape if len(operator.inputs) > 1 else ()
    match operator.type:
        case "CONV_2D" | "FULLY_CONNECTED":
            return math.prod(weights[1:])
        case "DEPTHWISE_CONV_2D":
            return math.prod(weights[1:3])
        case "TRANSPOSE_CONV":
            strides = operator.options.get("stride_h", 1) * operator.options.get("stride_w", 1)
            return math.prod(weights[1:]) // max(strides, 1)
        case "BATCH_MATMUL" if len(weights) > 1:
            return weights[-1 if operator.options.get("adj_y") else -2]
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            return operator.options.get("filter_height", 1) * operator.options.get("filter_width", 1)
    return int(operator.type in UNARY or operator.type in BINARY)


def arithmetic(operators: Sequence[Operator], tensors: Sequence[FileTensor]) -> int:
    """Copying, as by SLICE, PAD and CONCATENATION, is not arithmetic."""
    return sum(
        work_per_output(operator, tensors) * math.prod(tensors[operator.outputs[0]].shape)
        for operator in operators
        if operator.outputs
    )
