"""A duration that says where it came from."""

from dataclasses import dataclass
from enum import StrEnum


class Source(StrEnum):
    MEASURED = "measured"
    INTERPOLATED = "interpolated"
    IMPORTED = "imported"
    DESCRIBED = "described"
    ESTIMATED = "estimated"


@dataclass(frozen=True)
class Time:
    us: float
    source: Source
