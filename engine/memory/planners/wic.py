"""onert's weighted interval colouring. Large buffers go first, since small ones can still fill the gaps."""

from collections.abc import Sequence

from engine.memory.occupancy import place_in_order
from engine.memory.problem import Buffer


def wic(buffers: Sequence[Buffer]) -> list[int]:
    return place_in_order(buffers, sorted(range(len(buffers)), key=lambda i: (-buffers[i].size, buffers[i].lower)))
