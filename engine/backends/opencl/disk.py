"""The backend's files under `home()`. All can be made again, so a folder that cannot be written is no error."""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

from engine.common.files import replace_file
from engine.common.home import home
from engine.errors import FileFormatError

MOST_BYTES = 512 << 20
PRUNING_SECONDS = 24 * 60 * 60
# The files that may be pruned. Trials and tuned choices are kept: they are tiny, and slow to make again.
COMPILED = ("pocl/*/*", "binaries/*", "builds/*", "programs/*", "kernels/*")
LIBRARIES = ("lib/libpocl.so", "lib/libpocl.dylib", "Library/bin/pocl.dll")  # in a conda prefix


def folder() -> Path:
    return home() / "opencl"


def driver_folder() -> Path:
    """Where `devices --install` puts PoCL. It is not a cache, so it is outside `folder()`, and homes can share one."""
    return Path(os.environ.get("GLASSRUN_DRIVERS") or home() / "drivers").expanduser().absolute() / "pocl"


def driver_library(prefix: Path) -> Path | None:
    return next((prefix / name for name in LIBRARIES if (prefix / name).exists()), None)


@cache
def pocl_folder() -> Path:
    """Where PoCL keeps what it compiles. It needs a writable folder, and uses one for the life of the process."""
    path = (folder() / "pocl").absolute()
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK):
        path = Path(tempfile.mkdtemp(prefix="glassrun-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def prune() -> None:
    """Delete the oldest compiled programs beyond MOST_BYTES. Counting them takes a while, so at most once a day."""
    stamp = folder() / "pruned"
    with contextlib.suppress(OSError):  # another process may be deleting the same files
        if stamp.exists() and time.time() - stamp.stat().st_mtime < PRUNING_SECONDS:
            return
        stamp.touch()
        entries = [(*_age_and_size(path), path) for pattern in COMPILED for path in folder().glob(pattern)]
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > MOST_BYTES:
                (shutil.rmtree if path.is_dir() else os.remove)(path)


def _age_and_size(path: Path) -> tuple[float, int]:
    """When a file, or anything in a folder, was last written, and the bytes that it takes."""
    stats = [part.stat() for part in (path, *path.rglob("*"))]
    return max(stat.st_mtime for stat in stats), sum(stat.st_size for stat in stats)


def recall(name: str) -> str | None:
    try:
        return (folder() / name).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None


def remember(name: str, text: str) -> None:
    """Write a file whole or not at all, since another process may be reading it."""
    path = folder() / name
    with contextlib.suppress(OSError, FileFormatError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text)
