"""`engine.fit`: whether a model fits a board in TFLite Micro, and a copy that does."""

import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from engine.backends.micro.boards import Board, board_named
from engine.backends.micro.footprint import FLOOR, room_note, split_note
from engine.backends.micro.needs import depends_on_plan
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
from engine.fitting.mending import mended
from engine.fitting.rewriting import checked, read_model, rewrite
from engine.fitting.shrinking import Copy, Point, Shrinker, extra_compute, joined_tensors
from engine.fitting.verdict import NEEDS_ITS_PLAN, Verdict, computed, tried
from engine.formats.tflite.editing import Change, EditableModel, open_model
from engine.formats.tflite.writer import write
from engine.reasons.wording import listed

UNCHANGED = "The copy is identical to the original."
NOT_ALL_OF_IT = (
    "RAM counts the arena alone, and flash the model alone. With a named core, flash counts the runtime too."
)
LEAVE_ROOM = "RAM counts the arena alone. Leave room for your own code and data, and 1.5 KiB of stack for Invoke."
NO_PRESERVING = "A file with a memory plan cannot be run with kPreserveAllTensors."
FIXED_SHAPES = "The copy's input shapes are fixed. For another size, convert the model at that size first."


@dataclass(frozen=True, kw_only=True)
class Fit(Verdict):
    """The verdict on the copy if there is one, and otherwise on the file as it is."""

    board: Board
    original: Verdict | None = field(default=None, repr=False)  # None if there is no copy
    rewrites: tuple[Change, ...] = ()
    extra_compute: float = 0.0  # 0.1 is a tenth more arithmetic
    extra_instructions: float = 0.0  # likewise, with the slices and joins, on `priced_on`
    comparison: Agreement | None = None
    offers: tuple[Change, ...] = ()  # what would let TFLite Micro run the model, and was not done
    offers_are_exact: bool = False  # whether they would leave the outputs and the caller's code as they are
    curve: tuple[Point, ...] = field(default=(), repr=False)  # empty if no search was needed
    search: "tuple[Fit, Shrinker] | None" = field(default=None, repr=False, compare=False)  # with what it started from
    chosen: bool = False  # whether the user chose the copy, and not the search

    def choose(self, number: int) -> "Fit":
        """The result for another copy that the search found: `curve[number]`."""
        if self.search is None or number not in range(len(self.curve)):
            raise OptionError(f"There is no copy {number!r}. The search found {len(self.curve)}, numbered from 0.")
        start, shrinker = self.search
        copy = shrinker.copy(self.curve[number].choice)
        return _explained(replace(_with_copy(start, shrinker, copy), curve=self.curve, chosen=True))

    @property
    def priced_on(self) -> str:
        """The core whose instructions the search counts."""
        return self.target.cpu if self.target.cpu in CORES else self.target.core.counted_on

    @property
    def cost(self) -> str:
        way = "fewer" if self.extra_instructions < 0 else "more"
        return (
            f"The copy executes about {abs(self.extra_instructions):.1%} {way} instructions on a {self.priced_on}, "
            f"and does {self.extra_compute:.1%} more arithmetic."
        )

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
        least = f"at least {duration(self.floor_us)} at {self.mhz} MHz"
        return f"A run is about {self.instructions:,} instructions: {least} on a {self.cpu}."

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
        return floor_of(self) if self.curve and too_large and not self.chosen else ""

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
        return c_header(self, self.board, name)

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
            "extra_instructions": self.extra_instructions,
            "offers": [asdict(change) for change in self.offers],
            "copies": [{"arena_bytes": each.arena_bytes, "instructions": each.instructions} for each in self.curve],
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
    mend: bool = False,
    search: bool = False,
    progress: Progress = silent,
) -> Fit:
    """The verdict on a TFLite file. With `output` or `search`, on the best copy of it. See docs/fit.md."""
    limits = _limits(board, cpu, _size(ram, "ram"), _size(flash, "flash"))
    target = target_of(limits.cpu, kernels)
    search = search or output is not None
    if not isinstance(max_extra_compute, Real) or not 0 <= max_extra_compute < math.inf:
        raise OptionError(f"The most extra compute is {max_extra_compute!r}. Give a fraction, such as 0.15 for 15%.")
    if (integer_io or strip or mend) and not search:
        raise OptionError("--integer-io, --strip and --mend change the model, so they need --output.")
    data = read_model(model, output)
    progress(0, "Trying the model")
    verdict = tried(computed(data, target), RUNS if search else 1)
    result = Fit(**vars(verdict), board=limits)
    if result.failure:
        result = _mended(result, search, mend)
    if search and not result.failure:
        result = _best_copy(replace(result, original=verdict), max_extra_compute, integer_io, strip, progress)
    if output is not None and not result.failure:
        write_file(output, result.data)
    return result


def _mended(start: Fit, may_copy: bool, may_differ: bool) -> Fit:
    """A copy that TFLite Micro runs, if the user has allowed all that it takes. Otherwise that is offered."""
    try:
        model = open_model(start.data)
    except ModelError as error:
        return _noted(start, f"The model cannot be mended. {error}")
    if depends_on_plan([model], model.offsets):
        return _noted(start, f"The model cannot be mended. {NEEDS_ITS_PLAN}")
    copy = mended(model, start.data, may_differ=True)
    if not copy.changes:
        return _noted(start, "Glassrun knows no change that would let TFLite Micro run it.")
    verdict = computed(write(copy), start.target)
    exact = copy.changes == mended(model, start.data, may_differ=False).changes
    allowed = may_copy and (exact or may_differ)
    if allowed and not verdict.failure:
        verdict = tried(verdict, RUNS)
    if verdict.failure:
        names = listed([change.name for change in copy.changes])
        return _noted(
            start, f"Glassrun could make the changes {names}, but a copy would still fail: {verdict.failure}."
        )
    if not allowed:
        return replace(start, offers=copy.changes, offers_are_exact=exact)
    return _continued(start, verdict, copy.changes, checked(start.data, verdict.data, [NUMPY], exact=exact))


def _best_copy(start: Fit, max_extra_compute: float, integer_io: bool, strip: bool, progress: Progress) -> Fit:
    if integer_io or strip:  # the search starts from what the user asked for
        asked = rewrite(start.data, integer_io=integer_io, strip=strip)
        start = _continued(start, tried(computed(asked.data, start.target), RUNS), asked.changes, asked.comparison)
        return _noted(_explained(_shrunk(start, max_extra_compute, strip, progress)), *asked.notes)
    return _explained(_shrunk(start, max_extra_compute, strip, progress))


def _explained(result: Fit) -> Fit:
    notes = []
    if not result.rewrites:
        notes.append(UNCHANGED)
    if any(change.name == "fix-shapes" for change in result.rewrites):
        notes.append(FIXED_SHAPES)
    if result.has_plan:
        notes.append(NO_PRESERVING)
    return _noted(result, *notes)


def _shrunk(start: Fit, max_extra_compute: float, stripped: bool, progress: Progress) -> Fit:
    if start.unplannable:
        return _noted(start, f"The arena was left as it is. {start.unplannable}")
    try:
        model = _as_prepared(start, stripped)
    except ModelError as error:
        return _noted(_only_arranged(start), f"Only the order and the memory plan could be changed. {error}")
    shrinker = Shrinker(model, start, start.board)
    copy = shrinker.best(max_extra_compute, portion(progress, 0.05, 0.9))
    progress(0.9, "Comparing the outputs")
    return _with_copy(start, shrinker, copy)


def _with_copy(start: Fit, shrinker: Shrinker, copy: Copy) -> Fit:
    result = replace(
        start,
        curve=shrinker.curve(),
        search=(start, shrinker),
        extra_compute=extra_compute(shrinker.model, copy.model),
        extra_instructions=copy.instructions / max(shrinker.instructions, 1) - 1 if copy.instructions else 0.0,
    )
    if copy.data == start.data:
        return result
    # A classifier's output can hide a fault, so the tensors in which the parts are joined are compared too.
    joins = joined_tensors(shrinker.model, copy.model)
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
    if so_far.comparison and so_far.original and so_far.original.failure:  # only the mending was held to the original
        agreement = so_far.comparison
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
