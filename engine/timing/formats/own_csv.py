"""Our own CSV: a row a record, for spreadsheets and for tables written by hand."""

import csv
import dataclasses
import io
import unicodedata

from engine.errors import FileFormatError, OptionError
from engine.text import as_cell
from engine.timing.formats.sheet import Row, Sheet
from engine.timing.record import Record
from engine.timing.table import VERSION, ExecTime, check_version
from engine.timing.time import NOT_IMPLEMENTED, Source

COLUMNS = (
    "backend",
    "operation",
    "quantized",
    "size",
    "us",
    "source",
    "spread_us",
    "samples",
    "switch_us",
    "signature",
    "version",
)
OTHER_SPELLINGS = {"quantised": "quantized", "sizebytes": "size", "bytes": "size", "timeus": "us"}
TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "no", "n", "0", ""), False),
}


def write(times: ExecTime) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for row in times.rows():
        cells = {column: as_cell(value) if isinstance(value, str) else value for column, value in row.items()}
        writer.writerow({**cells, "version": VERSION})
    return text.getvalue()


def read(sheet: Sheet) -> ExecTime:
    columns = [OTHER_SPELLINGS.get(column, column) for column in sheet.columns]
    for column in ("size", "us"):
        if columns.count(column) != 1:
            raise FileFormatError(f"Line {sheet.header_line}: the header needs one column called {column}.")
    times = ExecTime()
    lines: dict[object, tuple[int, Record]] = {}
    spellings: dict[tuple[str, str], Row] = {}
    for row in dataclasses.replace(sheet, columns=columns).rows():
        record = _record(row)
        if not row["version"]:  # typed by hand
            _check_spelling(row, spellings)
        line, earlier = lines.setdefault((record.key, record.signature or record.size), (row.line, record))
        if earlier != record:
            raise FileFormatError(f"Line {row.line} gives another time for what line {line} has. Keep one of them.")
        times.add(record)
    if not lines:
        times.notes = ("The table has a header but no rows.",)
    return times


def _check_spelling(row: Row, first_rows: dict[tuple[str, str], Row]) -> None:
    """`NPU` among rows that say `npu` would quietly start a series of its own."""
    for column in ("backend", "operation"):
        plain = unicodedata.normalize("NFKC", row[column]).casefold().rstrip(".")
        first = first_rows.setdefault((column, plain), row)
        if first[column] != row[column]:
            raise row.mistake(column, f"spelt {first[column]!r}, as on line {first.line}")


def _record(row: Row) -> Record:
    if row["version"]:
        check_version(row.whole("version"))
    if any(row.surplus):
        raise FileFormatError(f"Line {row.line} has more cells than the header. Put quotes around any with a comma.")
    if row["quantized"].lower() not in TRUTHS:
        raise row.mistake("quantized", "true or false")
    if (source := row["source"].lower() or Source.IMPORTED) not in (Source.MEASURED, Source.IMPORTED):
        raise row.mistake("source", "measured, imported or empty")
    implemented = " ".join(row["us"].lower().replace("_", " ").split()) != NOT_IMPLEMENTED
    try:
        return Record(
            row["backend"],
            row["operation"],
            row.whole("size") if implemented or row["size"] else 0,
            row.number("us") if implemented else None,
            TRUTHS[row["quantized"].lower()],
            Source(source),
            row["signature"],
            row.number("spreadus") if row["spreadus"] else 0.0,
            row.whole("samples") if row["samples"] else 1,
            row.number("switchus") if row["switchus"] else 0.0,
        )
    except OptionError as error:
        raise FileFormatError(f"Line {row.line}: {error}.") from None
