"""A duration that says where it came from, and the two answers that are not durations."""

from dataclasses import dataclass, field
from enum import StrEnum


class Source(StrEnum):
    """From the surest to the least sure."""

    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    IMPORTED = "imported"
    DESCRIBED = "described"
    ESTIMATED = "estimated"


@dataclass(frozen=True)
class Time:
    us: float
    source: Source
    # The interquartile range of the samples that it is the median of; None if it is no such median.
    spread_us: float | None = field(default=None, compare=False)

    def __add__(self, other: "Time") -> "Time":
        """A sum is only as sure as its least sure part."""
        return Time(self.us + other.us, max(self.source, other.source, key=list(Source).index))


class NoTime(StrEnum):
    NOT_IMPLEMENTED = "not implemented"  # the backend has no kernel for it, at any size
    NEVER_MEASURED = "never measured"  # nothing is known either way


NOT_IMPLEMENTED = NoTime.NOT_IMPLEMENTED
NEVER_MEASURED = NoTime.NEVER_MEASURED
