"""onert's FirstFit: what a `malloc` does, knowing nothing of the future."""

from collections.abc import Sequence

from engine.memory.occupancy import place_in_order
from engine.memory.problem import Buffer


def first_fit(buffers: Sequence[Buffer]) -> list[int]:
    return place_in_order(buffers, sorted(range(len(buffers)), key=lambda i: buffers[i].lower))
