"""ExecTime: what each operation costs on each backend."""

import dataclasses
from collections.abc import Iterable, Iterator
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from engine.common.display import Displayed
from engine.common.files import write_file
from engine.common.schema import check_version, mistake, validate
from engine.errors import FileFormatError, OptionError
from engine.timing.doubts import merged_notes
from engine.timing.record import PERMUTE_TO, Record, SeriesKey
from engine.timing.series import Series
from engine.timing.time import NEVER_MEASURED, NOT_IMPLEMENTED, NoTime, Source, Time

FORMAT = "glassrun-exec-time"
VERSION = 1

_revisions = count(1)


class ExecTime(Displayed):
    """backend -> operation -> quantised -> size -> microseconds, with exact records beside the sizes.

    "Not implemented" is a value of its own: it clears its series, answers for every size, and is never undone.
    """

    def __init__(self, records: Iterable[Record] = (), notes: Iterable[str] = ()) -> None:
        # By signature, or else by size. A series that is not implemented has one record, under NOT_IMPLEMENTED.
        self._records: dict[SeriesKey, dict[str | int, Record]] = {}
        self._series: dict[SeriesKey, Series] = {}  # built on first use
        self._backends: set[str] = set()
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
        old = self._records.get(new.key, {}).get(size)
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
        records = self._records.setdefault(key, {})
        if NOT_IMPLEMENTED in records:
            return
        if record.us is None:
            records.clear()
        records[NOT_IMPLEMENTED if record.us is None else record.signature or record.size] = record
        self._series.pop(key, None)
        self._backends.add(record.backend)
        self.revision = next(_revisions)

    def lookup(self, backend: str, operation: str, size: int, *, quantized: bool = False) -> Time | NoTime:
        series = self.series(backend, operation, quantized=quantized)
        return series if isinstance(series, NoTime) else series.at(size)

    def lookup_permute(self, source: str, destination: str, nbytes: int, *, quantized: bool = False) -> Time | NoTime:
        return self.lookup(source, PERMUTE_TO + destination, 2 * nbytes, quantized=quantized)

    def series(self, backend: str, operation: str, *, quantized: bool = False) -> Series | NoTime:
        key = SeriesKey(backend, operation, quantized)
        if key not in self._records:
            return NEVER_MEASURED
        if NOT_IMPLEMENTED in self._records[key]:
            return NOT_IMPLEMENTED
        if key not in self._series:
            self._series[key] = Series.of(self._records[key].values())
        return self._series[key]

    def exact(self, backend: str, operation: str, signature: str, *, quantized: bool = False) -> Record | None:
        return self._records.get(SeriesKey(backend, operation, quantized), {}).get(signature)

    @property
    def keys(self) -> list[SeriesKey]:
        """Every (backend, operation, quantised) that has times or is marked "not implemented"."""
        return sorted(self._records)

    @property
    def backends(self) -> list[str]:
        return sorted(self._backends)

    def knows(self, backend: str) -> bool:
        return backend in self._backends

    def merged(self, *others: "ExecTime") -> "ExecTime":
        """A new table with the records of all. Later ones win, except against "not implemented"."""
        tables = (self, *others)
        records = (record for table in tables for series in table._records.values() for record in series.values())
        return ExecTime(records, merged_notes(tables))

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each record, for tables. `us` is a number or the words "not implemented"."""
        return [
            vars(record)
            | {"us": str(NOT_IMPLEMENTED) if record.us is None else record.us, "source": str(record.source)}
            for record in self
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "version": VERSION, "records": self.rows()}

    @classmethod
    def from_dict(cls, data: Any) -> "ExecTime":
        if validate(data, dict[str, Any]).get("format") != FORMAT:
            raise mistake("format", f'"{FORMAT}"', data.get("format"))
        check_version(validate(data.get("version"), int, "version", strict=False), VERSION)
        rows = validate(data.get("records"), list[dict[str, Any]], "records")
        return cls(_record_from_row(row, f"records[{position}]") for position, row in enumerate(rows))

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
            yield from sorted(self._records[key].values(), key=lambda record: (record.size, record.signature))

    def __len__(self) -> int:
        return sum(map(len, self._records.values()))

    def __bool__(self) -> bool:
        """An empty table is still a table: `times or stored_times(...)` must not replace it."""
        return True

    def __repr__(self) -> str:
        return f"<ExecTime: {len(self)} records on {', '.join(self.backends) or 'no backend'}>"


def _record_from_row(row: dict[str, Any], place: str) -> Record:
    if row.get("source", Source.IMPORTED) not in (Source.MEASURED, Source.IMPORTED):
        raise mistake(f"{place}.source", '"measured" or "imported"', row["source"])
    values = {key: float(v) if isinstance(v, float) else v for key, v in row.items()}  # msgspec refuses numpy's floats
    implemented = row.get("us") != NOT_IMPLEMENTED
    try:
        record = validate(values if implemented else {**values, "us": None}, Record, place, strict=False)
    except OptionError as error:
        raise FileFormatError(f"{place}.{error}.") from None
    if implemented and record.us is None:
        raise mistake(f"{place}.us", f'a number or "{NOT_IMPLEMENTED}"', row["us"])
    return record
