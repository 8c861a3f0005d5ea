"""The files that set-ups refer to, kept under GLASSRUN_HOME: once for equal bytes, and within a total size."""

import hashlib
import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from msgspec import Meta, Struct

from engine.common.files import replace_file
from engine.common.home import home
from engine.common.limits import GIB
from engine.common.quantities import size
from engine.errors import FileFormatError, GlassrunError, LimitError

TOTAL_BYTES = 8 * GIB


class MissingFileError(GlassrunError):
    """A set-up refers to a file that this server does not have."""


class File(Struct, frozen=True):
    """A reference to an upload. Whoever has it can read the file."""

    name: str
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z"), "32 hexadecimal digits"]
    digest: str  # the start of its SHA-256, by which another server knows it again

    @property
    def path(self) -> Path:
        return _folder() / self.id

    def read(self) -> bytes:
        self.require()
        return self.path.read_bytes()

    def require(self) -> None:
        """Raises if the file is gone. Otherwise it counts as just used."""
        try:
            os.utime(self.path)
        except FileNotFoundError:
            raise MissingFileError(f"{self.name} is not on this server.") from None

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)


def upload(name: str, data: bytes) -> File:
    """Keeps a file. To make room, it removes the files that were used longest ago."""
    if len(data) > TOTAL_BYTES:
        raise LimitError(f"{name} has {size(len(data))}, and all uploads may have {size(TOTAL_BYTES)}. Use its path.")
    digest = hashlib.sha256(data).hexdigest()
    try:
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(_folder() / ".lock"):
            # A plain hash would not do as the id: saved plans and reports show a model's hash.
            file = File(name, hmac.new(_secret(), digest.encode(), "sha256").hexdigest()[:32], digest[:16])
            if not file.path.exists():
                trim(_folder(), TOTAL_BYTES - len(data))
                replace_file(file.path, data)
    except OSError as error:
        raise FileFormatError(
            f"{name} cannot be kept: {error.strerror}. Set GLASSRUN_HOME to a folder that can be written."
        ) from None
    file.require()
    return file


def trim(folder: Path, most_bytes: int) -> None:
    """Removes the oldest files until the rest fit."""
    files = []
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError):
            files.append((path.stat().st_mtime_ns, path.stat().st_size, path))
    total = 0
    for _, nbytes, path in sorted(files, reverse=True):
        total += nbytes
        if total > most_bytes:
            path.unlink(missing_ok=True)


def _folder() -> Path:
    return home() / "uploads"


def _secret() -> bytes:
    path = _folder() / ".secret"
    if not path.exists():
        replace_file(path, secrets.token_bytes(32))
    return path.read_bytes()
