"""onert's `exec_time.json`, in and out, and its Chrome trace."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

from engine.common.schema import errors_at, validate
from engine.errors import FileFormatError
from engine.ir import Graph
from engine.timing.formats.samples import Sample, checked_us, matched_table, require_model
from engine.timing.names import ONERT_BACKENDS, onert_name, onert_series_name
from engine.timing.record import PERMUTE_TO, Record, SeriesKey
from engine.timing.series import Series
from engine.timing.table import ExecTime

MAX = 2**31 - 1  # how onert writes "not implemented"
FLAGS = {"0": False, "1": True, "false": False, "true": True}

Pair = Annotated[tuple[int, int | float], "a pair [size, microseconds]"]


def read_table(data: dict[str, Any]) -> ExecTime:
    """backend -> operation, or destination of a Permute -> "0" or "1" for quantised -> [size, µs] pairs."""
    records: list[Record] = []
    for backend, operations in validate(data, dict[str, dict[str, dict[str, list[Pair]]]], strict=False).items():
        for name, by_flag in operations.items():
            operation = PERMUTE_TO + name if name in data or name in ONERT_BACKENDS else name
            for flag, pairs in by_flag.items():
                place = f"{backend}.{name}.{flag}"
                if flag.lower() not in FLAGS:
                    raise FileFormatError(f'The key {place} must be "0" for float or "1" for quantised.')
                records += _records(SeriesKey(backend, operation, FLAGS[flag.lower()]), pairs, place)
    return ExecTime(records)


def write_table(times: ExecTime) -> str:
    renamed: dict[SeriesKey, list[Record]] = defaultdict(list)
    for record in times:
        name = record.destination or onert_series_name(record.operation)
        renamed[record.key._replace(operation=name)].append(record)
    table: dict[str, dict[str, dict[str, list[list[int]]]]] = defaultdict(lambda: defaultdict(dict))
    for key, records in renamed.items():
        table[key.backend][key.operation][str(int(key.quantized))] = _pairs(records)
    return json.dumps(table)


def read_trace(events: Any, graph: Graph | None) -> ExecTime:
    """Begin and end events named like `@3 Add`, on lanes named like `$0 sess, $0 subg, cpu`."""
    begun: dict[tuple[str, str], float] = {}
    samples = []
    for position, event in enumerate(events if isinstance(events, list) else ()):
        place = f"traceEvents[{position}]"
        name = re.match(r"@(\d{1,9}) (\w+)", str(validate(event, dict[str, Any], place).get("name")))
        lane = re.search(r"\$0 subg, (\w+)$", str(event.get("tid")))
        if name and lane and event.get("ph") in ("B", "E"):
            at = checked_us(event.get("ts"), f"{place}.ts")
            if event["ph"] == "B":
                begun[name[0], lane[1]] = at
            elif (name[0], lane[1]) in begun and name[2] != "Permute":
                us = checked_us(at - begun.pop((name[0], lane[1])), f"The length of {place}")
                samples.append(Sample(lane[1], int(name[1]), name[2], us))
    if not samples:
        raise FileFormatError("It is a Chrome trace, but holds none of onert's operations. Set TRACING_MODE=1 there.")
    return matched_table(require_model(graph, "onert's trace"), samples, onert_name)


def _records(key: SeriesKey, pairs: list[Pair], place: str) -> Iterator[Record]:
    sizes = set()
    for position, (size, us) in enumerate(pairs):
        with errors_at(f"{place}[{position}]: ", "."):
            yield Record(key.backend, key.operation, size, None if us == MAX else us, key.quantized)
        if size in sizes:
            raise FileFormatError(f"{place} has the size {size} twice. Keep one.")
        sizes.add(size)


def _pairs(records: list[Record]) -> list[list[int]]:
    """Several of our types can be one of onert's, which is implemented if any of them is."""
    timed = [record for record in records if record.us is not None]
    if not timed:
        return [[records[0].size, MAX]]
    series = Series.of(timed)
    return [[size, min(round(us), MAX - 1)] for size, us in zip(series.sizes, series.times_us, strict=True)]
