"""Which bytes are taken when: what the greedy planners ask as they place one buffer after another."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from math import inf

from engine.memory.liveness import sections
from engine.memory.problem import Buffer

# Disjoint byte ranges as one rising list: start, end, start, end...
Ranges = list[int]
# Picks an offset for a size, clear of all the ranges.
Fit = Callable[[Sequence[Ranges], int], int]


class Occupancy:
    """A segment tree over time. Ranges that touch are merged, so a full arena is as quick to ask as an empty one."""

    def __init__(self, steps: int) -> None:
        self._leaves = 1 << steps.bit_length()
        # By node: the bytes taken throughout its steps, and those taken by buffers filed at or under it.
        self._throughout: dict[int, Ranges] = {}
        self._within: dict[int, Ranges] = {}

    def taken(self, lower: int, upper: int) -> list[Ranges]:
        """The bytes in use at any of the steps [lower, upper)."""
        found = [self._within[node] for node in self._nodes(lower, upper) if node in self._within]
        left, right = self._leaves + lower, self._leaves + upper - 1
        while left := left >> 1:
            right >>= 1
            if left in self._throughout:
                found.append(self._throughout[left])
            if right != left and right in self._throughout:
                found.append(self._throughout[right])
        return found

    def take(self, lower: int, upper: int, start: int, end: int) -> None:
        for node in self._nodes(lower, upper):
            _add(self._throughout.setdefault(node, []), start, end)
            while node and _add(self._within.setdefault(node, []), start, end):
                node >>= 1

    def _nodes(self, lower: int, upper: int) -> list[int]:
        """The fewest nodes that make up the steps [lower, upper)."""
        nodes = []
        left, right = self._leaves + lower, self._leaves + upper
        while left < right:
            if left & 1:
                nodes.append(left)
            if right & 1:
                nodes.append(right - 1)
            left, right = (left + 1) >> 1, right >> 1
        return nodes


def _add(ranges: Ranges, start: int, end: int) -> bool:
    """Merge [start, end) in; False if it was all there already."""
    first, last = bisect_left(ranges, start), bisect_right(ranges, end)
    edges = ([] if first & 1 else [start]) + ([] if last & 1 else [end])
    if ranges[first:last] == edges:
        return False
    ranges[first:last] = edges
    return True


def lowest_gap(taken: Sequence[Ranges], size: int) -> int:
    offset, settled = 0, False
    while not settled:
        settled = True
        for ranges in taken:
            edge = bisect_right(ranges, offset) & ~1
            while edge < len(ranges) and ranges[edge] < offset + size:
                offset, settled = ranges[edge + 1], False
                edge += 2
    return offset


def tightest_gap(taken: Sequence[Ranges], size: int) -> int:
    """The smallest gap that is large enough, or the top."""
    top, tightest, room = 0, None, inf
    for start, end in sorted(pair for ranges in taken for pair in zip(ranges[::2], ranges[1::2], strict=True)):
        if size <= start - top < room:
            tightest, room = top, start - top
        top = max(top, end)
    return top if tightest is None else tightest


def place_in_order(buffers: Sequence[Buffer], order: Iterable[int], fit: Fit = lowest_gap) -> list[int]:
    """Offsets from placing the buffers at the positions in `order`, each clear of those before it."""
    intervals = sections(buffers)
    occupancy = Occupancy(max((upper for _, upper in intervals), default=0))
    offsets = [0] * len(buffers)
    for position in order:
        lower, upper = intervals[position]
        size = buffers[position].size
        offsets[position] = offset = fit(occupancy.taken(lower, upper), size)
        occupancy.take(lower, upper, offset, offset + size)
    return offsets
