"""Reads the binary files that a user names: models, their weights and their inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from engine.common import limits
from engine.errors import GlassrunError, LimitError

PROTOBUF_BYTES = 2 * limits.GIB - 1


@contextmanager
def opened(path: Path, failure: type[GlassrunError]) -> Iterator[IO[bytes]]:
    """The open file, if its size is within the limit. Raises `failure` if it cannot be read."""
    if "\0" in str(path):
        raise failure(f"Cannot open {str(path)!r}: it holds a null character. Check the path.")
    try:
        if path.exists() and not path.is_file():
            raise failure(f"{path} is a folder or a device. Give the path of a file.")
        limits.check_limit(f"The size in bytes of {path.name}", path.stat().st_size, limits.FILE_BYTES)
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise failure(f"Cannot open {path}: {error.strerror}. Check the path.") from error


def check_protobuf_size(name: str, size: int, remedy: str) -> None:
    if size > PROTOBUF_BYTES:
        raise LimitError(f"{name} has {size:,} bytes, but protobuf limits an ONNX file to 2 GiB. {remedy}")
