"""The text files that users hand us, and the CSV cells that we hand back."""

import codecs
from contextlib import suppress
from os import PathLike
from pathlib import Path

from engine import limits
from engine.errors import FileFormatError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def read_file(path: str | PathLike[str]) -> bytes:
    try:
        limits.check_limit(f"The size of {path} in bytes", Path(path).stat().st_size, limits.FILE_BYTES)
        return Path(path).read_bytes()
    except OSError as error:
        raise FileFormatError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def decode_text(data: bytes) -> str:
    """The text, as Unix, Windows or a spreadsheet saved it, with plain newlines."""
    # In order, not by a detector's guess: tables of names and numbers look nothing like the prose that it knows.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data[1:2] == b"\0"
    for encoding in ("utf-16",) if is_wide else ("utf-8-sig", "cp1252"):
        with suppress(UnicodeError):
            return data.decode(encoding).rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise FileFormatError("It is not text. Save it in UTF-8.")


def as_cell(text: str) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
