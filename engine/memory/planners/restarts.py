"""Finds the smallest arena by many short attempts to fit, each with its own capacity and heuristics.

One unlucky early choice can hold up a depth-first search for hours, where the next attempt takes a millisecond.
Attempts get longer without end, so the search as a whole is still complete.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.memory.liveness import sections
from engine.memory.planners import packing
from engine.memory.planners.state import State, entries, new_state
from engine.memory.problem import Buffer, height

Attempt = Callable[[State, int, int, int], int]

CONFLICTS = 100  # the limit of the shortest attempts, or a tenth of the buffer count if that is more
NOISE = 0.5  # in the logarithm of a buffer's priority
# How much a section's floor and slack count in its urgency. The number of buffers on its floor breaks ties.
URGENCY_WEIGHTS = (
    (0.0, 1e3),  # the tightest section first
    (1e9, 1e3),  # the lowest first
)


@dataclass
class Incumbent:
    """The best plan found so far, and the best lower bound proven so far."""

    offsets: list[int]  # the smallest plan so far
    size: int
    floor: int  # no plan is smaller

    def settled(self, enough: int) -> bool:
        return self.size <= max(self.floor, enough)

    def merge(self, other: "Incumbent") -> None:
        if other.size < self.size:
            self.offsets, self.size = other.offsets, other.size
        self.floor = max(self.floor, other.floor)


def setup_work(buffers: Sequence[Buffer]) -> int:
    """The work that a search costs before its first step."""
    return entries(sections(buffers))


class PackingSearch:
    """Improves `known` in place. It is deterministic for given arguments."""

    def __init__(
        self, buffers: Sequence[Buffer], known: Incumbent, enough: int, compiled: Attempt | None = None, seed: int = 0
    ) -> None:
        self._buffers, self._known, self._enough, self._compiled = buffers, known, enough, compiled
        fixed = {n: buffer.fixed_offset for n, buffer in enumerate(buffers) if buffer.fixed_offset is not None}
        # Some optimum has only multiples of this unit.
        self._unit = math.gcd(*(buffer.size for buffer in buffers), *fixed.values())
        self._fixed = {position: int(offset) // self._unit for position, offset in fixed.items()}
        self._intervals = sections(buffers)
        self._sizes = [buffer.size // self._unit for buffer in buffers]
        self._room = (1 << 21 if compiled else 1 << 14) + 8 * len(buffers)
        self._state = new_state(self._intervals, self._sizes, self._fixed, self._room, arrays=bool(compiled))
        self._random = random.Random(seed)
        self._attempts = 0
        self.work = 0

    def step(self, most_work: int) -> None:
        """Make one attempt, cut short after about `most_work`."""
        self._attempts += 1
        capacity, state = self._capacity(), self._state
        self._vary_heuristics()
        state.work[0] = 0
        most_conflicts = max(CONFLICTS, len(self._sizes) // 10) * _luby(self._attempts)
        outcome = (self._compiled or packing.attempt)(state, capacity, most_conflicts, most_work)
        self.work += int(state.work[0])
        if outcome == packing.FITS:
            offsets = [int(low) * self._unit for low in state.low]
            self._known.merge(Incumbent(offsets, height(self._buffers, offsets), 0))
        elif outcome == packing.IMPOSSIBLE:
            self._known.floor = (capacity + 1) * self._unit
        elif outcome == packing.OUT_OF_ROOM:
            self._room *= 4
            self._state = new_state(self._intervals, self._sizes, self._fixed, self._room, arrays=bool(self._compiled))

    def _capacity(self) -> int:
        """Two attempts in three try the goal. The third tries a little under the best plan, to improve or prove it."""
        goal = max(self._known.floor, self._enough) // self._unit
        highest = self._known.size // self._unit - 1
        if self._attempts % 3:
            return goal
        return highest - int((highest - goal) * self._random.random() ** 2)

    def _vary_heuristics(self) -> None:
        """Long-lived buffers belong at the bottom, where they split no space. How much size counts varies."""
        self._state.weights[:] = URGENCY_WEIGHTS[(self._attempts - 1) % len(URGENCY_WEIGHTS)]
        size_weight = self._random.choice((0.01, 1.0))
        self._state.priority[:] = [
            math.log(upper - lower) + size_weight * math.log(size) + NOISE * self._random.random()
            for (lower, upper), size in zip(self._intervals, self._sizes, strict=True)
        ]


def _luby(count: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, 1...: Luby's restart lengths, which waste least when the right length is unknown."""
    while count & (count + 1):
        count -= (1 << (count.bit_length() - 1)) - 1
    return (count + 1) // 2
