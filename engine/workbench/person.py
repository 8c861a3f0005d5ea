"""A browser's record on disk, and the files that it owns.

Each change reads the record, changes one part of it and writes it, under a lock. So no tab undoes another's change.
"""

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct

from engine.common.files import replace_file
from engine.common.home import home
from engine.common.limits import GIB
from engine.common.quantities import size
from engine.errors import FileFormatError, LimitError
from engine.workbench import uploads
from engine.workbench.history import History
from engine.workbench.keys import Changing
from engine.workbench.personal import Claim, Personal
from engine.workbench.uploads import File
from engine.workbench.view import read_value, with_value

VERSION = 2
RECORD = "own.json"
MOST_BYTES = 8 * GIB  # of one person's uploads
SPARE_BYTES = GIB // 4  # of the disk, left for everybody's records and measurements
LIFETIME_S = 400 * 24 * 60 * 60  # since the last visit. The cookie lasts a year, so nobody can ask for it by then

Value = TypeVar("Value")


class Versioned(Struct):
    version: int


class _StoredRecord(Versioned):
    own: Personal


class Person(Changing):
    """A browser, known by a random id that it keeps in a cookie."""

    def __init__(self, id: object = None) -> None:
        self.id = id if is_id(id) else secrets.token_hex(16)
        self.problem: str | None = None  # why the record is not being saved. It then lasts as long as the tab
        self._own, self._read = Personal(), b""

    @property
    def folder(self) -> Path:
        return visits_folder() / str(self.id)

    @property
    def own(self) -> Personal:
        """The record as it is now, with what other tabs have changed."""
        try:
            data = (self.folder / RECORD).read_bytes()
        except OSError:
            return self._own
        if data != self._read:
            self._read = data
            self._decode(data)
        return self._own

    def update(self, change: Callable[[Personal], Personal]) -> None:
        changed = change(self.own)
        if changed == self._own:
            return
        try:
            self.make_folder()
            with FileLock(self.folder / ".lock"):
                changed = change(self.own)
                if not is_newer(self._read):
                    data = msgspec.json.encode(_StoredRecord(VERSION, changed))
                    replace_file(self.folder / RECORD, data)
                    self._read, self.problem = data, None
        except (OSError, FileFormatError):
            self.problem = "Your work cannot be saved. Free some space, or set GLASSRUN_HOME to another folder."
        self._own = changed

    def make_folder(self) -> None:
        visits_folder().mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)

    def put(self, key: str, value: Any) -> None:
        """Keeps something of the person's own, such as a lesson's progress. None removes it."""
        self.update(lambda own: own.replace(values=with_value(own.values, key, value)))

    def get(self, key: str, default: Value, kind: Any = None) -> Value:
        """What was `put` in any tab, as a `kind`: by default, the type of `default`."""
        return read_value(self.own.values, key, default, kind)

    def upload(self, name: str, data: bytes, made_from: File | None = None, is_listed: bool = True) -> File:
        """Keeps a file until its last owner forgets it. Nothing is ever removed to make room."""
        file = uploads.reference(name, data)
        if is_listed and file.id not in self.own.claims:
            self._require_room(name, len(data))
        # The claim comes first, so that the file is never there without an owner who can forget it.
        self.claim([Claim(file, made_from.id if made_from else None, is_listed)])
        if self.problem:
            raise FileFormatError(f"{name} cannot be kept. {self.problem}")
        _link_mark(file).unlink(missing_ok=True)
        return uploads.store(file, data)

    def claim(self, claims: Iterable[Claim]) -> None:
        """A file that the person has already keeps its name."""
        new = {claim.file.id: claim for claim in claims}
        self.update(lambda own: own.replace(claims=own.claims | {id: new[id] for id in new if id not in own.claims}))

    def receive(self, files: Iterable[File]) -> None:
        """Makes the person an owner of the files of a link, so that its sender cannot take them away."""
        new = [file for file in files if file.id not in self.own.claims and file.path.exists()]
        for file in new:
            if not _is_owned(file):  # it is from before files had owners, and only links still lead to it
                with suppress(OSError):  # where nothing can be written, nothing can be removed either
                    _link_mark(file).touch()
        self.claim(map(Claim, new))

    def holding(self, history: History) -> History:
        """The history as this person may use it. Measurements are the server's, so anybody may take them up."""
        tables = {part.measured for setup in history.setups for part in (setup, setup.kept) if part}
        self.claim(Claim(file, is_listed=False) for file in tables if file and file.path.exists())
        return uploads.with_files(history, self.own.held)

    def has_all(self, value: object) -> bool:
        """Whether a set-up, or a part of one, refers to no file but the person's."""
        claims = self.own.claims
        return all(file.id in claims or file.id == uploads.NO_ID for file in uploads.files_in(value))

    def forget(self, file: File) -> bool:
        """Gives up a file and its changed copies. Returns whether that removed the file from the server."""
        family = self.own.with_copies(file)
        self.update(lambda own: own.without([member.id for member in family]))
        removed = [uploads.remove_unless(member, _is_owned) for member in family]
        return removed[0]

    def leave(self) -> None:
        """Removes the whole record, and the files that nobody else owns."""
        claims = self.own.claims.values()
        if self.folder.is_dir() and not is_newer(self._read):
            shutil.rmtree(self.folder, ignore_errors=True)
            for claim in claims:
                uploads.remove_unless(claim.file, _is_owned)

    def _decode(self, data: bytes) -> None:
        if is_newer(data):
            self.problem = "A later Glassrun wrote your record, so it is left alone and this work is not saved."
            return
        try:
            self._own = msgspec.json.decode(data, type=_StoredRecord).own
        except msgspec.DecodeError:
            with suppress(OSError):
                (self.folder / RECORD).rename(self.folder / f"{RECORD}.damaged-{time.time_ns()}")
            self.problem = "The server's record of your lessons, chips and uploads was damaged, and is set aside."

    def _require_room(self, name: str, nbytes: int) -> None:
        used = sum(file.nbytes for file in self.own.uploads)
        if used + nbytes > MOST_BYTES:
            raise LimitError(
                f"{name} has {size(nbytes)}, and you have used {size(used)} of your {size(MOST_BYTES)} for uploads. "
                "Forget some on the Model page."
            )
        if shutil.disk_usage(uploads.folder()).free < nbytes + SPARE_BYTES:
            raise LimitError(f"The server's disk has no room for {name}. Forget some uploads, or free some space.")


def visits_folder() -> Path:
    return home() / "visits"


def is_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[0-9a-f]{32}", value) is not None


def is_newer(data: bytes) -> bool:
    try:
        return msgspec.json.decode(data, type=Versioned).version > VERSION
    except msgspec.DecodeError:
        return False


def remove_expired_records() -> None:
    for folder in visits_folder().glob("*/"):
        with suppress(OSError):  # another tab may be removing it
            if is_id(folder.name) and time.time() - folder.stat().st_mtime > LIFETIME_S:
                Person(folder.name).leave()


def _is_owned(file: File) -> bool:
    """It looks for the id in each record's text, so that records of an earlier or a later version count too."""
    for path in (*visits_folder().glob(f"*/{RECORD}"), *visits_folder().glob("*.json")):
        with suppress(FileNotFoundError):
            if file.id.encode() in path.read_bytes():
                return True
    return _link_mark(file).exists()


def _link_mark(file: File) -> Path:
    """It stands for an unknown uploader, until somebody uploads the same bytes."""
    return file.path.with_suffix(".linked")
