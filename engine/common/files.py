"""The one reader and the one writer of users' files, and the record of the files that a command has read."""

import io
import os
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from engine.common import limits
from engine.errors import FileFormatError, GlassrunError, OptionError

FilePath = str | os.PathLike[str]

_records: list[set[str]] = []  # the paths read in each `protecting_reads` block that is open


@contextmanager
def opened(path: FilePath, failure: type[GlassrunError] = FileFormatError) -> Iterator[IO[bytes]]:
    """The open file, in which one can seek, if its size is within the limit. Raises `failure` if it cannot be read."""
    if "\0" in str(path):
        raise failure(f"Cannot open {str(path)!r}: it holds a null character. Check the path.")
    source = Path(os.path.expanduser(path))
    try:
        status = source.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise failure(f"{path} is a folder or a device. Give the path of a file.")
        _check_size(source, status.st_size)
        with source.open("rb") as file:
            yield file if file.seekable() else _drained(file, source)
    except OSError as error:
        raise failure(f"Cannot open {path}: {error.strerror}. Check the path.") from error


def read_file(source: FilePath | bytes, failure: type[GlassrunError] = FileFormatError) -> bytes:
    """The file's content. Bytes, such as an upload's, are the content already."""
    if isinstance(source, bytes):
        return source
    with opened(source, failure) as file:
        return file.read()


def _drained(pipe: IO[bytes], path: Path) -> IO[bytes]:
    content = io.BytesIO()
    while chunk := pipe.read(1 << 20):
        _check_size(path, content.tell() + len(chunk))
        content.write(chunk)
    content.seek(0)
    return content


def _check_size(path: Path, size: int) -> None:
    limits.check_limit(f"The size in bytes of {path.name}", size, limits.FILE_BYTES)


@contextmanager
def protecting_reads() -> Iterator[None]:
    """Inside the block, `write_file` refuses every file that was opened for reading, by whichever library."""
    _listen()
    _records.append(set())
    try:
        yield
    finally:
        _records.pop()


def require_writable(path: FilePath, sources: Iterable[FilePath | None] = ()) -> None:
    """Raises unless the file may be written. `sources` are files that the command has yet to read."""
    target = Path(os.path.expanduser(path))
    if not target.parent.is_dir():
        raise OptionError(f"{path} cannot be written: there is no folder {target.parent}. Create it first.")
    if not target.is_file():
        return
    for source in set(filter(None, sources)).union(*_records):
        with suppress(OSError, ValueError):
            if target.samefile(os.path.expanduser(source)):
                raise OptionError(f"{path} is a file that this command reads. Choose another name for the output.")
    if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise FileFormatError(f"{path} is read-only, so it was not replaced. Choose another name, or change its mode.")


def write_file(path: FilePath, content: str | bytes) -> None:
    """Writes a user's file, unless the command has read it or it is read-only."""
    if os.path.isfile(os.path.expanduser(path)):
        require_writable(path)
    replace_file(path, content)


def replace_file(path: FilePath, content: str | bytes) -> None:
    """Writes the whole file or nothing, keeping its mode and any link to it. Caches and stores call this directly."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    target = Path(os.path.expanduser(path))
    try:
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            target.write_bytes(data)
            return
        _replace(target.resolve(), data)
    except OSError as error:
        raise FileFormatError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():  # before any data is written, since the file may be private
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _listen() -> None:
    """Python reports each `open` to its audit hooks, so no reader has to remember to record its file."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _records and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            _records[-1].add(os.fsdecode(arguments[0]))

    sys.addaudithook(hook)
