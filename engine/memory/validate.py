"""Checks an allocation. It shares no logic with the planners."""

from collections.abc import Iterator, Sequence

from sortedcontainers import SortedList

from engine.memory.problem import Allocation, Buffer


def violations(buffers: Sequence[Buffer], allocation: Allocation) -> list[str]:
    """A sentence for each rule that the allocation breaks. The list is empty if it is valid."""
    if len(allocation.offsets) != len(buffers):
        return [f"there are {len(allocation.offsets)} offsets for {len(buffers)} buffers"]
    broken = [*_misplaced(buffers, allocation), *_overlaps(buffers, allocation.offsets)]
    if allocation.size < allocation.lower_bound:
        broken.append(f"the arena, {allocation.size} bytes, is below its lower bound of {allocation.lower_bound}")
    return broken


def _misplaced(buffers: Sequence[Buffer], allocation: Allocation) -> Iterator[str]:
    for buffer, offset in zip(buffers, allocation.offsets, strict=True):
        if buffer.fixed_offset not in (None, offset):
            yield f"{_describe(buffer, offset)} is not at its fixed offset, {buffer.fixed_offset}"
        if offset % allocation.alignment:
            yield f"{_describe(buffer, offset)} is not aligned to {allocation.alignment}"
        if offset < 0 or (buffer.size and offset + buffer.size > allocation.size):
            yield f"{_describe(buffer, offset)} is outside the arena of {allocation.size} bytes"


def _overlaps(buffers: Sequence[Buffer], offsets: Sequence[int]) -> Iterator[str]:
    """Sweeps through time. The live ranges kept are disjoint, so a new one is compared only with its two neighbours."""
    events = [
        (step, begins, position)
        for position, buffer in enumerate(buffers)
        if buffer.size
        for step, begins in ((buffer.lower, True), (buffer.upper, False))
    ]
    live = SortedList()
    for _, begins, position in sorted(events):
        start, end = offsets[position], offsets[position] + buffers[position].size
        if not begins:
            live.discard((start, end, position))
            continue
        above = live.bisect((start, end, position))
        hit = [other for low, high, other in live[max(above - 1, 0) : above + 1] if low < end and start < high]
        for other in hit:
            yield f"{_describe(buffers[position], start)} overlaps {_describe(buffers[other], offsets[other])}"
        if not hit:
            live.add((start, end, position))


def _describe(buffer: Buffer, offset: int) -> str:
    return f"{buffer.id!r} (bytes [{offset}, {offset + buffer.size}), steps [{buffer.lower}, {buffer.upper}))"
