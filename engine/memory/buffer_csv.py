"""MiniMalloc's CSV: one row for each buffer, with the columns id, lower, upper and size, and perhaps offset."""

import re
from collections.abc import Sequence
from os import PathLike

from engine.common.files import read_file
from engine.common.schema import errors_at
from engine.common.tables import TableLine, find_table
from engine.common.text import csv_text, decode_text
from engine.errors import FileFormatError
from engine.memory.problem import LARGEST, Buffer, flaw

COLUMNS = ("id", "lower", "upper", "size")


def buffers_csv(buffers: Sequence[Buffer], offsets: Sequence[int] | None = None) -> str:
    """An id that a spreadsheet would take for a formula gets an apostrophe, which `read_buffers` takes off."""
    rows = [(buffer.id, buffer.lower, buffer.upper, buffer.size) for buffer in buffers]
    if offsets is None:
        return csv_text([COLUMNS, *rows])
    return csv_text([(*COLUMNS, "offset"), *((*row, offset) for row, offset in zip(rows, offsets, strict=True))])


def read_buffers(source: str | PathLike[str] | bytes) -> list[Buffer]:
    """The buffers in a file, or in its bytes. A row that has an offset is fixed there."""
    name = "The buffers' CSV" if isinstance(source, bytes) else str(source)
    data = read_file(source)
    with errors_at(f"{name}: "):
        return _buffers(decode_text(data))


def _buffers(text: str) -> list[Buffer]:
    # Where no line has all the columns, the one with most of them is the header that the error is about.
    table = next(filter(None, (find_table(text, *COLUMNS[:count]) for count in (4, 3, 2, 1))), None)
    if table is None:
        raise FileFormatError(f"the column 'id' is missing. The header is {','.join(COLUMNS)}.")
    table.require(*COLUMNS)
    rows = table.rows(wholes=(*COLUMNS[1:], "offset", "alignment"))
    lines: dict[str, int] = {}
    for row in rows:
        if lines.setdefault(row["id"], row.line) != row.line and row["id"]:
            raise row.error(f"the id {row['id']!r} is on line {lines[row['id']]} too. Give each buffer its own")
    buffers = [_buffer(row) for row in rows]
    return buffers[:-1] if len(buffers) > 2 and _ends_in_totals(buffers, rows[-1]) else buffers


def _buffer(row: TableLine) -> Buffer:
    row.check_width()
    for column in COLUMNS:
        if not row[column]:
            raise row.error(f"{column} is empty. Fill it in, or delete the row")
    if row["alignment"] and row.whole("alignment") != 1:
        raise row.error("a buffer cannot have an alignment of its own. Delete the column, and give one for them all")
    lower, upper, size = numbers = [row.whole(column) for column in COLUMNS[1:]]
    offset = row.whole("offset") if row["offset"] else None
    if max(map(abs, [*numbers, offset or 0])) > LARGEST:
        raise row.error(f"a number is over the largest that can be planned, {LARGEST}")
    buffer = Buffer(row["id"], size, lower, upper, offset)
    if reason := flaw(buffer):
        raise row.error(reason)
    return buffer


def _ends_in_totals(buffers: list[Buffer], row: TableLine) -> bool:
    """Whether the last row is a spreadsheet's totals: it is labelled so, and is the sum of the rows above."""
    *above, last = buffers
    if any(sum(getattr(buffer, column) for buffer in above) != getattr(last, column) for column in COLUMNS[1:]):
        return False
    if re.match(r"sum(me)?(:|$| )", last.id, re.IGNORECASE):
        raise row.error("it may be a buffer or the total of the rows above. Rename the buffer, or delete the total")
    return bool(re.match(r"(grand |sub)?totals?(:|$| )", last.id, re.IGNORECASE))
