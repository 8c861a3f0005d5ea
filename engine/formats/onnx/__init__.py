"""ONNX files, as exporters write them."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from engine.errors import LimitError, ModelError
from engine.formats.labels import labels_in_metadata
from engine.formats.onnx.reader import Context, GraphReader, qualified, read_opsets
from engine.formats.onnx.tensors import Buffer, TensorReader, text
from engine.formats.onnx.wire import without_weights
from engine.ir import Graph
from engine.ops.onnx_schema import NEWEST


def read(data: bytes, path: Path | None = None, external: Mapping[str, Buffer] | None = None) -> Graph:
    """External weights are looked for in `external`, by file name, and then beside `path`."""
    structure, weights = without_weights(data)
    model = _parse(structure)
    tensors = TensorReader(path, external, weights)
    # The first version of the format had no opsets.
    opsets = {"": 1 if 0 < model.ir_version < 3 else NEWEST} | read_opsets(model.opset_import)
    functions = {(qualified(each.domain, each.name), each.overload): each for each in model.functions}
    reader = GraphReader()
    reader.read(model.graph, Context(tensors, opsets, functions))
    reader.outputs = list(dict.fromkeys(reader.outputs))

    notes = []
    if opsets[""] > NEWEST:
        notes.append(
            f"The model uses opset {opsets['']}. It is read as opset {NEWEST}, the newest that onnx knows here."
        )
    if tensors.missing:
        notes.append(_missing_weights(tensors.missing))
    labels = labels_in_metadata({text(entry.key): text(entry.value) for entry in model.metadata_props})
    return reader.finish(text(model.graph.name) or "graph", notes=tuple(notes), labels=labels)


def _parse(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if data.startswith(b"\x08"):  # the field that every exporter writes first
            _require_room(len(data))
            raise ModelError("This ONNX file is truncated or damaged. Download or export it again.") from error
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise ModelError(
            "This is not an ONNX, TFLite or Circle model, or it is cut off before its graph. "
            "Export the model in one of those formats."
        )
    if not model.opset_import and model.ir_version >= 3:
        raise ModelError("This ONNX file names no opset, so it is probably truncated. Download or export it again.")
    if not model.graph.output:
        raise ModelError("This ONNX model has no outputs, so it computes nothing. Export it again.")
    return model


def _require_room(size: int) -> None:
    """Protobuf reports a lack of memory as a damaged message, so we ask for what parsing takes ourselves."""
    try:
        bytes(2 * size)
    except MemoryError:
        raise LimitError(
            f"Parsing this ONNX file of {size:,} bytes needs more memory than this process can get. "
            "Save the model with its weights as external data, or use a larger machine."
        ) from None


def _missing_weights(files: list[str]) -> str:
    listed = ", ".join(map(repr, files[:3])) + (f" and {len(files) - 3} more" if len(files) > 3 else "")
    return (
        f"Weights are missing: the model keeps them in {listed}. It can be planned, but not run. "
        "Put them beside the model, or upload them with it."
    )
