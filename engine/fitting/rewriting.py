"""`engine.rewrite`: applies the rewrites that the user asks for, and compares the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine.backends import BackendChoice
from engine.backends.micro.needs import depends_on_plan
from engine.common.files import FilePath, read_file, require_writable, write_file
from engine.diffing.outputs import NUMPY, Agreement, Runtime, compare_outputs, micro_runtime
from engine.errors import ModelError, OptionError, RunError
from engine.fitting.adapting import Adaptation, adapt
from engine.fitting.arranging import arranged
from engine.fitting.verdict import NEEDS_ITS_PLAN, computed
from engine.formats.c_array import unwrapped
from engine.formats.tflite.editing import Change, EditableModel, open_model
from engine.formats.tflite.parse import parse
from engine.formats.tflite.writer import write
from engine.rewrites import boundary
from engine.rewrites import strip as stripping

NO_FLOAT_PORTS = "No input starts with a QUANTIZE from float and no output ends with a DEQUANTIZE, so their types stay."


@dataclass(frozen=True)
class Rewritten:
    data: bytes = field(repr=False)
    changes: tuple[Change, ...]
    comparison: Agreement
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
        with_floats = edited
        edited = boundary.integer_io(with_floats)
        if edited is with_floats:
            notes.append(NO_FLOAT_PORTS)
    adaptation = None
    if backend is not None:
        edited, adaptation = adapt(data, edited, backend)
    if strip:
        edited = stripping.strip(edited)
    copy, changes = write(edited) if edited.changes else data, edited.changes
    if original.offsets and not edited.offsets:
        if depends_on_plan([edited, *parse(copy).subgraphs[1:]], original.offsets):
            raise ModelError(f"The model cannot be changed. {NEEDS_ITS_PLAN} Rewrite the model that it was made from.")
        replanned = arranged(computed(copy), may_reorder=False)
        copy, changes = replanned.verdict.data, changes + replanned.changes
        if replanned.withheld:
            notes.append(f"The file's memory plan was for the original graph, so it is gone. {replanned.withheld}")
    exact = adaptation is None or not adaptation.after.inexact
    comparison = checked(data, copy, (NUMPY, micro_runtime()), edited, exact=exact)
    if output is not None:
        write_file(output, copy)
    return Rewritten(copy, changes, comparison, tuple(notes), adaptation)


def checked(
    original: bytes,
    copy: bytes,
    runtimes: Iterable[Runtime | None],
    edited: EditableModel | None = None,
    inner: Sequence[int] = (),
    exact: bool = True,
) -> Agreement:
    """Compares the files in the first runtime that can run the original. Raises RunError if the copy is wrong."""
    for runtime in filter(None, runtimes):
        agreement = compare_outputs(original, copy, runtime, edited, inner)
        if agreement.identical is None:
            continue
        if agreement.failure or (exact and not agreement.within_rounding):
            raise RunError(f"No copy was written. {agreement} Use the model as it is, and please report this.")
        break
    return agreement


def read_model(model: FilePath | bytes, output: FilePath | None = None) -> bytes:
    """The model's bytes. Raises at once if `output` cannot be written, or is the model's own file."""
    if not isinstance(model, bytes | str | Path):
        raise OptionError(f"A model is the path or the bytes of a .tflite file, not a {type(model).__name__}.")
    if output is not None:
        require_writable(output, [] if isinstance(model, bytes) else [model])
    return unwrapped(read_file(model, ModelError))
