"""Undo and Redo, as a value."""

from msgspec import Struct

from engine.workbench.setup import Setup

MOST_UNDOS = 50


class HistoryEntry(Struct, frozen=True):
    what: str  # completes "Undo: …"
    setup: Setup  # what undoing or redoing it gives


class History(Struct, frozen=True):
    setup: Setup
    past: tuple[HistoryEntry, ...] = ()  # in both, the nearest change is last
    future: tuple[HistoryEntry, ...] = ()

    def after(self, what: str, setup: Setup) -> "History":
        if setup == self.setup:
            return self
        return History(setup, (*self.past, HistoryEntry(what, self.setup))[-MOST_UNDOS:])

    def undone(self) -> "History":
        if not self.past:
            return self
        *past, last = self.past
        return History(last.setup, tuple(past), (*self.future, HistoryEntry(last.what, self.setup)))

    def redone(self) -> "History":
        if not self.future:
            return self
        *future, first = self.future
        return History(first.setup, (*self.past, HistoryEntry(first.what, self.setup)), tuple(future))

    @property
    def setups(self) -> list[Setup]:
        return [self.setup, *(change.setup for change in (*reversed(self.past), *self.future))]
