"""Quantises a tensor by its own range: ONNX's DynamicQuantizeLinear, and the input of a hybrid TFLite operation.

The first launch finds the range of each stretch of the tensor, the second the scale and the zero point, and the third
the steps. A hybrid operation has a scale for each row or image, and says how it rounds.
"""

import math

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div, length, replaced, unravel
from engine.backends.opencl.codegen.language import convert, vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import LAYOUT, Writer, scratch_tensor
from engine.backends.opencl.kernels.elementwise import nearest_step
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.registry import Form, operator
from engine.backends.opencl.kernels.rows import across_lanes
from engine.backends.opencl.kernels.values import Stage, Values
from engine.ir import Extent, Node, Operand
from engine.ir.extent import greatest, same_padding

LOWEST, HIGHEST = ("least({0}, {1})", "0"), ("greatest({0}, {1})", "0")
CHAINS = 4  # vectors that are compared side by side, since each comparison waits for the one before


def _check_outputs(node: Node) -> str | None:
    return None if len(node.outputs) == 3 and all(node.outputs) else "an omitted output"


def _check_lengths(node: Node) -> str | None:
    shape, axes = node.input().shape, node.input().axes(LAYOUT)
    stored = [shape[axis] for axis in axes]
    if node.varies and not (same_padding(stored, [math.prod(stored)]) and node.output(1).shape == ()):
        return "gaps between the rows of a bounded tensor"
    return None


_CHECKS = (_check_outputs, _check_lengths)


@operator("DynamicQuantizeLinear", form=Form.STAGES, attributes=("rounding",), checks=_CHECKS, bounded=True)
def dynamic_quantize_linear(node: Node, target: Target) -> list[Stage]:
    stages = _DynamicQuantization(node, target)
    return [stages.find_ranges, stages.choose_scales, stages.round]


class _DynamicQuantization:
    def __init__(self, node: Node, target: Target) -> None:
        self.source, (self.stored, self.scale, self.zero_point) = node.input(), map(node.output, range(3))
        self.how = node.attributes.get("rounding")
        self.rows = self.scale.size
        self.length = math.prod(self.source.shape) // self.rows
        fixed = math.prod(extent for extent in self.source.shape if not isinstance(extent, Extent))
        self.width = target.width(fixed // self.rows)
        self.vectors = ceil_div(self.length, self.width)
        wanted = target.threads * (4 if target.cpu else target.group)
        self.stretches = min(ceil_div(wanted, self.rows), ceil_div(int(self.vectors), CHAINS))
        self.ranges = scratch_tensor((self.rows, self.stretches, 2))
        self.inverse = scratch_tensor((self.rows,))

    def find_ranges(self, values: Values) -> None:
        writer, type = values.writer, vector("float", self.width)
        steps = ceil_div(self.vectors, self.stretches * CHAINS)
        with writer.grid(("row", self.rows), ("stretch", self.stretches)) as (row, stretch):
            ends = {fold: [writer.variable(type, "end", "0") for _ in range(CHAINS)] for fold in (LOWEST, HIGHEST)}
            with writer.loop("step", steps) as step:
                for chain in range(CHAINS):
                    first = self._first(writer, row, (_start(writer, stretch, steps) + step) * CHAINS + chain)
                    x = values.at(self.source, self._lanes(self.source, first))
                    for (combine, _), chains in ends.items():
                        writer.line(f"{chains[chain]} = {combine.format(chains[chain], x)};")
            for number, (fold, (end, *others)) in enumerate(ends.items()):
                for other in others:
                    writer.line(f"{end} = {fold[0].format(end, other)};")
                writer.store(self.ranges, ((row, stretch, ZERO + number),), across_lanes(writer, fold, end, self.width))

    def choose_scales(self, values: Values) -> None:
        writer = values.writer
        with writer.grid(("row", self.rows)) as (row,):
            low, high = (writer.variable("float", stem, "0") for stem in ("low", "high"))
            with writer.loop("stretch", self.stretches) as stretch:
                for number, (end, fold) in enumerate(((low, LOWEST), (high, HIGHEST))):
                    found = writer.load(self.ranges, ((row, stretch, ZERO + number),))
                    writer.line(f"{end} = {fold[0].format(end, found)};")
            scale, zero_point = self._scale(writer, row, low, high)
            writer.store(self.scale, (unravel(row, self.scale.shape),), scale)
            writer.store(self.zero_point, (unravel(row, self.scale.shape),), zero_point)

    def _scale(self, writer: Writer, row: Index, low: str, high: str) -> tuple[str, str]:
        """Each formula has the roundings of its runtime, since the last bit of a scale decides some steps."""

        def divide(a: str, b: str) -> str:
            return call("divide", writer, f"{a}, {b}", 1)

        if self.how is None:
            scale = writer.let("float", "scale", f"{high} > {low} ? {divide(f'{high} - {low}', '255.0f')} : 1.0f")
            return scale, nearest_step(writer, divide(f"-{low}", scale), "0", self.zero_point, 1)
        if self.how == "symmetric":
            reach = writer.let("float", "reach", f"{high} > {low} ? greatest(-{low}, {high}) : 1.0f")
            writer.store(self.inverse, ((row,),), divide("127.0f", reach))
            return divide(reach, "127.0f"), "0"
        writer.function("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n")
        exact = writer.let("double", "exact", f"{high} > {low} ? ((double){high} - {low}) / 255 : 1")
        writer.store(self.inverse, ((row,),), divide("1.0f", f"(float){exact}"))
        return f"(float){exact}", f"(char)clamp(round(-128 - {low} / {exact}), -128.0, 127.0)"

    def round(self, values: Values) -> None:
        writer, width, type = values.writer, self.width, vector("float", self.width)
        steps = ceil_div(self.vectors, self.stretches)
        with writer.grid(("row", self.rows), ("stretch", self.stretches)) as (row, stretch):
            place = (unravel(row, self.scale.shape),)
            zero_point = writer.let("int", "zero_point", writer.load(self.zero_point, place))
            factor = writer.load(self.inverse, ((row,),)) if self.how else writer.load(self.scale, place)
            factor = writer.let(type, "factor", factor)
            with writer.loop("step", steps) as step:
                first = self._first(writer, row, _start(writer, stretch, steps) + step)
                x = values.at(self.source, self._lanes(self.source, first))
                if self.how is None:
                    quotient = call("divide", writer, f"{x}, {factor}", width)
                    result = nearest_step(writer, quotient, zero_point, self.stored, width)
                else:
                    # The inner clamp keeps the compiler from fusing the product and the sum, which rounds otherwise.
                    real = f"(float){zero_point} + clamp({x} * {factor}, -512.0f, 512.0f)"
                    result = convert(f"clamp(round({real}), -128.0f, 127.0f)", "char", width)
                writer.store(self.stored, self._lanes(self.stored, first), result)

    def _first(self, writer: Writer, row: Index, number: Index) -> Index:
        """The position of a row's vector. Those beyond its end move back to overlap their neighbours."""
        last = length(greatest(self.length - self.width, 0))
        first = writer.bounded("first", f"least({number * self.width}, {last})", 0, last.high)
        return row * int(self.length) + first

    def _lanes(self, operand: Operand, first: Index) -> Lanes:
        """Positions count the elements in the order in which the input is stored."""
        axes = self.source.axes(LAYOUT) if operand.shape == self.source.shape else range(len(operand.shape))

        def point(position: Index) -> Point:
            return replaced((ZERO,) * len(axes), axes, unravel(position, [operand.shape[axis] for axis in axes]))

        return tuple(point(first + lane) for lane in range(self.width))


def _start(writer: Writer, stretch: Index, steps: int) -> Index:
    return writer.bounded("start", f"{stretch.grouped} * {length(steps).grouped}", 0, stretch.high * int(steps))
