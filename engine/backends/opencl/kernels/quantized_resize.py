"""Resize of quantised tensors. TFLite blends signed ones in fixed point, and unsigned ones in floats."""

import numpy as np

from engine.backends.opencl.codegen.index import Lanes
from engine.backends.opencl.codegen.language import c_type, convert, vector
from engine.backends.opencl.kernels.movement import looked_up
from engine.backends.opencl.kernels.quantized import from_real, in_floats, one_scale_each, quantized
from engine.backends.opencl.kernels.registry import Form
from engine.backends.opencl.kernels.resize import ATTRIBUTES, CHECKS, Axis, resize, resized_axes
from engine.backends.opencl.kernels.values import Values
from engine.backends.resampling import ONE, fixed_point_neighbours
from engine.ir import Array, Node

TABLES = ("lower", "upper", "fractions")  # what `fixed_point_neighbours` returns
_CHECKS = (
    lambda node: "a change of scale or zero point" if node.input().quantization != node.output().quantization else None,
    one_scale_each,
    *CHECKS,
    lambda node: "3 resized axes" if len(resized_axes(node)) > 2 else None,
)


@quantized("Resize", form=Form.MOVEMENT, attributes=ATTRIBUTES, checks=_CHECKS)
def resize_steps(values: Values, node: Node, lanes: Lanes) -> str:
    if node.attributes.get("mode") != "linear":
        return resize(values, node, lanes)
    if node.input().dtype == np.uint8:
        return from_real(values, node, resize(values, in_floats(values, node), lanes), len(lanes))
    axes = list(resized_axes(node).items())
    total, divisor = _blended(values, node, lanes, axes), ONE ** len(axes)
    rounded = f"({total} > 0 ? {total} + {divisor // 2} : {total} - {divisor // 2}) / {divisor}"
    return convert(rounded, c_type(node.output().dtype), len(lanes))


def _blended(values: Values, node: Node, lanes: Lanes, axes: list[tuple[int, Axis]]) -> str:
    """The blend along `axes` in fixed point: each axis multiplies it by ONE."""
    writer, scalar = values.writer, "int" if node.input().dtype.itemsize == 1 else "long"
    type = vector(scalar, len(lanes))
    if not axes:
        return writer.let(type, "stored", convert(values.at(node.input(), lanes), scalar, len(lanes)))
    number, axis = axes[0]
    lower, upper, fractions = (writer.table(stem, "int", _table, axis, stem) for stem in TABLES)
    ends = [
        _blended(values, node, looked_up(values, lanes, number, table, axis[0]), axes[1:]) for table in (lower, upper)
    ]
    fraction = writer.read("int", fractions, [point[number] for point in lanes])
    fraction = writer.let(type, "fraction", convert(fraction, scalar, len(lanes)))
    return writer.let(type, "blend", f"{ends[0]} * ({ONE} - {fraction}) + {ends[1]} * {fraction}")


def _table(axis: Axis, which: str) -> Array:
    before, after, _, transformation = axis
    return fixed_point_neighbours(before, after, transformation)[TABLES.index(which)].astype(np.int32)
