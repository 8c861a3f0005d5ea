"""Builds the search's best candidates, measures them, and chooses one."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from engine.backends.micro.boards import Board
from engine.backends.micro.footprint import graph_instructions
from engine.backends.micro.tail import ArenaSize, tail_bytes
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

ATTEMPTS = 6  # candidates built for each of the two goals: to fit, and to come nearest
UNSPLIT = SplitChoice()


class Point(NamedTuple):
    """A copy that the search found. Until it is built, its arena assumes that the tensors pack without a gap."""

    arena_bytes: int
    instructions: int
    choice: SplitChoice


@dataclass(frozen=True)
class Copy:
    model: EditableModel
    data: bytes = field(repr=False)
    arena_bytes: int  # in the board's main RAM
    code_bytes: int
    instructions: int

    @property
    def flash_bytes(self) -> int:
        return len(self.data) + self.code_bytes


class Shrinker:
    """`verdict` is on the file that `model` was opened from."""

    def __init__(self, model: EditableModel, verdict: Verdict, board: Board) -> None:
        self.model, self.verdict, self.board, self.target = model, verdict, board, verdict.target
        self.base = reorder(fold_padding(model), self.target)
        self.instructions = graph_instructions(model, self.target)
        self._tail = verdict.tail_bytes + tail_bytes([self.base], self.target) - tail_bytes([model], self.target)
        arena_bytes = board.ram_needed(verdict.footprint.size)
        unchanged = self._within_flash(Copy(model, verdict.data, arena_bytes, verdict.code_bytes, self.instructions))
        whole = min(unchanged, self._built(self.base), key=lambda copy: (self._excess(copy), copy.arena_bytes))
        self._copies = {UNSPLIT: whole}
        self._priced: list[SplitChoice] = []
        self._searched = False

    def best(self, max_extra_compute: float, progress: Progress) -> Copy:
        """The copy that fits with the fewest instructions, or else the one that exceeds the limits least."""
        board, whole = self.board, self._copies[UNSPLIT]
        if (board.ram or board.flash) and not self._excess(whole)[0]:
            return whole  # splitting would not help with flash
        self._priced = candidates(self.base, self.target, max_extra_compute, portion(progress, 0, 0.8))[1:]
        self._searched = True
        found = {UNSPLIT: whole}

        def build(choice: SplitChoice) -> None:
            progress(0.8 + 0.1 * len(found) / ATTEMPTS, f"Trying a copy of about {self._estimate(choice):,} bytes")
            copy = self.copy(choice)
            if extra_compute(self.base, copy.model) <= max_extra_compute:  # inner strips were priced as one of them
                found[choice] = copy

        # A built copy may need more than its price, if its tensors leave gaps. Then we ask the next for that much less.
        room, attempts = board.ram or 0, ATTEMPTS
        for choice in sorted(self._priced, key=lambda each: (each.price.instructions, each.price.tail)):
            if attempts and self._estimate(choice) <= room:
                build(choice)
                if choice in found and not any(self._excess(found[choice])):
                    return found[choice]
                attempts -= 1
                if attempts < ATTEMPTS - 2:
                    room = min(room, self._estimate(choice) - 1)

        if board.ram and not all(self._excess(copy)[0] for copy in found.values()):
            # Only the flash is exceeded. Like the tail, it grows with the number of operators.
            within_ram = (choice for choice in self._priced if self._estimate(choice) <= board.ram)
            for choice in sorted(within_ram, key=lambda each: each.price.tail)[:ATTEMPTS]:
                build(choice)
        else:
            for choice in sorted(self._priced, key=self._estimate)[:ATTEMPTS]:
                if self._estimate(choice) < min(copy.arena_bytes for copy in found.values()):
                    build(choice)
        if not board.ram:
            return min(found.values(), key=lambda copy: copy.arena_bytes)
        choice, nearest = min(found.items(), key=lambda each: self._rank(each[1]))
        if choice is not UNSPLIT and any(self._excess(nearest)):  # SLICE is slow, but has the least record and code
            return min(nearest, self._built(choice.applied(self.base, None)), key=self._rank)
        return nearest

    def copy(self, choice: SplitChoice) -> Copy:
        if choice not in self._copies:
            self._copies[choice] = self._built(choice.applied(self.base, self.target))
        return self._copies[choice]

    def curve(self) -> tuple[Point, ...]:
        """The copies that no other beats in both arena and instructions, from the quickest. Empty without a search."""
        start = graph_instructions(self.base, self.target)
        points = {each: Point(self._estimate(each), start + each.price.instructions, each) for each in self._priced}
        points |= {each: Point(copy.arena_bytes, copy.instructions, each) for each, copy in self._copies.items()}
        front = pareto(points.values(), lambda point: (point.instructions, point.arena_bytes))
        return tuple(front) if self._searched else ()

    def _estimate(self, choice: SplitChoice) -> int:
        tail = self._tail + choice.price.tail
        return self.board.ram_needed(ArenaSize(choice.peak, tail, choice.peak + tail, choice.peak))

    def _excess(self, copy: Copy) -> tuple[int, int]:
        return self.board.excess(copy.arena_bytes, copy.flash_bytes)

    def _rank(self, copy: Copy) -> tuple[int, ...]:
        return *self._excess(copy), copy.instructions

    def _built(self, model: EditableModel) -> Copy:
        planned = plan_arena(model, self.target)
        verdict = computed(write(planned), self.target)
        instructions = graph_instructions(planned, self.target)
        copy = Copy(planned, verdict.data, self._arena_bytes(verdict), verdict.code_bytes, instructions)
        return self._within_flash(copy)

    def _arena_bytes(self, verdict: Verdict) -> int:
        sizes = {each.target: self.board.ram_needed(each.size) for each in verdict.footprints}
        if self.verdict.trial and HOST in sizes:
            with suppress(CouldNotAsk):  # the verdict on the chosen copy says where its own figure comes from
                [trial] = try_each([TrialRequest(verdict.data, find_smallest=True)])
                if trial.smallest is None:
                    raise RunError(
                        f"TFLite Micro cannot load a rewritten copy ({trial.failure}). Use the model as it is."
                    )
                sizes[HOST] = trial.smallest
        return max(sizes.values())

    def _within_flash(self, copy: Copy) -> Copy:
        if not self._excess(copy)[1] or copy.model.stripped:
            return copy
        model = strip(copy.model)
        return replace(copy, model=model, data=write(model))


def extra_compute(original: EditableModel, copy: EditableModel) -> float:
    before, after = (arithmetic(each.operators, each.tensors) for each in (original, copy))
    return max(after / before - 1, 0.0) if before else 0.0


def joined_tensors(original: EditableModel, copy: EditableModel) -> list[int]:
    """The original's tensors that the copy joins from parts."""
    whole = original.producers()
    joins = (each for each in copy.operators if each.inputs and part_number(copy.tensors[each.inputs[0]]))
    return [index for operator in joins for index in operator.outputs if index in whole]
