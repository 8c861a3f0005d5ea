"""How long work reports on itself."""

from collections.abc import Callable

# Called with the fraction done and what is happening. Raising from it cancels the work.
Progress = Callable[[float, str], None]


def silent(fraction: float, doing: str) -> None:
    """The progress of a caller who is not watching."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """The progress of a sub-task that takes the whole from `start` to `end`."""
    return lambda fraction, doing: progress(start + fraction * (end - start), doing)
