"""What TFLite Micro's profiler prints with `Log` or `LogCsv`, amid all else that a serial monitor shows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from engine.common.quantities import counted, duration
from engine.errors import FileFormatError
from engine.ir import Graph
from engine.timing.doubts import Doubt
from engine.timing.formats.runs import (
    ETHOS_U,
    KNOWN_TYPES,
    LOST,
    Alignment,
    LoggedEvent,
    OperatorList,
    align,
    first_difference,
)
from engine.timing.formats.samples import Sample, another_model, checked_us, require_model, table_of
from engine.timing.table import ExecTime

BACKEND = "tflite-micro"
# `3,ADD,400`, after any prefix. Older versions add the milliseconds.
CSV_ROW = re.compile(r"(?<![\d.])(?P<number>\d{1,9}), ?(?P<tag>[^,\d][^,]{0,99}), ?(?P<ticks>-?\d{1,20})(,-?\d+)?\s*$")
DAMAGED_ROW = re.compile(r"^[^,]*,[^, ]+,[^, ]+$")
CSV_HEADER = re.compile(r"Event\W{1,5}Tag\W{1,5}Ticks", re.IGNORECASE)
# `ADD took 400 ticks (0 ms).`
LOG_LINE = re.compile(r"(?<![\w-])(?P<tag>\S{1,100}) took (?P<ticks>-?\d{1,20}) ticks( \((?P<ms>\d{1,20}) ms\))?")
# `ADD took 400 us`, as many programs print it.
TIMED_LINE = re.compile(r"(?<![\w-])(?P<tag>\S{1,100}) took (?P<time>\d{1,12}(\.\d{1,9})?) ?(?P<unit>[uµμm])s\b")
NANOSECONDS = 10**9  # in a second
TICKS_PER_TAG = re.compile(r"Unique Tag|total number of ticks")
NEVER_ENDED = 2**32 - 1  # the ticks of an event that was begun and not ended; older versions print -1


def is_log(text: str) -> bool:
    tags = (tag for line in TIMED_LINE.finditer(text) for tag in _spellings(line["tag"]))
    return _has_ticks(text) or any(tag in KNOWN_TYPES for tag in tags)


def _has_ticks(text: str) -> bool:
    has_rows = any(row["tag"] in KNOWN_TYPES for row in map(CSV_ROW.search, text.split("\n")) if row)
    return has_rows or " ticks (" in text or bool(CSV_HEADER.search(text) or TICKS_PER_TAG.search(text))


def read_log(text: str, graph: Graph | None, ticks_per_second: float | None) -> ExecTime:
    program = OperatorList(require_model(graph, "TFLite Micro's profile"))
    if not _has_ticks(text):
        text, ticks_per_second = TIMED_LINE.sub(_in_nanoseconds, text), NANOSECONDS
    lines = text.split("\n")
    numbered = _csv_blocks(lines, program)
    blocks = numbered or [list(_log_events(lines, program))]
    events = [event for block in blocks for event in block if program.is_operator(event.type)]
    if not events:
        raise FileFormatError(_why_no_events(text))
    if not any(event.time for event in events):
        raise FileFormatError(
            "Every operator took 0 ticks, so the board has no timer. "
            "Implement GetCurrentTimeTicks and ticks_per_second in its micro_time.cc."
        )
    if ticks_per_second is None or not ticks_per_second > 0:
        raise FileFormatError(
            "TFLite Micro counts ticks of the board's own timer. Give its ticks per second: 1000000 if a tick is 1 µs."
        )
    us_per_tick, longest = 1e6 / ticks_per_second, max(events, key=lambda event: event.time)
    checked_us(longest.time * us_per_tick, f"Line {longest.line}: ticks")
    if ETHOS_U not in program.types and any(event.type == ETHOS_U for event in events):
        times = _beside_an_npu(events, program, us_per_tick)
    else:
        alignment = _whole_runs(blocks, program, bool(numbered))
        if not (samples := alignment.samples(program, BACKEND, us_per_tick)):
            raise another_model(program.graph, first_difference(events, program))
        times = table_of(program.graph, samples)
        times.notes = tuple(_losses(blocks, alignment))
    times.notes += tuple(Doubt(doubt).about(times) for doubt in _rate_doubts(text, ticks_per_second))
    return times


def _in_nanoseconds(line: re.Match[str]) -> str:
    return f"{line['tag']} took {round(float(line['time']) * (1e6 if line['unit'] == 'm' else 1e3))} ticks"


def _whole_runs(blocks: list[list[LoggedEvent]], program: OperatorList, numbered: bool) -> Alignment:
    """A run among events that this model cannot explain is probably part of a larger model, so it does not count."""
    result = Alignment([], [])
    for runs, strays in (align(block, program) for block in blocks):
        is_explained = not strays or (not numbered and all(_is_part_of_a_run(part, program) for part in strays))
        (result.runs if is_explained else result.strays).extend(runs)
        result.strays.extend(strays)
    return result


def _beside_an_npu(events: list[LoggedEvent], program: OperatorList, us_per_tick: float) -> ExecTime:
    """The board ran Vela's copy of the model. Its log shows the types that stayed on the CPU, but not which ones."""
    by_type: dict[str, list[float]] = defaultdict(list)
    for event in events:
        if event.type not in (*program.types, ETHOS_U):
            raise another_model(program.graph, f"line {event.line} has {event.type}, which the model does not use")
        by_type[event.type].append(event.time * us_per_tick)
    on_npu = by_type.pop(ETHOS_U)
    mean_us = {type: fmean(taken) for type, taken in by_type.items()}
    on_cpu = (operator for operator in program.operators if operator.type in mean_us)
    times = table_of(program.graph, [Sample(BACKEND, each.index, each.type, mean_us[each.type]) for each in on_cpu])
    times.notes = (
        f"The log is of Vela's copy of the model, where an {ETHOS_U} operator took {duration(fmean(on_npu))} on "
        "average. Each operation on the CPU gets the mean time of its type. Open that copy for a time for each.",
    )
    return times


def _csv_blocks(lines: Sequence[str], program: OperatorList) -> list[list[LoggedEvent]]:
    """The events of each call of `LogCsv`. A gap in their numbers shows that lines were lost."""
    blocks: list[list[LoggedEvent]] = []
    previous = None
    for line, text in enumerate(lines, 1):
        if row := CSV_ROW.search(text):
            number = int(row["number"])
            if previous is None or number <= previous:
                blocks.append([])
            events = blocks[-1]
            del events[number:]  # lines that looked like damaged rows, and were not
            events += [LoggedEvent(LOST, line=line)] * min(number - len(events), len(program.operators))
            events.append(_event(row, line, program))
            previous = number
        elif CSV_HEADER.search(text):
            previous = None
        elif previous is not None and DAMAGED_ROW.search(text):
            blocks[-1].append(LoggedEvent(LOST, line=line))
    # A profiler that is not cleared prints its earlier runs again.
    timings = [[event[:2] for event in block] for block in blocks]
    return [
        block
        for block, own, later in zip(blocks, timings, [*timings[1:], []], strict=False)
        if len(own) >= len(later) or own != later[: len(own)]
    ]


def _log_events(lines: Sequence[str], program: OperatorList) -> Iterator[LoggedEvent]:
    for line, text in enumerate(lines, 1):
        events = [_event(match, line, program) for match in LOG_LINE.finditer(text)]
        is_damaged = not events and "\ufffd" in text and (" took " in text or " ticks " in text)
        yield from [LoggedEvent(LOST, line=line)] if is_damaged else events


def _event(match: re.Match[str], line: int, program: OperatorList) -> LoggedEvent:
    tag, ticks = match["tag"], int(match["ticks"])
    type = next(filter(program.is_operator, _spellings(tag)), LOST if "\ufffd" in tag else tag)
    is_unfinished = program.is_operator(type) and (ticks < 0 or ticks == NEVER_ENDED)
    return LoggedEvent(LOST if is_unfinished else type, ticks, line)


def _spellings(tag: str) -> tuple[str, ...]:
    """A prefix may touch the tag, as in `[app]ADD`."""
    return tag, re.split(r"[]:>)]", tag)[-1], re.sub(r"^[^A-Z]+", "", tag)


def _is_part_of_a_run(events: list[LoggedEvent], program: OperatorList) -> bool:
    """`Log` numbers nothing, so a lost line, or a capture that begins or ends in a run, leaves a part of one."""
    types = [operator.type for operator in program.operators]
    if len(set(types)) == 1:  # nothing shows where a run begins
        return False
    part, remaining = [event.type for event in events], iter(types)
    has_lost_lines = 2 * len(part) >= len(types) and all(type in remaining for type in part)
    return has_lost_lines or part in (types[: len(part)], types[-len(part) :])


def _why_no_events(text: str) -> str:
    if TICKS_PER_TAG.search(text):
        return "LogTicksPerTagCsv adds up all operators of a type, so it times no single one. Call LogCsv after Invoke."
    return "It times no operator. Pass the MicroProfiler to the MicroInterpreter, and call LogCsv after Invoke."


def _losses(blocks: list[list[LoggedEvent]], alignment: Alignment) -> Iterator[str]:
    if lost := [event for block in blocks for event in block if event.type == LOST]:
        yield f"Damaged or missing lines were left out. The first is at line {lost[0].line}."
    if strays := [event.line for part in alignment.strays for event in part]:
        yield (
            f"The log has {counted(len(alignment.runs), 'whole run')} of the model. "
            f"Its {counted(len(strays), 'other event')}, from line {min(strays)} on, did not count."
        )


def _rate_doubts(text: str, ticks_per_second: float) -> Iterator[str]:
    """`Log` also gives whole milliseconds, from the rate that the board believes."""
    pairs = [(int(match["ms"]), int(match["ticks"])) for match in LOG_LINE.finditer(text) if match["ms"]]
    ms, ticks = max((pair for pair in pairs if 0 < pair[1] < NEVER_ENDED), default=(0, 0))
    if ms and not 0.99 * ms <= 1000 * ticks / ticks_per_second <= 1.01 * (ms + 1):
        yield (
            f"The log says that {ticks:,} ticks are {ms:,} ms, which does not agree with "
            f"{ticks_per_second:,.0f} ticks per second. Check that rate."
        )
