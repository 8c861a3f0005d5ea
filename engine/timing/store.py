"""Measurements on disk. Each backend identity has its own file, so times from older kernels are not used."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from pathlib import Path

from filelock import FileLock

from engine.backends.base import DEFAULT, Backend
from engine.common.files import replace_file
from engine.common.home import home
from engine.common.schema import NewerFormatError, parse_json
from engine.errors import FileFormatError
from engine.timing.doubts import doubt_positions, doubts
from engine.timing.record import Record
from engine.timing.table import ExecTime

FOLDER = "exec-time"
SET_ASIDE = ".damaged-"
EMPTY = json.dumps(ExecTime().to_dict()).encode()
CURRENT = "current"
OLDER_KERNELS = "from older kernels"
OTHER_DEVICE = "from older kernels, or another device or driver"


@dataclass(frozen=True)
class Store:
    """One file of measurements."""

    path: Path
    identity: str
    status: str  # CURRENT, OLDER_KERNELS or OTHER_DEVICE
    times: ExecTime


def stored_times(backends: Iterable[Backend]) -> ExecTime:
    """All that was measured on these backends. Its `notes` warn of doubtful times and of unused files."""
    real = [backend for backend in backends if not backend.emulated]
    times = _combined(tuple(map(_read, real))).merged()
    times.notes += tuple(note for backend in real for note in _unused_notes(backend))
    return times


def all_stores(backends: Iterable[Backend]) -> list[Store]:
    """Every readable store, also those of other kernels and devices. No file is changed."""
    identities = [backend.identity for backend in backends]
    devices = {identity.rpartition(", ")[0] for identity in identities}  # an identity ends with the kernels' version
    stores = []
    for path in sorted((home() / FOLDER).glob("*.json")):
        with suppress(OSError, FileFormatError):
            identity, times = _parse(path.read_bytes())
            status = OLDER_KERNELS if identity.rpartition(", ")[0] in devices else OTHER_DEVICE
            stores.append(Store(path, identity, CURRENT if identity in identities else status, times))
    return stores


def store_times(times: ExecTime, backends: Sequence[Backend]) -> tuple[str, ...]:
    """Add the backends' records, and the doubts about them, to what is stored.

    Returns a note for each backend whose records could not be stored.
    """
    notes = []
    for backend in backends:
        own = ExecTime(record for record in times if _owner(record) == backend.name)
        if not len(own) or backend.emulated:
            continue
        own.notes = tuple(doubt.about(doubt.records.intersection(own)) for doubt in doubts(times))
        try:
            _add(backend, own)
        except (OSError, FileFormatError) as error:
            notes.append(f"The times of {backend.name} were measured but not stored in {store_path(backend)}: {error}")
    return tuple(notes)


def with_devices(times: ExecTime, backends: Sequence[Backend]) -> ExecTime:
    """The same records, each marked with the device that it was measured on."""
    identities = {backend.name: backend.identity for backend in backends}
    return ExecTime((replace(record, device=identities[_owner(record)]) for record in times), times.notes)


def store_path(backend: Backend) -> Path:
    digest = hashlib.sha256(f"{backend.name}\n{backend.identity}".encode()).hexdigest()[:16]
    return home() / FOLDER / f"{re.sub(r'[^a-z0-9]+', '_', backend.name.lower())[:40]}-{digest}.json"


def _owner(record: Record) -> str:
    """A Permute's time is stored with the device that it copies to or from."""
    return (record.destination or DEFAULT) if record.backend == DEFAULT else record.backend


def _add(backend: Backend, new: ExecTime) -> None:
    path = store_path(backend)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock(path):
        table = _read_or_set_aside(path, backend).merged(new)
        content = {"identity": backend.identity, **table.to_dict(), "doubts": doubt_positions(table)}
        replace_file(path, json.dumps(content))


@lru_cache(maxsize=8)
def _combined(tables: tuple[ExecTime, ...]) -> ExecTime:
    """Unchanged files give the same table objects, so each plan only has to copy the result."""
    return ExecTime().merged(*tables)


def _read(backend: Backend) -> ExecTime:
    path = store_path(backend)
    try:
        with suppress(FileFormatError):
            return _load(path, backend)
        with _lock(path):  # read it again: a writer may have put a good file in its place by now
            return _read_or_set_aside(path, backend)
    except (OSError, NewerFormatError) as error:
        return ExecTime(notes=[f"The measurements in {path} were left alone and not used: {error}"])


def _read_or_set_aside(path: Path, backend: Backend) -> ExecTime:
    try:
        return _load(path, backend)
    except NewerFormatError:
        raise
    except FileFormatError:
        names = (path.with_name(f"{path.name}{SET_ASIDE}{number}") for number in count(1))
        path.rename(next(name for name in names if not name.exists()))
        return ExecTime()


def _load(path: Path, backend: Backend) -> ExecTime:
    return _still_true(path.read_bytes() if path.exists() else EMPTY, backend)


@lru_cache(maxsize=8)
def _still_true(data: bytes, backend: Backend) -> ExecTime:
    """The stored records, without the "not implemented" of operations for which the backend now has a kernel."""
    _, times = _parse(data)
    kept = (r for r in times if r.us is not None or not backend.has_kernel(r.operation, r.quantized))
    return ExecTime(kept, times.notes)


def _parse(data: bytes) -> tuple[str, ExecTime]:
    """The identity and the times in a store's file."""
    content = parse_json(data)
    times = ExecTime.from_dict(content)
    return str(content.get("identity")), times


def _unused_notes(backend: Backend) -> Iterator[str]:
    path = store_path(backend)
    for damaged in sorted(path.parent.glob(f"{path.name}{SET_ASIDE}*")):
        yield (
            f"Some stored measurements were damaged, and were set aside as {damaged}. "
            "Profile again to replace them, and delete that file to dismiss this note."
        )
    if not path.exists() and any(path.parent.glob(f"{path.name.rpartition('-')[0]}-*.json")):
        yield (
            f"The stored times of {backend.name} are from older kernels or another device, so they are not used. "
            "Measure again; the command 'glassrun times' lists and exports the old ones."
        )


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(path.name + ".lock"))
