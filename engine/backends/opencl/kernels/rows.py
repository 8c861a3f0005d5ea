"""Reductions, softmax and normalisations: kernels in which a piece of work is a row, passed over several times."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from engine.backends.opencl.codegen.index import (
    ZERO,
    Index,
    Lanes,
    Point,
    ceil_div,
    length,
    replaced,
    unravel,
    unravel_in_run,
)
from engine.backends.opencl.codegen.language import c_type, literal, vector
from engine.backends.opencl.codegen.writer import LAYOUT, Writer
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.registry import (
    NUMBERS,
    Form,
    all_floats,
    check_broadcast,
    known_values,
    listed,
    one_output,
    operator,
    per_channel,
)
from engine.backends.opencl.kernels.values import Values
from engine.ir import Extent, Node, Operand, varying
from engine.ops import Kind, traits_of

Term = Callable[[Lanes], str]
Fold = tuple[str, str]  # how two values combine, and the value of an empty row

SUM: Fold = ("{0} + {1}", "0")
PRODUCT: Fold = ("{0} * {1}", "1")
MAXIMUM: Fold = ("{1} != {1} ? {1} : greatest({0}, {1})", "-INFINITY")
MINIMUM: Fold = ("{1} != {1} ? {1} : least({0}, {1})", "INFINITY")
# For each reduction: the term for an element {x}, the fold, and the result from the total {x} of {n} terms.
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
REDUCE_ATTRIBUTES = ("keepdims", "noop_with_empty_axes")
SKIP_NORM, SKIP_RMS_NORM = "com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"
RUN = 256  # a longer row is folded in runs of this many, or its rounding errors would add up

row_operator = partial(operator, form=Form.ROW, bounded=True)


def row_axes(node: Node) -> tuple[int, ...]:
    """The axes that make up a row of the node's first input."""
    rank = len(node.input().shape)
    kind = traits_of(node.type).kind
    if kind is Kind.POOL or node.type == "InstanceNormalization":
        return tuple(range(2, rank))
    if kind is Kind.REDUCTION:
        default = () if node.attributes.get("noop_with_empty_axes") else range(rank)
        return tuple(sorted({axis % rank for axis in listed(node, 1) or default}))
    axis = node.attributes.get("axis", -1) % rank
    return (axis,) if kind is Kind.SOFTMAX else tuple(range(axis, rank))


def across_lanes(writer: Writer, fold: Fold, value: str, width: int, type: str = "float") -> str:
    """Write the fold of a vector's lanes. Returns the name of the variable that holds it."""
    while width > 1:
        width //= 2
        value = writer.variable(vector(type, width), "folded", fold[0].format(f"{value}.lo", f"{value}.hi"))
    return value


class TensorRow:
    """The row that one piece of work reads, or several rows side by side with one in each lane."""

    def __init__(self, writer: Writer, starts: Lanes, axes: list[int], extents: list[int], width: int) -> None:
        self.writer = writer
        self.starts = starts  # each row's first element
        self.length = math.prod(extents)
        self.count = f"(float){length(self.length)}" if varying(extents) else literal(float(self.length))
        self._axes, self._extents = axes, extents
        self._width = width  # how many elements of one row a vector holds

    def let(self, stem: str, expression: str) -> str:
        """Name a float for each row."""
        return self.writer.let(vector("float", len(self.starts)), stem, expression)

    def each(self) -> Iterator[Lanes]:
        """Write loops over the whole row. What the caller writes for each `Lanes` becomes a loop's body."""
        yield from self._along(0, self.length // self._width, self._width)
        yield from self._tail()

    def fold(self, stem: str, fold: Fold, term: Term, type: str = "float") -> str:
        """Write the fold of `term` over the row. Returns the name of a variable with one value for each row."""
        writer, width, (combine, empty) = self.writer, self._width, fold
        wide = vector(type, width * len(self.starts))

        def add(total: str, loop: Iterator[Lanes]) -> None:
            for lanes in loop:
                value = writer.let(vector(type, len(lanes)), "term", term(lanes))
                writer.line(f"{total} = {combine.format(total, value)};")

        total = writer.variable(wide, stem, empty)
        runs, left = divmod(self.length // width, RUN)
        if runs:
            with writer.loop("run", runs) as run:
                part = writer.variable(wide, "part", empty)
                add(part, self._along(run * (RUN * width), RUN, width))
                writer.line(f"{total} = {combine.format(total, part)};")
        add(total, self._along(runs * RUN * width, left, width))
        total = across_lanes(writer, fold, total, width, type)
        add(total, self._tail())
        return total

    def _tail(self) -> Iterator[Lanes]:
        """The elements after the last whole vector."""
        return self._along(self.length // self._width * self._width, self.length % self._width, 1)

    def _along(self, first: Index | int, count: int, width: int) -> Iterator[Lanes]:
        if count:
            with self.writer.loop("step", count) as step:
                places = [unravel(step * width + first + lane, self._extents) for lane in range(width)]
                yield tuple(replaced(start, self._axes, place) for start in self.starts for place in places)


@contextmanager
def rows_of(writer: Writer, node: Node) -> Iterator[TensorRow]:
    """Spread the rows over work items. Vectors run along the rows if those lie densely in memory, else across them."""
    data, reduced = node.input(), row_axes(node)
    stored = [axis for axis in data.axes(LAYOUT) if data.shape[axis] > 1]
    inner, outer = [axis for axis in stored if axis in reduced], [axis for axis in stored if axis not in reduced]
    extents, counts = [data.shape[axis] for axis in inner], [data.shape[axis] for axis in outer]
    along = bool(inner) and inner[-1] == stored[-1] and math.prod(extents) >= writer.target.lanes
    *leading, last = counts or [1]
    width = 1 if along or isinstance(last, Extent) else writer.target.width(last)
    with writer.grid(("rows", math.prod(leading)), ("vector", ceil_div(last, width))) as (rows, block):
        first = writer.index("first", (block * width).at_most(int(last) - width))

        def start(lane: int) -> Point:
            return replaced(
                (ZERO,) * len(data.shape), outer, (*unravel_in_run(rows, leading), first + lane)[: len(outer)]
            )

        yield TensorRow(writer, tuple(map(start, range(width))), inner, extents, writer.target.lanes if along else 1)


def reduced_lanes(node: Node, row: TensorRow) -> Lanes:
    """Where a reduction's results for these rows go in its output."""
    if len(node.output().shape) == len(node.input().shape):
        return row.starts
    gone = row_axes(node)
    return tuple(tuple(at for axis, at in enumerate(start) if axis not in gone) for start in row.starts)


def _check_parameters(node: Node) -> str | None:
    return check_broadcast(node.inputs[1:], node.input().shape) if node.input().shape else "rank 0"


def _check_gaps(node: Node) -> str | None:
    data = node.input()
    if not data.varies:
        return None
    extents = [data.shape[axis] for axis in data.axes(LAYOUT) if axis in row_axes(node) and data.shape[axis] > 1]
    return "a row with a bounded dimension after its first axis" if varying(extents[1:]) else None


_CHECKS = (one_output, all_floats, _check_parameters, _check_gaps)


@row_operator(
    *REDUCTIONS.keys() - {"ReduceSum"}, attributes=REDUCE_ATTRIBUTES, checks=[one_output, known_values(1), _check_gaps]
)
def reduce(values: Values, node: Node, row: TensorRow) -> str:
    before, fold, after = REDUCTIONS[node.type]
    total = row.fold("total", fold, lambda lanes: before.format(x=values.at(node.input(), lanes)))
    result = row.let("reduced", after.format(x=total, n=row.count))
    values.define(node, lambda lanes: f"({vector('float', len(lanes))})({result})")
    return result


@row_operator(
    "ReduceSum", attributes=REDUCE_ATTRIBUTES, dtypes=NUMBERS, checks=[one_output, known_values(1), _check_gaps]
)
def reduce_sum(values: Values, node: Node, row: TensorRow) -> str:
    """It also adds integers: a decoder finds its length as the sum of its mask."""
    type = c_type(node.input().dtype)
    total = row.fold("total", SUM, partial(values.at, node.input()), type)
    values.define(node, lambda lanes: f"({vector(type, len(lanes))})({total})")
    return total


@row_operator("Softmax", "LogSoftmax", attributes=("axis",), checks=_CHECKS)
def softmax(values: Values, node: Node, row: TensorRow) -> None:
    x = partial(values.at, node.input())
    top = row.fold("top", ("greatest({0}, {1})", "-INFINITY"), x)

    def power(lanes: Lanes) -> str:
        return call("exp", values.writer, f"{x(lanes)} - {top}", len(lanes))

    if node.type == "Softmax":
        scale = row.let("scale", f"1.0f / {row.fold('total', SUM, power)}")
        values.define(node, lambda lanes: f"{power(lanes)} * {scale}")
        return
    # The largest element adds exp(0) = 1. That stays out of the sum, where it would round much smaller terms away.
    rest = row.fold("rest", SUM, lambda lanes: f"{x(lanes)} == {top} ? 0.0f : {power(lanes)}")
    ties = row.fold("ties", SUM, lambda lanes: f"{x(lanes)} == {top} ? 1.0f : 0.0f")
    shift = row.let("shift", f"log1p({rest} + ({ties} - 1.0f))")
    values.define(node, lambda lanes: f"{x(lanes)} - {top} - {shift}")


@row_operator("LayerNormalization", "RMSNormalization", attributes=("axis", "epsilon", "stash_type"), checks=_CHECKS)
@row_operator(
    "InstanceNormalization", attributes=("epsilon",), checks=[one_output, all_floats, per_channel, _check_gaps]
)
def normalize(values: Values, node: Node, row: TensorRow) -> None:
    centred = node.type != "RMSNormalization"
    _normalize(values, node, row, partial(values.at, node.input()), node.inputs[1:], centred, epsilon=1e-5)


def _check_skip(node: Node) -> str | None:
    return "the statistics that training needs" if any(node.outputs[1:3]) else _check_parameters(node)


@row_operator(SKIP_NORM, SKIP_RMS_NORM, attributes=("epsilon",), checks=[all_floats, _check_skip])
def normalize_with_skip(values: Values, node: Node, row: TensorRow) -> None:
    """Normalises the sum of an input, a skip connection and a bias. The fourth output is that sum."""
    centred = node.type == SKIP_NORM
    parameters = node.inputs[2:4] if centred else node.inputs[2:3]
    terms = [*node.inputs[:2], node.optional_input(4 if centred else 3)]

    def total(lanes: Lanes) -> str:
        return f"({' + '.join(values.broadcast(term, lanes) for term in terms if term)})"

    if any(node.outputs[3:]):
        for lanes in row.each():
            values.writer.store(node.output(3), lanes, total(lanes))
    _normalize(values, node, row, total, parameters, centred, epsilon=1e-12)


def _normalize(
    values: Values,
    node: Node,
    row: TensorRow,
    x: Term,
    parameters: Sequence[Operand | None],
    centred: bool,
    epsilon: float,
) -> None:
    """`parameters` are a weight, and perhaps a bias. `epsilon` is the operator's default."""
    weight, bias, *_ = *parameters, None
    count = row.count
    mean = row.let("mean", f"{row.fold('total', SUM, x)} / {count}") if centred else "0.0f"
    squares = row.fold("squares", SUM, lambda lanes: f"({x(lanes)} - {mean}) * ({x(lanes)} - {mean})")
    epsilon = float(node.attributes.get("epsilon", epsilon))
    scale = row.let("scale", f"1.0f / sqrt({squares} / {count} + {literal(epsilon)})")

    def normalized(lanes: Lanes) -> str:
        places = tuple(point[1:2] for point in lanes) if node.type == "InstanceNormalization" else lanes
        assert weight
        scaled = f"({x(lanes)} - {mean}) * {scale} * {values.broadcast(weight, places)}"
        return f"{scaled} + {values.broadcast(bias, places)}" if bias else scaled

    values.define(node, normalized)
