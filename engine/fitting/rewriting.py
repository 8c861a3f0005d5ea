"""`engine.rewrite`: applies the rewrites that the user asks for, and compares the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine.backends import BackendChoice
from engine.common.files import FilePath, require_writable, write_file
from engine.errors import ModelError, OptionError
from engine.fitting.adapting import Adaptation, adapt
from engine.fitting.comparing import Comparison, compare_on_numpy
from engine.formats.files import opened
from engine.formats.tflite.editing import Change, EditableModel, open_model
from engine.formats.tflite.writer import write
from engine.rewrites import boundary
from engine.rewrites import strip as stripping

NO_FLOAT_PORTS = "No input starts with a QUANTIZE from float and no output ends with a DEQUANTIZE, so their types stay."
STALE_METADATA = "The file's TFLITE_METADATA was kept as it was, so it describes the original's inputs and outputs."
PLAN_DROPPED = "The file's memory plan was for the original graph, so it is gone. `glassrun fit --output` makes one."


@dataclass(frozen=True)
class Rewritten:
    data: bytes = field(repr=False)
    changes: tuple[Change, ...]
    comparison: Comparison
    notes: tuple[str, ...] = ()
    adaptation: Adaptation | None = None  # if it was rewritten for a backend


def rewrite(
    model: FilePath | bytes,
    output: FilePath | None = None,
    *,
    cut: Sequence[str | int] = (),
    integer_io: bool = False,
    strip: bool = False,
    backend: BackendChoice | None = None,
) -> Rewritten:
    """A changed copy of a TFLite model, which is also written to `output` if that is given. See docs/fit.md."""
    data = read_model(model, output)
    original = edited = open_model(data)
    notes = []
    if cut:
        edited = boundary.cut(edited, [cut] if isinstance(cut, str) else cut)
    if integer_io:
        edited, before = boundary.integer_io(edited), edited
        notes += [NO_FLOAT_PORTS] * (edited is before)
    adaptation = None
    if backend is not None:
        edited, adaptation = adapt(data, edited, backend)
    if strip:
        edited = stripping.strip(edited)
    copy = write(edited) if edited.changes else data
    notes += side_effects(original, edited)
    result = Rewritten(copy, edited.changes, compare_on_numpy(data, edited, copy), tuple(notes), adaptation)
    if output is not None:
        write_file(output, copy)
    return result


def side_effects(original: EditableModel, edited: EditableModel) -> list[str]:
    """Notes on what the file holds, or held, about the graph as it was."""
    described = any(entry.name == b"TFLITE_METADATA" for entry in original.file.root.metadata or ())
    new_ports = (original.inputs, original.outputs) != (edited.inputs, edited.outputs)
    return [STALE_METADATA] * (described and new_ports) + [PLAN_DROPPED] * bool(original.offsets and not edited.offsets)


def read_model(model: FilePath | bytes, output: FilePath | None) -> bytes:
    """The model's bytes. Raises at once if `output` cannot be written, or is the model's own file."""
    if not isinstance(model, bytes | str | Path):
        raise OptionError(f"A model is the path or the bytes of a .tflite file, not a {type(model).__name__}.")
    if output is not None:
        require_writable(output, [] if isinstance(model, bytes) else [model])
    if isinstance(model, bytes):
        return model
    with opened(Path(model).expanduser(), ModelError) as file:
        return file.read()
