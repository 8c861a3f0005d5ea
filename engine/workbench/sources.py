"""Where a model comes from: an example, a text graph, uploaded files or a path."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from threading import Lock
from weakref import WeakValueDictionary

from msgspec import Struct, structs

from engine.common.text import decode_text
from engine.decoding.graphs import why_no_decoder
from engine.decoding.text import TEXT_FILES, TOKENIZER
from engine.errors import ModelError
from engine.examples import EXAMPLES, example
from engine.formats.tflite.parse import parse as parse_flatbuffer
from engine.frontend.loading import load
from engine.frontend.model_files import text_form
from engine.frontend.text import parse
from engine.ir import Graph
from engine.workbench.uploads import File, MissingFileError

MODEL_SUFFIXES = (".onnx", ".tflite", ".circle")
REWRITTEN = "-rewritten"  # ends the name of a changed copy


class ModelSource(Struct, frozen=True, omit_defaults=True):
    """It has one of `example`, `text`, `files` and `path`. With none, it is the model that the app was started with."""

    name: str = ""
    example: str | None = None
    text: str | None = None
    files: tuple[File, ...] = ()  # the model, and any files of its weights
    path: str | None = None
    modified: int | None = None  # when the path's file was written, so that a newer one is read again
    signature: str | None = None

    @property
    def title(self) -> str:
        return EXAMPLES[self.example].title if self.example in EXAMPLES and self.example else self.name

    @property
    def stem(self) -> str:
        """The name that its graph has."""
        return self.example or PurePath(self.name).stem

    def found_in(self, other: "ModelSource") -> "ModelSource | None":
        """The same model as `other` has it, if it does. Files are known by their content, and a path by its name."""
        theirs = {file.digest: file for file in other.files}
        if self.files and self.files[0].digest in theirs:
            files = [structs.replace(theirs.get(file.digest, file), name=file.name) for file in self.files]
            return structs.replace(self, files=tuple(files))
        if self.example is None and self.text is None and not self.files and self.name == other.name:
            return structs.replace(other, signature=self.signature)
        return None


@dataclass(frozen=True)
class LoadedModel:
    graph: Graph
    example: str | None = None
    tflite: bytes | None = None  # the file, for the exports that write a copy of it
    signatures: tuple[str, ...] = ()  # the entry points of a TFLite file, with that of its first graph first
    settings: Mapping[str, bytes] = field(default_factory=dict)  # a language model's uploaded JSON files, by name

    @cached_property
    def no_decoder(self) -> str | None:
        """Why it is not a language model that Glassrun can drive."""
        return why_no_decoder(self.graph)


# Everyone who has an example open shares one copy of its weights.
_examples: WeakValueDictionary[str, LoadedModel] = WeakValueDictionary()
_building: defaultdict[str, Lock] = defaultdict(Lock)


def from_path(path: str) -> ModelSource:
    file = Path(os.path.expanduser(path.strip().strip("\"'"))).absolute()  # a file manager copies a path in quotes
    return ModelSource(file.name, path=str(file), modified=file.stat().st_mtime_ns if os.path.isfile(file) else None)


def from_uploads(files: Mapping[str, bytes], upload: Callable[[str, bytes], File]) -> ModelSource:
    """One of the files is the model; the others hold its external weights. A text graph is kept as its text."""
    named = [name for name in files if name.lower().endswith(MODEL_SUFFIXES)]
    if len(named) > 1:
        raise ModelError(f"{named[0]} and {named[1]} are both models. Upload one, with any files of its weights.")
    names = sorted(files, key=lambda name: (name not in named, len(files[name])))
    if len(files) == 1 and (text := text_form(files[names[0]])):
        return ModelSource(names[0], text=text)
    return ModelSource(names[0], files=tuple(upload(name, files[name]) for name in names))


def load_model(source: ModelSource, paths: bool = False) -> LoadedModel:
    """A source's path is read only with `paths`."""
    if source.example is not None:
        return _example(source.example)
    try:
        if source.text is not None:
            graph = load(source.text.encode()) if text_form(source.text.encode()) else parse(source.text)
            return LoadedModel(graph.replace(name=PurePath(source.name).stem))
        if source.files:
            return _uploaded(source)
    except ModelError as error:
        raise ModelError(f"{source.name} cannot be opened. {error}") from error
    started_with = os.environ.get("GLASSRUN_MODEL", "")
    path = source.path if paths and source.path else started_with
    if not path or PurePath(path).name != source.name or (source.path and not paths):
        raise MissingFileError(f"{source.name} is not on this server.")
    return _with_file(load(Path(path), signature=source.signature))


def _example(name: str) -> LoadedModel:
    if name not in EXAMPLES:
        example(name)  # raises, with the names that there are
    with _building[name]:
        if (loaded := _examples.get(name)) is None:
            file = EXAMPLES[name].file
            loaded = _examples[name] = LoadedModel(example(name), name, file() if file else None)
    return loaded


def _uploaded(source: ModelSource) -> LoadedModel:
    """If no name tells which file is the model, each is tried, the smallest first."""
    files, errors = {file.name: file.read() for file in source.files}, []
    for name in [source.name] if source.name.lower().endswith(MODEL_SUFFIXES) and source.name in files else files:
        weights = {other: data for other, data in files.items() if other != name}
        try:
            graph = load(files[name], external=weights, signature=source.signature)
        except ModelError as error:
            errors.append(error)
        else:
            tokenizer = decode_text(files[TOKENIZER]) if TOKENIZER in files else None
            loaded = _with_file(graph.replace(name=PurePath(name).stem, tokenizer=tokenizer))
            return replace(loaded, settings={other: files[other] for other in TEXT_FILES if other in files})
    raise errors[0]


def _with_file(graph: Graph) -> LoadedModel:
    if (data := graph.file) is None:
        return LoadedModel(graph)
    signatures = sorted(parse_flatbuffer(data).signatures, key=lambda signature: signature.subgraph)
    return LoadedModel(graph, None, data if graph.format == "tflite" else None, tuple(s.name for s in signatures))
