"""TFLite Micro's greedy rule. It differs from `wic` only in how it breaks ties."""

from collections.abc import Sequence

from engine.memory.occupancy import place_in_order
from engine.memory.problem import Buffer


def tflite_micro(buffers: Sequence[Buffer]) -> list[int]:
    """Among equal sizes the buffer given last goes first, so give them in the file's order of tensors."""
    return place_in_order(buffers, sorted(range(len(buffers)), key=lambda i: (-buffers[i].size, -i)))
