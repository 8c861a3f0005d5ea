"""Reads links, saved set-ups and visits of version 1, in which the view also held what is a person's own."""

from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct

from engine.views.graph.diagram import Detail
from engine.workbench.chips import is_own
from engine.workbench.history import History, HistoryEntry
from engine.workbench.personal import Claim, Personal, TypedText
from engine.workbench.setup import NO_SECOND, Setup
from engine.workbench.sources import REWRITTEN
from engine.workbench.uploads import File, files_in
from engine.workbench.view import View, read_value

LABELS = "labels of "
OF_THE_MODEL = ("fit request", "compared operation")


class OldLink(Struct):
    setup: dict[str, Any]
    view: dict[str, Any] = {}
    tables: dict[str, str] = {}


class _OldEntry(Struct):
    what: str
    setup: dict[str, Any]


class _OldHistory(Struct):
    setup: dict[str, Any]
    past: list[_OldEntry] = []
    future: list[_OldEntry] = []


class _OldVisit(Struct):
    history: _OldHistory
    view: dict[str, Any]


def setup_of(old: dict[str, Any]) -> Setup:
    """The second model, the labels and the kept plan were in one table, `pages`."""
    setup, pages = msgspec.convert(old, Setup), _pages(old)
    return setup.replace(
        second=read_value(pages, "second model", NO_SECOND),
        labels=read_value(pages, LABELS + setup.model.stem, None, File),
        kept=read_value(pages, "kept", None, Setup),
    )


def view_of(old: dict[str, Any]) -> View:
    moved = ("select", "detail", "bodies", "declined times", *OF_THE_MODEL)
    return View(
        read_value(old, "select", None, str),
        read_value(old, "detail", None, Detail),
        read_value(old, "bodies", (), tuple[tuple[str, str | None], ...]),
        {key: value for key, value in old.items() if not (key in moved or _is_draft(key) or _is_personal(key))},
        {key: value for key, value in old.items() if key in OF_THE_MODEL},
    )


def visit_of(data: bytes) -> tuple[History, View, Personal]:
    """The visitor owns every file that their history refers to."""
    old = msgspec.json.decode(data, type=_OldVisit)
    past, future = (
        tuple(HistoryEntry(entry.what, setup_of(entry.setup)) for entry in entries)
        for entries in (old.history.past, old.history.future)
    )
    history = History(setup_of(old.history.setup), past, future)
    labels: dict[str, File] = {}
    for setup in (*(entry.setup for entry in (*old.history.future, *old.history.past)), old.history.setup):
        for key in _pages(setup):
            file = read_value(_pages(setup), key, None, File)
            if file and key.startswith(LABELS):
                labels[key.removeprefix(LABELS)] = file
    drafts = {}
    for key in filter(_is_draft, old.view):
        base, text = read_value(old.view, key, ("", ""), tuple[str, str])
        drafts[f"{key} {base}"] = TypedText(text)
    own = Personal(
        claims=_claims(history, list(labels.values())),
        chips={name: chip for name, chip in history.setup.chips.items() if is_own(name)},
        drafts=drafts,
        labels=labels,
        values={key: value for key, value in old.view.items() if _is_personal(key)},
    )
    return history, view_of(old.view), own


def _claims(history: History, labels: list[File]) -> dict[str, Claim]:
    files = [*files_in(history), *labels]
    measurements = {part.measured for setup in history.setups for part in (setup, setup.kept) if part}
    originals = {f"{PurePath(file.name).stem}{REWRITTEN}.tflite": file.id for file in files}
    return {file.id: Claim(file, originals.get(file.name), file not in measurements) for file in files}


def _pages(old: dict[str, Any]) -> dict[str, Any]:
    return read_value(old, "pages", {}, dict[str, Any])


def _is_draft(key: str) -> bool:
    return key == "graph text" or key.startswith("chip ")


def _is_personal(key: str) -> bool:
    return key == "welcomed" or key.startswith("lesson ")
