"""Lesson: what an ExecTime table answers."""

from collections.abc import Iterable

from engine.common.glossary import define
from engine.common.quantities import duration
from engine.lessons.lesson import Lesson, Question
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, ExecTime, NoTime

BACKEND, OPERATION = "npu", "Conv"

# A size in bytes and its time. A time of None means "not implemented".
Entry = tuple[int, float | None]
FIRST_ENTRIES: tuple[Entry, ...] = ((10_000, 1000), (20_000, 3000))


def table(entries: Iterable[Entry]) -> ExecTime:
    times = ExecTime()
    for size, us in entries:
        if us is None:
            times.record_not_implemented(BACKEND, OPERATION)
        else:
            times.record(BACKEND, OPERATION, size, us)
    return times


def look_up(entries: Iterable[Entry], size: int) -> str:
    answer = table(entries).lookup(BACKEND, OPERATION, size)
    return str(answer) if isinstance(answer, NoTime) else duration(answer.us)


def curve(entries: Iterable[Entry], size: int) -> list[dict[str, float]]:
    """The table's times at its recorded sizes and at `size`. The list is empty if the table has no times."""
    series = table(entries).series(BACKEND, OPERATION)
    if isinstance(series, NoTime):
        return []
    return [{"bytes": at, "µs": series.at(at).us} for at in sorted({*series.sizes, size})]


LESSON = Lesson(
    "exec-time",
    "ExecTime",
    "ExecTime and “not implemented”",
    f"{define('ExecTime')} It interpolates between the sizes that it has.\n\n"
    "Say that Conv on an NPU took 1 ms at 10,000 bytes and 3 ms at 20,000. Then the driver reports Conv as "
    "*not implemented*. After that, somebody records 0.5 ms at 15,000 bytes.",
    Question(
        "What does the table now answer for 15,000 bytes?",
        ("500 µs", "2 ms", str(NOT_IMPLEMENTED), str(NEVER_MEASURED)),
        lambda: look_up([*FIRST_ENTRIES, (0, None), (15_000, 500)], 15_000),
        "*Not implemented* clears the recorded times and applies to every size. A later time does not "
        "undo it. *Never measured* is a different answer: a scheduler may still estimate that backend and try it.",
    ),
    "Record times, and look up sizes between and beyond them. Then record “not implemented” and try to undo it.",
)
