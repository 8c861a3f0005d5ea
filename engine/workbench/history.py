"""Undo and Redo, as a value."""

from msgspec import Struct

from engine.workbench.chips import Chip
from engine.workbench.personal import ChipChanges
from engine.workbench.setup import Setup

MOST_UNDOS = 50


class HistoryEntry(Struct, frozen=True, omit_defaults=True):
    what: str  # completes "Undo: …"
    setup: Setup  # what undoing or redoing it gives
    chips: dict[str, tuple[Chip | None, Chip | None]] = {}  # and what that does to the person's own chips


class History(Struct, frozen=True):
    setup: Setup
    past: tuple[HistoryEntry, ...] = ()  # in both, the nearest change is last
    future: tuple[HistoryEntry, ...] = ()

    def after(self, what: str, setup: Setup, chips: ChipChanges | None = None) -> "History":
        if setup == self.setup and not chips:
            return self
        return History(setup, (*self.past, self._way_back(what, chips or {}))[-MOST_UNDOS:])

    def undone(self) -> "History":
        if not self.past:
            return self
        *past, last = self.past
        return History(last.setup, tuple(past), (*self.future, self._way_back(last.what, last.chips)))

    def redone(self) -> "History":
        if not self.future:
            return self
        *future, first = self.future
        return History(first.setup, (*self.past, self._way_back(first.what, first.chips)), tuple(future))

    def _way_back(self, what: str, chips: ChipChanges) -> HistoryEntry:
        return HistoryEntry(what, self.setup, {name: (after, before) for name, (before, after) in chips.items()})

    @property
    def setups(self) -> list[Setup]:
        return [self.setup, *(change.setup for change in (*reversed(self.past), *self.future))]
