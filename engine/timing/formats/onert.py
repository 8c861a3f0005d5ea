"""onert's `exec_time.json`, in and out, and its Chrome trace."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Annotated, Any

from engine.common.schema import errors_at, validate
from engine.errors import FileFormatError
from engine.ir import Graph, Node
from engine.timing.formats.samples import Sample, checked_us, matched_table, require_model
from engine.timing.keys import operation_name
from engine.timing.names import (
    ONERT_BACKENDS,
    ONERT_COUNTERPARTS,
    backend_kind,
    naming_origin,
    onert_backend,
    onert_name,
    onert_quantized,
    onert_size,
)
from engine.timing.record import PERMUTE_TO, Record, SeriesKey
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
    backends = _backend_names(times)
    renamed: dict[SeriesKey, list[Record]] = defaultdict(list)
    for record in times:
        destination = record.destination and backends.get(record.destination)
        if record.backend in backends and (destination or not record.destination):
            name = destination or onert_name(record.operation, record.origin)
            for flag in _flags(record):
                renamed[SeriesKey(backends[record.backend], name, flag)].append(record)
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
    return matched_table(require_model(graph, "onert's trace"), samples, _onert_type)


def _onert_type(node: Node) -> str:
    return onert_name(operation_name(node), naming_origin(node))


def _backend_names(times: ExecTime) -> dict[str, str]:
    """onert's name for each backend that is written. The times of two devices never share a name.

    A backend that has onert's name already comes first, then another device's. Ours are left out if the name is taken.
    """
    backends = {*times.backends, *(record.destination for record in times if record.destination)}
    devices: dict[str, object] = {}  # by onert's name
    names = {}
    for backend in sorted(backends, key=lambda name: (name in ONERT_COUNTERPARTS, "@" in name, name)):
        device = (backend_kind(backend) in ONERT_COUNTERPARTS, backend.partition("@")[2])
        if devices.setdefault(onert_backend(backend), device) == device:
            names[backend] = onert_backend(backend)
        elif backend not in ONERT_COUNTERPARTS:
            names[backend] = backend
    return names


def _flags(record: Record) -> list[bool]:
    if record.any_dtype:
        return [False, True]
    return [onert_quantized(record.signature) if record.signature else record.quantized]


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
    by_size: dict[int, list[float]] = defaultdict(list)
    for record in timed:
        by_size[onert_size(record.size, record.origin)].append((record.us or 0) - record.switch_us)
    return [[size, min(round(fmean(by_size[size])), MAX - 1)] for size in sorted(by_size)]
