"""Turns users' bytes into text, reads their sizes, and escapes the CSV cells that Glassrun writes."""

import csv
import io
import logging
import re
import warnings
from collections.abc import Iterable
from fractions import Fraction

from engine.errors import FileFormatError, OptionError

# Windows' spreadsheets save in this. No other code page is tried: on short files, detectors guess wrongly too often.
WESTERN = "windows-1252"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # it would complain of an empty file


def decode_text(data: bytes, unicode_only: bool = False) -> str:
    """The text, with plain newlines. `unicode_only` is for files of words, which may be in any language."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", WESTERN])  # a byte-order mark comes first
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    allowed = "utf-" if unicode_only else ("utf-", WESTERN)
    if "\0" in text or not encoding.startswith(allowed):
        raise FileFormatError("It is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it in UTF-8.")
    if encoding == WESTERN:
        line = next(line for line in text.split("\n") if not line.isascii())
        warnings.warn(f"A file is not in UTF-8, and was read as Windows-1252: {line.strip()!r:.80}.", stacklevel=2)
    return io.StringIO(text, newline=None).read().rstrip("\x1a")  # DOS ends a file with this


def parse_size(text: str, option: str) -> int:
    """The bytes in `65,536`, `64K`, `64KiB` or `1.5M`. KB is refused, since it may mean 1000 or 1024 bytes."""
    typed = text.strip()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})* ?(B|bytes?)?", typed, re.IGNORECASE):  # as Glassrun writes them
        typed = re.sub(r"\D", "", typed)
    match = re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([KMG])(?:iB)?|B|bytes)?", typed, re.IGNORECASE | re.ASCII)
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
