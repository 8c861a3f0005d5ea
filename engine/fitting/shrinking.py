"""Builds the search's best candidates, measures them, and chooses one."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from engine.backends.micro.boards import Board
from engine.backends.micro.tail import tail_bytes
from engine.backends.micro.targets import HOST
from engine.backends.micro.trials import CouldNotAsk, TrialRequest, try_each
from engine.common.progress import Progress, portion
from engine.errors import RunError
from engine.fitting.arranging import plan_arena, reorder
from engine.fitting.search import SplitChoice, candidates, pareto
from engine.fitting.verdict import Verdict, computed
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.writer import write
from engine.rewrites.padding import fold_padding
from engine.rewrites.regions import part_number
from engine.rewrites.strip import strip
from engine.rewrites.windows import arithmetic

ATTEMPTS = 6  # candidates built for each of the two goals: to fit, and to be the smallest


class Point(NamedTuple):
    """A copy that the search priced. Its arena is computed."""

    arena_bytes: int
    extra_compute: float


@dataclass(frozen=True)
class Copy:
    model: EditableModel
    data: bytes = field(repr=False)
    arena_bytes: int


def shrink(
    start: Copy, verdict: Verdict, board: Board, max_extra_compute: float, progress: Progress
) -> tuple[Copy, list[Point]]:
    """The copy that fits with the least arithmetic, or else the smallest, and the trade-off that the search saw."""
    base = reorder(fold_padding(start.model))
    whole = _within_flash(start, board), _built(base, board, verdict)
    unsplit = min(whole, key=lambda copy: (board.excess(copy.arena_bytes, len(copy.data)), copy.arena_bytes))
    if (board.ram or board.flash) and (board.ram is None or unsplit.arena_bytes <= board.ram):
        return unsplit, []  # splitting would not help with flash

    priced = candidates(base, max_extra_compute, portion(progress, 0, 0.8))
    tail = verdict.tail_bytes + tail_bytes([base], verdict.target) - tail_bytes([start.model], verdict.target)
    work = max(arithmetic(base.operators, base.tensors), 1)
    curve = [Point(each.nbytes + tail, each.work / work) for each in pareto(priced, lambda each: each.nbytes)]
    copies = {SplitChoice(): unsplit}

    def build(candidate: SplitChoice) -> Copy | None:
        if candidate not in copies:
            progress(0.8 + 0.1 * len(copies) / ATTEMPTS, f"Trying a copy of about {candidate.nbytes + tail:,} bytes")
            model = candidate.applied(base)
            if extra_compute(base, model) > max_extra_compute:  # inner strips were priced as one of them
                return None
            copies[candidate] = _built(model, board, verdict)
        return copies[candidate]

    # A built copy may need more than its price, if its tensors leave gaps. Then we ask the next for that much less.
    room, attempts = board.ram or 0, ATTEMPTS
    for candidate in sorted(priced[1:], key=lambda each: (each.work, each.tail)):
        if attempts and candidate.nbytes + tail <= room and (tried := build(candidate)):
            if board.holds(tried.arena_bytes, len(tried.data)):
                return tried, curve
            attempts -= 1
            if attempts < ATTEMPTS - 2:
                room = min(room, candidate.nbytes + tail - 1)
    for candidate in sorted(priced[1:], key=lambda each: each.nbytes)[:ATTEMPTS]:
        if candidate.nbytes + tail < min(copy.arena_bytes for copy in copies.values()):
            build(candidate)
    fitting = [copy for copy in copies.values() if board.ram and board.holds(copy.arena_bytes, len(copy.data))]
    if fitting:
        return min(fitting, key=lambda copy: extra_compute(base, copy.model)), curve
    return min(copies.values(), key=lambda copy: copy.arena_bytes), curve


def extra_compute(original: EditableModel, copy: EditableModel) -> float:
    before, after = (arithmetic(each.operators, each.tensors) for each in (original, copy))
    return max(after / before - 1, 0.0) if before else 0.0


def _built(model: EditableModel, board: Board, verdict: Verdict) -> Copy:
    planned = plan_arena(model, verdict.target)
    data = write(planned)
    return _within_flash(Copy(planned, data, _arena_bytes(data, board, verdict)), board)


def _arena_bytes(data: bytes, board: Board, original: Verdict) -> int:
    sizes = {each.target: board.ram_needed(each.size) for each in computed(data, original.target).footprints}
    if original.trial and HOST in sizes:
        with suppress(CouldNotAsk):  # the verdict on the chosen copy says where its own figure comes from
            [trial] = try_each([TrialRequest(data, find_smallest=True)])
            if trial.smallest is None:
                raise RunError(f"TFLite Micro cannot load a rewritten copy ({trial.failure}). Use the model as it is.")
            sizes[HOST] = trial.smallest
    return max(sizes.values())


def _within_flash(copy: Copy, board: Board) -> Copy:
    if board.flash is None or len(copy.data) <= board.flash or copy.model.stripped:
        return copy
    model = strip(copy.model)
    return replace(copy, model=model, data=write(model))


def joined_tensors(original: EditableModel, copy: EditableModel) -> list[int]:
    """The original's tensors that the copy joins from parts."""
    whole = original.producers()
    joins = (each for each in copy.operators if each.inputs and part_number(copy.tensors[each.inputs[0]]))
    return [index for operator in joins for index in operator.outputs if index in whole]
