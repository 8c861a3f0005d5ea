"""What the search works on: flat rows of numbers, which Python holds as lists and numba as arrays."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

Row = Any  # a list, or an array of one dimension


class Lists(NamedTuple):
    """List i is items[starts[i] : starts[i + 1]]."""

    starts: Row
    items: Row


class Bounds(NamedTuple):
    """A stack of statements "this buffer's offset is at least this value"."""

    buffers: Row
    values: Row
    length: Row  # of one element, so that it can change


class Frames(NamedTuple):
    """The stack of choices that led here."""

    buffers: Row
    trail_lengths: Row
    reason_starts: Row  # or LAID, while the choice is still to lay the buffer down
    length: Row


class Nogoods(NamedTuple):
    """Sets of bounds that cannot all hold in a capacity. Each watches one of its bounds, in that buffer's chain."""

    bounds: Bounds
    starts: Row
    capacities: Row
    watched_values: Row
    next_in_chain: Row
    chains: Row  # by buffer
    length: Row


class State(NamedTuple):
    # By buffer. Time is counted in sections.
    lower: Row
    upper: Row
    size: Row
    neighbours: Lists  # the buffers that are alive with it at some time
    low: Row  # the lowest offset still open to it, or its offset once laid
    laid: Row
    priority: Row
    blame: Row  # the bound that it adds to the current conflict; 0 if none, and -1 if not even listed in `blamed`
    fixed: Bounds  # the buffers with a fixed offset, which is where their `low` starts and the most that it may be
    # By section.
    members: Lists  # kept in falling order of `low`
    floor: Row  # the least `low` among those not laid
    slack: Row  # the bytes over the floor that may yet be wasted
    urgency: Row  # a tournament tree with a leaf for each section; the least goes first
    weights: Row  # of a section's floor and slack in its urgency
    # The search so far.
    stale: Row  # the range of sections that changed since they were checked
    trail: Bounds  # earlier values of `low`
    frames: Frames
    reasons: Bounds  # for each lifted buffer, why it could not be laid lower
    blamed: Bounds  # lists the buffers with `blame`; its values are not used
    nogoods: Nogoods
    work: Row


def entries(intervals: Sequence[tuple[int, int]]) -> int:
    """How many members and neighbours a State would list. This can be quadratic, so ask before making one."""
    births = sorted(lower for lower, _ in intervals)
    pairs = sum(bisect_left(births, upper) for _, upper in intervals) - len(births) * (len(births) + 1) // 2
    return 2 * pairs + sum(upper - lower for lower, upper in intervals)


def new_state(
    intervals: Sequence[tuple[int, int]], sizes: Sequence[int], fixed: Mapping[int, int], room: int, arrays: bool
) -> State:
    """`fixed` holds offsets by buffer. `room` is the length of the stacks whose depth is not known in advance."""
    count, section_count = len(sizes), max(upper for _, upper in intervals)
    members: list[list[int]] = [[] for _ in range(section_count)]
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for buffer in sorted(range(count), key=intervals.__getitem__):
        lower, upper = intervals[buffer]
        neighbours[buffer] += members[lower]
        for other in members[lower]:
            neighbours[other].append(buffer)
        for section in range(lower, upper):
            members[section].append(buffer)

    def row(values: list[Any]) -> Row:
        return np.array(values) if arrays else values

    def zeros(length: int) -> Row:
        return np.zeros(length, int) if arrays else [0] * length

    def lists(nested: list[list[int]]) -> Lists:
        return Lists(row(list(accumulate(map(len, nested), initial=0))), row(list(chain.from_iterable(nested))))

    def bounds(length: int) -> Bounds:
        return Bounds(zeros(length), zeros(length), zeros(1))

    slots = room // 8 + 1  # for nogoods
    return State(
        lower=row([lower for lower, _ in intervals]),
        upper=row([upper for _, upper in intervals]),
        size=row(list(sizes)),
        neighbours=lists(neighbours),
        low=zeros(count),
        laid=zeros(count),
        priority=row([0.0] * count),
        blame=row([-1] * count),
        fixed=Bounds(row([*fixed, 0]), row([*fixed.values(), 0]), row([len(fixed)])),  # numba needs a typed row
        members=lists(members),
        floor=zeros(section_count),
        slack=zeros(section_count),
        urgency=row([float("inf")] * (2 << section_count.bit_length())),
        weights=row([0.0, 0.0]),
        stale=zeros(2),
        trail=bounds(room),
        frames=Frames(zeros(room), zeros(room), zeros(room), zeros(1)),
        reasons=bounds(room),
        blamed=bounds(count),
        nogoods=Nogoods(
            bounds(room), zeros(slots), zeros(slots), zeros(slots), zeros(slots), row([-1] * count), zeros(1)
        ),
        work=zeros(1),
    )
