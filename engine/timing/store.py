"""Measurements on disk. Each backend identity has its own file, so times from older kernels are not used."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

from filelock import FileLock

from engine.backends.base import DEFAULT, Backend
from engine.common.home import home
from engine.errors import FileFormatError
from engine.timing.doubts import Doubt, doubts
from engine.timing.record import Record
from engine.timing.table import ExecTime, NewerFormatError

FOLDER = "exec-time"
SET_ASIDE = ".damaged-"
CURRENT, OLDER_KERNELS, OTHER_DEVICE = (
    "current",
    "from older kernels",
    "from older kernels, or another device or driver",
)


@dataclass(frozen=True)
class Store:
    """One file of measurements."""

    path: Path
    identity: str
    status: str  # CURRENT, OLDER_KERNELS or OTHER_DEVICE
    times: ExecTime


def stored_times(backends: Iterable[Backend]) -> ExecTime:
    """All that was measured on these backends. Its `notes` tell of doubtful times, and of files that are not used."""
    real = [backend for backend in backends if not backend.emulated]
    times = _read_all(tuple((backend, store_path(backend), _stamp(store_path(backend))) for backend in real)).merged()
    times.notes += tuple(note for backend in real for note in _unused_notes(backend))
    return times


def all_stores(backends: Iterable[Backend]) -> list[Store]:
    """Every readable file, whether or not it is for these backends as they are now. Reading changes none."""
    identities = [backend.identity for backend in backends]
    devices = {identity.rpartition(", ")[0] for identity in identities}  # an identity ends with the kernels' version
    stores = []
    for path in sorted((home() / FOLDER).glob("*.json")):
        with suppress(OSError, ValueError, RecursionError, FileFormatError):
            content = json.loads(path.read_bytes())
            times, identity = ExecTime.from_dict(content), str(content.get("identity"))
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
        except (OSError, NewerFormatError) as error:
            notes.append(f"The times of {backend.name} were measured but not stored in {store_path(backend)}: {error}")
    return tuple(notes)


def store_path(backend: Backend) -> Path:
    digest = hashlib.sha256(f"{backend.name}\n{backend.identity}".encode()).hexdigest()[:16]
    return home() / FOLDER / f"{re.sub(r'[^a-z0-9]+', '_', backend.name.lower())[:40]}-{digest}.json"


def replace_file(path: Path, data: bytes) -> None:
    """Write beside the file and then rename, so that a kill leaves either the old content or the new."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _owner(record: Record) -> str:
    """A Permute's time holds for the device at its far end."""
    return (record.destination or DEFAULT) if record.backend == DEFAULT else record.backend


def _add(backend: Backend, new: ExecTime) -> None:
    path = store_path(backend)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock(path):
        table = _still_true(_read_or_set_aside(path), backend).merged(new)
        positions = {doubt: [at for at, each in enumerate(table) if each in doubt.records] for doubt in doubts(table)}
        content = {"identity": backend.identity, **table.to_dict(), "doubts": positions}
        replace_file(path, json.dumps(content).encode())


@lru_cache(maxsize=8)
def _read_all(stamped: tuple[tuple[Backend, Path, object], ...]) -> ExecTime:
    """The stamps are only there to tell the cache when a file has changed."""
    return ExecTime().merged(*(_still_true(_read(path), backend) for backend, path, _ in stamped))


def _still_true(times: ExecTime, backend: Backend) -> ExecTime:
    """Drops the "not implemented" of each operation for which the backend has since gained a kernel."""
    kept = ExecTime(r for r in times if r.us is not None or not backend.has_kernel(r.operation, r.quantized))
    kept.notes = times.notes
    return kept


def _read(path: Path) -> ExecTime:
    try:
        try:
            return _parse(path)
        except (ValueError, RecursionError, FileFormatError):
            # Again under the lock: a writer may have put a good file in its place by now.
            with _lock(path):
                return _read_or_set_aside(path)
    except (OSError, NewerFormatError) as error:
        unusable = ExecTime()
        unusable.notes = (f"The measurements in {path} were left alone and not used: {error}",)
        return unusable


def _read_or_set_aside(path: Path) -> ExecTime:
    try:
        return _parse(path)
    except NewerFormatError:
        raise
    except (ValueError, RecursionError, FileFormatError):
        names = (path.with_name(f"{path.name}{SET_ASIDE}{number}") for number in count(1))
        path.rename(next(name for name in names if not name.exists()))
        return ExecTime()


def _parse(path: Path) -> ExecTime:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return ExecTime()
    times = ExecTime.from_dict(content)
    records = list(times)
    try:
        listed = content.get("doubts", {}).items()
        times.notes = tuple(Doubt(text).about(records[at] for at in positions) for text, positions in listed)
    except (AttributeError, TypeError, IndexError):
        raise FileFormatError('"doubts" must give the positions of the records that each note is about.') from None
    return times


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
            "Measure again; `glassrun times` lists and exports the old ones."
        )


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(path.name + ".lock"))
