"""Shape rules for the standard operators that compute with a bounded dimension. ONNX's own rules only pass one on.

A rule gives None, or raises, where it finds no formula. The size is then left to the run.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, Extent, Node, Shape
from engine.ir.extent import greatest, highest, least, lowest
from engine.ops import traits_of
from engine.shapes.facts import Fact, broadcast

# Takes the node, its inputs' facts, and what ONNX's rule found for its outputs. Gives the outputs' shapes.
BoundedRule = Callable[[Node, Any, list[Fact]], list[Shape]]
BOUNDED_RULES: dict[str, BoundedRule] = {}


def _rule(*types: str) -> Callable[[BoundedRule], BoundedRule]:
    def register(rule: BoundedRule) -> BoundedRule:
        BOUNDED_RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


def _integers(inputs: Any, position: int) -> list[int]:
    """The elements of an input, which may be formulas; none if it is omitted."""
    fact = inputs[position] if position < len(inputs) else None
    if fact is None:
        return []
    if fact.known is None:
        raise ArithmeticError("only a run can tell its value")
    elements = fact.known.ravel().tolist()
    if not all(isinstance(element, int) or element.is_integer() for element in elements):
        raise ArithmeticError("it is not a whole number")
    return [element if isinstance(element, int) else int(element) for element in elements]


@_rule("Reshape")
def _reshape(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    if not inputs[0].static:  # the run checks that it fits
        if min(map(lowest, wanted := _integers(inputs, 1)), default=1) < 1:
            raise ArithmeticError("it takes extents from an unknown shape")
        return [tuple(wanted)]
    before, copies_zero = inputs[0].shape, not node.attributes.get("allowzero")
    after = [before[axis] if n == 0 and copies_zero else n for axis, n in enumerate(_integers(inputs, 1))]
    if -1 in after:
        after[after.index(-1)] = _quotient(math.prod(before), math.prod(n for n in after if n != -1))
    if math.prod(after) != math.prod(before):
        raise ArithmeticError("it fits only some sizes")
    return [tuple(after)]


def _quotient(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Extent) and not isinstance(dividend, Extent):
        raise ArithmeticError("it has no formula")
    return dividend // divisor


@_rule("Flatten")
def _flatten(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    axis, shape = node.attributes.get("axis", 1), inputs[0].shape
    return [(math.prod(shape[:axis]), math.prod(shape[axis:]))]


@_rule("Expand")
def _expand(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    return [broadcast(inputs[0].shape, tuple(_integers(inputs, 1)))]


@_rule("ConstantOfShape")
def _constant_of_shape(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    return [tuple(_integers(inputs, 0))]


@_rule("Tile")
def _tile(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    return [tuple(extent * repeats for extent, repeats in zip(inputs[0].shape, _integers(inputs, 1), strict=True))]


@_rule("Range")
def _range(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    (start,), (limit,), (delta,) = (_integers(inputs, position) for position in range(3))
    return [(_steps(start, limit, delta),)]


def _steps(start: int, end: int, step: int) -> int:
    if isinstance(step, Extent):
        raise ArithmeticError("its step varies")
    distance = greatest(end - start if step > 0 else start - end, 0)
    return (distance + abs(step) - 1) // abs(step)


@_rule("Concat")
def _concat(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    axis, shape = node.attributes["axis"], list(inputs[0].shape)
    shape[axis] = sum(fact.shape[axis] for fact in inputs)
    if any(_with(fact.shape, {axis: shape[axis]}) != tuple(shape) for fact in inputs):
        raise ArithmeticError("its inputs fit each other only at some sizes")
    return [tuple(shape)]


@_rule("Split")
def _split(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    axis, shape, parts = node.attributes.get("axis", 0), inputs[0].shape, len(node.outputs)
    lengths = _integers(inputs, 1) or [shape[axis] // parts] * parts
    if sum(lengths) != shape[axis]:
        raise ArithmeticError("its parts add up only at some sizes")
    return [_with(shape, {axis: length}) for length in lengths]


@_rule("Pad")
def _pad(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    shape, pads = inputs[0].shape, _integers(inputs, 1)
    axes = _integers(inputs, 3) or range(len(shape))
    sides = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    return [_with(shape, {axis: shape[axis] + before + after for axis, before, after in sides})]


@_rule("Slice")
def _slice(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    shape, starts, extents = inputs[0].shape, _integers(inputs, 1), {}
    axes, steps = _integers(inputs, 3) or range(len(starts)), _integers(inputs, 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, _integers(inputs, 2), steps, strict=True):
        extent = shape[axis]
        first, last = (0, extent) if step > 0 else (-1, extent - 1)
        extents[axis] = _steps(_clamped(start, extent, 0, last), _clamped(end, extent, first, last), step)
    return [_with(shape, extents)]


def _clamped(index: int, extent: int, first: int, last: int) -> int:
    if lowest(index) < 0 <= highest(index):
        raise ArithmeticError("it counts from the end only at some sizes")
    if lowest(index) >= 0:
        return least(index, last)
    inside = greatest(index + extent, first)
    return inside if lowest(last) >= 0 else least(inside, last)


@_rule("AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool", "QLinearConv")
def _window(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    attributes, image, extents = node.attributes, inputs[0].shape, {}
    kernel = attributes.get("kernel_shape") or inputs[traits_of(node.type).weights].shape[2:]
    rank, first = len(kernel), 1 if attributes.get("channels_last") else 2
    pads, same = attributes.get("pads", (0,) * 2 * rank), "SAME" in attributes.get("auto_pad", "")
    if attributes.get("ceil_mode") or "output_shape" in attributes:
        raise ArithmeticError("it has no formula")
    for axis in range(rank):
        extent, stride = image[first + axis], attributes.get("strides", (1,) * rank)[axis]
        reach = attributes.get("dilations", (1,) * rank)[axis] * (kernel[axis] - 1) + 1 - pads[axis] - pads[rank + axis]
        if node.type == "ConvTranspose":
            extra = attributes.get("output_padding", (0,) * rank)[axis]
            extents[first + axis] = extent * stride if same else (extent - 1) * stride + reach + extra
        else:
            extents[first + axis] = greatest(extent + stride - (1 if same else reach), 0) // stride
    return [_with(fact.shape, extents) for fact in outputs]


@_rule("Resize")
def _resize(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    shape = inputs[0].shape
    axes = node.attributes.get("axes", range(len(shape)))
    if (sizes := _integers(inputs, 3)) and node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        return [_with(shape, dict(zip(axes, sizes, strict=True)))]
    return [
        _with(shape, {axis: _scaled(shape[axis], scale) for axis, scale in zip(axes, inputs[2].value, strict=True)})
    ]


def _scaled(extent: int, scale: np.float32) -> int:
    if not isinstance(extent, Extent):
        return int(np.float32(extent) * scale)
    return extent * int(scale) if scale == int(scale) else UNKNOWN


@_rule("Attention")
def _attention(node: Node, inputs: Any, outputs: list[Fact]) -> list[Shape]:
    query, key, value = (fact.shape for fact in inputs[:3])
    past = inputs[4].shape[2] if len(inputs) > 4 and inputs[4] else 0
    batch, queries, total = query[0], query[-2], past + key[-2]
    if len(query) == 4:
        heads, kv_heads, key_size, value_size = query[1], key[1], key[3], value[3]
        result: Shape = (batch, heads, queries, value_size)
    else:
        heads, kv_heads = node.attributes["q_num_heads"], node.attributes["kv_num_heads"]
        key_size, value_size = key[2] // kv_heads, value[2] // kv_heads
        result = (batch, queries, heads * value_size)
    presents = [(batch, kv_heads, total, size) for size in (key_size, value_size)]
    return [result, *presents, (batch, heads, queries, total)]


def _with(shape: Shape, extents: dict[int, int]) -> Shape:
    changed = list(shape)
    for axis, extent in extents.items():
        changed[axis] = extent
    return tuple(changed)
