"""GatherBlockQuantized: an embedding whose table stays packed. Only the rows that are looked up become floats."""

import numpy as np

from engine.backends.opencl.codegen.index import Lanes, broadcast, ceil_div, ravel, replaced
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.kernels.movement import gathered
from engine.backends.opencl.kernels.registry import FLOAT, Form, one_of, operator
from engine.backends.opencl.kernels.values import Values
from engine.ir import Array, Node, Operand, Shape


def _bits(node: Node) -> int:
    return int(node.attributes.get("bits", 4)) if node.input().dtype == np.uint8 else 4


def _field_shape(node: Node, operand: Operand) -> Shape:
    """A uint8 tensor has several fields in each byte of its last axis."""
    per_byte = 8 // _bits(node) if operand.dtype == np.uint8 else 1
    return (*operand.shape[:-1], operand.shape[-1] * per_byte)


def _blocks(node: Node) -> tuple[int, int]:
    """The axis that is cut into blocks, and their size."""
    shape = _field_shape(node, node.input())
    axis = node.attributes.get("quantize_axis", 1) % len(shape)
    return axis, node.attributes.get("block_size", 128) or shape[axis]


def _check(node: Node) -> str | None:
    table, scales, zero_points = node.input(), node.input(2), node.optional_input(3)
    if not all(operand.constant and operand.shape for operand in (table, scales, zero_points) if operand):
        return "a table that is not a constant"
    axis, size = _blocks(node)
    shape = list(_field_shape(node, table))
    shape[axis] = ceil_div(shape[axis], size)
    if scales.dtype.name not in FLOAT or list(scales.shape) != shape:
        return f"scales of {scales.type_text}"
    if table.dtype == np.uint8:
        shape[-1] = ceil_div(shape[-1] * _bits(node), 8)
    if zero_points and (zero_points.dtype, list(zero_points.shape)) != (table.dtype, shape):
        return f"zero points of {zero_points.type_text}"
    return None


@operator(
    "com.microsoft.GatherBlockQuantized",
    form=Form.MOVEMENT,
    attributes=("bits", "block_size", "gather_axis", "quantize_axis"),
    dtypes=frozenset({"uint8", "uint4", "int4"}),
    checks=[one_of("bits", 4, 2, 8), _check],
    bounded=True,
)
def gather_block_quantized(values: Values, node: Node, lanes: Lanes) -> str:
    table, zero_points, bits = node.input(), node.optional_input(3), _bits(node)

    def fields(operand: Operand, points: Lanes) -> str:
        packed = values.writer.table("fields", "uchar", _packed_fields, operand)
        places = (divmod(ravel(point, _field_shape(node, operand)), 8 // bits) for point in points)
        each = (f"{packed}[{byte}] >> {(field * bits).grouped} & {2**bits - 1}" for byte, field in places)
        return f"({vector('float', len(points))})({', '.join(each)})"

    points = gathered(values, node, lanes, node.attributes.get("gather_axis", 0))
    axis, size = _blocks(node)
    blocks = tuple(broadcast(replaced(point, [axis], [point[axis] // size]), node.input(2).shape) for point in points)
    usual_zero_point = 0 if table.dtype.name == "uint4" else 2 ** (bits - 1)
    zero = fields(zero_points, blocks) if zero_points else f"{usual_zero_point}.0f"
    return f"({fields(table, points)} - {zero}) * {values.at(node.input(2), blocks)}"


def _packed_fields(stored: Array) -> Array:
    """Unsigned fields, packed into bytes. Signed ones are raised by 8."""
    if stored.dtype == np.uint8:
        return stored
    fields = (stored.astype(np.int8).ravel() + np.int8(8 if stored.dtype.name == "int4" else 0)).view(np.uint8)
    fields = np.pad(fields, (0, fields.size % 2))
    return fields[::2] | fields[1::2] << 4
