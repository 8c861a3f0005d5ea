"""Operators that ONNX's schemas define in terms of others."""

from typing import Any

import onnx

from engine.formats.onnx.reader import Context, GraphReader
from engine.formats.onnx.tensors import TensorReader
from engine.ir import Graph, Node, Origin
from engine.ops.onnx_schema import NEWEST, node_proto, schema_of, type_proto


def definition(node: Node) -> Graph | None:
    """A graph that does what the node does, or None. It takes the node's present inputs and gives its outputs."""
    schema = schema_of(node.type, node.operation.opset)
    if schema is None or any(operand and operand.dtype.hasobject for operand in node.inputs):
        return None
    # With quantisation, a fused activation or a body, an operation means more than the definition says.
    if node.quantized or not node.attributes.keys() <= schema.attributes.keys():
        return None
    proto = node_proto(node.operation, schema)
    function = _function(schema, proto, node)
    if function is None:
        return None

    reader = GraphReader()
    arguments = [reader.builder.add_operand(x.name, x.shape, x.dtype) if x else None for x in node.inputs]
    results = [reader.builder.add_operand(x.name) if x else None for x in node.outputs]
    reader.inputs = [index for index in arguments if index is not None]
    reader.outputs = [index for index in results if index is not None]
    defaults = {name: known.default_value for name, known in schema.attributes.items() if known.default_value.type}
    given = {attribute.name: attribute for attribute in proto.attribute}
    context = Context(TensorReader(), {"": NEWEST}).calling(function, defaults | given)
    reader.scope.prefix = f"{node.operation.name or node.type}/"
    # The first operation takes the origin's index, -1, and the others count up from 0.
    reader.call(function, arguments, results, reader.scope, context, Origin(-1, node.type))
    return reader.finish(node.type)


def _function(schema: Any, proto: onnx.NodeProto, node: Node) -> onnx.FunctionProto | None:
    if schema.has_function:
        return schema.function_body
    if not schema.has_context_dependent_function:
        return None
    types = [type_proto(operand.shape, operand.dtype) if operand else onnx.TypeProto() for operand in node.inputs]
    try:
        body = schema.get_context_dependent_function(
            proto.SerializeToString(), [type.SerializeToString() for type in types]
        )
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    return onnx.FunctionProto.FromString(body) if body else None
