"""The text files that users hand us, and the CSV cells that we hand back."""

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
    """The text, however it was saved, with plain newlines."""
    import charset_normalizer

    # No threshold of "mess": tables of names and numbers do not look like prose.
    match = charset_normalizer.from_bytes(
        data, threshold=1, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"]
    ).best()
    if match is None:
        raise FileFormatError("It is not text. Save it in UTF-8.")
    return str(match).rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def as_cell(text: str) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
