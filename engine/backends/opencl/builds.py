"""Makes sure that a driver never reads a damaged file from its cache, since PoCL then aborts the process.

Each build of a program has a random name in its source, so the driver caches it apart from all others. We record the
checksums of the files that the driver writes, and use the name again only while they all match. Otherwise the program
is built under a new name. Nothing is deleted, because another process may be running the old files.
"""

import json
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engine.backends.opencl.disk import POCL_FILES, PROGRAMS, pocl_folder

BUILD_SETTINGS = ("POCL_KERNEL_CACHE", "POCL_EXTRA_BUILD_FLAGS", "PYOPENCL_BUILD_OPTIONS")


class CachedBuild:
    def __init__(self, *key: object) -> None:
        """`key` is the program's source, and all else that decides which files the driver makes of it."""
        self._pocl = Path(os.environ.get("POCL_CACHE_DIR") or pocl_folder())
        self._record = ("build", self._pocl, *map(os.environ.get, BUILD_SETTINGS), *key)
        self._folders: list[str] = []
        self._checksums: dict[str, int | None] = {}
        self._name = f"build_{secrets.token_hex(8)}"
        self._is_new = not self._restore()

    @property
    def marker(self) -> str:
        """Text to append to the source. It is a kernel because a compiler drops anything else that is not used."""
        return f"\n__kernel void {self._name}(void) {{}}\n"

    @property
    def binaries(self) -> Path:
        """Where pyopencl caches the program, if the driver has no cache of its own."""
        return PROGRAMS.folder() / "binaries" / self._name

    @contextmanager
    def building(self) -> Iterator[None]:
        """Find and record the files that a build inside this context writes."""
        if not self._is_new:
            yield
            return
        before = set(self._pocl.glob("*/*"))
        yield
        self._folders = [str(self.binaries)]
        for program in set(self._pocl.glob("*/*")) - before:
            with suppress(OSError):  # another process's build may be among them
                if self._name.encode() in (program / "program.bc").read_bytes():
                    self._folders.append(str(program))
        self._save()

    def launched(self, kernel: str) -> None:
        """Record the library that PoCL makes at a kernel's first launch."""
        if any(path not in self._checksums for top in self._folders for path in _files(os.path.join(top, kernel))):
            self._save()

    def _restore(self) -> bool:
        """Reuse the recorded build, if the record and all its files are intact."""
        record = PROGRAMS.get(self._record)
        if record is None:
            return False
        name, folders, checksums = json.loads(record)
        if checksums != {path: _checksum(path) for top in folders for path in _files(top)}:
            return False
        self._name, self._folders, self._checksums = name, folders, checksums
        return True

    def _save(self) -> None:
        paths = (path for top in self._folders for path in _files(top))
        new = [path for path in paths if path not in self._checksums]
        self._checksums |= {path: _checksum(path) for path in new}
        PROGRAMS.put(self._record, json.dumps([self._name, self._folders, self._checksums]).encode())
        with suppress(OSError):
            POCL_FILES.grew(sum(map(os.path.getsize, new)))


def _files(top: str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names)


def _checksum(path: str) -> int | None:
    try:
        return zlib.crc32(Path(path).read_bytes())
    except OSError:
        return None
