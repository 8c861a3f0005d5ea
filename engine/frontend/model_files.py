"""Model files, told apart by their content."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from engine.common import limits
from engine.common.files import opened
from engine.common.limits import check_protobuf_size
from engine.common.text import decode_text
from engine.errors import FileFormatError, ModelError, OptionError
from engine.formats.c_array import unwrapped
from engine.formats.labels import labels_in_archive
from engine.ir import Graph

FLATBUFFER_FORMATS = {b"TFL3": "tflite", b"CIR0": "circle"}
TEXT_BYTES = 1 << 20
START_BYTES = 64
TEXT_LINE = re.compile(
    r"\b(?i:input)[^\S\n]+\w+[^\S\n]*:|^[^\S\n]*((?i:input)[^\S\n]+\w+[^\S\n]+\w+\[|(?i:output)[^\S\n]+\w[\w, ]*\r?$)",
    re.MULTILINE,
)

FROM_PYTORCH = (
    'From PyTorch, run `torch.onnx.export(model, example_inputs, "model.onnx", dynamo=True)` and then '
    "`glassrun plan model.onnx --by module --explain`. For a .pt2 file, `model` is `torch.export.load(path)`, "
    "and `example_inputs` is `()`"
)
# What people open by mistake, by its first bytes.
FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`",
    b"PK\x03\x04": (
        "a zip archive, such as a PyTorch program (.pt2) or checkpoint, or a Keras model. Unpack it, or export it to "
        f"ONNX or TFLite. {FROM_PYTORCH}"
    ),
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"\x80\x02": "a Python pickle, which is never opened here. Export the model to ONNX",
    b"\x89HDF": "an HDF5 file, such as a Keras model. Convert it to TFLite or ONNX",
    b"GGUF": "a GGUF file. Use an ONNX or TFLite export of the model",
    b"\x93NUMPY": "a numpy array, not a model. Give it as an input",
    b"<!DOCTYPE": "a web page, not a model. Download the raw file",
    b"<!doctype": "a web page, not a model. Download the raw file",
    b"<html": "a web page, not a model. Download the raw file",
}


def read_path(path: Path, external: Mapping[str, bytes | memoryview] | None, signature: str | None) -> Graph:
    with opened(path, ModelError) as file:
        start, size = file.read(START_BYTES), file.seek(0, os.SEEK_END)
        _check_start(start, size, path.name)
        file.seek(0)
        data = file.read()
    return read_bytes(data, external, path.absolute(), signature)


def read_bytes(
    data: bytes,
    external: Mapping[str, bytes | memoryview] | None = None,
    path: Path | None = None,
    signature: str | None = None,
) -> Graph:
    """The graph as the file has it, before shapes are inferred."""
    limits.check_limit("The size in bytes of the model", len(data), limits.FILE_BYTES)
    _check_start(data[:START_BYTES], len(data), path.name if path else "The file")
    data = unwrapped(data)
    format = FLATBUFFER_FORMATS.get(data[4:8], "onnx")
    if format == "onnx" and signature is not None:
        raise OptionError("Only TFLite and Circle files have signatures. Open this model without one.")
    if format == "onnx" and (source := text_form(data)):
        from engine.frontend import text

        format, graph = "text", text.parse(source)
    elif format == "onnx":
        from engine.formats import onnx

        graph = onnx.read(data, path, external)
    else:
        from engine.formats import tflite

        graph = tflite.read(data, signature).replace(labels=labels_in_archive(data))
    name = path.stem if path else graph.name
    digest = hashlib.sha256(data).hexdigest()
    return graph.replace(format=format, path=path, digest=digest, file_bytes=len(data), name=name)


def _check_start(start: bytes, size: int, name: str) -> None:
    """Refuse what its first bytes and its size show not to be a model, so that it need not be read whole."""
    if not size:
        raise ModelError(f"{name} is empty. Download or export the model again.")
    if start[4:8] in FLATBUFFER_FORMATS:
        return
    if start[4:8] == b"ORTM":
        raise ModelError(f"{name} is in ONNX Runtime's own .ort format. Use the .onnx file that it was made from.")
    for magic, what in FOREIGN.items():
        if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(magic):
            raise ModelError(f"{name} is {what}.")
    check_protobuf_size(name, size, "Save the model with its weights as external data.")


def text_form(data: bytes) -> str | None:
    """The file's text, if any line looks like our text form. So a typing mistake gets the number of its line."""
    if len(data) > TEXT_BYTES or data.startswith(b"\x08"):  # as an ONNX file does, whatever strings it holds
        return None
    try:
        source = decode_text(data)
    except FileFormatError:
        return None
    return source if TEXT_LINE.search(source) else None
