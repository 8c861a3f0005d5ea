"""A set-up and a view, written down: as JSON for a saved file, and packed for a link. docs/python.md has the format."""

import base64
import binascii
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, structs

from engine.common.schema import check_version, errors_at, parse_json, validate
from engine.errors import FileFormatError
from engine.workbench import migration, uploads
from engine.workbench.person import Person, is_id
from engine.workbench.setup import Setup
from engine.workbench.sharing import received
from engine.workbench.tables import keep_measurements, table_text
from engine.workbench.uploads import File, MissingFileError, with_files
from engine.workbench.view import View

VERSION = 2
LONGEST_LINK = 16_000  # characters; servers refuse much longer addresses
MOST_UNPACKED = 16 << 20
LONGEST_SEARCH = 60.0  # seconds; someone else's link must not keep the server busy
KEPT = "kept-"  # starts a link whose set-up is too long for it, and is among the uploads


class Written(Struct, frozen=True, omit_defaults=True):
    version: int
    setup: Setup | None = None  # a link to a lesson has none
    view: View = View()
    tables: dict[str, str] = {}  # the text of the set-up's tables of times, by id

    def opened_by(self, person: Person, page: str) -> Setup | None:
        """The set-up, with its files and tables now the person's too."""
        if self.setup is None:
            return None
        imported = self.setup.imported

        def stored(file: File) -> File:
            if file.id not in self.tables:
                return file
            data = self.tables[file.id].encode()
            return person.upload(file.name, data) if file == imported else keep_measurements(data)

        return received(with_files(self.setup, stored), self.view, page, person)


def to_dict(setup: Setup | None, view: View, tables: Iterable[File | None] = ()) -> dict[str, Any]:
    texts = {}
    for file in filter(None, tables):
        with suppress(MissingFileError):  # the plan's notes say so already
            texts[file.id] = table_text(file)
    return msgspec.to_builtins(Written(VERSION, setup, view, texts))


def from_dict(data: Any) -> Written:
    version = validate(validate(data, dict[str, Any]).get("version"), int, "version")
    check_version(version, VERSION)
    try:
        if version < VERSION:
            old = msgspec.convert(data, migration.OldLink)
            written = Written(VERSION, migration.setup_of(old.setup), migration.view_of(old.view), old.tables)
        else:
            written = msgspec.convert(data, Written)
    except msgspec.ValidationError as error:
        raise FileFormatError(f"{error}.") from None
    if written.setup is None:
        return written
    kept = _bounded(written.setup.kept.planned) if written.setup.kept else None
    return structs.replace(written, setup=_bounded(written.setup).replace(kept=kept))


def to_link(setup: Setup | None, view: View, person: Person, with_tables: bool = False) -> str:
    """The text that stands for them in a URL. `with_tables` adds the times that fit, for use on another server."""
    choices = [(setup.imported, setup.measured), (setup.imported,)] if setup and with_tables else []
    for tables in (*choices, ()):
        if all(file is None or _is_small(file) for file in tables):
            link = _as_text(_packed(to_dict(setup, view, tables)))
            if len(link) <= LONGEST_LINK:
                return link
    # The view changes with every click, so it stays in the link if it fits.
    suffix = f".{_as_text(_packed(to_dict(None, view)))}"
    if len(suffix) > LONGEST_LINK // 2:
        suffix = ""
    packed = _packed(to_dict(setup, View() if suffix else view))
    return KEPT + person.upload("The link's set-up", packed, is_listed=False).id + suffix


def from_link(link: str) -> Written:
    with errors_at("This link cannot be opened. "):
        if not link.startswith(KEPT):
            return _unpacked(_as_bytes(link))
        id, _, suffix = link.removeprefix(KEPT).partition(".")
        if not is_id(id) or not (uploads.folder() / id).is_file():
            raise FileFormatError("Its set-up was too long for a link, and is not on this server. Ask for the file.")
        written = _unpacked((uploads.folder() / id).read_bytes())
        return structs.replace(written, view=_unpacked(_as_bytes(suffix)).view) if suffix else written


def _bounded(setup: Setup) -> Setup:
    return setup.replace(time_limit=min(setup.time_limit, LONGEST_SEARCH))


def _packed(data: dict[str, Any]) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode())


def _unpacked(packed: bytes) -> Written:
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(packed, MOST_UNPACKED)
    except zlib.error:
        text = b""
    if not unpacker.eof:
        raise FileFormatError("It is cut off or damaged. Copy all of it again.")
    return from_dict(parse_json(text))


def _as_text(packed: bytes) -> str:
    return base64.urlsafe_b64encode(packed).decode().rstrip("=")


def _as_bytes(text: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(text + "==")
    except (binascii.Error, ValueError):
        return b""


def _is_small(file: File) -> bool:
    """Whether it is worth trying: a table packs to about a twentieth."""
    return 0 < file.nbytes < 30 * LONGEST_LINK
