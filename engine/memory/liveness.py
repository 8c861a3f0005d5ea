"""The bytes alive at each step, and the lower bound that they give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from engine.memory.problem import Buffer, round_up


@dataclass(frozen=True)
class Peak:
    """The first step at which the most bytes are alive."""

    step: int
    nbytes: int
    buffers: tuple[Buffer, ...]  # the largest first


def live_bytes(buffers: Sequence[Buffer], alignment: int = 1) -> list[tuple[int, int]]:
    """(step, bytes alive from that step on), for each step at which a buffer begins or ends."""
    change: Counter[int] = Counter()
    for buffer in buffers:
        size = round_up(buffer.size, alignment)
        change[buffer.lower] += size
        change[buffer.upper] -= size
    steps = sorted(change)
    return list(zip(steps, accumulate(change[step] for step in steps), strict=True))


def lower_bound(buffers: Sequence[Buffer], alignment: int = 1) -> int:
    """No arena is smaller than the most bytes alive at once."""
    return max((nbytes for _, nbytes in live_bytes(buffers, alignment)), default=0)


def peak(buffers: Sequence[Buffer], alignment: int = 1) -> Peak:
    step, nbytes = max(live_bytes(buffers, alignment), key=lambda point: point[1], default=(0, 0))
    alive = [buffer for buffer in buffers if buffer.lower <= step < buffer.upper]
    return Peak(step, nbytes, tuple(sorted(alive, key=lambda buffer: -buffer.size)))


def sections(buffers: Sequence[Buffer]) -> list[tuple[int, int]]:
    """Each buffer's interval with time compressed as far as possible, so that the same pairs of buffers overlap.

    Time advances only where a buffer ends after another has begun. Each unit of it, a *section*,
    stands for one maximal set of buffers that are alive together.
    """
    beginnings = {buffer.lower for buffer in buffers}
    ends = {buffer.upper for buffer in buffers}
    section_at, section, growing = {}, 0, False
    for step in sorted(beginnings | ends):
        if growing and step in ends:
            section += 1
            growing = False
        section_at[step] = section
        growing = growing or step in beginnings
    return [(section_at[buffer.lower], section_at[buffer.upper]) for buffer in buffers]
