"""Tracks which bytes are in use at which steps, for planners that place one buffer after another."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.memory.liveness import sections
from engine.memory.problem import LARGEST, Buffer

# Disjoint byte ranges as one rising list: start, end, start, end...
Ranges = array
# Picks an offset for a size, clear of all the ranges.
Fit = Callable[[Sequence[Ranges], int], int]

_BOTTOM, _TOP = array("q", [0, 0]), array("q", [LARGEST - 1, LARGEST - 1])


class Occupancy:
    """A segment tree over time. Ranges that touch are merged, so a full arena is as quick to query as an empty one."""

    def __init__(self, steps: int) -> None:
        self._leaves = 1 << steps.bit_length()
        # By node: the bytes taken throughout its steps, and those taken by buffers stored at or below it.
        self._throughout: dict[int, Ranges] = defaultdict(partial(array, "q"))
        self._within: dict[int, Ranges] = defaultdict(partial(array, "q"))

    def taken(self, lower: int, upper: int) -> list[Ranges]:
        """The bytes in use at any of the steps [lower, upper)."""
        ranges = [self._within[node] for node in self._nodes(lower, upper) if node in self._within]
        left, right = self._leaves + lower, self._leaves + upper - 1
        while left := left >> 1:
            right >>= 1
            if left in self._throughout:
                ranges.append(self._throughout[left])
            if right != left and right in self._throughout:
                ranges.append(self._throughout[right])
        return ranges

    def take(self, lower: int, upper: int, start: int, end: int) -> None:
        for node in self._nodes(lower, upper):
            _add(self._throughout[node], start, end)
            while node and _add(self._within[node], start, end):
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
    first = bisect_right(ranges, start)
    if first & 1 and ranges[first] >= end:
        return False
    first, last = bisect_left(ranges, start, 0, first), bisect_right(ranges, end, first)
    edges = array("q")  # an odd position lies inside a range, whose own edge then stays
    if not first & 1:
        edges.append(start)
    if not last & 1:
        edges.append(end)
    ranges[first:last] = edges
    return True


def _gaps(taken: Sequence[Ranges]) -> tuple[np.ndarray, np.ndarray]:
    """Where each gap starts, rising, and its width. Where ranges overlap the width is negative; the last is endless."""
    edges = np.frombuffer(b"".join([_BOTTOM, *taken, _TOP]), np.int64).reshape(-1, 2).T.copy()
    edges.sort()  # starts and ends separately: a gap is wherever as many ranges have ended as have started
    return edges[1, :-1], edges[0, 1:] - edges[1, :-1]


def lowest_gap(taken: Sequence[Ranges], size: int) -> int:
    starts, widths = _gaps(taken)
    return int(starts[(widths >= size).argmax()])


def tightest_gap(taken: Sequence[Ranges], size: int) -> int:
    starts, widths = _gaps(taken)
    return int(starts[np.where(widths >= size, widths, LARGEST).argmin()])


def place_in_order(buffers: Sequence[Buffer], key: Callable[[int], Any], fit: Fit = lowest_gap) -> list[int]:
    """Place the fixed buffers, and then the others in the order of `key`, each clear of those before it.

    `key` takes a buffer's position.
    """
    intervals = sections(buffers)
    occupancy = Occupancy(max((upper for _, upper in intervals), default=0))
    offsets = [0] * len(buffers)
    order = sorted(range(len(buffers)), key=key)
    for position in sorted(order, key=lambda position: buffers[position].fixed_offset is None):
        lower, upper = intervals[position]
        size, offset = buffers[position].size, buffers[position].fixed_offset
        if offset is None:
            offset = fit(occupancy.taken(lower, upper), size)
        occupancy.take(lower, upper, offset, offset + size)
        offsets[position] = offset
    return offsets
