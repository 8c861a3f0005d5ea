"""Lesson: what an ExecTime table answers."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from engine.common.glossary import define
from engine.common.quantities import duration
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, ExecTime, NoTime

BACKEND, OPERATION = "npu", "Conv"

# A size in bytes and its time. A time of None means "not implemented".
LARGEST, MOST_ENTRIES = 40_000, 50
Size = Annotated[int, Meta(ge=0, le=LARGEST)]
Entry = tuple[Size, Annotated[float, Meta(gt=0, le=1e6)] | None]
FIRST_ENTRIES: tuple[Entry, ...] = ((10_000, 1000), (20_000, 3000))
NO_KERNEL: Entry = (0, None)
LEAST_US = 1  # a table never works out less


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


class Records(Attempt, frozen=True):
    entries: Annotated[tuple[Entry, ...], Meta(max_length=MOST_ENTRIES)] = FIRST_ENTRIES
    asked: Size = 15_000

    def log(self) -> list[str]:
        """What was recorded, in order, and what became of it."""
        fates = [""] * len(self.entries)
        if NO_KERNEL in self.entries:
            fates = [" (cleared)"] * self.entries.index(NO_KERNEL) + [" (ignored)"] * len(self.entries)
        return [
            str(NOT_IMPLEMENTED) if us is None else f"{duration(us)} at {size:,} bytes{fate}"
            for (size, us), fate in zip(self.entries, fates, strict=False)
        ]

    def answer(self) -> str:
        """What the table answers for the size that is asked, and how it gets there."""
        said = f"Asked for {self.asked:,} bytes, the table answers: {look_up(self.entries, self.asked)}."
        series = table(self.entries).series(BACKEND, OPERATION)
        if isinstance(series, NoTime) or self.asked in series.sizes:
            return said
        if len(series.sizes) == 1:
            return f"{said} With only one time, it gives that for every size."
        if series.spans(self.asked):
            return f"{said} That is on the line between the two times around it."
        (x0, y0), (x1, y1) = sorted(zip(series.sizes, series.times_us, strict=True), key=self._distance)[:2]
        if y0 + (self.asked - x0) * (y1 - y0) / (x1 - x0) >= LEAST_US:
            return f"{said} It continues the line through the nearest two times, which is a guess."
        return (
            f"{said} The line through the nearest two times has reached zero here, and nothing takes no time. "
            "So the table falls back on this figure. Record a time near this size to get a real answer."
        )

    def _distance(self, point: tuple[int, float]) -> int:
        return abs(point[0] - self.asked)

    def conclusion(self) -> str:
        if NO_KERNEL not in self.entries or self.entries[-1][1] is None:
            return ""
        return "You recorded a time after *not implemented*, and the table still answers *not implemented*."


LESSON = Lesson(
    "exec-time",
    "ExecTime",
    "ExecTime and “not implemented”",
    "A *scheduler* chooses each operation's backend, so it must know how long things take. "
    f"{define('ExecTime', 'interpolation')} "
    f"One millisecond (ms) is 1,000 microseconds (µs).\n\n{define('NPU')} "
    "Say that Conv on an NPU took 1 ms on 10,000 bytes and 3 ms on 20,000. Then the NPU's software reports Conv as "
    "*not implemented*: it cannot run it. After that, somebody records 500 µs at 15,000 bytes.",
    Question(
        "What does the table now answer for 15,000 bytes?",
        ("500 µs", "2 ms", str(NOT_IMPLEMENTED), str(NEVER_MEASURED)),
        lambda: look_up([*FIRST_ENTRIES, NO_KERNEL, (15_000, 500)], 15_000),
        "*Not implemented* clears the recorded times and applies to every size. A later time does not "
        "undo it. *Never measured* is a different answer: a scheduler may still estimate that backend and try it.",
    ),
    "The table below starts with only the first two times. Look up sizes between and beyond them. "
    "Then replay the question: record “not implemented”, and after it a time.",
    Records,
)
