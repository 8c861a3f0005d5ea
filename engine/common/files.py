"""Writing a user's file."""

import os
import uuid
from pathlib import Path

from engine.errors import FileFormatError


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Whole or not at all: a failure leaves what was there."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            target.write_bytes(data)
            return
        target = target.resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileFormatError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
