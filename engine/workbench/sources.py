"""Where the app's model comes from: an example, uploaded files or a path."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from engine.common.text import read_file
from engine.errors import ModelError
from engine.examples import EXAMPLES, example
from engine.frontend.loading import load
from engine.ir import Graph

MODEL_SUFFIXES = (".onnx", ".tflite", ".circle")
# These examples demonstrate fallbacks, which need a described chip.
SUGGESTED_BACKENDS = {"mobilenet_int8": ("numpy", "npu"), "reflect_padding": ("numpy", "gpu")}
UNFUSED = ("diamond",)  # fusion would reduce it to a single box


@dataclass(frozen=True)
class ModelSource:
    graph: Graph
    example: str | None = None
    tflite: bytes | None = None  # the file, for the export that writes a copy of it


def from_example(name: str) -> ModelSource:
    graph, file = example(name), EXAMPLES[name].file
    return ModelSource(graph, name, file() if file else None)


def from_path(path: str) -> ModelSource:
    graph = load(Path(path.strip().strip("\"'")))  # a path copied from a file manager comes in quotes
    return ModelSource(graph, tflite=read_file(graph.path) if graph.path and graph.format == "tflite" else None)


def from_uploads(files: Mapping[str, bytes]) -> ModelSource:
    """One of the files is the model; the others hold its external weights."""
    named = [name for name in files if name.lower().endswith(MODEL_SUFFIXES)]
    if len(named) > 1:
        raise ModelError(f"{named[0]} and {named[1]} are both models. Upload one, with any files of its weights.")
    errors = []
    for name in named or sorted(files, key=lambda name: len(files[name])):
        try:
            graph = load(files[name], external={other: data for other, data in files.items() if other != name})
        except ModelError as error:
            errors.append(ModelError(f"{name} cannot be opened. {error}"))
        else:
            tflite = files[name] if graph.format == "tflite" else None
            return ModelSource(graph.replace(name=PurePath(name).stem), tflite=tflite)
    raise errors[0]
