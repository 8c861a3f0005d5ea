"""The baseline: no byte is used twice."""

from collections.abc import Sequence
from itertools import accumulate

from engine.memory.problem import Buffer


def bump(buffers: Sequence[Buffer]) -> list[int]:
    return list(accumulate((buffer.size for buffer in buffers), initial=0))[:-1]
