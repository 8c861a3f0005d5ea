"""The records of one operation on one backend: time against size, read by onert's rules."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from engine.timing.record import Record
from engine.timing.time import Source, Time

FAR = 2  # times the largest size


class Series:
    """Adding a record and looking up a size never go through all the records, so the two can alternate."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: dict[str | int, Record] = {}  # by slot
        self._by_size: dict[int, tuple[Record, ...]] = {}
        self._sizes: list[int] = []
        self._counts: Counter[str] = Counter()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        """Enter a record that has a time, in place of any in the same slot."""
        if old := self.records.get(record.slot):
            self._count(old, -1)
            self._by_size[old.size] = tuple(each for each in self._by_size[old.size] if each is not old)
            if not self._by_size[old.size]:
                del self._by_size[old.size], self._sizes[bisect_left(self._sizes, old.size)]
        if record.size not in self._by_size:
            insort(self._sizes, record.size)
        self._by_size[record.size] = (*self._by_size.get(record.size, ()), record)
        self.records[record.slot] = record
        self._count(record, 1)

    def copy(self) -> "Series":
        twin = Series()
        vars(twin).update({name: part.copy() for name, part in vars(self).items()})
        return twin

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self._sizes)

    @property
    def times_us(self) -> tuple[float, ...]:
        return tuple(map(self._us, self._sizes))

    @property
    def measured(self) -> bool:
        """Whether the profiler measured every record on this machine."""
        return self._counts["measured"] == len(self.records)

    @property
    def any_dtype(self) -> bool:
        return self._counts["any_dtype"] == len(self.records)

    def spans(self, size: int) -> bool:
        return self._sizes[0] <= size <= self._sizes[-1]

    def at(self, size: int) -> Time:
        if size in self._by_size:
            return Time(self._us(size), Source.MEASURED if self.measured else Source.IMPORTED)
        if not self.spans(size):
            return Time(self._between(size), Source.EXTRAPOLATED)
        return Time(self._between(size), Source.INTERPOLATED if self.measured else Source.IMPORTED)

    def growing_at(self, size: int) -> Time:
        """Like `at`. But far beyond the largest record, where onert's line may not rise, it grows with the size."""
        time, largest = self.at(size), self._sizes[-1]
        if size > FAR * largest > 0 and time.us <= max(map(self._us, self._sizes[-2:])):
            return Time(self._us(largest) * size / largest, Source.EXTRAPOLATED)
        return time

    def _count(self, record: Record, step: int) -> None:
        if record.source is Source.MEASURED:
            self._counts["measured"] += step
        if record.any_dtype:
            self._counts["any_dtype"] += step

    def _us(self, size: int) -> float:
        """Records of one size, such as two different convolutions, give their mean. `switch_us` is left out."""
        return fmean((record.us or 0) - record.switch_us for record in self._by_size[size])

    def _between(self, size: int) -> float:
        """On the line through the two records around the size, or through the nearest two."""
        if len(self._sizes) == 1:
            return self._us(self._sizes[0])
        upper = min(max(bisect_left(self._sizes, size), 1), len(self._sizes) - 1)
        x0, x1 = self._sizes[upper - 1 : upper + 1]
        y0, y1 = self._us(x0), self._us(x1)
        rise = (size - x0) * (y1 - y0) / (x1 - x0)
        if y0.is_integer() and y1.is_integer():
            rise = math.trunc(rise)  # a table in whole microseconds answers in them, as onert does
        if y0 + rise < 0 and size > x1:
            return y0
        return max(y0 + rise, 1.0)
