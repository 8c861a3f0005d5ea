"""Keeps on disk what can be made again. So a damaged entry is a miss, and a folder that cannot be written is no error.

An entry is the file `cache/KIND/GROUP/KEY` under `home()`: a checksum, then the data. Its group is the model that it
was made from, if there is one.
"""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from engine.common.home import home

VERSION = 1
SHARED = "shared"  # the group of the entries that were made from no model in particular
DIGEST_LENGTH = 16  # how much of a model's SHA-256 names its group
CHECKSUM_BYTES = 32
TRIMS_PER_FILL = 16  # counting the files takes a while, so it waits until a sixteenth of the limit has been added


class DiskCache:
    def __init__(self, kind: str, most_bytes: int) -> None:
        self.kind, self.most_bytes = kind, most_bytes
        self._added = most_bytes  # since the last trim; a process trims at its first write

    def folder(self) -> Path:
        """Only its owner can enter it. A tool that has a cache of its own may keep that here."""
        folder = _root() / self.kind
        with suppress(OSError):
            _root().mkdir(0o700, parents=True, exist_ok=True)
            _root().chmod(0o700)
            folder.mkdir(0o700, exist_ok=True)
        return folder

    def get(self, key: object, model: str = SHARED) -> bytes | None:
        """The `repr` of `key` must say all that decides the data. `model` is the digest that `put` was given."""
        path = self._path(key, model)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        data = content[CHECKSUM_BYTES:]
        if content[:CHECKSUM_BYTES] != _checksum(path, data):
            return None
        with suppress(OSError):
            os.utime(path)  # it counts as just used
        return data

    def put(self, key: object, data: bytes, model: str = SHARED) -> None:
        """`model` is the digest of the model whose `purge` must remove the entry."""
        if len(data) > self.most_bytes:
            return
        self.folder()
        path = self._path(key, model)
        with suppress(OSError):
            path.parent.mkdir(0o700, exist_ok=True)
            _write(path, _checksum(path, data) + data)
        self.grew(CHECKSUM_BYTES + len(data))

    def grew(self, nbytes: int) -> None:
        """Notes that about so many bytes were added, and removes the entries used longest ago that no longer fit."""
        self._added += nbytes
        if self._added < self.most_bytes // TRIMS_PER_FILL:
            return
        self._added, kept = 0, 0
        entries = [(*_age_and_size(path), path) for path in self.folder().glob("*/*")]
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > self.most_bytes:
                _remove(path)

    def clear(self) -> None:
        _remove(self.folder())

    def _path(self, key: object, model: str) -> Path:
        return _root() / self.kind / model[:DIGEST_LENGTH] / fingerprint(VERSION, key)


DEVICE_FACTS = DiskCache("devices", 16 << 20)  # trials, tuned choices and peaks: tiny, and slow to find again


def purge(model: str) -> None:
    """Removes from every cache what was made from a model. Its SHA-256, or the first 16 digits, names it."""
    for group in _root().glob("*/*"):
        if group.name == model[:DIGEST_LENGTH]:
            _remove(group)
    # Version 0.1.0 kept Vela's results here. Their names do not tell their model, so all go.
    for entry in home().glob(f"vela/{'[0-9a-f]' * 64}.msgpack"):
        _remove(entry)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _root() -> Path:
    return home().absolute() / "cache"


def _checksum(path: Path, data: bytes) -> bytes:
    """It covers the name too, so that one entry cannot pass for another."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, since another process may be reading it. Only the owner can read what `mkstemp` makes."""
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _age_and_size(path: Path) -> tuple[int, int]:
    """When a file, or anything in a tool's folder, was last used, and the bytes that it takes."""
    try:
        stats = [part.stat() for part in (path, *path.rglob("*"))]
    except OSError:  # another process is removing it
        return 0, 0
    return max(stat.st_mtime_ns for stat in stats), sum(stat.st_size for stat in stats)


def _remove(path: Path) -> None:
    with suppress(OSError):  # another process may be removing it too
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    with suppress(OSError):
        path.parent.rmdir()  # if it is empty now
