"""Finds where a sequence repeats itself back to back, in near-linear time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

MOST_PERIODS = 24  # that are tried, each in one pass
WINDOWS = (1, 2, 4, 8, 16)  # each doubles the length of the stretches that are compared


class Repeat(NamedTuple):
    """From `start` up to `stop`, the sequence repeats with this period, at least twice."""

    start: int
    stop: int
    period: int

    @property
    def covered(self) -> int:
        return (self.stop - self.start) // self.period * self.period


def find_repeats(tokens: Sequence[int]) -> list[Repeat]:
    """The longest first, and of two that cover as much, the one with the shorter period. They may overlap."""
    array = np.array(tokens)
    found = [repeat for period in _likely_periods(tokens) for repeat in _with_period(array, period)]
    return sorted(found, key=lambda repeat: (-repeat.covered, repeat.period, repeat.start))


def _likely_periods(tokens: Sequence[int]) -> list[int]:
    """Each stretch votes for the distance to where it last occurred. Long ones see past the repeats inside a block."""
    votes: Counter[int] = Counter()
    stretches = list(tokens)
    for window in WINDOWS:
        last: dict[int, int] = {}
        for position, stretch in enumerate(stretches):
            if stretch in last:
                votes[position - last[stretch]] += 1
            last[stretch] = position
        stretches = list(map(hash, zip(stretches, stretches[window:], strict=False)))
    periods = [period for period in votes if 2 * period <= len(tokens)]
    return sorted(periods, key=lambda period: -votes[period])[:MOST_PERIODS]


def _with_period(tokens: "np.ndarray", period: int) -> Iterator[Repeat]:
    matches = np.concatenate([[False], tokens[period:] == tokens[:-period], [False]])
    starts, stops = np.flatnonzero(matches[1:] != matches[:-1]).reshape(-1, 2).T
    whole = stops - starts >= period
    for start, stop in zip(starts[whole].tolist(), stops[whole].tolist(), strict=True):
        yield Repeat(start, stop + period, period)
