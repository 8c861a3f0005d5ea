"""Reads users' text files, and escapes the CSV cells that Glassrun writes."""

import csv
import io
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from engine.common import limits
from engine.errors import FileFormatError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def read_file(path: str | PathLike[str] | bytes) -> bytes:
    """The file's content. Bytes, such as an upload's, are the content already."""
    if isinstance(path, bytes):
        return path
    try:
        limits.check_limit(f"The size of {path} in bytes", Path(path).stat().st_size, limits.FILE_BYTES)
        return Path(path).read_bytes()
    except OSError as error:
        raise FileFormatError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def decode_text(data: bytes) -> str:
    """The text, as Unix, Windows or a spreadsheet saved it, with plain newlines."""
    import chardet

    # chardet would take the escape codes that colour a serial log for binary data.
    detected = chardet.detect(data.replace(b"\x1b", b" "), include_encodings=ENCODINGS, max_bytes=limits.FILE_BYTES)
    try:
        return data.decode(detected["encoding"] or "utf-8").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError:
        raise FileFormatError("It is not text. Save it in UTF-8.") from None


def as_cell(text: str) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def csv_text(rows: Iterable[Iterable[object]], quote_text: bool = False) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL)
    writer.writerows([as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
