"""What ONNX's operator schemas say of an operation."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from engine.ir import UNRANKED, Extent, Operation, Shape
from engine.ir.extent import formula

NEWEST = defs.onnx_opset_version()
LATEST = 2**31 - 1  # asks for a domain's newest schema

_LISTS = {onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS, onnx.AttributeProto.STRINGS}


@cache
def schema_of(type: str, opset: int | None = None) -> defs.OpSchema | None:
    """The schema of a type, written with its domain as the IR does, or None if ONNX has no such operator."""
    domain, _, name = type.rpartition(".")
    try:
        return defs.get_schema(name, LATEST if opset is None else min(opset, LATEST), domain)
    except (defs.SchemaError, TypeError):
        return None


def operator_names() -> list[str]:
    return [schema.name for schema in defs.get_all_schemas() if not schema.domain]


@cache
def has_definition(type: str, opset: int | None) -> bool:
    """Whether the schema defines the operator in terms of others."""
    schema: Any = schema_of(type, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def node_proto(operation: Operation, schema: defs.OpSchema) -> onnx.NodeProto:
    """The operation with inputs i0, i1... and outputs o0, o1..., and those attributes that its schema has."""
    node = onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=_names("i", operation.inputs),
        output=_names("o", operation.outputs),
    )
    declared: Any = schema.attributes
    for name, value in operation.attributes.items():
        if name in declared:
            node.attribute.append(_attribute_proto(name, value, int(declared[name].type)))
    return node


def type_proto(shape: Shape, dtype: np.dtype[Any]) -> onnx.TypeProto:
    """A bounded dimension is named by its formula."""
    extents = [formula(n) if isinstance(n, Extent) else n if n >= 0 else None for n in shape]
    dimensions = None if shape == UNRANKED else extents
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), dimensions)


def _names(prefix: str, operands: Sequence[object]) -> list[str]:
    return ["" if operand is None else f"{prefix}{position}" for position, operand in enumerate(operands)]


def _attribute_proto(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray) and kind not in _LISTS:
        return helper.make_attribute(name, numpy_helper.from_array(value))
    if kind == onnx.AttributeProto.TYPE_PROTO:
        return helper.make_attribute(name, onnx.TypeProto.FromString(bytes.fromhex(value)))
    if kind == onnx.AttributeProto.FLOAT:
        return helper.make_attribute(name, float(value))
    if kind == onnx.AttributeProto.FLOATS:
        return helper.make_attribute(name, [float(item) for item in value], attr_type=kind)
    return helper.make_attribute(name, value, attr_type=kind if kind in _LISTS else None)
