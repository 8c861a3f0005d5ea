"""Imports and exports ExecTime tables. The format of a file is told from its content, not its name."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from engine.common.files import read_file
from engine.common.schema import errors_at, parse_json
from engine.common.tables import find_table
from engine.common.text import decode_text
from engine.errors import FileFormatError, OptionError
from engine.ir import Graph
from engine.timing.doubts import Doubt
from engine.timing.formats import litert, micro, onert, onnxruntime, own_csv, vela
from engine.timing.formats.resaved import as_printed
from engine.timing.record import PERMUTE_TO, Record
from engine.timing.table import ExecTime
from engine.timing.time import Source

JSON_START = re.compile(r"\s*(\{|\[\s*[][{])")  # not every bracket: logs often begin with [a time]
SURELY_JSON = re.compile(r'\W{0,9}\{\s*"')  # the noise of a booting board may begin with a bracket too
TERMINAL_CODE = re.compile(r"\x1b\0?\[[\0\d;?]*[A-Za-z]|\0")  # colours and zero bytes, as consoles leave them
WRITERS = {
    "json": lambda times: json.dumps(times.to_dict(), indent=1),
    "csv": own_csv.write,
    "onert": onert.write_table,
}


def read_times(
    source: str | PathLike[str] | bytes,
    *,
    graph: Graph | None = None,
    backend: str | None = None,
    ticks_per_second: float | None = None,
) -> ExecTime:
    """Read our JSON or CSV, onert's table or trace, Vela's layers, or a profile from ONNX Runtime, LiteRT or TFLM.

    `graph` is the model that a trace or profile was taken from, and `ticks_per_second` the rate of TFLite Micro's
    timer. `backend` names the device, and is added to the name of each backend in the file, as in `litert@phone`.
    Every record is marked as imported, even if the file says that it was measured.
    """
    data = read_file(source)
    with errors_at(f"{'The table' if isinstance(source, bytes) else Path(source).name} cannot be imported. "):
        text, path = _log_text(data), None if isinstance(source, bytes) else Path(source).expanduser()
        if layers := find_table(text, *vela.COLUMNS):
            times = vela.read_layers(layers, graph, ticks_per_second, path)
        else:
            times = _from_log(text, graph, ticks_per_second) or _from_table(decode_text(data), graph)
    device = re.sub(r"[^\w.-]+", "_", (backend or "").strip())
    imported = partial(_imported, device=device)
    notes = (note.about(map(imported, note.records)) if isinstance(note, Doubt) else note for note in times.notes)
    return ExecTime(map(imported, times), (*notes, *_spelling_notes(times)))


def times_text(times: ExecTime, format: str) -> str:
    if format not in WRITERS:
        raise OptionError(f"There is no ExecTime format {format!r}. Choose from {', '.join(WRITERS)}.")
    return WRITERS[format](times)


def _imported(record: Record, device: str) -> Record:
    def named(backend: str) -> str:
        return f"{backend}@{device}" if device and "@" not in backend else backend

    return replace(
        record,
        backend=named(record.backend),
        operation=PERMUTE_TO + named(record.destination) if record.destination else record.operation,
        source=Source.IMPORTED,
        device=record.device or device,
        from_file=True,
    )


def _spelling_notes(times: ExecTime) -> Iterator[str]:
    """An export may really hold both `npu` and `NPU`, so it is not refused. More often, one of them is a typo."""
    backends = {*times.backends, *(record.destination for record in times if record.destination)}
    for names in (backends, {record.operation for record in times if not record.destination}):
        spellings: dict[str, str] = {}
        for name in sorted(names):
            if (first := spellings.setdefault(own_csv.plain_spelling(name), name)) != name:
                yield f"The table has both {first!a} and {name!a}. If they are one, spell them the same."


def _from_json(data: Any, graph: Graph | None) -> ExecTime:
    if isinstance(data, list):
        return onnxruntime.read_profile(data, graph)
    if "traceEvents" in data:
        return onert.read_trace(data["traceEvents"], graph)
    if "format" in data or "records" in data:
        return ExecTime.from_dict(data)
    return onert.read_table(data)


def _log_text(data: bytes) -> str:
    """Profilers print ASCII, in a log that may not be text at all. A byte of noise must not pass for a letter."""
    text = data.decode("utf-8", "replace").replace("\N{NO-BREAK SPACE}", " ")
    return re.sub(r"\r*\n|\r", "\n", TERMINAL_CODE.sub("", text)).rstrip("\x1a")


def _from_log(text: str, graph: Graph | None, ticks_per_second: float | None) -> ExecTime | None:
    if SURELY_JSON.match(text) or find_table(text, "backend", "operation"):
        return None
    text = as_printed(text)
    if litert.is_profile(text):
        return litert.read_profile(text, graph)
    if micro.is_log(text):
        return micro.read_log(text, graph, ticks_per_second)
    return None


def _from_table(text: str, graph: Graph | None) -> ExecTime:
    if JSON_START.match(text):
        return _from_json(parse_json(text), graph)
    if table := find_table(text, "backend", "operation"):
        return own_csv.read(table)
    raise FileFormatError(
        "It is neither JSON nor a CSV with a known header, and has no line of a profiler. Give onert's exec_time.json "
        "or trace, a profile from ONNX Runtime, benchmark_model or TFLite Micro, or a CSV with the columns backend, "
        "operation, size and us."
    )
