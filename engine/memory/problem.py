"""The allocation problem, and its answer. Nothing here knows about neural networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

LARGEST = 2**63 - 1  # of sizes and steps


@dataclass(frozen=True)
class Buffer:
    id: str
    size: int
    lower: int  # alive in the half-open interval of steps [lower, upper)
    upper: int


@dataclass(frozen=True)
class Allocation:
    """Where buffers go. Each takes its size rounded up to the alignment, in `size` and `lower_bound` alike."""

    planner: str
    offsets: tuple[int, ...]  # one for each buffer, in the order given
    size: int
    lower_bound: int  # the most bytes alive at once
    optimal: bool  # proven: it meets the bound, or a complete search found nothing smaller
    alignment: int = 1

    @property
    def excess(self) -> float:
        """Its distance from the lower bound: 0.25 is a quarter more."""
        return self.size / self.lower_bound - 1 if self.lower_bound else 0.0


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def padded(buffers: Sequence[Buffer], alignment: int) -> list[Buffer]:
    """The buffers with their sizes rounded up. Any stack of these has aligned offsets."""
    return [
        replace(buffer, size=round_up(buffer.size, alignment)) if buffer.size % alignment else buffer
        for buffer in buffers
    ]


def height(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    """The size of the arena that holds the buffers at these offsets."""
    return max((offset + buffer.size for buffer, offset in zip(buffers, offsets, strict=True)), default=0)


def flaw(buffer: Buffer) -> str | None:
    """Why a buffer cannot be planned, or None if it can."""
    if not all(isinstance(number, int | np.integer) for number in (buffer.size, buffer.lower, buffer.upper)):
        return "its size, lower and upper must be whole numbers"
    if buffer.size < 0:
        return f"its size, {buffer.size}, is negative"
    if buffer.upper <= buffer.lower:
        return (
            f"upper ({buffer.upper}) must be more than lower ({buffer.lower}), "
            "since a buffer lives from step lower up to, but not including, step upper"
        )
    return None
