"""The backend's files under `home()`. All can be made again, so a folder that cannot be written is no error."""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from engine.home import home


def folder() -> Path:
    return home() / "opencl"


@cache
def pocl_folder() -> Path:
    """Where PoCL keeps what it compiles. It needs some folder, and keeps to one for the life of the process."""
    path = (folder() / "pocl").absolute()
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK):
        path = Path(tempfile.mkdtemp(prefix="glassrun-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def recall(name: str) -> str | None:
    try:
        return (folder() / name).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None


def remember(name: str, text: str) -> None:
    """Write a file whole or not at all, since another process may be reading it."""
    path = folder() / name
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
            file.write(text)
        os.replace(file.name, path)
