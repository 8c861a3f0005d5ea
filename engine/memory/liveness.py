"""When each tensor is alive, the bytes alive at each step, and the lower bound that they give."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from engine.memory.problem import Buffer, round_up

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Peak:
    """The first step at which the most bytes are alive."""

    step: int
    nbytes: int
    buffers: tuple[Buffer, ...]  # the largest first


def lifespans(
    steps: Sequence[Iterable[Key]],
    inputs: Iterable[Key] = (),
    outputs: Iterable[Key] = (),
    release: Callable[[Sequence[int]], int] | None = None,
) -> dict[Key, tuple[int, int]]:
    """Each tensor's interval [lower, upper). `steps` holds the tensors that each step reads or writes.

    Inputs are alive from the start, and outputs to the end. Any other tensor is free right after its last use.
    Where steps overlap, `release` says instead when it is free, from the steps that use it.
    """
    lower = dict.fromkeys(inputs, 0)
    uses: dict[Key, list[int]] = {}
    for step, tensors in enumerate(steps):
        for tensor in tensors:
            lower.setdefault(tensor, step)
            uses.setdefault(tensor, []).append(step)
    spans = {}
    for tensor, first in lower.items():
        used_at = uses.get(tensor, [first])
        spans[tensor] = (first, release(used_at) if release and steps else used_at[-1] + 1)
    for tensor in outputs:
        spans[tensor] = (lower.get(tensor, 0), max(len(steps), 1))
    return spans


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
