"""A set-up's tables of times. Each is a file that never changes, so nobody else's measuring can change a plan."""

import json
from collections.abc import Callable, Iterable
from functools import lru_cache

from engine.backends import Backend, resolve_all
from engine.backends.choose import with_host_backends
from engine.common.schema import parse_json, validate
from engine.timing import ExecTime, stored_times
from engine.timing.doubts import without_model_names
from engine.workbench.uploads import File, MissingFileError, reference, store

MEASURED, IMPORTED = "The table of measurements", "The table of imported times"


def table_bytes(times: ExecTime) -> bytes:
    return json.dumps({**times.to_dict(), "notes": times.notes}).encode()


def measured_table(times: ExecTime) -> File | None:
    return keep_measurements(table_bytes(times)) if len(times) or times.notes else None


def imported_table(times: ExecTime, upload: Callable[[str, bytes], File]) -> File | None:
    return upload(IMPORTED, table_bytes(times)) if len(times) or times.notes else None


def keep_measurements(data: bytes) -> File:
    """They are the server's. Whoever plans with them holds an unlisted claim."""
    return store(reference(MEASURED, data), data)


def table_text(file: File) -> str:
    return without_model_names(file.read().decode(errors="replace"))


def read_table(file: File) -> ExecTime:
    if not file.path.exists():
        raise MissingFileError(f"{file.name} is not on this server.")
    return _parsed(file)


def drop_parsed_tables() -> None:
    _parsed.cache_clear()


@lru_cache(maxsize=8)
def _parsed(file: File) -> ExecTime:
    data = parse_json(table_text(file))
    times = ExecTime.from_dict(data)
    doubts = {str(doubt): doubt for doubt in times.notes}
    times.notes = tuple(doubts.get(note, note) for note in validate(data.get("notes", []), list[str], "notes"))
    return times


def machine_times(chosen: Iterable[Backend] = ()) -> ExecTime:
    """What is stored now for this machine's backends. A chosen OpenCL device takes the place of the default one."""
    backends = {backend.name: backend for backend in (*resolve_all(None), *chosen) if not backend.emulated}
    return stored_times(with_host_backends(backends.values()))
