"""ExecTime: what each operation costs on each backend."""

import dataclasses
from collections.abc import Iterable, Iterator
from itertools import count
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

from engine.common.display import Displayed
from engine.common.files import write_file
from engine.common.schema import check_version, mistake, validate
from engine.errors import FileFormatError, OptionError
from engine.timing.doubts import doubt_positions, merged_notes, read_doubts
from engine.timing.record import PERMUTE_TO, Record, SeriesKey
from engine.timing.series import Series
from engine.timing.time import NEVER_MEASURED, NOT_IMPLEMENTED, NoTime, Source, Time

FORMAT = "glassrun-exec-time"
VERSION = 1
COLUMNS = [field.name for field in dataclasses.fields(Record) if field.name not in ("any_dtype", "from_file")]

KEPT_MEASUREMENTS = (
    "This machine's own measurements of {} were kept in place of imported times. "
    "To plan for the other machine, give it a name when you import its times."
)

_revisions = count(1)


class ExecTime(Displayed):
    """backend -> operation -> quantised -> size -> microseconds, with exact records beside the sizes.

    "Not implemented" is a value of its own: it clears its series and answers for every size. No later measurement
    undoes it, but a corrected table from a file does.
    """

    # On the result of `profile`: a sentence for each backend whose times could not be stored.
    store_failures: tuple[str, ...] = ()

    def __init__(self, records: Iterable[Record] = (), notes: Iterable[str] = ()) -> None:
        self._series: dict[SeriesKey, Series] = {}
        self._not_implemented: dict[SeriesKey, Record] = {}
        self._backends: dict[str, bool] = {}  # whether any of its records is from a file
        # Every change gives a new revision. Two tables with the same revision hold the same records.
        self.revision = 0
        # Messages for the user from reading it, such as a damaged store or rows that matched no operation.
        self.notes = tuple(notes)
        for record in records:
            self.add(record)

    def record(self, backend: str, operation: str, size: int, us: float, *, quantized: bool = False) -> None:
        """Enter a time from elsewhere. A repeat at a known size keeps the mean of the old and the new."""
        if us is None:
            raise OptionError("us must be a number. For an operation that cannot run, call record_not_implemented.")
        new = Record(backend, operation, size, us, quantized)
        old = self._in_slot(new.key, size)
        if old is not None and old.us is not None:
            new = dataclasses.replace(new, us=(old.us + us) / 2, samples=old.samples + 1)
        self.add(new)

    def record_permute(self, source: str, destination: str, nbytes: int, us: float, *, quantized: bool = False) -> None:
        """Enter the time that a tensor of `nbytes` takes from one backend to another."""
        self.record(source, PERMUTE_TO + destination, 2 * nbytes, us, quantized=quantized)

    def record_not_implemented(self, backend: str, operation: str, *, quantized: bool = False) -> None:
        self.add(Record(backend, operation, 0, None, quantized))

    def add(self, record: Record) -> None:
        """Enter a record as it is, in place of any of the same signature, or of the same size if it has none."""
        key = record.key
        if key in self._not_implemented:
            return
        if record.us is None:
            self._not_implemented[key] = record
            self._series.pop(key, None)
        elif key in self._series:
            self._series[key].add(record)
        else:
            self._series[key] = Series([record])
        self._backends[record.backend] = record.from_file or self.has_file_for(record.backend)
        self.revision = next(_revisions)

    def lookup(self, backend: str, operation: str, size: int, *, quantized: bool = False) -> Time | NoTime:
        series = self.series(backend, operation, quantized=quantized)
        return series if isinstance(series, NoTime) else series.at(size)

    def lookup_permute(self, source: str, destination: str, nbytes: int, *, quantized: bool = False) -> Time | NoTime:
        return self.lookup(source, PERMUTE_TO + destination, 2 * nbytes, quantized=quantized)

    def series(self, backend: str, operation: str, *, quantized: bool = False) -> Series | NoTime:
        """Times from a table that does not say whether they are quantised answer for both kinds."""
        key = SeriesKey(backend, operation, quantized)
        entry = self._entry(key)
        if entry is None and quantized and (plain := self._entry(key._replace(quantized=False))) and plain.any_dtype:
            entry = plain
        return NOT_IMPLEMENTED if isinstance(entry, Record) else entry or NEVER_MEASURED

    def exact(self, backend: str, operation: str, signature: str, *, quantized: bool = False) -> Record | None:
        return self._in_slot(SeriesKey(backend, operation, quantized), signature)

    @property
    def keys(self) -> list[SeriesKey]:
        """Every (backend, operation, quantised) that has times or is marked "not implemented"."""
        return sorted([*self._series, *self._not_implemented])

    @property
    def backends(self) -> list[str]:
        return sorted(self._backends)

    def knows(self, backend: str) -> bool:
        return backend in self._backends

    def has_file_for(self, backend: str) -> bool:
        """Whether `load` read any of the backend's records."""
        return self._backends.get(backend, False)

    def merged(self, *others: "ExecTime") -> "ExecTime":
        """A new table with the records of all. Later ones win, with these exceptions.

        An imported record never replaces one that was measured here. "Not implemented" gives way only if it was
        imported, and only to a table that `load` read.
        """
        result = ExecTime(notes=merged_notes((self, *others)))
        result._series = {key: series.copy() for key, series in self._series.items()}
        result._not_implemented, result._backends = dict(self._not_implemented), dict(self._backends)
        result.revision = self.revision
        outranked = set()
        for other in others:
            result._drop_corrected(other)
            for record in other:
                if result._outranks(record):
                    outranked.add(record.backend)
                else:
                    result.add(record)
        notes = (KEPT_MEASUREMENTS.format(backend) for backend in sorted(outranked))
        result.notes += tuple(note for note in notes if note not in result.notes)
        return result

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each record, for tables. `us` may be "not implemented", and `quantized` is None if unknown."""
        return [_row(record) for record in self]

    def to_dict(self) -> dict[str, Any]:
        records = [_row(record) | {"from_file": True} if record.from_file else _row(record) for record in self]
        content = {"format": FORMAT, "version": VERSION, "records": records}
        return content | {"doubts": doubts} if (doubts := doubt_positions(self)) else content

    @classmethod
    def from_dict(cls, data: Any) -> "ExecTime":
        if validate(data, dict[str, Any]).get("format") != FORMAT:
            raise mistake("format", f'"{FORMAT}"', data.get("format"))
        check_version(validate(data.get("version"), int, "version", strict=False), VERSION)
        rows = validate(data.get("records"), list[dict[str, Any]], "records")
        defaults = {"device": data.get("identity", "")}  # a store's file names its device once
        records = [_record_from_row(defaults | row, f"records[{position}]") for position, row in enumerate(rows)]
        return cls(records, read_doubts(data, records))

    def to_text(self, format: str = "json") -> str:
        """As "json" (our own), "csv" or "onert"."""
        from engine.timing.formats import times_text

        return times_text(self, format)

    def save(self, path: str | PathLike[str], format: str | None = None) -> None:
        """By default a `.csv` is CSV, `exec_time.json` is onert's, and any other file is our own JSON."""
        name = Path(path).name.lower()
        by_name = "csv" if name.endswith(".csv") else "onert" if name == "exec_time.json" else "json"
        write_file(path, self.to_text(format or by_name))

    @classmethod
    def load(cls, source: str | PathLike[str] | bytes, **options: Any) -> "ExecTime":
        """Read a table or a profile of any known kind. `engine.timing.formats.read_times` lists the options."""
        from engine.timing.formats import read_times

        return read_times(source, **options)

    def __iter__(self) -> Iterator[Record]:
        for key in self.keys:
            if key in self._not_implemented:
                yield self._not_implemented[key]
            else:
                yield from sorted(self._series[key].records.values(), key=attrgetter("size", "signature"))

    def __len__(self) -> int:
        return len(self._not_implemented) + sum(len(series.records) for series in self._series.values())

    def __bool__(self) -> bool:
        """An empty table is still a table: `times or stored_times(...)` must not replace it."""
        return True

    def __repr__(self) -> str:
        return f"<ExecTime: {len(self)} records on {', '.join(self.backends) or 'no backend'}>"

    def _entry(self, key: SeriesKey) -> Series | Record | None:
        return self._series.get(key) or self._not_implemented.get(key)

    def _in_slot(self, key: SeriesKey, slot: str | int) -> Record | None:
        return self._series[key].records.get(slot) if key in self._series else None

    def _drop_corrected(self, later: "ExecTime") -> None:
        """Remove each imported "not implemented" for which a later file has times."""
        for key, record in list(self._not_implemented.items()):
            series = later.series(key.backend, key.operation, quantized=key.quantized)
            is_from_file = isinstance(series, Series) and any(each.from_file for each in series.records.values())
            if is_from_file and record.source is Source.IMPORTED:
                del self._not_implemented[key]

    def _outranks(self, record: Record) -> bool:
        """Whether the record is imported, and would replace something that was measured here."""
        if record.source is Source.MEASURED or record.key not in self._series:
            return False
        present = self._series[record.key].records
        if record.us is None:
            return record.from_file and any(each.source is Source.MEASURED for each in present.values())
        return record.slot in present and present[record.slot].source is Source.MEASURED


def _row(record: Record) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in COLUMNS}
    us = str(NOT_IMPLEMENTED) if record.us is None else record.us
    return row | {"us": us, "source": str(record.source), "quantized": None if record.any_dtype else record.quantized}


def _record_from_row(row: dict[str, Any], place: str) -> Record:
    if row.get("source", Source.IMPORTED) not in (Source.MEASURED, Source.IMPORTED):
        raise mistake(f"{place}.source", '"measured" or "imported"', row["source"])
    values = {key: float(v) if isinstance(v, float) else v for key, v in row.items()}  # msgspec refuses numpy's floats
    if values.get("quantized") is None:
        values |= {"quantized": False, "any_dtype": True}
    implemented = row.get("us") != NOT_IMPLEMENTED
    try:
        record = validate(values if implemented else {**values, "us": None}, Record, place, notes=True, strict=False)
    except OptionError as error:
        raise FileFormatError(f"{place}.{error}.") from None
    if implemented and record.us is None:
        raise mistake(f"{place}.us", f'a number or "{NOT_IMPLEMENTED}"', row["us"])
    return record
