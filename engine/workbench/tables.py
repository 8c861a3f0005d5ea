"""A set-up's tables of times. Each is a file that never changes, so nobody else's measuring can change a plan."""

import json
from collections.abc import Iterable
from functools import lru_cache

from engine.backends import Backend, resolve_all
from engine.backends.choose import with_host_backends
from engine.common.schema import parse_json, validate
from engine.timing import ExecTime, stored_times
from engine.workbench.uploads import File, upload

MEASURED, IMPORTED = "The table of measurements", "The table of imported times"


def keep_table(name: str, times: ExecTime) -> File | None:
    if not len(times) and not times.notes:
        return None
    return upload(name, json.dumps({**times.to_dict(), "notes": times.notes}).encode())


def read_table(file: File) -> ExecTime:
    file.require()
    return _parsed(file)


@lru_cache(maxsize=8)
def _parsed(file: File) -> ExecTime:
    data = parse_json(file.read())
    times = ExecTime.from_dict(data)
    times.notes = tuple(validate(data.get("notes", []), list[str], "notes"))
    return times


def machine_times(chosen: Iterable[Backend] = ()) -> ExecTime:
    """What is stored now for this machine's backends. A chosen OpenCL device takes the place of the default one."""
    backends = {backend.name: backend for backend in (*resolve_all(None), *chosen) if not backend.emulated}
    return stored_times(with_host_backends(backends.values()))
