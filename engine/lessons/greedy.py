"""Lesson: why greedy allocation is not optimal."""

from collections.abc import Sequence
from dataclasses import replace

from engine.common.glossary import define
from engine.lessons.lesson import Lesson, Question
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


def greedy() -> Allocation:
    return allocate(BUFFERS, "tflite-micro")


def judged(offsets: Sequence[int]) -> tuple[Allocation, list[str]]:
    """Returns the allocation for a student's offsets, and the rules that it breaks."""
    size, bound = height(BUFFERS, offsets), lower_bound(BUFFERS)
    allocation = Allocation("yours", tuple(offsets), size, bound, optimal=False)
    broken = violations(BUFFERS, allocation)
    return replace(allocation, optimal=size == bound and not broken), broken


_ROWS = "\n".join(f"| {b.id} | {b.size} | {b.lower} and {b.upper - 1} |" for b in BUFFERS)

LESSON = Lesson(
    "greedy",
    "Greedy",
    "Why greedy allocation is not optimal",
    "TFLite Micro plans its arena greedily: the largest buffer first, each at the lowest offset where it overlaps no "
    f"buffer that is alive at the same time. {define('lower bound')} "
    f"Here that is 80, at step 1.\n\n| Buffer | Bytes | Alive at steps |\n|---|---|---|\n{_ROWS}",
    Question(
        "How many bytes does the greedy plan take?",
        ("80", "90", "100", "150"),
        lambda: str(greedy().size),
        "E and D both go to offset 0, and C sits on D. B is alive with both E and C, so it must go above C, at 70. "
        "That leaves a hole, and greedy never takes a decision back.",
    ),
    "Move the buffers by hand until they fit 80 bytes.",
)
