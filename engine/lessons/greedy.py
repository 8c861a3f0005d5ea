"""Lesson: why greedy allocation is not optimal."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Annotated

from msgspec import Meta, field

from engine.common.glossary import define
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.memory import Allocation, Buffer, allocate, lower_bound, violations
from engine.memory.problem import height

# The sizes and lifetimes of a case in the tests of TFLite Micro's greedy planner.
BUFFERS = (
    Buffer("A", 10, 0, 2),
    Buffer("B", 20, 1, 3),
    Buffer("C", 30, 2, 4),
    Buffer("D", 40, 3, 5),
    Buffer("E", 50, 0, 2),
)
HIGHEST = 200  # the highest offset that a student may choose


def greedy() -> Allocation:
    return allocate(BUFFERS, "tflite-micro")


def judged(offsets: Sequence[int]) -> tuple[Allocation, list[str]]:
    """Returns the allocation for a student's offsets, and the rules that it breaks."""
    size, bound = height(BUFFERS, offsets), lower_bound(BUFFERS)
    allocation = Allocation("yours", tuple(offsets), size, bound, optimal=False)
    broken = violations(BUFFERS, allocation)
    return replace(allocation, optimal=size == bound and not broken), broken


def clashes(offsets: Sequence[int]) -> list[str]:
    """A plain sentence for each pair of buffers that use the same bytes at the same step."""
    sentences = []
    for (a, at), (b, bt) in combinations(zip(BUFFERS, offsets, strict=True), 2):
        step, low, high = max(a.lower, b.lower), max(at, bt), min(at + a.size, bt + b.size)
        if step < min(a.upper, b.upper) and low < high:
            sentences.append(f"{a.id} and {b.id} are both alive at step {step}, and overlap from {low} to {high}.")
    return sentences


class Offsets(Attempt, frozen=True):
    moved: dict[str, Annotated[int, Meta(ge=0, le=HIGHEST)]] = field(default_factory=dict)

    @property
    def offsets(self) -> list[int]:
        """Greedy's plan, with the buffers that the student moved."""
        return [self.moved.get(buffer.id, offset) for buffer, offset in zip(BUFFERS, greedy().offsets, strict=True)]

    def conclusion(self) -> str:
        if not judged(self.offsets)[0].optimal:
            return ""
        return "That meets the lower bound, so no plan is smaller. Glassrun's `best` planner searches for such plans."


_ROWS = "\n".join(f"| {b.id} | {b.size} | {b.lower} and {b.upper - 1} |" for b in BUFFERS)

LESSON = Lesson(
    "greedy",
    "Greedy",
    "Why greedy allocation is not optimal",
    "TFLite Micro runs networks on tiny chips, where every byte counts. It gives each *buffer*, a tensor's bytes, "
    "an offset in its arena *greedily*: the largest buffer first, each at the lowest offset where it overlaps no "
    f"buffer that is alive at the same step.\n\n{define('lower bound')} "
    f"Here that is 80, at step 1.\n\n| Buffer | Bytes | Alive at steps |\n|---|---|---|\n{_ROWS}",
    Question(
        "How many bytes does the greedy plan take?",
        ("80", "90", "100", "150"),
        lambda: str(greedy().size),
        "E and D both go to offset 0, and C sits on D. B is alive with both E and C, so it must go above C, at 70. "
        "That leaves a hole, and greedy never takes a decision back.",
    ),
    "This is greedy's plan. Change the offsets until the buffers fit 80 bytes, and no two boxes overlap.",
    Offsets,
)
