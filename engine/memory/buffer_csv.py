"""MiniMalloc's CSV: a row a buffer, with the columns id, lower, upper and size, and offset in a solution."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from os import PathLike

from engine.errors import FileFormatError
from engine.memory.problem import LARGEST, Buffer, flaw
from engine.text import as_cell, decode_text, from_cell, read_file

COLUMNS = ("id", "lower", "upper", "size")
DELIMITERS = ",;\t| "
HEADER_WITHIN = 100  # lines

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,.'’_\s])\d{3}(?P<more>(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]0+)?")  # noqa: RUF001
_DECIMAL = re.compile(r"[+-]?\d{1,30}([.,]\d{0,30})?([eE][+-]?\d{1,2})?")


def buffers_csv(buffers: Sequence[Buffer], offsets: Sequence[int] | None = None) -> str:
    """An id that a spreadsheet would take for a formula gets an apostrophe, which `read_buffers` takes off."""
    rows = [[as_cell(buffer.id), buffer.lower, buffer.upper, buffer.size] for buffer in buffers]
    if offsets is not None:
        rows = [[*row, offset] for row, offset in zip(rows, offsets, strict=True)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([COLUMNS if offsets is None else (*COLUMNS, "offset"), *rows])
    return text.getvalue()


def read_buffers(source: str | PathLike[str] | bytes) -> list[Buffer]:
    """The buffers in a file, or in its bytes. Any offsets in it are left out, to be planned afresh."""
    name = "The buffers' CSV" if isinstance(source, bytes) else str(source)
    data = source if isinstance(source, bytes) else read_file(source)
    try:
        return _without_totals(list(_buffers(decode_text(data))))
    except (ValueError, csv.Error, FileFormatError) as error:
        raise FileFormatError(f"{name}: {str(error).rstrip('.')}.") from None


def _buffers(text: str) -> Iterator[Buffer]:
    lines = io.StringIO(text).readlines()
    header_line, delimiter, header = _header(lines)
    rows = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    lines_of: dict[str, int] = {}
    for row in rows:
        line, cells = header_line + rows.line_num, [cell.strip() for cell in row]
        if _holds_no_buffer(cells, header):
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError(f"it has {len(cells)} values for {len(header)} columns. Quote any with {delimiter!r}")
            buffer = _buffer(dict(zip(header, cells, strict=False)), delimiter)
            if buffer.id in lines_of:
                raise ValueError(f"the id {buffer.id!r} is on line {lines_of[buffer.id]} too. Give each its own")
        except ValueError as error:
            raise ValueError(f"line {line} ({delimiter.join(row)[:80]!r}): {error}") from None
        lines_of[buffer.id] = line
        yield buffer


def _without_totals(buffers: list[Buffer]) -> list[Buffer]:
    """A spreadsheet may end in a row of sums, which says so and adds up."""
    above = buffers[:-1]
    sums = [sum(getattr(buffer, column) for buffer in above) for column in COLUMNS[1:]]
    adds_up = len(above) > 1 and sums == [getattr(buffers[-1], column) for column in COLUMNS[1:]]
    return above if adds_up and re.search("total|sum", buffers[-1].id, re.IGNORECASE) else buffers


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the columns' names. Titles may stand above it."""
    candidates = [
        (number, delimiter, _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
        for number, line in enumerate(lines[:HEADER_WITHIN], start=1)
        for delimiter in DELIMITERS
    ]
    number, delimiter, names = max(candidates, key=lambda found: len({*found[2]} & {*COLUMNS}), default=(1, ",", []))
    for column in COLUMNS:
        if names.count(column) != 1:
            problem = "is there twice" if column in names else "is missing"
            raise ValueError(f"line {number}: the column {column!r} {problem}. The header is {','.join(COLUMNS)}")
    return number, delimiter, names


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _holds_no_buffer(cells: Sequence[str], header: list[str]) -> bool:
    """A blank row, a comment, or the header again where two files were joined."""
    comment = bool(cells) and cells[0].startswith(("#", "```")) and not any(map(str.isdigit, cells[1:]))
    return not any(cells) or comment or _names(cells) == header


def _buffer(cells: Mapping[str, str], delimiter: str) -> Buffer:
    for column in COLUMNS:
        if not cells.get(column):
            raise ValueError(f"{column} is empty. Fill it in, or delete the row")
    if cells.get("alignment") and _whole_number("alignment", cells["alignment"], delimiter) != 1:
        raise ValueError("a buffer cannot have an alignment of its own. Delete the column, and give one for them all")
    lower, upper, size = (_whole_number(column, cells[column], delimiter) for column in COLUMNS[1:])
    buffer = Buffer(from_cell(cells["id"]), size, lower, upper)
    if reason := flaw(buffer):
        raise ValueError(reason)
    return buffer


def _whole_number(column: str, text: str, delimiter: str) -> int:
    """As a spreadsheet writes it: 1024, 1024.0, 1.024E3, 1,024 or 1 024."""
    if grouped := _GROUPED.fullmatch(text):
        could_be_decimal = grouped["mark"] == "." or (grouped["mark"] == "," and delimiter != ",")
        if could_be_decimal and not grouped["more"] and text[-4] == grouped["mark"]:
            raise ValueError(f"{column} is {text}, which may be a fraction or thousands. Write it as plain digits")
        text = text.replace(grouped["mark"], "")
    if not _DECIMAL.fullmatch(text) or (value := Decimal(text.replace(",", "."))) != int(value):
        raise ValueError(f"{column} must be a whole number, not {text[:40]!r}")
    if abs(value) > LARGEST:
        raise ValueError(f"{column} is {text}, but the largest that can be planned is {LARGEST}")
    return int(value)
