"""Writes an `EditableModel`. All that no rewrite has touched is written as it was read."""

import io
import zipfile
from copy import copy
from typing import Any

import flatbuffers
import numpy as np

from engine.formats.tflite import offline_plan
from engine.formats.tflite.editing import EditableModel, StoredOperator, StoredTensor
from engine.formats.tflite.records import OMITTED, FileTensor, Operator
from engine.formats.tflite.schema import IDENTIFIERS, record
from engine.formats.tflite.serialize import (
    AlignedBuffer,
    needs_options,
    operator_code,
    operator_table,
    set_options,
    tensor_table,
)

# The version of each operator that first took int8. A runtime checks that it knows the version.
INT8_VERSIONS = {"CONCATENATION": 2, "GATHER": 2, "PAD": 2, "PADV2": 2, "SLICE": 2, "STRIDED_SLICE": 2}


def write(model: EditableModel) -> bytes:
    builder = _SharingBuilder()
    builder.Finish(_Writer(model).root().Pack(builder), IDENTIFIERS["tflite"])
    stream = io.BytesIO(bytes(builder.Output()) + model.file.trailer)
    if model.file.files:
        with zipfile.ZipFile(stream, "a") as archive:
            for member, content in model.file.files:
                archive.writestr(copy(member), content)
    return stream.getvalue()


class _SharingBuilder(flatbuffers.Builder):
    """Stores equal lists of scales and of zero points once. Shapes stay apart, since some kernels write to them."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: Any) -> int:
        if x.dtype not in (np.float32, np.int64):
            return super().CreateNumpyVector(x)
        key = x.dtype.str, x.tobytes()
        if key not in self._vectors:
            self._vectors[key] = super().CreateNumpyVector(x)
        return self._vectors[key]


class _Writer:
    def __init__(self, model: EditableModel) -> None:
        self.model, self.old = model, model.file.root
        written = model.used_tensors() if model.changes else range(len(model.tensors))
        self.positions = {index: n for n, index in enumerate(written)}
        self.buffers = [record("Buffer")]
        self.buffer_numbers: dict[int | bytes, int] = {0: 0}  # by the old file's number, or by new content
        self.codes: dict[tuple[Any, ...], tuple[int, Any]] = {}
        if not model.changes:  # every buffer and code keeps its number, used or not
            for number in range(1, len(self.old.buffers or ())):
                self._old_buffer(number)
            for code in self.old.operatorCodes or ():
                self._code(code)

    def root(self) -> Any:
        root = copy(self.old)
        root.subgraphs = [self._main(), *map(self._other, self.old.subgraphs[1:])]
        root.signatureDefs = root.signatureDefs and [self._signature(each) for each in root.signatureDefs]
        root.metadata = self._metadata() or None
        if root.metadataBuffer is not None:
            root.metadataBuffer = [self._old_buffer(number) for number in root.metadataBuffer.tolist()]
        root.operatorCodes = [code for _, code in self.codes.values()]
        root.buffers = self.buffers
        return root

    def _main(self) -> Any:
        model, table = self.model, copy(self.old.subgraphs[0])
        # The names that a rewrite gives are short, and tell the tiles apart.
        named = {*model.inputs, *model.outputs, *range(len(table.tensors or ()), len(model.tensors))}
        table.tensors = [self._stripped(self._tensor(model.tensors[n]), n in named) for n in self.positions]
        table.operators = [self._operator(operator) for operator in model.operators]
        table.inputs, table.outputs = self._indices(model.inputs), self._indices(model.outputs)
        return table

    def _other(self, subgraph: Any) -> Any:
        table = copy(subgraph)
        table.tensors = [copy(tensor) for tensor in subgraph.tensors or ()]
        table.operators = [copy(operator) for operator in subgraph.operators or ()]
        ports = {index for indices in (table.inputs, table.outputs) if indices is not None for index in indices}
        for index, tensor in enumerate(table.tensors):
            tensor.buffer = self._old_buffer(tensor.buffer)
            self._stripped(tensor, index in ports)
        for operator in table.operators:
            operator.opcodeIndex = self._code(self.old.operatorCodes[operator.opcodeIndex])
        return table

    def _tensor(self, tensor: FileTensor) -> Any:
        if not isinstance(tensor, StoredTensor):
            return self._new_tensor(tensor)
        table, read = copy(tensor.table), tensor.read
        if tensor.data is not read.data or tensor.dtype != read.dtype:
            return self._new_tensor(tensor)
        table.buffer = self._old_buffer(table.buffer)
        if tensor.name != read.name:
            table.name = tensor.name
        if (tensor.shape, tensor.signature) != (read.shape, read.signature):
            table.shape, table.shapeSignature = list(tensor.shape), tensor.signature and list(tensor.signature)
        if tensor.quantization != read.quantization:
            table.quantization = tensor_table(tensor, []).quantization
        return table

    def _new_tensor(self, tensor: FileTensor) -> Any:
        table = tensor_table(tensor, [])
        if tensor.data is not None:
            table.buffer = self._new_buffer(tensor.data.tobytes())
        return table

    def _stripped(self, table: Any, keeps_name: bool) -> Any:
        if self.model.stripped and not keeps_name:
            table.name = None
            if table.quantization:  # the range that was seen in training; kernels use the scale and the zero point
                table.quantization = copy(table.quantization)
                table.quantization.min = table.quantization.max = None
        return table

    def _operator(self, operator: Operator) -> Any:
        if isinstance(operator, StoredOperator) and operator.type == operator.read.type:
            table, code = copy(operator.table), self.old.operatorCodes[operator.table.opcodeIndex]
            if (operator.options, operator.custom_options) != (operator.read.options, operator.read.custom_options):
                fresh = operator_table(operator, 0)
                table.builtinOptionsType, table.builtinOptions = fresh.builtinOptionsType, fresh.builtinOptions
                table.customOptions = fresh.customOptions
        else:
            table, code = operator_table(operator, 0), operator_code(operator.type, operator.custom)
            if needs_options(operator):
                set_options(table, operator)
            if operator.type in INT8_VERSIONS and self.model.tensors[operator.outputs[0]].dtype == np.int8:
                code.version = INT8_VERSIONS[operator.type]
        table.opcodeIndex = self._code(code)
        table.inputs, table.outputs = self._indices(operator.inputs), self._indices(operator.outputs)
        if operator.intermediates:
            table.intermediates = self._indices(operator.intermediates)
        return table

    def _signature(self, signature: Any) -> Any:
        if signature.subgraphIndex or not self.model.changes:
            return signature
        table = copy(signature)
        table.inputs = self._ports(signature.inputs, self.model.inputs, self.old.subgraphs[0].inputs)
        table.outputs = self._ports(signature.outputs, self.model.outputs, self.old.subgraphs[0].outputs)
        return table

    def _ports(self, entries: list[Any] | None, ports: tuple[int, ...], old_ports: Any) -> list[Any]:
        """A signature's names for the inputs or outputs that remain. A new one goes by its tensor's name."""
        successors = self.model.successors
        named = {each.name: successors.get(each.tensorIndex, each.tensorIndex) for each in entries or ()}
        named = {name: index for name, index in named.items() if index in ports}
        for index in ports:
            if index not in named.values() and (old_ports is None or index not in old_ports):
                name = self.model.tensors[index].name.encode()
                named[name if name and name not in named else b"tensor_%d" % index] = index
        return [record("TensorMap", name=name, tensor_index=self.positions[index]) for name, index in named.items()]

    def _metadata(self) -> list[Any]:
        entries = [
            record("Metadata", name=entry.name, buffer=self._old_buffer(entry.buffer))
            for entry in self.old.metadata or ()
            if entry not in self.model.outdated_metadata and (entry.name != offline_plan.NAME or not self.model.changes)
        ]
        if self.model.offsets and self.model.changes:
            offsets = {self.positions[n]: offset for n, offset in self.model.offsets.items() if n in self.positions}
            counts = [len(self.positions), *(len(each.tensors or ()) for each in self.old.subgraphs[1:])]
            plan = self._new_buffer(offline_plan.plan_content(offsets, counts))
            entries.append(record("Metadata", name=offline_plan.NAME, buffer=plan))
        return entries

    def _indices(self, indices: tuple[int, ...]) -> list[int]:
        return [OMITTED if index == OMITTED else self.positions[index] for index in indices]

    def _code(self, code: Any) -> int:
        name = code.customCode.encode() if isinstance(code.customCode, str) else code.customCode
        key = max(code.builtinCode, code.deprecatedBuiltinCode), name, code.version
        return self.codes.setdefault(key, (len(self.codes), code))[0]

    def _old_buffer(self, number: int) -> int:
        data = self.old.buffers[number].data if 0 < number < len(self.old.buffers or ()) else None
        if self.model.changes and (data is None or not len(data)):
            return 0
        return self._buffer(number, data)

    def _new_buffer(self, content: bytes) -> int:
        return self._buffer(content, np.frombuffer(content, np.uint8))

    def _buffer(self, key: int | bytes, data: Any) -> int:
        if key not in self.buffer_numbers:
            self.buffer_numbers[key] = len(self.buffers)
            self.buffers.append(record("Buffer") if data is None else AlignedBuffer())
            self.buffers[-1].data = data
        return self.buffer_numbers[key]
