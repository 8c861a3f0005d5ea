"""Resize of 8-bit tensors. TFLite blends signed ones in fixed point, and unsigned ones in floats."""

import numpy as np

from engine.backends.opencl.codegen.index import Lanes
from engine.backends.opencl.codegen.language import convert, vector
from engine.backends.opencl.kernels.movement import looked_up
from engine.backends.opencl.kernels.quantized import from_real, in_floats, one_scale_each, quantized
from engine.backends.opencl.kernels.registry import Form
from engine.backends.opencl.kernels.resize import ATTRIBUTES, Axis, check_resize, resize, resized_axes
from engine.backends.opencl.kernels.values import Values
from engine.backends.resampling import ONE, fixed_point_neighbours
from engine.ir import Array, Node


def _check(node: Node) -> str | None:
    if node.input().quantization != node.output().quantization:
        return "a change of scale or zero point"
    return one_scale_each(node) or check_resize(node) or ("3 resized axes" if len(resized_axes(node)) > 2 else None)


@quantized("Resize", form=Form.MOVEMENT, attributes=ATTRIBUTES, check=_check)
def resize_bytes(values: Values, node: Node, lanes: Lanes) -> str:
    if node.attributes.get("mode") != "linear":
        return resize(values, node, lanes)
    if node.input().dtype == np.uint8:
        return from_real(values, node, resize(values, in_floats(values, node), lanes), len(lanes))
    axes = list(resized_axes(node).items())
    total, divisor = _blended(values, node, lanes, axes), ONE ** len(axes)
    return convert(f"({total} + ({total} > 0 ? {divisor // 2} : {-(divisor // 2)})) / {divisor}", "char", len(lanes))


def _blended(values: Values, node: Node, lanes: Lanes, axes: list[tuple[int, Axis]]) -> str:
    """Larger by a factor of ONE for each axis."""
    writer, type = values.writer, vector("int", len(lanes))
    if not axes:
        return writer.let(type, "stored", convert(values.at(node.input(), lanes), "int", len(lanes)))
    number, axis = axes[0]
    lower, upper, fractions = (
        writer.table(stem, "int", _table, axis, stem) for stem in ("lower", "upper", "fractions")
    )
    ends = [
        _blended(values, node, looked_up(values, lanes, number, table, axis[0]), axes[1:]) for table in (lower, upper)
    ]
    fraction = writer.let(type, "fraction", writer.read("int", fractions, [point[number] for point in lanes]))
    return writer.let(type, "blend", f"{ends[0]} * ({ONE} - {fraction}) + {ends[1]} * {fraction}")


def _table(axis: Axis, which: str) -> Array:
    before, after, _, transformation = axis
    lower, upper, fractions = fixed_point_neighbours(before, after, transformation)
    return {"lower": lower, "upper": upper, "fractions": fractions}[which].astype(np.int32)
