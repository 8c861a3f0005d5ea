"""Reductions, softmax and normalisations: kernels in which a piece of work is a row, passed over several times."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, ceil_div, replaced, unravel
from engine.backends.opencl.codegen.language import literal, vector
from engine.backends.opencl.codegen.writer import LAYOUT, Writer
from engine.backends.opencl.kernels.functions import exp
from engine.backends.opencl.kernels.registry import (
    Form,
    all_floats,
    known_values,
    listed,
    misfit,
    operator,
    per_channel,
)
from engine.backends.opencl.kernels.values import Values
from engine.ir import Node

Term = Callable[[Lanes], str]
Fold = tuple[str, str]  # how two values combine, and the value of an empty row

SUM: Fold = ("{0} + {1}", "0")
PRODUCT: Fold = ("{0} * {1}", "1")
MAXIMUM: Fold = ("{1} != {1} ? {1} : greatest({0}, {1})", "-INFINITY")
MINIMUM: Fold = ("{1} != {1} ? {1} : least({0}, {1})", "INFINITY")
# What each reduction does to an element {x}, how it folds them, and what it makes of the total {x} of {n}.
REDUCTIONS = {
    "ReduceSum": ("{x}", SUM, "{x}"),
    "ReduceMean": ("{x}", SUM, "{x} / {n}"),
    "ReduceProd": ("{x}", PRODUCT, "{x}"),
    "ReduceMax": ("{x}", MAXIMUM, "{x}"),
    "ReduceMin": ("{x}", MINIMUM, "{x}"),
    "ReduceSumSquare": ("{x} * {x}", SUM, "{x}"),
    "ReduceL1": ("fabs({x})", SUM, "{x}"),
    "ReduceL2": ("{x} * {x}", SUM, "sqrt({x})"),
    "GlobalAveragePool": ("{x}", SUM, "{x} / {n}"),
    "GlobalMaxPool": ("{x}", MAXIMUM, "{x}"),
}
RUN = 256  # a longer row is folded in runs of this many, or its rounding errors would add up

row_operator = partial(operator, form=Form.ROW)


def row_axes(node: Node) -> tuple[int, ...]:
    """The axes that make up a row of the node's first input."""
    rank = len(node.input().shape)
    if node.type.startswith("Global") or node.type == "InstanceNormalization":
        return tuple(range(2, rank))
    if node.type.startswith("Reduce"):
        default = () if node.attributes.get("noop_with_empty_axes") else range(rank)
        return tuple(sorted({axis % rank for axis in listed(node, 1) or default}))
    axis = node.attributes.get("axis", -1) % rank
    return (axis,) if node.type.endswith("Softmax") else tuple(range(axis, rank))


class Row:
    """The row that a piece of work has, or several rows side by side, one in each lane."""

    def __init__(self, writer: Writer, starts: Lanes, axes: list[int], extents: list[int], width: int) -> None:
        self.writer = writer
        self.starts = starts  # each row's first element
        self.length = math.prod(extents)
        self._axes, self._extents = axes, extents
        self._width = width  # how many elements of one row a vector holds

    def each(self, visit: Callable[[Lanes], None]) -> None:
        self._along(0, self.length // self._width, self._width, visit)
        self._along(self.length - self.length % self._width, self.length % self._width, 1, visit)

    def fold(self, stem: str, fold: Fold, term: Term, type: str = "float") -> str:
        """The name of a variable with one value for each row."""
        writer, width, (combine, empty) = self.writer, self._width, fold
        wide = vector(type, width * len(self.starts))

        def add_to(total: str) -> Callable[[Lanes], None]:
            def add(lanes: Lanes) -> None:
                value = writer.let(vector(type, len(lanes)), "term", term(lanes))
                writer.line(f"{total} = {combine.format(total, value)};")

            return add

        total = writer.variable(wide, stem, empty)
        runs, left = divmod(self.length // width, RUN)
        if runs:
            with writer.loop("run", runs) as run:
                part = writer.variable(wide, "part", empty)
                self._along(run * (RUN * width), RUN, width, add_to(part))
                writer.line(f"{total} = {combine.format(total, part)};")
        self._along(runs * RUN * width, left, width, add_to(total))
        while width > 1:
            width //= 2
            total = writer.variable(vector(type, width), stem, combine.format(f"{total}.lo", f"{total}.hi"))
        self._along(self.length - self.length % self._width, self.length % self._width, 1, add_to(total))
        return total

    def _along(self, first: Index | int, count: int, width: int, visit: Callable[[Lanes], None]) -> None:
        if count:
            with self.writer.loop("step", count) as step:
                places = [unravel(step * width + first + lane, self._extents) for lane in range(width)]
                visit(tuple(replaced(start, self._axes, place) for start in self.starts for place in places))


@contextmanager
def rows_of(writer: Writer, node: Node) -> Iterator[Row]:
    """Spread the rows over work items. Vectors run along the rows if those lie densely in memory, else across them."""
    data, reduced = node.input(), row_axes(node)
    stored = [axis for axis in data.axes(LAYOUT) if data.shape[axis] > 1]
    inner, outer = [axis for axis in stored if axis in reduced], [axis for axis in stored if axis not in reduced]
    extents, counts = [data.shape[axis] for axis in inner], [data.shape[axis] for axis in outer]
    along = bool(inner) and inner[-1] == stored[-1] and math.prod(extents) >= writer.target.lanes
    *leading, last = counts or [1]
    width = 1 if along else writer.target.width(last)
    with writer.grid(("rows", math.prod(leading)), ("vector", ceil_div(last, width))) as (rows, block):
        first = writer.index("first", (block * width).at_most(last - width))

        def start(lane: int) -> Point:
            return replaced((ZERO,) * len(data.shape), outer, (*unravel(rows, leading), first + lane)[: len(outer)])

        yield Row(writer, tuple(map(start, range(width))), inner, extents, writer.target.lanes if along else 1)


def reduced_lanes(node: Node, row: Row) -> Lanes:
    """Where a reduction's results for these rows go in its output."""
    if len(node.output().shape) == len(node.input().shape):
        return row.starts
    gone = row_axes(node)
    return tuple(tuple(at for axis, at in enumerate(start) if axis not in gone) for start in row.starts)


def _check(node: Node) -> str | None:
    if any(node.outputs[1:]):
        return "more than one output"
    if node.type.startswith("Reduce"):
        return known_values(node, 1)
    shape = node.input().shape
    if node.type == "InstanceNormalization":
        return all_floats(node) or per_channel(node)
    return all_floats(node) or (misfit(node.inputs[1:], shape) if shape else "rank 0")


@row_operator(*REDUCTIONS, attributes=("keepdims", "noop_with_empty_axes"), check=_check)
def reduce(values: Values, node: Node, row: Row) -> str:
    before, fold, after = REDUCTIONS[node.type]
    total = row.fold("total", fold, lambda lanes: before.format(x=values.at(node.input(), lanes)))
    result = _per_row(row, "reduced", after.format(x=total, n=literal(float(row.length))))
    values.define(node, lambda lanes: f"({vector('float', len(lanes))})({result})")
    return result


@row_operator("Softmax", "LogSoftmax", attributes=("axis",), check=_check)
def softmax(values: Values, node: Node, row: Row) -> None:
    x = partial(values.at, node.input())
    top = row.fold("top", ("greatest({0}, {1})", "-INFINITY"), x)

    def power(lanes: Lanes) -> str:
        return exp(values.writer, f"{x(lanes)} - {top}", len(lanes))

    if node.type == "Softmax":
        scale = _per_row(row, "scale", f"1.0f / {row.fold('total', SUM, power)}")
        values.define(node, lambda lanes: f"{power(lanes)} * {scale}")
        return
    # The top's own 1 is kept out of the sum, or it would swallow the rest of a confident row.
    rest = row.fold("rest", SUM, lambda lanes: f"{x(lanes)} == {top} ? 0.0f : {power(lanes)}")
    ties = row.fold("ties", SUM, lambda lanes: f"{x(lanes)} == {top} ? 1.0f : 0.0f")
    shift = _per_row(row, "shift", f"log1p({rest} + ({ties} - 1.0f))")
    values.define(node, lambda lanes: f"{x(lanes)} - {top} - {shift}")


@row_operator("LayerNormalization", "RMSNormalization", attributes=("axis", "epsilon", "stash_type"), check=_check)
@row_operator("InstanceNormalization", attributes=("epsilon",), check=_check)
def normalize(values: Values, node: Node, row: Row) -> None:
    x, count = partial(values.at, node.input()), literal(float(row.length))
    centred = node.type != "RMSNormalization"
    mean = _per_row(row, "mean", f"{row.fold('total', SUM, x)} / {count}") if centred else "0.0f"
    squares = row.fold("squares", SUM, lambda lanes: f"({x(lanes)} - {mean}) * ({x(lanes)} - {mean})")
    epsilon = literal(float(node.attributes.get("epsilon", 1e-5)))
    scale = _per_row(row, "scale", f"1.0f / sqrt({squares} / {count} + {epsilon})")

    def normalized(lanes: Lanes) -> str:
        places = tuple(point[1:2] for point in lanes) if node.type == "InstanceNormalization" else lanes
        bias = node.optional_input(2)
        scaled = f"({x(lanes)} - {mean}) * {scale} * {values.broadcast(node.input(1), places)}"
        return f"{scaled} + {values.broadcast(bias, places)}" if bias else scaled

    values.define(node, normalized)


def _per_row(row: Row, stem: str, expression: str) -> str:
    return row.writer.let(vector("float", len(row.starts)), stem, expression)
