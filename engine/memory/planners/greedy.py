"""The planners that decide each offset once, by a rule. They take buffers of positive, already padded sizes."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from engine.memory.occupancy import place_in_order, tightest_gap
from engine.memory.planners.v1 import v1
from engine.memory.problem import Buffer, fixed_top

Place = Callable[[Sequence[Buffer]], list[int]]


def bump(buffers: Sequence[Buffer]) -> list[int]:
    return list(accumulate((buffer.size for buffer in buffers), initial=0))[:-1]


def first_fit(buffers: Sequence[Buffer]) -> list[int]:
    """Like `malloc`, it ignores the buffers that come later."""
    return place_in_order(buffers, lambda i: buffers[i].lower)


def wic(buffers: Sequence[Buffer]) -> list[int]:
    """Weighted interval colouring. Large buffers go first, because small ones can still fill the gaps."""
    return place_in_order(buffers, lambda i: (-buffers[i].size, buffers[i].lower))


def tflite_micro(buffers: Sequence[Buffer]) -> list[int]:
    """It differs from `wic` only in breaking ties by position, so give the buffers in the file's order of tensors."""
    return place_in_order(buffers, lambda i: (-buffers[i].size, -i))


def best_fit(buffers: Sequence[Buffer]) -> list[int]:
    """Pisarchyk and Lee's "greedy by size". Taking the tightest gap keeps the wide gaps for later buffers."""
    return place_in_order(buffers, lambda i: -buffers[i].size, tightest_gap)


def above_fixed(place: Place) -> Place:
    """For a rule that cannot step around a fixed buffer: it places the others above all the fixed ones."""

    def place_the_others(buffers: Sequence[Buffer]) -> list[int]:
        base, offsets = fixed_top(buffers), iter(place([each for each in buffers if each.fixed_offset is None]))
        return [base + next(offsets) if each.fixed_offset is None else each.fixed_offset for each in buffers]

    return place_the_others


class GreedyPlanner(NamedTuple):
    place: Place
    description: str


RULES = {
    "bump": GreedyPlanner(above_fixed(bump), "One buffer after another, with no reuse."),
    "first-fit": GreedyPlanner(first_fit, "In order of birth, each in the lowest gap that fits (onert's FirstFit)."),
    "wic": GreedyPlanner(wic, "Largest first, each in the lowest gap that fits (onert's default)."),
    "v1": GreedyPlanner(
        above_fixed(v1), "A stack that reuses only dead blocks of exactly the same size (nntrainer's default)."
    ),
    "tflite-micro": GreedyPlanner(tflite_micro, "Largest first, the later of equals first (TFLite Micro's default)."),
    "best-fit": GreedyPlanner(best_fit, "Largest first, each in the tightest gap that fits."),
}
