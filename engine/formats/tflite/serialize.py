"""Writes records as a new file."""

from typing import Any

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from engine.formats.tflite import schema
from engine.formats.tflite.records import FileTensor, Model, Operator, Signature, Subgraph
from engine.formats.tflite.schema import record

DATA_ALIGNMENT = 16

_CODES = {name: code for code, name in schema.BUILTINS.items()}
_TYPE_CODES = {name: code for code, name in schema.TENSOR_TYPES.items()}
_TABLE_CODES = {name.upper(): code for code, name in schema.OPTION_TABLES.items()}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}
_OPTIONS_IN_TENSORS = ("CAST", "RESHAPE")  # their tables only repeat what their tensors say
# An operator's options are in the table that is named after it, except for these.
_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
    **dict.fromkeys(("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"), "Random"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


class AlignedBuffer(circle.Buffer.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(DATA_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def serialize(model: Model) -> bytes:
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    kinds = list(dict.fromkeys((operator.type, operator.custom) for operator in operators))
    buffers = [record("Buffer")]
    root = record(
        "Model",
        version=schema.VERSION,
        operator_codes=[operator_code(*kind) for kind in kinds],
        subgraphs=[_subgraph(subgraph, kinds, buffers) for subgraph in model.subgraphs],
        buffers=buffers,
        signature_defs=list(map(_signature, model.signatures)) or None,
    )
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), schema.IDENTIFIERS[model.format])
    return bytes(builder.Output())


def operator_code(type: str, custom: bool) -> Any:
    code = _CODES["CUSTOM" if custom else type]
    return record(
        "OperatorCode",
        deprecated_builtin_code=min(code, schema.WIDE_CODE),
        builtin_code=code,
        version=_FIRST_VERSIONS.get(type, 1),
        custom_code=type if custom else None,
    )


def _signature(signature: Signature) -> Any:
    inputs, outputs = (
        [record("TensorMap", name=name, tensor_index=index) for name, index in ports.items()]
        for ports in (signature.inputs, signature.outputs)
    )
    return record(
        "SignatureDef", signature_key=signature.name, subgraph_index=signature.subgraph, inputs=inputs, outputs=outputs
    )


def _subgraph(subgraph: Subgraph, kinds: list[tuple[str, bool]], buffers: list[Any]) -> Any:
    return record(
        "SubGraph",
        name=subgraph.name,
        tensors=[tensor_table(tensor, buffers) for tensor in subgraph.tensors],
        operators=[operator_table(each, kinds.index((each.type, each.custom))) for each in subgraph.operators],
        inputs=list(subgraph.inputs),
        outputs=list(subgraph.outputs),
    )


def tensor_table(tensor: FileTensor, buffers: list[Any]) -> Any:
    type_name = "RESOURCE" if tensor.dtype.hasobject else tensor.dtype.name.upper()
    table = record("Tensor", name=tensor.name, shape=list(tensor.shape), type=_TYPE_CODES[type_name])
    table.isVariable = tensor.variable
    table.shapeSignature = tensor.signature and list(tensor.signature)
    if tensor.data is not None:
        table.buffer = len(buffers)
        buffers.append(AlignedBuffer())
        buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
    if quantization := tensor.quantization:
        table.quantization = record(
            "QuantizationParameters",
            scale=list(quantization.scale),
            zero_point=list(quantization.zero_point),
            quantized_dimension=quantization.axis,
        )
    return table


def operator_table(operator: Operator, code_index: int) -> Any:
    table = record("Operator", opcode_index=code_index, inputs=list(operator.inputs), outputs=list(operator.outputs))
    table.intermediates = list(operator.intermediates) or None
    if operator.custom_options:
        table.customOptions = np.frombuffer(operator.custom_options, np.uint8)
    if operator.options:
        set_options(table, operator)
    return table


def set_options(table: Any, operator: Operator) -> None:
    table.builtinOptionsType = _TABLE_CODES[_options_name(operator)]
    table.builtinOptions = record(schema.OPTION_TABLES[table.builtinOptionsType], **operator.options)


def needs_options(operator: Operator) -> bool:
    """Whether it has a table with fields, which a converter writes even if all have their default values."""
    code = _TABLE_CODES.get(_options_name(operator))
    if code is None or operator.custom or operator.type in _OPTIONS_IN_TENSORS:
        return False
    return bool(schema.fields(record(schema.OPTION_TABLES[code])))


def _options_name(operator: Operator) -> str:
    return f"{_SHARED_TABLES.get(operator.type, operator.type.replace('_', ''))}Options".upper()
