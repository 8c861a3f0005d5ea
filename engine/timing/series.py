"""Time against size for one operation on one backend, read by onert's rules."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from engine.timing.record import Record
from engine.timing.time import Source, Time


@dataclass(frozen=True)
class Series:
    sizes: tuple[int, ...]  # rising, and never empty
    times_us: tuple[float, ...]
    measured: bool  # whether the profiler measured every record on this machine

    @classmethod
    def of(cls, records: Collection[Record]) -> "Series":
        """Records of one size, such as two different convolutions, give their mean. `switch_us` is left out."""
        by_size = defaultdict(list)
        for record in records:
            by_size[record.size].append((record.us or 0) - record.switch_us)
        sizes = tuple(sorted(by_size))
        measured = all(record.source is Source.MEASURED for record in records)
        return cls(sizes, tuple(fmean(by_size[size]) for size in sizes), measured)

    def at(self, size: int) -> Time:
        position = bisect_left(self.sizes, size)
        if position < len(self.sizes) and self.sizes[position] == size:
            return Time(self.times_us[position], Source.MEASURED if self.measured else Source.IMPORTED)
        return Time(self._between(size, position), Source.INTERPOLATED if self.measured else Source.IMPORTED)

    def _between(self, size: int, position: int) -> float:
        """On the line through the two records around the size, or through the nearest two."""
        if len(self.sizes) == 1:
            return self.times_us[0]
        upper = min(max(position, 1), len(self.sizes) - 1)
        x0, x1 = self.sizes[upper - 1 : upper + 1]
        y0, y1 = self.times_us[upper - 1 : upper + 1]
        rise = (size - x0) * (y1 - y0) / (x1 - x0)
        if y0.is_integer() and y1.is_integer():
            rise = math.trunc(rise)  # a table in whole microseconds answers in them, as onert does
        if y0 + rise < 0 and size > x1:
            return y0
        return max(y0 + rise, 1.0)
