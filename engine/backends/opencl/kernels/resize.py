"""Resize, from tables of the source positions along each axis."""

import numpy as np

from engine.backends.opencl.codegen.index import Lanes
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.kernels.movement import looked_up
from engine.backends.opencl.kernels.registry import ANY, Form, known_values, listed, one_of, operator
from engine.backends.opencl.kernels.values import Values
from engine.backends.resampling import ROUNDINGS, unscaled
from engine.ir import Array, Node

TRANSFORMATION = "coordinate_transformation_mode"
ATTRIBUTES = (
    *("mode", TRANSFORMATION, "nearest_mode", "axes", "antialias", "keep_aspect_ratio_policy"),
    *("cubic_coeff_a", "exclude_outside", "extrapolation_value"),  # only for modes that are refused
)

Axis = tuple[int, int, float, str]  # the extents before and after, the scale, and the transformation


def _check_mode(node: Node) -> str | None:
    modes = ("nearest", "linear") if node.input().dtype.kind == "f" or node.quantized else ("nearest",)
    return one_of("mode", *modes)(node)


CHECKS = (
    known_values(2, 3),
    _check_mode,
    one_of(TRANSFORMATION, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
    one_of("nearest_mode", *ROUNDINGS),
    one_of("keep_aspect_ratio_policy", "stretch"),
    one_of("antialias", 0),
    lambda node: "more than 3 resized axes" if len(resized_axes(node)) > 3 else None,
)


@operator("Resize", form=Form.MOVEMENT, attributes=ATTRIBUTES, dtypes=ANY, checks=CHECKS)
def resize(values: Values, node: Node, lanes: Lanes) -> str:
    axes = resized_axes(node)
    if node.attributes.get("mode") == "linear":
        return _interpolated(values, node, lanes, list(axes.items()))
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
    for number, axis in axes.items():
        table = values.writer.table("nearest", "int", _positions, axis, rounding)
        lanes = looked_up(values, lanes, number, table, axis[0])
    return values.at(node.input(), lanes)


def _interpolated(values: Values, node: Node, lanes: Lanes, axes: list[tuple[int, Axis]]) -> str:
    if not axes:
        return values.at(node.input(), lanes)
    (number, axis), writer = axes[0], values.writer
    ends = []
    for rounding in ("floor", "ceil"):
        table = writer.table("neighbours", "int", _positions, axis, rounding)
        ends.append(_interpolated(values, node, looked_up(values, lanes, number, table, axis[0]), axes[1:]))
    table = writer.table("fractions", "float", _fractions, axis)
    type = vector("float", len(lanes))
    fraction = writer.let(type, "fraction", writer.read("float", table, [point[number] for point in lanes]))
    return writer.let(type, "blend", f"{ends[0]} * (1.0f - {fraction}) + {ends[1]} * {fraction}")


def resized_axes(node: Node) -> dict[int, Axis]:
    before, after = node.input().shape, node.output().shape
    named = [axis % len(before) for axis in node.attributes.get("axes", range(len(before)))]
    scales = {axis: after[axis] / before[axis] for axis in named}
    scales.update(zip(named, [] if listed(node, 3) else listed(node, 2), strict=False))
    transformation = node.attributes.get(TRANSFORMATION, "half_pixel")
    return {axis: (before[axis], after[axis], scale, transformation) for axis, scale in scales.items() if scale != 1}


def _coordinates(axis: Axis) -> Array:
    """Where each position of the output falls in the input."""
    before, after, scale, transformation = axis
    positions = np.arange(after, dtype=np.float64)
    if transformation == "asymmetric":
        source = unscaled(positions, scale)
    elif transformation == "align_corners":
        source = positions * (before - 1) / max(after - 1, 1)
    elif transformation == "pytorch_half_pixel" and after == 1:
        source = positions
    else:
        source = unscaled(positions + 0.5, scale) - 0.5
    # A position that is whole, or exactly half way, must not be pushed off it by the division's rounding.
    return np.clip(source.round(9), 0, before - 1)


def _positions(axis: Axis, rounding: str) -> Array:
    return ROUNDINGS[rounding](_coordinates(axis)).astype(np.int32)


def _fractions(axis: Axis) -> Array:
    return (_coordinates(axis) % 1).astype(np.float32)
