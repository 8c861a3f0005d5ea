"""Reads the binary files that a user names: models, their weights and their inputs."""

from pathlib import Path

from engine.common import limits
from engine.errors import GlassrunError


def read_whole(path: Path, failure: type[GlassrunError]) -> bytes:
    """The file's content, if its size is within the limit. Raises `failure` if it cannot be read."""
    try:
        if path.exists() and not path.is_file():
            raise failure(f"{path} is a folder or a device. Give the path of a file.")
        limits.check_limit(f"The size in bytes of {path.name}", path.stat().st_size, limits.FILE_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise failure(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:  # the path holds a null character
        raise failure(f"Cannot open {str(path)!r}: {error}. Check the path.") from error
