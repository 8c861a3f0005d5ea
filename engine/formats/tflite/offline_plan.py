"""Reads TFLite Micro's offline memory plan, and writes one into a copy of a file without changing anything else.

FlatBuffers' references are relative and point forwards. So the old file is placed whole after a new root table
that refers into it. Everything in it is kept, including fields that our schema does not know.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from engine.common.limits import GIB, check_limit
from engine.errors import ModelError
from engine.formats.tflite.parse import reading
from engine.formats.tflite.schema import IDENTIFIERS, record

NAME = b"OfflineMemoryAllocation"
CONTROL_DEPENDENCIES = b"model_control_dependencies"
FORMAT_VERSION = 1
HEADER_WORDS = 3  # the format's version, and the numbers of subgraphs and of offsets
AT_RUN_TIME = -1  # in place of an offset: the runtime chooses the tensor's offset

KEPT_ALIGNMENT = 64  # the old bytes move by a multiple of this
VERSION, SUBGRAPHS, BUFFERS, METADATA = 0, 2, 4, 6  # fields of the root table; all but the first are references
OPERATORS = 3  # of a subgraph


def plan_content(offsets: Mapping[int, int], tensor_counts: Sequence[int]) -> bytes:
    """The metadata's bytes. `offsets` is by tensor of the main graph, and each subgraph has a count."""
    listed = [offsets.get(index, AT_RUN_TIME) for index in range(sum(tensor_counts))]
    return np.array([FORMAT_VERSION, len(tensor_counts), len(listed), *listed], "<i4").tobytes()


def with_offline_plan(data: bytes, offsets: Mapping[int, int], order: Sequence[int]) -> bytes:
    """`order` lists the main graph's operators. The file must have no appended data, since all its bytes move."""
    check_limit("The size in bytes of a file for TFLite Micro", len(data), GIB)
    copy = bytearray(data)
    with reading("its list of metadata"):
        root = circle.Model.Model.GetRootAs(copy)
        plan = np.frombuffer(plan_content(offsets, _tensor_counts(root)), np.uint8)
        _reorder(root.Subgraphs(0)._tab, OPERATORS, order)
        entries = [root.Metadata(n) for n in range(root.MetadataLength())]
        earlier = _metadata_buffers(root, NAME)
        if len(earlier) == 1 and earlier[0].DataLength() == plan.size:
            earlier[0].DataAsNumpy()[:] = plan
            return bytes(copy)
        return _new_front(root, [entry._tab.Pos for entry in entries if entry.Name() != NAME], plan) + copy


def planned_offsets(data: bytes, subgraph: int = 0) -> dict[int, int]:
    """The offsets that a file gives to one subgraph's tensors. As in the runtime, the last of several plans counts."""
    with reading("its memory plan"):
        root = circle.Model.Model.GetRootAs(data)
        plans, counts = _metadata_buffers(root, NAME), _tensor_counts(root)
        if not plans or not plans[-1].DataLength():
            return {}
        raw = plans[-1].DataAsNumpy()
        listed = np.frombuffer(raw, "<i4", raw.size // 4)[HEADER_WORDS:].tolist()
    if len(listed) != sum(counts):  # the runtime rejects such a plan, so nothing depends on it
        return {}
    own = listed[sum(counts[:subgraph]) : sum(counts[: subgraph + 1])]
    return {index: offset for index, offset in enumerate(own) if offset >= 0}


def names_operators_by_position(data: bytes) -> bool:
    """Whether its metadata would be wrong if the operators changed their order."""
    with reading("its list of metadata"):
        return bool(_metadata_buffers(circle.Model.Model.GetRootAs(data), CONTROL_DEPENDENCIES))


def with_subgraph_last(data: bytes, number: int) -> bytes:
    """A copy in which that graph and the last one have changed places. Calls between graphs are not renumbered."""
    copy = bytearray(data)
    root = circle.Model.Model.GetRootAs(copy)
    order = list(range(root.SubgraphsLength()))
    order[number], order[-1] = order[-1], number
    _reorder(root._tab, SUBGRAPHS, order)
    return bytes(copy)


def has_appended_data(data: bytes) -> bool:
    """Whether some weights or options lie after the FlatBuffer. Their positions 0 and 1 both mean that none do."""
    with reading("its list of buffers"):
        root = circle.Model.Model.GetRootAs(data)
        positions = [root.Buffers(n).Offset() for n in range(root.BuffersLength())]
        for graph in map(root.Subgraphs, range(root.SubgraphsLength())):
            positions += [graph.Operators(n).LargeCustomOptionsOffset() for n in range(graph.OperatorsLength())]
    return max(positions, default=0) > 1


def _tensor_counts(root: Any) -> list[int]:
    return [root.Subgraphs(n).TensorsLength() for n in range(root.SubgraphsLength())]


def _metadata_buffers(root: Any, name: bytes) -> list[Any]:
    entries = map(root.Metadata, range(root.MetadataLength()))
    return [root.Buffers(entry.Buffer()) for entry in entries if entry.Name() == name]


def _slot(table: Any, field: int) -> int:
    """Where a field lies within its table, or 0 if it is absent."""
    return table.Offset(4 + 2 * field)


def _elements(table: Any, field: int) -> range:
    """Where the references of a vector of tables lie."""
    if not (slot := _slot(table, field)):
        return range(0)
    return range(table.Vector(slot), table.Vector(slot) + 4 * table.VectorLen(slot), 4)


def _reorder(table: Any, field: int, order: Sequence[int]) -> None:
    places = _elements(table, field)
    targets = [table.Indirect(place) for place in places]
    for place, number in zip(places, order, strict=True):
        struct.pack_into("<I", table.Bytes, place, targets[number] - place)


def _new_front(root: Any, kept_metadata: list[int], plan: Any) -> bytes:
    """A header and root table. A builder counts back from its end, so what lies after it has negative offsets."""
    old, builder = root._tab, _Builder()
    builder.Prep(KEPT_ALIGNMENT, 0)
    buffers = [-old.Indirect(place) for place in _elements(old, BUFFERS)] or [record("Buffer").Pack(builder)]
    entry = record("Metadata", name=NAME, buffer=len(buffers)).Pack(builder)
    buffers.append(record("Buffer", data=plan).Pack(builder))
    references = {field: -target for field, target in _references(old).items()}
    references[BUFFERS] = builder.vector(buffers)
    references[METADATA] = builder.vector([*(-position for position in kept_metadata), entry])

    builder.StartObject(max(references) + 1)
    builder.PrependUint32Slot(VERSION, root.Version(), 0)
    for field, target in references.items():
        builder.refer(target)
        builder.Slot(field)
    builder.Finish(builder.EndObject(), IDENTIFIERS["tflite"])
    return bytes(builder.Output())


class _Builder(flatbuffers.Builder):
    def refer(self, target: int) -> None:
        self.Prep(4, 0)
        self.PrependUint32(self.Offset() + 4 - target)

    def vector(self, targets: list[int]) -> int:
        self.StartVector(4, len(targets), 4)
        for target in reversed(targets):
            self.refer(target)
        return self.EndVector()


def _references(root: Any) -> dict[int, int]:
    """The position that each field of the root table points to, including fields of newer schemas."""
    vtable = root.Pos - struct.unpack_from("<i", root.Bytes, root.Pos)[0]
    count = (struct.unpack_from("<H", root.Bytes, vtable)[0] - 4) // 2
    places = {field: root.Pos + slot for field in range(VERSION + 1, count) if (slot := _slot(root, field))}
    targets = {field: root.Indirect(place) for field, place in places.items()}
    for field, target in targets.items():
        if target % 4 or not places[field] < target < len(root.Bytes):
            raise ModelError(
                f"Field {field} of the file's root table is damaged or of a kind that Glassrun cannot carry over. "
                "Convert the model again."
            )
    return targets
