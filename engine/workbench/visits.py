"""One tab's work, kept on disk: a reload or a new tab goes on from it, and Undo survives a restart.

Each tab has a file of its own in its person's folder, and never writes another's.
"""

import os
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from engine.common.files import replace_file
from engine.errors import GlassrunError
from engine.examples import DEFAULT, EXAMPLES
from engine.workbench import links, migration
from engine.workbench.controls import first_setup
from engine.workbench.history import History
from engine.workbench.person import VERSION, Person, Versioned, remove_expired_records, visits_folder
from engine.workbench.personal import Personal
from engine.workbench.setup import Setup
from engine.workbench.sharing import shared
from engine.workbench.sources import ModelSource, from_path
from engine.workbench.uploads import remove_partial_files
from engine.workbench.view import View
from engine.workbench.workspace import Workspace

MOST_TABS = 50
FIRST_PAGE = "Overview"


class _Work(Versioned):
    history: History
    view: View


class Visitor:
    """One tab of a browser."""

    def __init__(self, id: object = None) -> None:
        self.person = Person(id)
        self.id, self.tab = self.person.id, _new_tab()
        self._saved = b""  # what this tab last read from its file, or wrote there
        self._history: History | None = None  # as it was then
        self._changed_ns = time.time_ns()  # when the set-up last changed. It is the file's time, and a click is not

    def arrive(self, query: Mapping[str, str], paths: bool, page: str = FIRST_PAGE) -> Workspace:
        """Opens what the address asks for, or else the last work. After a link, Undo brings the last work back."""
        remove_partial_files()
        remove_expired_records()
        self._migrate()
        reloaded = self._read(query.get("tab", ""))
        last, error = reloaded or self._last(), None
        try:
            work = self._asked_for(query, last, page, paths, is_reload=reloaded is not None)
        except GlassrunError as refusal:
            work, error = None, str(refusal)
        work = work or last or _Work(VERSION, History(first_setup(ModelSource(example=DEFAULT), self.person)), View())
        if reloaded and work.history == reloaded.history:
            with suppress(OSError):
                self._changed_ns = self._path(query["tab"]).stat().st_mtime_ns
                self.tab, self._saved, self._history = query["tab"], self._content(query["tab"]), reloaded.history
        space = Workspace(work.history, paths, person=self.person)
        space.restore_view(work.view.replace(selection=query.get("select", work.view.selection)))
        space.error = error
        return space

    def save(self, space: Workspace) -> None:
        data = msgspec.json.encode(_Work(VERSION, space.history, space.written_view()))
        stored = self._content(self.tab)
        if stored == data == self._saved:
            return
        if stored and stored != self._saved:  # a duplicate of this tab has taken the file
            self.tab = _new_tab()
        if self._history and space.history != self.person.holding(self._history):
            self._changed_ns = time.time_ns()
        self._write(self.tab, data, self._changed_ns)
        self._saved, self._history = data, space.history
        for tab in self._tabs()[MOST_TABS:]:
            if tab != self.tab and self._read(tab):
                self._path(tab).unlink(missing_ok=True)

    def own_address(self, space: Workspace, page: str) -> dict[str, str]:
        """The query for the address bar: a link, and the tab that has the rest. Only this browser can use the tab."""
        return {**address(space, page), "tab": self.tab}

    def _asked_for(
        self, query: Mapping[str, str], last: _Work | None, page: str, paths: bool, is_reload: bool
    ) -> _Work | None:
        view = last.view if last else View()
        if "setup" in query:
            written = links.from_link(query["setup"])
            if last and is_reload:  # it gives no new claims, so it does not take back a Forget
                if shared(last.history.setup, last.view.replace(selection=None), page) == (written.setup, written.view):
                    return last
                setup = written.setup and self._whole(last.history, written.setup, written.view, page)
            else:
                setup = written.opened_by(self.person, page)
            if setup is None:
                view = view.replace(values=view.values | written.view.values)
                setup = last.history.setup if last else first_setup(ModelSource(example=DEFAULT), self.person)
            else:
                view = written.view
        else:
            model = _model_asked_for(query, last.history.setup if last else None, paths, is_reload)
            if model is None:
                return None
            setup, view = first_setup(model, self.person), view.for_another_model()
        return _Work(VERSION, last.history.after("open a link", setup) if last else History(setup), view)

    @staticmethod
    def _whole(history: History, part: Setup, view: View, page: str) -> Setup:
        """The set-up that a bookmark or the Back button holds the shared part of."""
        return next((setup for setup in history.setups if shared(setup, view, page)[0] == part), part)

    def _migrate(self) -> None:
        """Version 1 kept everything in one file for each browser. One that cannot be read is left as it is."""
        path = visits_folder() / f"{self.id}.json"
        try:
            data = path.read_bytes()
            if msgspec.json.decode(data, type=Versioned).version != 1:
                return
            history, view, old = migration.visit_of(data)
        except (OSError, msgspec.DecodeError):
            return

        def merged(own: Personal) -> Personal:
            tables = ("claims", "chips", "drafts", "labels", "values")
            return own.replace(**{name: getattr(old, name) | getattr(own, name) for name in tables})

        self.person.update(merged)
        with suppress(GlassrunError):  # `save` then says what is wrong
            self._write(_new_tab(), msgspec.json.encode(_Work(VERSION, history, view)), time.time_ns())
            if not self.person.problem:
                path.unlink(missing_ok=True)

    def _last(self) -> _Work | None:
        return next(filter(None, map(self._read, self._tabs())), None)

    def _tabs(self) -> list[str]:
        """The one whose set-up changed last comes first."""
        changed = {}
        for path in self.person.folder.glob("tab-*.json"):
            with suppress(FileNotFoundError):
                changed[path.stem.removeprefix("tab-")] = path.stat().st_mtime_ns
        return sorted(changed, key=changed.__getitem__, reverse=True)

    def _path(self, tab: str) -> Path:
        return self.person.folder / f"tab-{tab}.json"

    def _content(self, tab: str) -> bytes:
        try:
            return self._path(tab).read_bytes() if re.fullmatch(r"[0-9a-f]{8}", tab) else b""
        except OSError:
            return b""

    def _read(self, tab: str) -> _Work | None:
        try:
            work = msgspec.json.decode(self._content(tab), type=_Work)
        except msgspec.DecodeError:  # the address holds the set-up too
            return None
        return work if work.version <= VERSION else None

    def _write(self, tab: str, data: bytes, changed_ns: int) -> None:
        with suppress(OSError):  # `replace_file` then says what is wrong
            self.person.make_folder()
        replace_file(self._path(tab), data)
        with suppress(OSError):
            os.utime(self._path(tab), ns=(changed_ns, changed_ns))


def address(space: Workspace, page: str = FIRST_PAGE, with_tables: bool = False) -> dict[str, str]:
    """The query of a URL that opens this very view. The selection stands apart, since every click changes it."""
    setup, view = shared(space.history.setup, space.written_view(), page)
    query = {"setup": links.to_link(setup, view.replace(selection=None), space.person, with_tables)}
    if view.selection:
        query["select"] = view.selection
    return query


def _new_tab() -> str:
    return secrets.token_hex(4)


def _model_asked_for(query: Mapping[str, str], last: Setup | None, paths: bool, is_reload: bool) -> ModelSource | None:
    name, path = query.get("model"), os.environ.get("GLASSRUN_MODEL")
    if name:
        if name not in EXAMPLES:
            raise GlassrunError(f"The link names an example that does not exist. Choose from {', '.join(EXAMPLES)}.")
        return ModelSource(example=name)
    if path and not is_reload:
        model = from_path(path) if paths else ModelSource(Path(path).name)
        if last is None or last.model != model:
            return model
    return None
