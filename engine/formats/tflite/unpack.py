"""Unpacks every table of a TFLite file into the schema's objects, and refuses a file that they cannot hold whole."""

import io
import struct
import zipfile
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle
from flatbuffers.table import Table

from engine.common.limits import GIB, check_limit
from engine.errors import ModelError
from engine.formats.tflite.parse import reading

CUSTOM_QUANTIZATION = 1  # the only kind of `details` on which the schemas of TFLite and Circle agree
UNIONS = ("builtinOptions", "builtinOptions2", "details", "arraySegments", "arrayIndices")
# These entries name tensors or operators by their positions, in formats of their own.
POSITIONAL_METADATA = (b"COMPRESSION_METADATA", b"model_control_dependencies")


@dataclass(frozen=True, eq=False)
class Unpacked:
    root: Any  # the schema's ModelT, with all buffers and custom options inside it
    trailer: bytes  # what follows the FlatBuffer and is no archive
    files: tuple[tuple[zipfile.ZipInfo, bytes], ...]  # the appended archive, which holds labels and vocabularies


def unpack(data: bytes) -> Unpacked:
    """Call it on a file that `parse` accepts, since that bounds the number of tables."""
    with reading("one of its tables"):
        reader = circle.Model.Model.GetRootAs(data)
        root = circle.Model.ModelT.InitFromObj(reader)
        end = max(_checked_end(root, reader._tab), _move_inside(root, data))
    for entry in root.metadata or ():
        if entry.name in POSITIONAL_METADATA:
            raise _cannot_carry(f"the metadata {entry.name.decode()}, which names parts of the graph by position")
    for position in [entry.buffer for entry in root.metadata or ()] + list(_or_empty(root.metadataBuffer)):
        if not 0 <= position < len(root.buffers or ()):
            raise _cannot_carry(f"metadata in buffer {position}, which it lacks")
    start, files = _archive(data, end)
    trailer = data[end:start]
    return Unpacked(root, trailer if any(trailer) else b"", files)


def _or_empty(vector: Any) -> Any:
    return () if vector is None else vector


def _cannot_carry(what: str) -> ModelError:
    return ModelError(
        f"The file has {what}. Glassrun cannot carry that into a changed copy, so it writes none. "
        "Convert the model again without it."
    )


def _checked_end(instance: Any, table: Table) -> int:
    """Where the last byte of the table and of all that it refers to lies. Raises if `instance` lacks part of it."""
    name = type(instance).__name__.removesuffix("T")
    count, slots = _layout(name)
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    vtable_bytes, table_bytes = struct.unpack_from("<HH", table.Bytes, vtable)
    places = struct.unpack_from(f"<{max(vtable_bytes - 4, 0) // 2}H", table.Bytes, vtable + 4)
    if any(places[count:]):
        raise _cannot_carry(f"a field of a newer schema in a {name} table")
    if name == "Tensor" and instance.compressionType:
        raise _cannot_carry("weights that lie in another file")
    if name == "QuantizationParameters" and instance.detailsType > CUSTOM_QUANTIZATION:
        raise _cannot_carry("block quantisation")

    end = max(table.Pos + table_bytes, vtable + vtable_bytes)
    for attribute, value in vars(instance).items():
        slot = slots[attribute.lower()]
        if isinstance(value, int | float) or slot >= len(places) or not places[slot]:
            continue
        target = table.Indirect(table.Pos + places[slot])
        if value is None:
            if attribute in UNIONS and getattr(instance, f"{attribute}Type"):
                raise _cannot_carry(f"{attribute} of a newer schema")
        elif isinstance(value, np.ndarray):
            end = max(end, target + 4 + value.nbytes)
        elif isinstance(value, bytes):
            end = max(end, target + 4 + len(value) + 1)
        elif isinstance(value, list):
            end = max(end, target + 4 + 4 * len(value))
            for n, item in enumerate(value):
                end = max(end, _checked_end(item, Table(table.Bytes, table.Indirect(target + 4 + 4 * n))))
        else:
            end = max(end, _checked_end(value, Table(table.Bytes, target)))
    return end


class _Probe:
    """Stands in for a builder. Each generated function passes it a count of fields, or one field's number, first."""

    number = 0

    def __getattr__(self, method: str) -> Any:
        return lambda number, *_: setattr(self, "number", number)


@cache
def _layout(table: str) -> tuple[int, dict[str, int]]:
    """How many fields the schema gives a table, and the number of each by its name in lower case."""
    module, probe, slots = getattr(circle, table), _Probe(), {}
    for name, function in vars(module).items():
        if name.startswith(f"{table}Add"):
            function(probe, 0)
            slots[name.removeprefix(f"{table}Add").lower()] = probe.number
    getattr(module, f"{table}Start")(probe)
    return probe.number, slots


def _move_inside(root: Any, data: bytes) -> int:
    """Large files keep buffers and options after the FlatBuffer. Returns where the last of them ends."""
    end = 0
    for buffer in root.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            end = max(end, buffer.offset + buffer.size)
        buffer.offset = buffer.size = 0
    for operator in (operator for subgraph in root.subgraphs for operator in subgraph.operators or ()):
        if (offset := operator.largeCustomOptionsOffset) > 1:
            operator.customOptions = np.frombuffer(data, np.uint8, operator.largeCustomOptionsSize, offset)
            end = max(end, offset + operator.largeCustomOptionsSize)
        operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    return end


def _archive(data: bytes, end: int) -> tuple[int, tuple[tuple[zipfile.ZipInfo, bytes], ...]]:
    """Where the appended archive starts, and its files."""
    if not zipfile.is_zipfile(io.BytesIO(data[end:])):
        return len(data), ()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            check_limit("The size in bytes of the appended files", sum(each.file_size for each in members), GIB)
            start = min((each.header_offset for each in members), default=len(data))
            return start, tuple((each, archive.read(each)) for each in members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError) as error:
        raise _cannot_carry(f"an appended archive that cannot be read ({error})") from error
