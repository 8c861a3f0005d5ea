"""Parses a file into records, and checks every length and index in it."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from engine.common import limits
from engine.errors import ModelError
from engine.formats.tflite import schema
from engine.formats.tflite.records import OMITTED, FileTensor, Model, Operator, Signature, Subgraph
from engine.formats.tflite.values import decode, densify
from engine.ir import Array, Quantization, Shape

# How the generated code fails when an offset or a length points outside the file.
DAMAGE = (struct.error, TypeError, ValueError, LookupError, OverflowError, AttributeError)
# Tables may be shared, so a small file can claim any number of items. Real files stay below this many per byte.
ITEMS_PER_BYTE = 8
DATA_FORMAT_SLOT = 14  # of a Circle subgraph's field 5, which the newest schema no longer names


def format_of(data: bytes) -> str | None:
    return next((name for name, identifier in schema.IDENTIFIERS.items() if data[4:8] == identifier), None)


def parse(data: bytes) -> Model:
    format = format_of(data)
    if format is None:
        raise ModelError("This is neither a TFLite nor a Circle file: it lacks their identifiers, TFL3 and CIR0.")
    limits.check_limit("The file's size in bytes", len(data), limits.FILE_BYTES)
    with reading("its list of graphs"):
        return _Parser(data, format).model()


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ModelError(
            f"The file is damaged or cut short: {what} cannot be read ({error}). Copy or convert the model again."
        ) from error


class _Parser:
    def __init__(self, data: bytes, format: str) -> None:
        self.data = data
        self.format = format
        self.root = circle.Model.Model.GetRootAs(data)
        self.items_left = ITEMS_PER_BYTE * len(data)
        self.expanded_bytes = 0
        self.operator_count = 0
        self.notes: dict[str, None] = {}
        self.codes = [self._code(self.root.OperatorCodes(n)) for n in self._range(self.root.OperatorCodesLength())]

    def model(self) -> Model:
        if self.format == "tflite" and self.root.Version() > schema.VERSION:
            raise ModelError(
                f"The file has version {self.root.Version()} of TFLite's schema, and Glassrun reads version "
                f"{schema.VERSION}. Convert the model again, or look for a newer Glassrun."
            )
        subgraphs = [self._subgraph(self.root.Subgraphs(n)) for n in self._range(self.root.SubgraphsLength())]
        if not subgraphs:
            raise ModelError("The file holds no graph. Convert the model again.")
        with reading("its list of signatures"):
            tables = map(self.root.SignatureDefs, self._range(self.root.SignatureDefsLength()))
            signatures = tuple(self._signature(table, subgraphs) for table in tables)
        return Model(subgraphs, self.format, tuple(self.notes), signatures)

    def _signature(self, table: Any, subgraphs: list[Subgraph]) -> Signature:
        if table.SubgraphIndex() >= len(subgraphs):
            raise ValueError(f"one names subgraph {table.SubgraphIndex()}, and the file has {len(subgraphs)}")
        # Tools that edit a graph often forget its signature. The graph is still valid, so stale outputs are skipped.
        present = set(subgraphs[table.SubgraphIndex()].outputs)
        self._spend(len(present))
        pairs = map(table.Outputs, self._range(table.OutputsLength()))
        outputs = {self._text(pair.Name()): pair.TensorIndex() for pair in pairs if pair.TensorIndex() in present}
        pairs = map(table.Inputs, self._range(table.InputsLength()))
        inputs = {self._text(pair.Name()): pair.TensorIndex() for pair in pairs}
        return Signature(self._text(table.SignatureKey()), table.SubgraphIndex(), outputs, inputs)

    def _code(self, code: Any) -> tuple[str, bool]:
        """An operator's type, and whether it is a custom one."""
        narrow, wide = code.DeprecatedBuiltinCode(), code.BuiltinCode()
        # Circle's own operations have negative codes, which TFLite's rule would turn into 0, ADD.
        number = narrow if self.format == "circle" and narrow < 0 else max(narrow, wide)
        if self.format == "circle" and narrow == schema.WIDE_CODE:
            number = wide
        name = schema.BUILTINS.get(number, f"BUILTIN_{number}")
        return (self._text(code.CustomCode()) or name, True) if name == "CUSTOM" else (name, False)

    def _subgraph(self, table: Any) -> Subgraph:
        self.operator_count += table.OperatorsLength()
        operator_positions = self._range(table.OperatorsLength())
        limits.check_limit("The number of operations", self.operator_count, limits.OPERATIONS)
        subgraph = Subgraph(self._text(table.Name()))
        for position in self._range(table.TensorsLength()):
            with reading(f"tensor {position}"):
                subgraph.add(self._tensor(table.Tensors(position), position))
        for position in operator_positions:
            with reading(f"operation {position}"):
                subgraph.operators.append(self._operator(table.Operators(position), len(subgraph.tensors)))
        with reading("its list of inputs and outputs"):
            subgraph.inputs = self._indices(table.InputsAsNumpy(), range(len(subgraph.tensors)))
            subgraph.outputs = self._indices(table.OutputsAsNumpy(), range(len(subgraph.tensors)))
        if self.format == "circle" and (offset := table._tab.Offset(DATA_FORMAT_SLOT)):
            subgraph.channels_first = self.data[table._tab.Pos + offset] == 1
        return subgraph

    def _operator(self, table: Any, tensor_count: int) -> Operator:
        if table.OpcodeIndex() >= len(self.codes):
            raise ValueError(f"it has operator code {table.OpcodeIndex()}, and the file lists {len(self.codes)}")
        type, custom = self.codes[table.OpcodeIndex()]
        options = circle.BuiltinOptions.BuiltinOptionsCreator(table.BuiltinOptionsType(), table.BuiltinOptions())
        if type == "STABLEHLO_COMPOSITE":
            options = circle.BuiltinOptions2.BuiltinOptions2Creator(
                table.BuiltinOptions2Type(), table.BuiltinOptions2()
            )
        custom_options = None
        if custom:
            inside = table.CustomOptionsAsNumpy()
            custom_options = self._bytes(inside, table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
            self._spend(custom_options.size // ITEMS_PER_BYTE)
        allowed = range(OMITTED, tensor_count)
        return Operator(
            type,
            self._indices(table.InputsAsNumpy(), allowed),
            self._indices(table.OutputsAsNumpy(), allowed),
            {} if options is None else schema.fields(options),
            None if custom_options is None else custom_options.tobytes(),
            self._indices(table.IntermediatesAsNumpy(), range(tensor_count)),
        )

    def _tensor(self, table: Any, position: int) -> FileTensor:
        shape = self._numbers(table.ShapeAsNumpy())
        signature = self._numbers(table.ShapeSignatureAsNumpy())
        limits.check_limit(f"The rank of tensor {position}", len(shape), limits.RANK)
        if min(shape, default=0) < -1:
            raise ValueError(f"it has the shape {list(shape)}")
        if len(signature) != len(shape) or -1 not in signature:
            signature = shape
        shape = tuple(map(abs, shape))  # a few converters write -1 here too

        type_name = schema.TENSOR_TYPES.get(table.Type(), f"type {table.Type()}")
        dtype = schema.DTYPES.get(type_name, np.dtype(object))
        dtype, packed_bits = schema.PACKED_TYPES.get(type_name, (dtype, 0))
        if packed_bits:
            self.notes[f"{type_name} values are unpacked to a byte each, and their sizes are counted so."] = None
        nbytes = math.prod(max(extent, 1) for extent in shape) * dtype.itemsize
        limits.check_limit(f"The size in bytes of tensor {position}", nbytes, limits.TENSOR_BYTES)

        unreadable = self._unreadable(table, type_name)
        return FileTensor(
            self._text(table.Name()),
            shape,
            dtype,
            None if unreadable else self._data(table, type_name, shape, nbytes),
            self._quantization(table.Quantization(), shape) if dtype.kind in "iu" else None,
            table.IsVariable(),
            signature if -1 in signature else None,
            unreadable,
            packed_bits,
        )

    def _unreadable(self, table: Any, type_name: str) -> str:
        if type_name not in schema.DTYPES and type_name not in schema.PACKED_TYPES:
            return type_name
        # The same field gives the compression in Circle, and the external file that holds the values in TFLite.
        if table.CompressionType():
            return "compressed data" if self.format == "circle" else "data in another file"
        quantization = table.Quantization()
        return "block or custom quantisation" if quantization and quantization.DetailsType() else ""

    def _data(self, table: Any, type_name: str, shape: Shape, nbytes: int) -> Array | None:
        if table.Buffer() == 0 or type_name in ("RESOURCE", "VARIANT"):
            return None
        if table.Buffer() >= self.root.BuffersLength():
            raise ValueError(f"it names buffer {table.Buffer()}, and the file has {self.root.BuffersLength()}")
        buffer = self.root.Buffers(table.Buffer())
        raw = self._bytes(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())
        sparsity = table.Sparsity()
        if sparsity is None and raw.size == 0:
            return None
        if nbytes > raw.size:
            self.expanded_bytes += nbytes if sparsity or type_name in schema.PACKED_TYPES else 0
            limits.check_limit("The size in bytes of the expanded weights", self.expanded_bytes, limits.FOLDED_BYTES)
        if sparsity is None:
            return decode(raw, type_name, math.prod(shape)).reshape(shape)
        limits.check_limit("The rank of a sparse tensor", sparsity.DimMetadataLength(), limits.RANK)
        return densify(raw, type_name, shape, circle.SparsityParameters.SparsityParametersT.InitFromObj(sparsity))

    def _quantization(self, table: Any, shape: Shape) -> Quantization | None:
        scale = () if table is None else self._numbers(table.ScaleAsNumpy())
        if not any(scale):
            return None
        if not all(0 <= each < math.inf for each in scale):
            raise ValueError("it has a scale that is negative or not a number")
        zero_point = self._numbers(table.ZeroPointAsNumpy()) or (0,)
        if len(zero_point) == 1:
            zero_point *= len(scale)
        if len(zero_point) != len(scale) or max(map(abs, zero_point)) >= 1 << 31:
            raise ValueError("its zero points do not go with its scales")
        axis = table.QuantizedDimension() if len(scale) > 1 else 0
        if len(shape) == 1 and axis != 0:
            self.notes["An old converter gave some biases their weights' channel axis. Their only axis is used."] = None
            axis = 0
        if len(scale) > 1 and not (0 <= axis < len(shape) and shape[axis] == len(scale)):
            raise ValueError(f"it has {len(scale)} scales for axis {axis} of the shape {list(shape)}")
        return Quantization(scale, zero_point, axis)

    def _bytes(self, inside: Any, offset: int, size: int) -> Array:
        """Bytes that lie inside the FlatBuffer or, in a large model, after it."""
        if offset > 1:
            return np.frombuffer(self.data, np.uint8, size, offset)
        return inside if isinstance(inside, np.ndarray) else np.empty(0, np.uint8)

    def _indices(self, vector: Any, allowed: range) -> tuple[int, ...]:
        indices = self._numbers(vector)
        for index in indices:
            if index not in allowed:
                raise ValueError(f"it names tensor {index}, and the graph has {allowed.stop}")
        return indices

    def _numbers(self, vector: Any) -> tuple[Any, ...]:
        if not isinstance(vector, np.ndarray):  # the generated code gives 0 for an absent vector
            return ()
        self._spend(vector.size)
        return tuple(vector.tolist())

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _range(self, table_count: int) -> range:
        self._spend(table_count * 4 * ITEMS_PER_BYTE)  # each takes at least its four-byte offset
        return range(table_count)

    def _spend(self, items: int) -> None:
        self.items_left -= items
        if self.items_left < 0:
            raise ValueError(f"it claims to hold more than fits in {len(self.data):,} bytes")
