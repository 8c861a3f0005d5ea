"""`engine.fit`: whether a model fits a board in TFLite Micro, and a copy that does."""

import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from engine.backends.micro.boards import Board, board_named
from engine.backends.micro.footprint import FLOOR, room_note, split_note
from engine.backends.micro.targets import ANY_CPU, CORES, target_of
from engine.common.files import FilePath, write_file
from engine.common.progress import Progress, portion, silent
from engine.common.quantities import counted, duration
from engine.common.text import parse_size
from engine.diffing.outputs import NUMPY, RUNS, Agreement, micro_runtime
from engine.errors import ModelError, OptionError, RunError
from engine.fitting.arranging import arranged
from engine.fitting.floor import floor_of
from engine.fitting.header import c_header
from engine.fitting.rewriting import checked, read_model, rewrite
from engine.fitting.shrinking import Copy, Point, extra_compute, joined_tensors, shrink
from engine.fitting.verdict import Verdict, computed, tried
from engine.formats.tflite.editing import Change, EditableModel, open_model

UNCHANGED = "The copy is identical to the original."
NOT_ALL_OF_IT = (
    "RAM counts the arena alone, and flash the model alone. With a named core, flash counts the runtime too."
)
LEAVE_ROOM = "RAM counts the arena alone. Leave room for your own code and data, and 1.5 KiB of stack for Invoke."
NO_PRESERVING = "A file with a memory plan cannot be run with kPreserveAllTensors."
COPYING = "Extra compute counts arithmetic. The added SLICE, PAD and CONCATENATION operations also take time to copy."


@dataclass(frozen=True, kw_only=True)
class Fit(Verdict):
    """The verdict on the copy if there is one, and otherwise on the file as it is."""

    board: Board
    original: Verdict | None = field(default=None, repr=False)  # None if there is no copy
    rewrites: tuple[Change, ...] = ()
    extra_compute: float = 0.0  # 0.1 is a tenth more arithmetic
    comparison: Agreement | None = None
    curve: tuple[Point, ...] = field(default=(), repr=False)  # empty if no search was needed

    @property
    def fits(self) -> bool:
        return not self.failure and not any(self.excess(self.board))

    @property
    def mhz(self) -> int | None:
        """The board's clock, or else a usual one for the core."""
        return self.board.mhz or (CORES[self.cpu].mhz if self.cpu in CORES else None)

    @property
    def floor_us(self) -> float | None:
        """The time of a run at one cycle for each instruction."""
        return None if (count := self.instructions) is None or self.mhz is None else count / self.mhz

    @property
    def basis(self) -> str:
        """Which target the arena is for, and where the figure comes from."""
        text = f"The arena is for {self.footprint.target}, and is {self.arena_source}."
        if self.target.cpu == ANY_CPU:
            return f"{text} No core was named, so it is the largest that any Cortex-M or the host needs."
        return text

    @property
    def timing(self) -> str:
        if self.failure or self.floor_us is None:
            return ""
        return (
            f"A run is about {self.instructions:,} instructions: at least {duration(self.floor_us)} at {self.mhz} MHz."
        )

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notes on the file, then those on the board."""
        notes = list(self.notes)
        if self.board.splits(self.footprint.size):
            notes.append(split_note(self.footprint.size))
        if self.board.name:
            notes.append(room_note(self.board))
        else:
            notes.append(LEAVE_ROOM if self.code_bytes else NOT_ALL_OF_IT)
        if self.cpu in CORES and not self.failure:
            notes.append(FLOOR)
        return tuple(notes)

    @property
    def floor(self) -> str:
        """What keeps the arena from being smaller, if a search has ended at its smallest."""
        too_large = self.board.ram is None or self.excess(self.board)[0]
        return floor_of(self) if self.curve and too_large else ""

    @property
    def summary(self) -> str:
        subject = "The copy" if self.rewrites else "The model"
        if self.failure:
            return f"TFLite Micro cannot run the model: {self.failure}."
        ram, flash = self.board.ram_needed(self.footprint.size), self.flash_bytes + self.code_bytes
        needs = ("RAM", ram, self.board.ram), ("flash", flash, self.board.flash)
        limited = [(what, limit - nbytes, limit) for what, nbytes, limit in needs if limit is not None]
        if not limited:
            return f"{subject} needs an arena of {self.arena_bytes:,} bytes, and {flash:,} bytes of flash."
        if self.fits:
            spare = (f"{left:,} of {limit:,} bytes of {what}" for what, left, limit in limited)
            return f"{subject} fits, and leaves {' and '.join(spare)}."
        over = (f"{counted(-left, 'byte')} more than {limit:,} of {what}" for what, left, limit in limited if left < 0)
        return f"{subject} does not fit: it needs {' and '.join(over)}."

    def header(self, name: str = "model") -> str:
        return c_header(self, name)

    def to_dict(self) -> dict[str, Any]:
        sizes = "arena_bytes arena_source head_bytes tail_bytes scratch_bytes planning_bytes flash_bytes weight_bytes"
        size = self.footprint.size
        return {
            "fits": self.fits,
            "cpu": self.cpu,
            "kernels": self.footprint.target.kernels,
            "board": self.board.name or None,
            **{name: getattr(self, name) for name in sizes.split()},
            "code_bytes": self.code_bytes,
            "two_arenas": [size.first, size.second] if self.board.splits(size) else None,
            "instructions": self.instructions,
            "mhz": self.mhz,
            "floor_us": self.floor_us,
            "operators": list(self.operators),
            "missing_kernels": list(self.missing_kernels),
            "failure": self.failure or None,
            "extra_compute": self.extra_compute,
            "rewrites": [asdict(change) for change in self.rewrites],
            "original_arena_bytes": self.original and self.original.arena_bytes,
            "outputs_identical": self.comparison and self.comparison.identical,
            "floor": self.floor or None,
            "notes": list(self.remarks),
        }


def fit(
    model: FilePath | bytes,
    ram: int | str | None = None,
    flash: int | str | None = None,
    output: FilePath | None = None,
    *,
    cpu: str | None = None,
    kernels: str | None = None,
    board: str | None = None,
    max_extra_compute: float = 0.15,
    integer_io: bool = False,
    strip: bool = False,
    search: bool = False,
    progress: Progress = silent,
) -> Fit:
    """The verdict on a TFLite file. With `output` or `search`, on the best copy of it. See docs/fit.md."""
    limits = _limits(board, cpu, _size(ram, "ram"), _size(flash, "flash"))
    target = target_of(limits.cpu, kernels)
    search = search or output is not None
    if not isinstance(max_extra_compute, Real) or not 0 <= max_extra_compute < math.inf:
        raise OptionError(f"The most extra compute is {max_extra_compute!r}. Give a fraction, such as 0.15 for 15%.")
    if (integer_io or strip) and not search:
        raise OptionError("--integer-io and --strip change the model, so they need --output.")
    data = read_model(model, output)
    progress(0, "Trying the model")
    verdict = tried(computed(data, target), RUNS if search else 1)
    result = Fit(**vars(verdict), board=limits)
    if search and result.failure:
        return _noted(result, "No copy was made, because no rewrite for memory would let TFLite Micro run it.")
    if search:
        result = _best_copy(replace(result, original=verdict), max_extra_compute, integer_io, strip, progress)
    if output is not None:
        write_file(output, result.data)
    return result


def _best_copy(start: Fit, max_extra_compute: float, integer_io: bool, strip: bool, progress: Progress) -> Fit:
    notes: list[str] = []
    if integer_io or strip:  # the search starts from what the user asked for
        asked = rewrite(start.data, integer_io=integer_io, strip=strip)
        start = _continued(start, tried(computed(asked.data, start.target), RUNS), asked.changes, asked.comparison)
        notes += asked.notes
    result = _shrunk(start, max_extra_compute, strip, progress)
    if not result.rewrites:
        notes.append(UNCHANGED)
    if any(change.name == "fix-shapes" for change in result.rewrites):
        notes.append("The copy's input shapes are fixed. For another size, convert the model at that size first.")
    if result.has_plan:
        notes.append(NO_PRESERVING)
    if any(change.name in ("tile", "split-channels") for change in result.rewrites):
        notes.append(COPYING)
    return _noted(result, *notes)


def _shrunk(start: Fit, max_extra_compute: float, stripped: bool, progress: Progress) -> Fit:
    if start.unplannable:
        return _noted(start, f"The arena was left as it is. {start.unplannable}")
    try:
        model = _as_prepared(start, stripped)
    except ModelError as error:
        return _noted(_only_arranged(start), f"Only the order and the memory plan could be changed. {error}")
    unchanged = Copy(model, start.data, start.board.ram_needed(start.footprint.size))
    copy, curve = shrink(unchanged, start, start.board, max_extra_compute, portion(progress, 0.05, 0.9))
    result = replace(start, curve=tuple(curve), extra_compute=extra_compute(model, copy.model))
    if copy.data == start.data:
        return result
    progress(0.9, "Comparing the outputs")
    # A classifier's output can hide a fault, so the tensors in which the parts are joined are compared too.
    joins = joined_tensors(model, copy.model)
    agreement = checked(start.data, copy.data, (micro_runtime(), NUMPY), copy.model, joins)
    return _continued(result, tried(computed(copy.data, start.target), RUNS), copy.model.changes, agreement)


def _only_arranged(start: Fit) -> Fit:
    """For a file that the writer could not keep whole."""
    copy = arranged(start, may_reorder=True)
    if copy.verdict.head_bytes >= start.head_bytes:
        return start
    agreement = copy.agreement or checked(start.data, copy.verdict.data, [NUMPY])
    return _continued(start, copy.verdict, copy.changes, agreement)


def _continued(so_far: Fit, verdict: Verdict, changes: tuple[Change, ...], agreement: Agreement) -> Fit:
    """The result after more changes, with the verdict on the file that they give."""
    if verdict.failure:
        raise RunError(f"TFLite Micro cannot run the rewritten copy: {verdict.failure}. Use the model as it is.")
    if changes and agreement.identical is None:
        raise RunError(f"No copy was written, because it could not be checked. {agreement} Use the model as it is.")
    return replace(so_far, **vars(verdict), rewrites=so_far.rewrites + changes, comparison=agreement)


def _as_prepared(verdict: Verdict, stripped: bool) -> EditableModel:
    """With the shapes that the runtime's kernels will give their outputs."""
    model = open_model(verdict.data)
    pairs = zip(model.tensors, verdict.graph.tensors, strict=True)
    tensors = [replace(tensor, shape=prepared.shape) for tensor, prepared in pairs]
    return replace(model, tensors=tensors, stripped=stripped)


def _noted(result: Fit, *notes: str) -> Fit:
    return replace(result, notes=(*notes, *result.notes))


def _limits(name: str | None, cpu: str | None, ram: int | None, flash: int | None) -> Board:
    """A size that is given takes the place of the named board's."""
    if name is None:
        return Board(ram, flash, cpu=cpu)
    board = board_named(name)
    if cpu is not None and target_of(cpu).cpu != board.cpu:
        raise OptionError(f"The {board.name} has a {board.cpu}, not a {cpu}. Drop --cpu or --board.")
    return replace(board, ram=ram or board.ram, flash=flash or board.flash)


def _size(given: int | str | None, option: str) -> int | None:
    return None if given is None else parse_size(str(given), f"--{option}")
