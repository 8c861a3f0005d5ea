"""Reads users' text files and sizes, and escapes the CSV cells that Glassrun writes."""

import csv
import io
import os
import re
from collections.abc import Iterable
from fractions import Fraction
from os import PathLike
from pathlib import Path

from engine.common import limits
from engine.errors import FileFormatError, OptionError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def read_file(path: str | PathLike[str] | bytes) -> bytes:
    """The file's content. Bytes, such as an upload's, are the content already."""
    if isinstance(path, bytes):
        return path
    file = Path(os.path.expanduser(path))
    try:
        limits.check_limit(f"The size of {path} in bytes", file.stat().st_size, limits.FILE_BYTES)
        return file.read_bytes()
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


def parse_size(text: str, option: str) -> int:
    """The bytes in `65536`, `64K`, `64KiB` or `1.5M`. KB is refused, since it may mean 1000 or 1024 bytes."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([KMG])(?:iB)?|B)?", text.strip(), re.IGNORECASE | re.ASCII)
    nbytes = Fraction(match[1]) * 1024 ** " KMG".index((match[2] or " ").upper()) if match else None
    if nbytes is None or nbytes.denominator != 1:
        raise OptionError(f"{option} takes a whole number of bytes, such as 65536, 64K or 64KiB, not {text!r}.")
    return int(nbytes)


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
