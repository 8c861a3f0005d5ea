"""Applies the shape rules of ONNX's own schemas to one operation at a time."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from engine.formats.onnx.tensors import read_type
from engine.ir import UNRANKED, Extent, Operation
from engine.ir.extent import formula
from engine.ops.onnx_schema import NEWEST, node_proto, type_proto
from engine.shapes.facts import NOTHING_KNOWN, Fact, Facts
from engine.shapes.mistakes import schema_mistake

# Shapes, axes, splits and scales are no longer than this; weights need not be shown to a rule.
LONGEST_INDICES = 4096
LONGEST_SCALES = 16
REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, TypeError, ValueError)


class StandardRules:
    """Remembers its answers, because real models repeat a few blocks."""

    def __init__(self, any_dtype: bool) -> None:
        # TFLite allows dtypes that ONNX does not, such as int8 convolutions and int32 shapes.
        self.any_dtype = any_dtype
        self.answers: dict[Hashable, list[Fact]] = {}

    def infer(self, operation: Operation, schema: defs.OpSchema, inputs: Facts) -> list[Fact]:
        """Each output's fact. Raises ValueError if the inputs or attributes do not fit."""
        inputs = [fact and _without_weights(fact) for fact in inputs]
        key = (
            operation.type,
            operation.opset,
            tuple((name, _frozen(value)) for name, value in operation.attributes.items()),
            tuple(fact and (fact.shape, fact.dtype, _frozen(fact.value), fact.container) for fact in inputs),
            tuple(index is None for index in operation.outputs),
        )
        if key not in self.answers:
            if self.any_dtype:
                inputs = [fact and _as_allowed(fact, schema, position) for position, fact in enumerate(inputs)]
            elif operation.type == "Pad":  # its schema allows int32 axes, but its rule cannot read them
                inputs[3:] = [fact and _as_allowed(fact, schema, 3) for fact in inputs[3:]]
            ask = _ask_channels_last if operation.attributes.get("channels_last") else _ask
            self.answers[key] = ask(operation, schema, inputs)
        return self.answers[key]


def _without_weights(fact: Fact) -> Fact:
    if fact.value is None:
        # An empty vector's value is known, and to Resize it means that the input is omitted.
        empty = fact.shape == (0,) and fact.dtype.kind == "f"
        return replace(fact, value=np.zeros(0, fact.dtype)) if empty else fact
    longest = LONGEST_INDICES if fact.dtype.kind in "iu" else LONGEST_SCALES
    shown = fact.value.ndim <= 1 and fact.value.size <= longest and not fact.dtype.hasobject
    return fact if shown else Fact(fact.shape, fact.dtype)


def _frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return tuple(map(_frozen, value)) if isinstance(value, tuple | list) else value


def _as_allowed(fact: Fact, schema: defs.OpSchema, position: int) -> Fact:
    formals = schema.inputs
    allowed = formals[min(position, len(formals) - 1)].types if formals else ()
    for name, dtype in (("float", np.float32), ("int64", np.int64), ("bool", np.bool_)):
        if f"tensor({name})" in allowed:
            return Fact(fact.shape, np.dtype(dtype), None if fact.value is None else fact.value.astype(dtype))
    return fact


def _ask_channels_last(operation: Operation, schema: defs.OpSchema, inputs: Facts) -> list[Fact]:
    image = inputs[0]
    if image is None or len(image.shape) < 3:
        return _ask(operation, schema, inputs)
    batch, *space, channels = image.shape
    outputs = _ask(operation, schema, [Fact((batch, channels, *space), image.dtype), *inputs[1:]])
    return [
        replace(fact, shape=(fact.shape[0], *fact.shape[2:], fact.shape[1])) if len(fact.shape) > 2 else fact
        for fact in outputs
    ]


def _ask(operation: Operation, schema: defs.OpSchema, inputs: Facts) -> list[Fact]:
    present = {f"i{position}": fact for position, fact in enumerate(inputs) if fact}
    types = {name: _type_of(fact) for name, fact in present.items()}
    values = {name: numpy_helper.from_array(fact.value) for name, fact in present.items() if fact.value is not None}
    opsets = [helper.make_opsetid("", NEWEST), helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        outputs = onnx.shape_inference.infer_node_outputs(
            schema, node_proto(operation, schema), types, values, opset_imports=opsets
        )
    except REFUSALS as error:
        own_words = str(error).rpartition("InferenceError] ")[2].strip().partition("\n")[0]
        raise ValueError(schema_mistake(operation, schema, inputs) or own_words) from error
    bounded = {formula(n): n for fact in present.values() for n in fact.shape if isinstance(n, Extent)}
    return [_fact_of(outputs.get(f"o{position}"), bounded) for position in range(len(operation.outputs))]


def _type_of(fact: Fact) -> onnx.TypeProto:
    return onnx.TypeProto.FromString(fact.container) if fact.container else type_proto(fact.shape, fact.dtype)


def _fact_of(proto: onnx.TypeProto | None, bounded: dict[str, Extent]) -> Fact:
    if proto is None or proto.WhichOneof("value") is None:
        return NOTHING_KNOWN
    if not proto.HasField("tensor_type"):
        return Fact(UNRANKED, np.dtype(object), container=proto.SerializeToString())
    extents = [dimension.dim_value for dimension in proto.tensor_type.shape.dim]
    if min(extents, default=0) < 0:
        raise ValueError(f"its output would have the shape {extents}")
    shape, dtype, names = read_type(proto)
    if bounded and names and shape != UNRANKED:
        shape = tuple(bounded.get(str(name), n) if n < 0 else n for name, n in zip(names, shape, strict=True))
    return Fact(shape, dtype)
