"""Shape arithmetic on bounded dimensions. It is done once, on their formulas, so that a run does none of it."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import count
from typing import Any

import numpy as np

from engine.common import limits
from engine.ir import UNKNOWN, UNRANKED, Array, Extent, Graph, Node, OperandIndex, varying
from engine.ir.extent import greatest, highest, least, lowest
from engine.ops import Kind, traits_of
from engine.shapes.evaluation import try_evaluate
from engine.shapes.facts import Fact, Facts

MOST_SIZES = 64
INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
EXACT_FLOATS = 1 << 24
FIRST_TAG = 2_000_000_000  # it fits an int32


def size_facts(node: Node, inputs: Facts) -> list[Fact] | None:
    """The outputs of an operation that only reads shapes or computes with them, if their formulas can be found."""
    if node.operation.opset is not None or node.quantized or not inputs or inputs[0] is None:
        return None
    if traits_of(node.type).kind is Kind.SHAPE:
        return _of_shape(node, inputs[0])
    values = [fact.known if fact else None for fact in inputs]
    if any(fact and (value is None or value.size > MOST_SIZES) for fact, value in zip(inputs, values, strict=True)):
        return None
    if traits_of(node.type).moves_data or node.type == "Where":
        return _moved(node, inputs, values)
    if node.type not in (*ARITHMETIC, "ReduceProd") or len(node.outputs) != 1 or any(x is None for x in values):
        return None
    dtype = node.output().dtype
    if node.type == "Cast" and dtype == np.float32:  # exporters count a Range of floats with such a size
        exact = all(-EXACT_FLOATS <= lowest(n) <= highest(n) <= EXACT_FLOATS for n in np.asarray(values[0]).flat)
        return [_fact(values[0], dtype)] if exact else None
    if node.input().dtype not in INDEX_TYPES or (dtype not in INDEX_TYPES and node.type not in COMPARISONS):
        return None
    try:
        return [_fact(_computed(node, [np.asarray(value, object) for value in values]), dtype)]
    except ArithmeticError:
        return None


def from_dynamic_shapes(graph: Graph) -> set[OperandIndex]:
    """The numbers that are computed from the shapes of dynamic tensors."""
    numbers: set[OperandIndex] = set()
    if not any(operand.dynamic for operand in graph.operands.values()):
        return numbers
    for node in graph.nodes():
        if traits_of(node.type).kind is Kind.SHAPE and node.dynamic:
            numbers.update(node.operation.writes)
        elif not numbers.isdisjoint(node.operation.reads):
            numbers.update(y.index for y in node.outputs if y and 0 < y.size <= limits.RANK)
    return numbers


def _fact(values: Any, dtype: np.dtype[Any]) -> Fact:
    array = np.array(values, object)
    if varying(array.flat):
        return Fact(array.shape, dtype, sizes=array)
    return Fact(array.shape, dtype, array.astype(dtype))


def _of_shape(node: Node, tensor: Fact) -> list[Fact] | None:
    extents = tensor.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    if tensor.shape == UNRANKED or UNKNOWN in extents:
        return None
    dtype = node.output().dtype if node.type == "tflite.Shape" else np.dtype(np.int64)
    return [_fact(math.prod(extents) if node.type == "Size" else extents, dtype)]


def _moved(node: Node, inputs: Facts, values: list[Array | None]) -> list[Fact] | None:
    """Runs the operator's own kernel, with a number that no other element has in the place of each formula."""
    data = {"Where": (1, 2), "Concat": range(len(inputs)), "tflite.Pack": range(len(inputs))}.get(node.type, (0,))
    if any(fact and fact.sizes is not None for position, fact in enumerate(inputs) if position not in data):
        return None
    if any(output is None or output.size > MOST_SIZES or output.dtype not in INDEX_TYPES for output in node.outputs):
        return None
    elements = dict.fromkeys(element for value in values if value is not None for element in value.flat)
    unused = (tag for tag in count(FIRST_TAG) if tag not in elements)
    tags = {element: next(unused) for element in elements if isinstance(element, Extent)}
    tagged = [
        value if fact is None or fact.sizes is None else _mapped(tags, fact.sizes).astype(fact.dtype)
        for fact, value in zip(inputs, values, strict=True)
    ]
    results = [result for result in try_evaluate(node, tagged) or () if result is not None]
    formulas = {tag: element for element, tag in tags.items()}
    return [_fact(_mapped(formulas, result), result.dtype) for result in results] or None


def _mapped(table: dict[Any, Any], array: Array) -> Array:
    return np.array([table.get(element, element) for element in array.ravel().tolist()], object).reshape(array.shape)


def _computed(node: Node, values: list[Array]) -> Any:
    if node.type == "ReduceProd":
        if values[0].ndim != 1 or node.attributes.get("noop_with_empty_axes"):
            raise ArithmeticError("only a whole shape is multiplied out")
        product = math.prod(values[0].tolist())
        return [product] if node.attributes.get("keepdims", 1) else product
    arguments = np.broadcast(*values)
    results = [ARITHMETIC[node.type](*elements) for elements in arguments]
    return np.array(results, object).reshape(arguments.shape)


def _decided(relation: Callable[[int, int], bool]) -> Callable[[int, int], bool]:
    """A comparison that has the same answer for all sizes."""

    def compare(a: int, b: int) -> bool:
        low, high = lowest(a - b), highest(a - b)
        answers = {relation(difference, 0) for difference in (low, high, min(max(0, low), high))}
        if len(answers) > 1:
            raise ArithmeticError("the answer depends on the sizes")
        return answers.pop()

    return compare


def _of_naturals(divide: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """Runtimes agree on quotients and remainders only where nothing is negative."""

    def checked(a: int, b: int) -> int:
        if lowest(a) < 0 or lowest(b) < 1 or (isinstance(b, Extent) and not isinstance(a, Extent)):
            raise ArithmeticError("it has no formula")
        return divide(a, b)

    return checked


COMPARISONS = {
    "Equal": _decided(operator.eq),
    "Greater": _decided(operator.gt),
    "GreaterOrEqual": _decided(operator.ge),
    "Less": _decided(operator.lt),
    "LessOrEqual": _decided(operator.le),
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "Abs": lambda a: greatest(a, -a),
    "Add": operator.add,
    "Cast": lambda a: a,
    "Div": _of_naturals(operator.floordiv),
    "Max": lambda *terms: reduce(greatest, terms),
    "Min": lambda *terms: reduce(least, terms),
    "Mod": _of_naturals(operator.mod),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "tflite.FloorDiv": _of_naturals(operator.floordiv),
}
