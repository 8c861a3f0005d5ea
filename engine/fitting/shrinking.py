"""Builds the search's best candidates, measures them, and checks the outputs of the one that it chooses."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from engine.backends.micro.boards import Board
from engine.backends.micro.head import foreign_types, places_states
from engine.backends.micro.kernels import trial_inputs
from engine.backends.micro.needs import tensor_sizes
from engine.backends.micro.tail import tail_bytes
from engine.backends.micro.trials import TrialRequest, runtime_name, try_each
from engine.common.progress import Progress, portion
from engine.errors import ModelError, RunError
from engine.fitting.arranging import plan_arena, reorder
from engine.fitting.comparing import RUNS, Comparison, compare_on_numpy, compared
from engine.fitting.search import SplitChoice, candidates, pareto
from engine.fitting.verdict import PLACEHOLDERS, Verdict, judge
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.offline_plan import offline_plan
from engine.formats.tflite.parse import parse
from engine.formats.tflite.writer import write
from engine.rewrites.padding import fold_padding
from engine.rewrites.regions import part_number
from engine.rewrites.strip import strip
from engine.rewrites.windows import arithmetic

ATTEMPTS = 6  # candidates built for each of the two goals: to fit, and to be the smallest
FLOAT_TOLERANCE = 1e-5  # of the largest output


class Point(NamedTuple):
    """A copy that the search priced. Its arena is computed."""

    arena_bytes: int
    extra_compute: float


@dataclass(frozen=True)
class Copy:
    model: EditableModel
    data: bytes = field(repr=False)
    arena_bytes: int


def require_plannable(data: bytes, verdict: Verdict) -> None:
    """Raises ModelError, with the reason, for a model whose tensors must stay where the runtime puts them."""
    model, own_plan = parse(data), offline_plan(data)
    if any(map(tensor_sizes, model.subgraphs[1:])):
        raise ModelError(
            "The model has loops or branches, and some versions of TFLite Micro give their tensors the main graph's "
            "offsets. Unroll them when you convert the model."
        )
    if PLACEHOLDERS in verdict.notes:
        raise ModelError("The real shapes of some tensors are not known. Convert the model with fixed input shapes.")
    if own_plan and (foreign_types(model) or places_states(verdict.graph, own_plan)):
        raise ModelError("It has a memory plan of its own, which its custom operations or its states may depend on.")


def shrink(
    start: Copy, verdict: Verdict, board: Board, max_extra_compute: float, progress: Progress
) -> tuple[Copy, list[Point]]:
    """The copy that fits with the least arithmetic, or else the smallest, and the trade-off that the search saw."""
    base = reorder(fold_padding(start.model))
    unsplit = min(start, _built(base, board, verdict), key=lambda copy: copy.arena_bytes)
    unsplit = _within_flash(unsplit, board)
    if board.ram is not None and unsplit.arena_bytes <= board.ram:
        return unsplit, []  # splitting would not help with flash

    priced = candidates(base, max_extra_compute, portion(progress, 0, 0.8))
    tail = verdict.tail_bytes + tail_bytes([base]) - tail_bytes([start.model])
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
            room = min(room, candidate.nbytes + tail - 1) if attempts < ATTEMPTS - 2 else room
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
    planned = plan_arena(model)
    data = write(planned)
    if verdict.trial is None:
        return _within_flash(Copy(planned, data, judge(data).arena_bytes), board)
    trial = try_each([TrialRequest(data, find_smallest=True)])[0]
    if trial.smallest is None:
        raise RunError(f"TFLite Micro cannot load a rewritten copy ({trial.failure}). Use the model as it is.")
    return _within_flash(Copy(planned, data, trial.smallest), board)


def _within_flash(copy: Copy, board: Board) -> Copy:
    if board.flash is None or len(copy.data) <= board.flash or copy.model.stripped:
        return copy
    model = strip(copy.model)
    return replace(copy, model=model, data=write(model))


def check_outputs(start: Copy, before: Verdict, copy: Copy, after: Verdict) -> Comparison:
    """Raises RunError if the outputs differ.

    A classifier's output can hide a fault, so the tensors in which the parts are joined are compared too.
    """
    if before.trial is None or before.trial.outputs is None:
        comparison, largest = compare_on_numpy(start.data, start.model, copy.data), 1.0
    elif after.trial is None or after.trial.outputs is None:
        raise RunError(f"TFLite Micro cannot run the rewritten copy: {after.failure}. Use the model as it is.")
    else:
        pairs = [*zip(before.trial.outputs, after.trial.outputs, strict=True), *_joined(start.model, copy.model)]
        comparison = compared(str(runtime_name()), pairs)
        largest = max((float(np.abs(each).max(initial=0)) for each, _ in pairs if each.dtype.kind == "f"), default=0)
    if comparison.steps or comparison.error > FLOAT_TOLERANCE * largest:
        raise RunError(f"No copy was written. {comparison} Use the model as it is, and please report this.")
    return comparison


def _joined(original: EditableModel, copy: EditableModel) -> list[tuple[np.ndarray, np.ndarray]]:
    whole = original.producers()
    joins = (each for each in copy.operators if each.inputs and part_number(copy.tensors[each.inputs[0]]))
    outputs = tuple(n for operator in joins for n in operator.outputs if n in whole)
    if not outputs:
        return []
    runs = [trial_inputs(original, seed) for seed in range(RUNS)]
    files = (write(replace(each, outputs=outputs).changed("cut", "")) for each in (original, copy))
    before, after = try_each([TrialRequest(data, runs, len(outputs)) for data in files])
    if before.outputs is None or after.outputs is None:
        raise RunError(f"The copy could not be checked: {before.failure or after.failure}. Use the model as it is.")
    return list(zip(before.outputs, after.outputs, strict=True))
