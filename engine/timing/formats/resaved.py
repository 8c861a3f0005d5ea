"""Puts a profiler's CSV that has been through a spreadsheet back into the form in which it was printed."""

import re
from collections.abc import Iterable

from engine.common.tables import Table, TableLine, find_table

MICRO_PRINTED = r'"Event","Tag","Ticks"(,"ms")?\s*\n(?!")'
LITERT_HEADER = ", avg_ms, %, cdf%, mem KB, times called, name"


def as_printed(text: str) -> str:
    """A spreadsheet may quote cells, move columns and reformat numbers. Its header then differs too."""
    if not re.search(MICRO_PRINTED, text) and (table := find_table(text, "event", "tag", "ticks")):
        rows = (row for row in table.rows(wholes=["event", "ticks"]) if row["tag"] and row["ticks"])
        return _rewritten(table, ((row.line, _micro_row(row)) for row in rows))
    if (
        LITERT_HEADER not in text
        and "[avg ms]" not in text
        and (table := find_table(text, "nodetype", "avgms", "name"))
    ):
        rows = (row for row in table.rows(decimals=["avgms"]) if row.is_number("avgms") and row["name"])
        return _rewritten(table, ((row.line, _litert_row(row)) for row in rows))
    return text


def _micro_row(row: TableLine) -> str:
    if row.is_number("event") and row.is_number("ticks"):
        return f"{row.whole('event')},{row['tag']},{row.whole('ticks')}"
    return "?,?,?"  # it counts as a damaged line


def _litert_row(row: TableLine) -> str:
    name = "".join([row["name"], *row.surplus]) if list(row.cells)[-1] == "name" else row["name"]
    return f"{row['nodetype']}, 0, {row.number('avgms'):f}, 0%, 0%, 0, 1, {name}"


def _rewritten(table: Table, rows: Iterable[tuple[int, str]]) -> str:
    """Each row keeps its line, so that messages can name it."""
    lines = list(table.lines)
    for line, text in rows:
        lines[line - 1] = text.replace("\n", " ") + "\n"
    return "".join(lines)
