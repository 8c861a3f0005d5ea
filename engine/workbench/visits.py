"""Each browser's last work, kept on disk: a new tab goes on from it, and Undo survives a reload or a restart."""

import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from engine.common.files import replace_file
from engine.common.home import home
from engine.errors import GlassrunError
from engine.examples import DEFAULT, EXAMPLES
from engine.workbench import links
from engine.workbench.controls import first_setup
from engine.workbench.history import History
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource, from_path
from engine.workbench.uploads import trim
from engine.workbench.workspace import Workspace

VERSION = 1
TOTAL_BYTES = 256 << 20


class _Stored(Struct):
    version: int
    history: History
    view: dict[str, Any]


class Visitor:
    """A browser, known by a random id that it keeps in a cookie."""

    def __init__(self, id: object = None) -> None:
        self.id = id if isinstance(id, str) and re.fullmatch(r"[0-9a-f]{32}", id) else secrets.token_hex(16)
        self._saved: object = None

    def arrive(self, query: Mapping[str, str], paths: bool) -> Workspace:
        """Opens what the address asks for, or else the last work. After a link, Undo brings the last work back."""
        last, error = self._last(), None
        try:
            asked = _asked_for(query, last.history.setup if last else None, paths)
        except GlassrunError as refusal:
            asked, error = None, str(refusal)
        if asked is None:
            asked = (last.history.setup, last.view) if last else (first_setup(ModelSource(example=DEFAULT)), {})
        setup, view = asked
        space = Workspace(last.history.after("open a link", setup) if last else History(setup), paths)
        space.restore_view((last.view if last and "setup" not in query else {}) | view | _selection(query))
        space.error = error
        return space

    def save(self, space: Workspace) -> None:
        state = _Stored(VERSION, space.history, space.written_view())
        if state != self._saved:
            is_first, self._saved = self._saved is None, state
            with suppress(OSError):  # `replace_file` then says what is wrong
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if is_first:
                trim(self._path.parent, TOTAL_BYTES)
            replace_file(self._path, msgspec.json.encode(state))

    @property
    def _path(self) -> Path:
        return home() / "visits" / f"{self.id}.json"

    def _last(self) -> _Stored | None:
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        except (OSError, msgspec.DecodeError):  # the address holds the set-up too
            return None
        return stored if stored.version <= VERSION else None


def address(space: Workspace, with_tables: bool = False) -> dict[str, str]:
    """The query of a URL that opens this very view. The selection stands apart, since every click changes it."""
    view = dict(space.written_view())
    selection = {"select": view.pop("select")} if "select" in view else {}
    return {"setup": links.to_link(space.history.setup, view, with_tables), **selection}


def _asked_for(query: Mapping[str, str], last: Setup | None, paths: bool) -> tuple[Setup, dict[str, Any]] | None:
    if "setup" in query:
        return links.from_link(query["setup"])
    if name := query.get("model"):
        if name not in EXAMPLES:
            raise GlassrunError(f"The link names an example that does not exist. Choose from {', '.join(EXAMPLES)}.")
        return first_setup(ModelSource(example=name)), {"select": None, "detail": None}
    if path := os.environ.get("GLASSRUN_MODEL"):
        model = from_path(path) if paths else ModelSource(Path(path).name)
        if last is None or last.model != model:
            return first_setup(model), {"select": None, "detail": None}
    return None


def _selection(query: Mapping[str, str]) -> dict[str, str]:
    return {"select": query["select"]} if "select" in query else {}
