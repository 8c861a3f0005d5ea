"""Operators that move elements: each says where an element of its output comes from."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.backends.opencl.codegen.index import (
    ZERO,
    Index,
    Lanes,
    Point,
    broadcast,
    length,
    ravel,
    ravel_in_run,
    replaced,
    shifted,
    unravel,
    unravel_in_run,
)
from engine.backends.opencl.codegen.language import c_type, literal, vector
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.registry import (
    ANY,
    NUMBERS,
    Check,
    Form,
    Function,
    check_broadcast,
    known_values,
    listed,
    one_of,
    operator,
)
from engine.backends.opencl.kernels.values import DESTINATIONS, Values
from engine.ir import Array, Extent, Node, Shape
from engine.ir.extent import greatest, least, lowest, same_padding
from engine.ops import Kind, types_of

Mapper = Callable[[Node, Point], Point]
PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


def mover(
    *types: str,
    form: Form = Form.MOVEMENT,
    attributes: Collection[str] = (),
    checks: Sequence[Check] = (),
    bounded: bool = False,
) -> Callable[[Function], Function]:
    """Register an operator that copies elements of any type, and quantised ones if they keep their scale."""
    register = partial(operator, *types, form=form, attributes=attributes, dtypes=ANY, bounded=bounded)
    return lambda function: register(checks=checks)(register(checks=[_keeps_scale, *checks], quantized=True)(function))


def _keeps_scale(node: Node) -> str | None:
    scales = {operand.quantization for operand in node.operands if operand.dtype == node.output().dtype}
    return "a change of scale or zero point" if len(scales) > 1 or "activation" in node.attributes else None


def _mapping(types: Sequence[str], source: Mapper, destination: Mapper | None = None, **options: Any) -> None:
    """Register operators by the `source` of each output element, and the inverse of that if it has one."""

    @mover(*types, **options)
    def write(values: Values, node: Node, lanes: Lanes) -> str:
        return values.at(node.input(), tuple(source(node, point) for point in lanes))

    if destination:
        DESTINATIONS.update(dict.fromkeys(types, destination))


def _keeps_size(node: Node) -> str | None:
    same = math.prod(node.input().shape) == math.prod(node.output().shape)
    return None if same else "a change in the number of elements"


def _reshaped(point: Point, before: Shape, after: Shape) -> Point:
    if same_padding(before, after):
        return unravel(ravel(point, before), after)
    # The axes after the last one that varies are dense, so a vector's lanes can stay side by side in them.
    ours, theirs = _dense_from(before), _dense_from(after)
    if math.prod(before[ours:]) != math.prod(after[theirs:]):
        return unravel_in_run(ravel_in_run(point, before), after)
    outer = unravel_in_run(ravel_in_run(point[:ours], before[:ours]), after[:theirs])
    return (*outer, *unravel(ravel(point[ours:], before[ours:]), after[theirs:]))


def _dense_from(shape: Shape) -> int:
    return max((axis + 1 for axis, extent in enumerate(shape) if isinstance(extent, Extent)), default=0)


def _before_reshape(node: Node, point: Point) -> Point:
    return _reshaped(point, node.output().shape, node.input().shape)


def _after_reshape(node: Node, point: Point) -> Point:
    return _reshaped(point, node.input().shape, node.output().shape)


def _permutation(node: Node) -> list[int]:
    rank = len(node.input().shape)
    return [axis % rank for axis in node.attributes.get("perm") or reversed(range(rank))]


def _before_transpose(node: Node, point: Point) -> Point:
    return replaced(point, _permutation(node), point)


def _after_transpose(node: Node, point: Point) -> Point:
    return tuple(point[axis] for axis in _permutation(node))


def _image_axes(node: Node) -> tuple[int, int, int]:
    """The axes of the channels, rows and columns."""
    return (3, 1, 2) if node.attributes.get("channels_last") else (1, 2, 3)


def _in_depth(node: Node, point: Point) -> Point:
    """For DepthToSpace and SpaceToDepth: map a point of the tensor with fewer channels to the one with more."""
    block, axes = node.attributes["blocksize"], _image_axes(node)
    depth = min(node.input().shape[axes[0]], node.output().shape[axes[0]])
    (y, down), (x, across) = divmod(point[axes[1]], block), divmod(point[axes[2]], block)
    place, channel = down * block + across, point[axes[0]]
    deep = channel * block**2 + place if node.attributes.get("mode") == "CRD" else place * depth + channel
    return replaced(point, axes, (deep, y, x))


def _in_space(node: Node, point: Point) -> Point:
    """The inverse of `_in_depth`."""
    block, axes = node.attributes["blocksize"], _image_axes(node)
    if node.attributes.get("mode") == "CRD":
        channel, place = divmod(point[axes[0]], block**2)
    else:
        place, channel = divmod(point[axes[0]], min(node.input().shape[axes[0]], node.output().shape[axes[0]]))
    down, across = divmod(place, block)
    return replaced(point, axes, (channel, point[axes[1]] * block + down, point[axes[2]] * block + across))


def _before_slice(node: Node, point: Point) -> Point:
    starts, shape = listed(node, 1), node.input().shape
    axes = [axis % len(shape) for axis in listed(node, 3) or range(len(starts))]
    coordinates = []
    for axis, start, step in zip(axes, starts, listed(node, 4) or [1] * len(starts), strict=True):
        first = greatest(start + shape[axis] if lowest(start) < 0 else start, 0)
        first = least(first, shape[axis] - 1 if step < 0 else shape[axis])
        coordinates.append(point[axis] * step + first)
    return replaced(point, axes, coordinates)


def _before_tile(node: Node, point: Point) -> Point:
    return tuple(coordinate % extent for coordinate, extent in zip(point, node.input().shape, strict=True))


def _check_tile(node: Node) -> str | None:
    pairs = zip(node.input().shape, node.output().shape, strict=True)
    return "repeats of a bounded dimension" if any(isinstance(a, Extent) and a != b for a, b in pairs) else None


def _before_expand(node: Node, point: Point) -> Point:
    return broadcast(point, node.input().shape)


def _check_expand(node: Node) -> str | None:
    return check_broadcast(node.inputs[:1], node.output().shape)


_RESHAPE = {"attributes": ("allowzero", "axis"), "checks": [_keeps_size, known_values(1, sizes=True)], "bounded": True}
_BLOCKS = {"attributes": ("blocksize", "mode", "channels_last"), "checks": [one_of("mode", "DCR", "CRD")]}
_mapping(types_of(Kind.RESHAPE), _before_reshape, _after_reshape, **_RESHAPE)
_mapping(["Transpose"], _before_transpose, _after_transpose, attributes=("perm",), bounded=True)
_mapping(["DepthToSpace"], _in_depth, _in_space, **_BLOCKS)
_mapping(["SpaceToDepth"], _in_space, _in_depth, **_BLOCKS)
_mapping(["Slice"], _before_slice, checks=[known_values(1, 2, sizes=True), known_values(3, 4)], bounded=True)
_mapping(["Tile"], _before_tile, checks=[known_values(1, sizes=True), _check_tile], bounded=True)
_mapping(["Expand"], _before_expand, checks=[known_values(1, sizes=True), _check_expand], bounded=True)


@operator("Range", form=Form.MOVEMENT, dtypes=NUMBERS, bounded=True)
def arithmetic_range(values: Values, node: Node, lanes: Lanes) -> str:
    start, delta = (values.at(x, ((ZERO,) * len(x.shape),)) for x in (node.input(0), node.input(2)))
    type = vector(c_type(node.output().dtype), len(lanes))
    return f"{start} + {delta} * ({type})({', '.join(str(point[0]) for point in lanes)})"


@operator("ConstantOfShape", form=Form.MOVEMENT, attributes=("value",), dtypes=NUMBERS, bounded=True)
def constant_of_shape(values: Values, node: Node, lanes: Lanes) -> str:
    type, value = c_type(node.output().dtype), node.attributes.get("value", np.zeros(1)).item()
    return f"({vector(type, len(lanes))})(({type})({literal(value)}))"


def _position(values: Values, index: str, extent: int) -> Index:
    """An index along an axis, which counts from the end if it is negative."""
    count = f"up to {extent.high}" if isinstance(extent, Extent) else extent
    message = f"an index is outside an axis of {count} elements."
    return checked(values.writer, f"{index} < 0 ? {index} + {length(extent)} : {index}", extent - 1, message)


def _check_depth(node: Node) -> str | None:
    return "a bounded number of coordinates" if isinstance(node.input(1).shape[-1], Extent) else None


@mover("GatherND", attributes=("batch_dims",), checks=[one_of("batch_dims", 0), _check_depth], bounded=True)
def gather_nd(values: Values, node: Node, lanes: Lanes) -> str:
    data, indices = node.input(), node.input(1)
    split, positions = len(indices.shape) - 1, {}
    for place in dict.fromkeys(point[:split] for point in lanes):
        given = [values.at(indices, ((*place, ZERO + axis),)) for axis in range(indices.shape[-1])]
        positions[place] = [_position(values, index, extent) for index, extent in zip(given, data.shape, strict=False)]
    return values.at(data, tuple((*positions[point[:split]], *point[split:]) for point in lanes))


@mover("Gather", attributes=("axis",), bounded=True)
def gather(values: Values, node: Node, lanes: Lanes) -> str:
    return values.at(node.input(), gathered(values, node, lanes, node.attributes.get("axis", 0)))


def gathered(values: Values, node: Node, lanes: Lanes, axis: int) -> Lanes:
    """The elements of the first input that the indices in the second choose for these lanes."""
    data, indices = node.input(), node.input(1)
    axis %= len(data.shape)
    extent, after = data.shape[axis], axis + len(indices.shape)
    places = dict.fromkeys(point[axis:after] for point in lanes)
    positions = {place: _position(values, values.at(indices, (place,)), extent) for place in places}
    return tuple((*point[:axis], positions[point[axis:after]], *point[after:]) for point in lanes)


def checked(writer: Writer, number: str, highest: int, message: str) -> Index:
    """An index that comes from a tensor. If it is not between 0 and `highest`, it is 0 and the run fails."""
    given = writer.let("long", "given", number)
    valid = writer.let("bool", "valid", f"{given} >= 0 && {given} <= {length(highest)}")
    writer.line(f"if (!{valid}) *{writer.error_flag(message)} = 1;")
    return writer.bounded("position", f"{valid} ? {given} : 0", 0, int(highest))


def looked_up(values: Values, lanes: Lanes, axis: int, table: str, extent: int) -> Lanes:
    """The lanes with their coordinate along an axis replaced by its entry in a table."""
    coordinates = dict.fromkeys(point[axis] for point in lanes)
    entries = {old: values.writer.bounded("position", f"{table}[{old}]", 0, extent - 1) for old in coordinates}
    return tuple(replaced(point, [axis], [entries[point[axis]]]) for point in lanes)


def _padded_positions(extent: int, before: int, after: int, mode: str) -> Array:
    return np.pad(np.arange(extent, dtype=np.int32), (before, after), mode)  # type: ignore[call-overload]


def _check_pad(node: Node) -> str | None:
    mode = node.attributes.get("mode", "constant")
    if mode != "constant" and any(
        isinstance(a, Extent) and a != b for a, b in zip(node.input().shape, node.output().shape, strict=True)
    ):
        return f"mode={mode} along a bounded dimension"
    if mode != "constant" and not node.input(1).constant:
        return f"mode={mode} with pads that follow a bounded dimension"
    return f"negative pads with mode={mode}" if mode != "constant" and min(listed(node, 1), default=0) < 0 else None


@mover(
    "Pad",
    attributes=("mode",),
    checks=[known_values(1, sizes=True), known_values(2, 3), one_of("mode", *PAD_MODES), _check_pad],
    bounded=True,
)
def pad(values: Values, node: Node, lanes: Lanes) -> str:
    data, pads, mode = node.input(), listed(node, 1), node.attributes.get("mode", "constant")
    axes = [axis % len(data.shape) for axis in listed(node, 3) or range(len(data.shape))]
    if mode == "constant":
        places = [[point[axis] - before for axis, before in zip(axes, pads, strict=False)] for point in lanes]
        zero = data.quantization.zero_point if data.quantization else [0]
        sources = tuple(replaced(point, axes, moved) for point, moved in zip(lanes, places, strict=True))
        return _inside_or(values, node, sources, literal((listed(node, 2) or zero)[0]))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if before or after:
            table = values.writer.table("positions", "int", _padded_positions, data.shape[axis], before, after, mode)
            lanes = looked_up(values, lanes, axis, table, data.shape[axis])
    return values.at(data, lanes)


def _inside_or(values: Values, node: Node, lanes: Lanes, outside: str) -> str:
    """Elements of the node's first input, with `outside` for those beyond its edges."""
    data, writer = node.input(), values.writer
    type = c_type(data.dtype)
    tests = [
        [test for at, extent in zip(point, data.shape, strict=True) for test in at.within(extent)] for point in lanes
    ]
    result = writer.variable(vector(type, len(lanes)), "padded", f"({type})({outside})")
    with writer.when(list(dict.fromkeys(test for lane in tests for test in lane))):
        writer.line(f"{result} = {values.at(data, lanes)};")
    if any(lane != tests[0] for lane in tests):
        with writer.block("else"):
            for lane, point in enumerate(lanes):
                with writer.when(tests[lane]):
                    writer.line(f"{result}.s{lane:x} = {values.at(data, (point,))};")
    return result


def _check_size(node: Node) -> str | None:
    return f"size={node.attributes['size']}" if node.attributes["size"] > 15 else None


@operator("LRN", form=Form.MOVEMENT, attributes=("size", "alpha", "beta", "bias"), checks=[_check_size])
def local_response(values: Values, node: Node, lanes: Lanes) -> str:
    size = node.attributes["size"]
    steps = range(-((size - 1) // 2), size // 2 + 1)
    neighbours = [_inside_or(values, node, shifted(lanes, 1, step), "0") for step in steps]
    squares = " + ".join(f"{neighbour} * {neighbour}" for neighbour in neighbours)
    alpha = literal(node.attributes.get("alpha", 1e-4) / size)
    beta, bias = literal(float(node.attributes.get("beta", 0.75))), literal(float(node.attributes.get("bias", 1)))
    divisor = f"pow({bias} + {alpha} * ({squares}), ({vector('float', len(lanes))})({beta}))"
    return f"{values.at(node.input(), lanes)} / {divisor}"
