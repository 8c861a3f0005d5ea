"""What a run measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.ir import Array, OperationIndex


@dataclass(frozen=True)
class Event:
    """One operation of a run, in microseconds from the run's start."""

    operation: OperationIndex
    label: str
    backend: str
    start_us: float
    end_us: float
    # True if host kernels stood in for a backend that is not here. The time is then the host's, not that backend's.
    emulated: bool = False

    @property
    def us(self) -> float:
        return self.end_us - self.start_us


@dataclass(frozen=True, eq=False)
class Trace:
    events: tuple[Event, ...] = field(repr=False)  # in the plan's order
    total_us: float  # from the first launch until every backend has finished
    outputs: Mapping[str, Array] = field(repr=False)
