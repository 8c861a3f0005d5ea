"""Notes that warn about particular measurements, and that are dropped when those are replaced."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from engine.timing.record import Record

if TYPE_CHECKING:
    from engine.timing.table import ExecTime


class Doubt(str):
    """A sentence for `ExecTime.notes`, with the records that it warns about."""

    records: frozenset[Record] = frozenset()

    def about(self, records: Iterable[Record]) -> "Doubt":
        doubt = Doubt(self)
        doubt.records = frozenset(records)
        return doubt


def doubts(times: "ExecTime") -> list[Doubt]:
    return [note for note in times.notes if isinstance(note, Doubt)]


def doubted(times: "ExecTime") -> frozenset[Record]:
    return frozenset(record for doubt in doubts(times) for record in doubt.records)


def counterpart(times: "ExecTime", record: Record) -> Record | None:
    """The table's record of the same work on the same backend."""
    return times.exact(record.backend, record.operation, record.signature, quantized=record.quantized)


def merged_notes(tables: Iterable["ExecTime"]) -> tuple[str, ...]:
    """Each note once. A doubt loses the records that a later table replaces, and is dropped when it has none left."""
    notes: dict[str, None] = {}
    subjects: dict[str, set[Record]] = {}
    for table in tables:
        notes |= dict.fromkeys(table.notes)
        subjects = {text: {old for old in records if not counterpart(table, old)} for text, records in subjects.items()}
        for doubt in doubts(table):
            subjects.setdefault(doubt, set()).update(doubt.records)
    remaining = (note for note in notes if subjects.get(note, True))
    return tuple(Doubt(note).about(subjects[note]) if note in subjects else note for note in remaining)
