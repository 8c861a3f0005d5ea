"""Notes that warn about particular measurements, and that are dropped when those are replaced."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from engine.common.schema import validate
from engine.errors import FileFormatError
from engine.timing.record import Record

if TYPE_CHECKING:
    from engine.timing.table import ExecTime

# How version 0.1 worded its doubts, and how they read without the model's name.
_NAMING = {
    r"(The machine was too busy when) .*? was (measured: on )": r"\1 these times were \2",
    r"(The last|This) profile of .*? took (?=[\d.]+ times as long)": r"\1 profile took ",
}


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


def doubt_positions(times: "ExecTime") -> dict[str, list[int]]:
    """The doubts as a file holds them: each with the positions of its records in the table."""
    return {str(doubt): [at for at, each in enumerate(times) if each in doubt.records] for doubt in doubts(times)}


def read_doubts(content: Mapping[str, Any], records: Sequence[Record]) -> list[Doubt]:
    listed = validate(content.get("doubts", {}), dict[str, list[int]], "doubts")
    if any(not 0 <= at < len(records) for positions in listed.values() for at in positions):
        raise FileFormatError('"doubts" must give the positions of the records that each note is about.')
    subjects: dict[str, list[Record]] = {}
    for text, positions in listed.items():
        subjects.setdefault(without_model_names(text), []).extend(records[at] for at in positions)
    return [Doubt(text).about(about) for text, about in subjects.items()]


def without_model_names(text: str) -> str:
    """Everybody on a server reads its stored doubts, so those that name somebody's model are reworded."""
    for naming, plain in _NAMING.items():
        text = re.sub(naming, plain, text)
    return text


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
