"""The allocation problem, and its answer. Nothing here knows about neural networks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Buffer:
    id: str
    size: int
    lower: int  # alive in the half-open interval of steps [lower, upper)
    upper: int


@dataclass(frozen=True)
class Allocation:
    planner: str
    offsets: tuple[int, ...]  # one a buffer, in the order given
    size: int
    lower_bound: int
    optimal: bool  # proven so
