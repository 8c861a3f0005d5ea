"""Glassrun's own CSV: one row for each record, for spreadsheets and for tables written by hand."""

import dataclasses
import unicodedata

from engine.common.schema import check_version
from engine.common.tables import Table, TableLine
from engine.common.text import csv_text
from engine.errors import OptionError
from engine.timing.doubts import Doubt, doubts
from engine.timing.record import PERMUTE_TO, Record
from engine.timing.table import VERSION, ExecTime
from engine.timing.time import NOT_IMPLEMENTED, Source

COLUMNS = (
    *("backend", "operation", "quantized", "size", "us", "source", "spread_us", "samples", "switch_us"),
    *("signature", "version", "device", "origin"),
)
OTHER_SPELLINGS = {"quantised": "quantized", "sizebytes": "size", "bytes": "size", "timeus": "us"}
TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "no", "n", "0", ""), False),
}


def write(times: ExecTime) -> str:
    warnings = {record: str(doubt) for doubt in doubts(times) for record in doubt.records}
    columns = (*COLUMNS, "doubt") if warnings else COLUMNS
    pairs = zip(times, times.rows(), strict=True)
    rows = (row | {"version": VERSION, "doubt": warnings.get(record, "")} for record, row in pairs)
    return csv_text([columns, *([row[column] for column in columns] for row in rows)], quote_text=True)


def read(table: Table) -> ExecTime:
    table = dataclasses.replace(table, columns=[OTHER_SPELLINGS.get(column, column) for column in table.columns])
    table.require("backend", "operation", "size", "us")
    times = ExecTime()
    lines: dict[object, tuple[int, Record]] = {}
    firsts: dict[object, tuple[int, Record]] = {}  # of each series
    spellings: dict[tuple[str, str], tuple[int, str]] = {}
    doubted: dict[str, list[Record]] = {}
    for row in table.rows(wholes=("size", "samples", "version"), decimals=("us", "spreadus", "switchus")):
        if row.text.lstrip().startswith("#"):
            if table.columns[0] in COLUMNS:
                continue
            raise row.error("it may be a row or a comment. Remove the # or the row")
        record = _record(row)
        if not row["version"]:  # typed by hand
            _check_spelling(row, record, spellings)
        line, earlier = firsts.setdefault(record.key, (row.line, record))
        if (earlier.us is None) != (record.us is None):
            raise row.error(f'it and line {line} give both a time and "{NOT_IMPLEMENTED}". Keep one of them')
        line, earlier = lines.setdefault((record.key, record.slot), (row.line, record))
        if earlier != record:
            raise row.error(f"it gives another time for what line {line} has. Keep one of them")
        times.add(record)
        if row["doubt"]:
            doubted.setdefault(row["doubt"], []).append(record)
    times.notes = tuple(Doubt(text).about(records) for text, records in doubted.items())
    if not lines:
        times.notes = ("The table has a header but no rows.",)
    return times


def plain_spelling(name: str) -> str:
    """Gives the same text for names that differ only by a typing habit, such as `npu`, `NPU` and `npu.`."""
    return unicodedata.normalize("NFKC", name).casefold().strip(". ")


def _check_spelling(row: TableLine, record: Record, spellings: dict[tuple[str, str], tuple[int, str]]) -> None:
    """`NPU` among rows that say `npu` would start a separate series, which no plan uses."""
    if record.destination is None and record.operation.casefold().startswith(PERMUTE_TO.casefold()):
        raise row.mistake("operation", f"spelt {PERMUTE_TO + record.operation[len(PERMUTE_TO) :]!r}")
    second = ("backend", record.destination) if record.destination else ("operation", record.operation)
    for kind, name in (("backend", record.backend), second):
        line, first = spellings.setdefault((kind, plain_spelling(name)), (row.line, name))
        if first != name:
            raise row.error(f"{kind} must be spelt {first!r}, as on line {line}, not {name!r}")


def _record(row: TableLine) -> Record:
    if row["version"]:
        check_version(row.whole("version"), VERSION)
    row.check_width()
    if row["quantized"].lower() not in TRUTHS:
        raise row.mistake("quantized", "true or false")
    if (source := row["source"].lower() or Source.IMPORTED) not in (Source.MEASURED, Source.IMPORTED):
        raise row.mistake("source", "measured, imported or empty")
    implemented = " ".join(row["us"].lower().replace("_", " ").split()) != NOT_IMPLEMENTED
    us = row.number("us") if implemented else None
    # Systems differ in how they encode a typed accent. An export's names stay exactly as they are.
    backend, operation = (row[c] if row["version"] else unicodedata.normalize("NFC", row[c]) for c in COLUMNS[:2])
    try:
        return Record(
            backend,
            operation,
            row.whole("size") if implemented or row["size"] else 0,
            us,
            TRUTHS[row["quantized"].lower()],
            Source(source),
            row["signature"],
            row.number("spreadus") if row["spreadus"] else 0.0,
            row.whole("samples") if row["samples"] else 1,
            row.number("switchus") if row["switchus"] else 0.0,
            row["device"],
            row["origin"],
            any_dtype=not row["quantized"],
        )
    except OptionError as error:
        raise row.error(str(error)) from None
