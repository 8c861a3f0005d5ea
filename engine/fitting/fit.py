"""`engine.fit`: whether a model fits a board in TFLite Micro, and a copy that does."""

import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from engine.backends.micro.boards import Board
from engine.common.files import FilePath, write_file
from engine.common.progress import Progress, portion, silent
from engine.common.quantities import counted
from engine.common.text import parse_size
from engine.errors import ModelError, OptionError
from engine.fitting.comparing import RUNS, Comparison, compare_on_numpy
from engine.fitting.floor import floor_of
from engine.fitting.header import c_header
from engine.fitting.rewriting import NO_FLOAT_PORTS, read_model, side_effects
from engine.fitting.shrinking import Copy, Point, check_outputs, extra_compute, require_plannable, shrink
from engine.fitting.verdict import Verdict, judge
from engine.formats.tflite.editing import Change, EditableModel, open_model
from engine.formats.tflite.writer import write
from engine.rewrites import boundary
from engine.rewrites import strip as stripping

UNCHANGED = "The copy is identical to the original."
NO_PRESERVING = "A file with a memory plan cannot be run with kPreserveAllTensors."
COPYING = "Extra compute counts arithmetic. The added SLICE, PAD and CONCATENATION operations also take time to copy."


@dataclass(frozen=True, kw_only=True)
class Fit(Verdict):
    """The verdict on the copy if there is one, and otherwise on the file as it is."""

    board: Board
    data: bytes = field(repr=False)  # the file that the verdict is about
    original: Verdict | None = field(default=None, repr=False)  # None if there is no copy
    rewrites: tuple[Change, ...] = ()
    extra_compute: float = 0.0  # 0.1 is a tenth more arithmetic
    comparison: Comparison | None = None
    curve: tuple[Point, ...] = field(default=(), repr=False)  # empty if no search was needed

    @property
    def fits(self) -> bool:
        return not self.failure and self.board.holds(self.arena_bytes, self.flash_bytes)

    @property
    def floor(self) -> str:
        """What keeps the arena from being smaller, if a search has ended at its smallest."""
        too_large = self.board.ram is None or self.arena_bytes > self.board.ram
        return floor_of(self) if self.curve and too_large else ""

    @property
    def summary(self) -> str:
        subject = "The copy" if self.original else "The model"
        if self.failure:
            return f"TFLite Micro cannot run the model: {self.failure}."
        needs = ("RAM", self.arena_bytes, self.board.ram), ("flash", self.flash_bytes, self.board.flash)
        limited = [(what, limit - nbytes, limit) for what, nbytes, limit in needs if limit is not None]
        if not limited:
            return f"{subject} needs an arena of {self.arena_bytes:,} bytes, and {self.flash_bytes:,} bytes of flash."
        if self.fits:
            spare = (f"{left:,} of {limit:,} bytes of {what}" for what, left, limit in limited)
            return f"{subject} fits, and leaves {' and '.join(spare)}."
        over = (f"{counted(-left, 'byte')} more than {limit:,} of {what}" for what, left, limit in limited if left < 0)
        return f"{subject} does not fit: it needs {' and '.join(over)}."

    def header(self, name: str = "model") -> str:
        return c_header(self.data, self, name)

    def to_dict(self) -> dict[str, Any]:
        sizes = "arena_bytes arena_source head_bytes tail_bytes scratch_bytes planning_bytes flash_bytes weight_bytes"
        return {
            "fits": self.fits,
            **{name: getattr(self, name) for name in sizes.split()},
            "operators": list(self.operators),
            "missing_kernels": list(self.missing_kernels),
            "failure": self.failure or None,
            "extra_compute": self.extra_compute,
            "rewrites": [asdict(change) for change in self.rewrites],
            "original_arena_bytes": self.original and self.original.arena_bytes,
            "outputs_identical": self.comparison and self.comparison.identical,
            "floor": self.floor or None,
            "notes": list(self.notes),
        }


def fit(
    model: FilePath | bytes,
    ram: int | str | None = None,
    flash: int | str | None = None,
    output: FilePath | None = None,
    *,
    max_extra_compute: float = 0.15,
    integer_io: bool = False,
    strip: bool = False,
    search: bool = False,
    progress: Progress = silent,
) -> Fit:
    """The verdict on a TFLite file. With `output` or `search`, on the best copy of it. See docs/fit.md."""
    board = Board(_size(ram, "ram"), _size(flash, "flash"))
    search = search or output is not None
    if not isinstance(max_extra_compute, Real) or not 0 <= max_extra_compute < math.inf:
        raise OptionError(f"The most extra compute is {max_extra_compute!r}. Give a fraction, such as 0.15 for 15%.")
    if (integer_io or strip) and not search:
        raise OptionError("--integer-io and --strip change the model, so they need --output.")
    data = read_model(model, output)
    progress(0, "Trying the model")
    verdict = judge(data, RUNS if search else 1)
    result = Fit(**vars(verdict), board=board, data=data)
    if search and result.failure:
        return _noted(result, "No copy was made, because no rewrite for memory would let TFLite Micro run it.")
    if search:
        result = _best_copy(result, verdict, max_extra_compute, integer_io, strip, progress)
    if output is not None:
        write_file(output, result.data)
    return result


def _best_copy(
    given: Fit, verdict: Verdict, max_extra_compute: float, integer_io: bool, strip: bool, progress: Progress
) -> Fit:
    try:
        original = open_model(given.data)
    except ModelError as error:
        return _noted(replace(given, original=given), f"{UNCHANGED} {error}")
    model, data, notes = original, given.data, list[str]()
    if integer_io:
        model = boundary.integer_io(model)
        notes += [NO_FLOAT_PORTS] * (model is original) + side_effects(original, model)
    if strip:
        model = stripping.strip(model)
    asked, asked_comparison = model.changes, None
    if asked:  # what the user asked for is the start, which the copy is held to
        data = write(model)
        asked_comparison, verdict = compare_on_numpy(given.data, model, data), judge(data, RUNS)
    start = copy = Copy(_as_prepared(data, verdict, strip), data, verdict.arena_bytes)
    curve: list[Point] = []
    try:
        require_plannable(data, verdict)
    except ModelError as error:
        notes.append(f"The arena was left as it is. {error}")
    else:
        copy, curve = shrink(start, verdict, given.board, max_extra_compute, portion(progress, 0.05, 0.9))

    progress(0.9, "Comparing the outputs")
    after, comparison = verdict, asked_comparison
    if copy.data != start.data:
        after = judge(copy.data, RUNS)
        comparison = check_outputs(start, verdict, copy, after)
        if asked_comparison and not asked_comparison.identical:
            notes.append(f"Before the search, with the changes that you asked for: {asked_comparison}")
    rewrites = asked + copy.model.changes
    notes += [UNCHANGED] * (not rewrites) + [NO_PRESERVING] * bool(copy.model.offsets)
    notes += [COPYING] * any(change.name in ("tile", "split-channels") for change in rewrites)
    result = Fit(
        **vars(after),
        board=given.board,
        data=copy.data,
        original=given,
        rewrites=rewrites,
        extra_compute=extra_compute(start.model, copy.model),
        comparison=comparison,
        curve=tuple(curve),
    )
    return _noted(result, *notes)


def _as_prepared(data: bytes, verdict: Verdict, stripped: bool) -> EditableModel:
    """With the shapes that the runtime's kernels will give their outputs."""
    model = open_model(data)
    pairs = zip(model.tensors, verdict.graph.tensors, strict=True)
    tensors = [replace(tensor, shape=prepared.shape) for tensor, prepared in pairs]
    return replace(model, tensors=tensors, stripped=stripped)


def _noted(result: Fit, *notes: str) -> Fit:
    return replace(result, notes=(*notes, *result.notes))


def _size(given: int | str | None, option: str) -> int | None:
    return None if given is None else parse_size(str(given), f"--{option}")
