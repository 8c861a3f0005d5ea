"""Progress reports from long-running work."""

from collections.abc import Callable

# Called with the fraction done and what is happening. Raising from it cancels the work.
Progress = Callable[[float, str], None]


def silent(fraction: float, doing: str) -> None:
    """Ignores progress reports."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """Reports a sub-task's progress as the part of the whole from `start` to `end`."""
    return lambda fraction, doing: progress(start + fraction * (end - start), doing)
