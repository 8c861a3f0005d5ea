"""Greedy by size, after Pisarchyk and Lee: the tightest gap leaves the roomy ones for later."""

from collections.abc import Sequence

from engine.memory.occupancy import place_in_order, tightest_gap
from engine.memory.problem import Buffer


def best_fit(buffers: Sequence[Buffer]) -> list[int]:
    return place_in_order(buffers, sorted(range(len(buffers)), key=lambda i: -buffers[i].size), tightest_gap)
