"""Times with their source, and the markers for "not implemented" and "never measured"."""

from dataclasses import dataclass, field
from enum import StrEnum


class Source(StrEnum):
    """Where a time comes from, from the most reliable to the least."""

    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    IMPORTED = "imported"
    EXTRAPOLATED = "extrapolated"  # from records that are all smaller, or all larger
    CALIBRATED = "calibrated"  # a core's instructions, at the pace that its board's log shows
    VELA = "Vela-estimated"
    DESCRIBED = "described"
    ESTIMATED = "estimated"
    FLOOR = "floor"  # a core's instructions, at one cycle each
    STAND_IN = "stand-in"  # this computer's time, in place of a board's
    UNKNOWN = "unknown"  # it counts as zero


@dataclass(frozen=True)
class Time:
    us: float
    source: Source
    # If the time is a median of samples, this is their interquartile range.
    spread_us: float | None = field(default=None, compare=False)

    def __add__(self, other: "Time") -> "Time":
        """A sum has the source of its least reliable part."""
        return Time(self.us + other.us, max(self.source, other.source, key=list(Source).index))


class NoTime(StrEnum):
    NOT_IMPLEMENTED = "not implemented"  # the backend has no kernel for it, at any size
    NEVER_MEASURED = "never measured"  # nothing is known either way


NOT_IMPLEMENTED = NoTime.NOT_IMPLEMENTED
NEVER_MEASURED = NoTime.NEVER_MEASURED
