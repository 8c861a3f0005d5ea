"""The allocation problem, and its answer. Nothing here knows about neural networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

LARGEST = 2**63 - 1  # of sizes and steps


class BufferKind(StrEnum):
    TENSOR = "tensor"
    SCRATCH = "scratch"  # a kernel's working memory
    STATE = "state"  # it keeps its value from one run to the next


@dataclass(frozen=True, slots=True)
class Buffer:
    id: str
    size: int
    lower: int  # alive in the half-open interval of steps [lower, upper)
    upper: int
    fixed_offset: int | None = None  # if it is set, every planner leaves the buffer there

    # What it holds. Planners do not look at these.
    kind: BufferKind = BufferKind.TENSOR
    tensor: int | None = None  # the index of its tensor, if it has one
    operation: int | None = None  # for a kernel's scratch, the index of the operation
    name: str = ""  # what another compiler calls it
    usage: str = ""  # in words, if it is not a whole tensor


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


def fixed_top(buffers: Sequence[Buffer]) -> int:
    """Where the highest of the buffers with a fixed offset ends."""
    return max((each.fixed_offset + each.size for each in buffers if each.fixed_offset is not None), default=0)


def flaw(buffer: Buffer) -> str | None:
    """Why a buffer cannot be planned, or None if it can."""
    if not all(isinstance(number, int | np.integer) for number in (buffer.size, buffer.lower, buffer.upper)):
        return "its size, lower and upper must be whole numbers"
    if buffer.size < 0:
        return f"its size, {buffer.size}, is negative"
    fixed = buffer.fixed_offset
    if fixed is not None and not (isinstance(fixed, int | np.integer) and fixed >= 0):
        return f"its offset, {fixed}, must be a whole number, 0 or more"
    if buffer.upper <= buffer.lower:
        return (
            f"upper ({buffer.upper}) must be more than lower ({buffer.lower}), "
            "since a buffer lives from step lower up to, but not including, step upper"
        )
    return None
