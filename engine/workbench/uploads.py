"""The files that set-ups refer to, kept under GLASSRUN_HOME once for equal bytes. `person.py` says who owns them."""

import hashlib
import hmac
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from filelock import FileLock, Timeout
from msgspec import Meta, Struct, structs

from engine.common.cache import purge
from engine.common.files import replace_file
from engine.common.home import home
from engine.errors import FileFormatError, GlassrunError
from engine.workbench.jobs import after_running_jobs

NO_ID = "0" * 32  # of a file that the person no longer has, or never had

Value = TypeVar("Value")


class MissingFileError(GlassrunError):
    """A set-up refers to a file that this server does not have, or not for this person."""


class File(Struct, frozen=True):
    """A reference to an upload. Whoever has it can read the file."""

    name: str
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z"), "32 hexadecimal digits"]
    # The start of its SHA-256, by which another server knows it again.
    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z"), "16 hexadecimal digits"]

    @property
    def path(self) -> Path:
        return folder() / self.id

    @property
    def nbytes(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def read(self) -> bytes:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            raise MissingFileError(f"{self.name} is not on this server.") from None
        if not hashlib.sha256(data).hexdigest().startswith(self.digest):
            raise MissingFileError(f"{self.name} was damaged on the server's disk.")
        return data


def folder() -> Path:
    return home() / "uploads"


def reference(name: str, data: bytes) -> File:
    """What the file will be known by, once it is stored."""
    digest, secret = hashlib.sha256(data).hexdigest(), folder() / ".secret"
    if not secret.exists():
        with _writing(name):
            if not secret.exists():
                replace_file(secret, secrets.token_bytes(32))
    # A plain hash would not do as the id: saved plans and reports show a model's hash.
    return File(name, hmac.new(secret.read_bytes(), digest.encode(), "sha256").hexdigest()[:32], digest[:16])


def store(file: File, data: bytes) -> File:
    """Writes the file, unless it is there and whole."""
    with _writing(file.name):
        try:
            file.read()
        except MissingFileError:
            replace_file(file.path, data)
    return file


def remove_unless(file: File, is_owned: Callable[[File], bool]) -> bool:
    """Removes a file that nobody owns, and what the caches made from it. Returns whether it did."""
    with _writing(file.name):
        if is_owned(file):
            return False
        file.path.unlink(missing_ok=True)
    shutil.rmtree(home() / "vela", ignore_errors=True)  # version 0.1's cache, which does not say whose its entries are
    purge(file.digest)
    after_running_jobs(lambda: purge(file.digest))  # one of them may be compiling the model right now
    return True


def remove_partial_files() -> None:
    """A server that is killed while it writes an upload leaves a part of it."""
    if folder().is_dir():
        with suppress(Timeout, OSError), FileLock(folder() / ".lock", timeout=0):
            for path in folder().glob(".*.part"):
                path.unlink()


def with_files(value: Value, change: Callable[[File], File]) -> Value:
    """A set-up, a history or a part of one, with each of its files changed."""
    item: Any = value
    if isinstance(item, File):
        item = change(item)
    elif isinstance(item, Struct):
        item = structs.replace(item, **{name: with_files(part, change) for name, part in structs.asdict(item).items()})
    elif isinstance(item, tuple):
        item = tuple(with_files(part, change) for part in item)
    return value if item == value else item  # a default is left out of a link only while it is the very same object


def files_in(value: object) -> list[File]:
    """Every file that a set-up, a history or a part of one refers to, each once."""
    files: dict[File, File] = {}
    with_files(value, lambda file: files.setdefault(file, file))
    return list(files)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(folder() / ".lock"):
            yield
    except OSError as error:
        raise FileFormatError(
            f"{name} cannot be kept: {error.strerror}. Set GLASSRUN_HOME to a folder that can be written."
        ) from None
