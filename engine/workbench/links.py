"""A set-up and a view, written down: as JSON for a saved file, and packed for a link. docs/python.md has the format."""

import base64
import binascii
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from engine.common.schema import check_version, errors_at, parse_json, validate
from engine.errors import FileFormatError
from engine.workbench.setup import Setup
from engine.workbench.uploads import File, MissingFileError, upload

VERSION = 1
LONGEST_LINK = 16_000  # characters; servers refuse much longer addresses
MOST_UNPACKED = 16 << 20
LONGEST_SEARCH = 60.0  # seconds; someone else's link must not keep the server busy
KEPT = "kept-"  # starts a link whose content is too long for it, and is among the uploads


class Written(Struct, omit_defaults=True):
    version: int
    setup: Setup
    view: dict[str, Any] = {}
    tables: dict[str, str] = {}  # the text of the set-up's tables of times, by id


def to_dict(setup: Setup, view: dict[str, Any], tables: Iterable[File | None] = ()) -> dict[str, Any]:
    texts = {}
    for file in filter(None, tables):
        with suppress(MissingFileError):  # the plan's notes say so already
            texts[file.id] = file.read().decode()
    return msgspec.to_builtins(Written(VERSION, setup, view, texts))


def from_dict(data: Any) -> tuple[Setup, dict[str, Any]]:
    check_version(validate(validate(data, dict[str, Any]).get("version"), int, "version"), VERSION)
    try:
        written = msgspec.convert(data, Written)
    except msgspec.ValidationError as error:
        raise FileFormatError(f"{error}.") from None
    setup = written.setup

    def kept_here(file: File | None) -> File | None:
        return upload(file.name, written.tables[file.id].encode()) if file and file.id in written.tables else file

    tables = {"imported": kept_here(setup.imported), "measured": kept_here(setup.measured)}
    return setup.replace(**tables, time_limit=min(setup.time_limit, LONGEST_SEARCH)), written.view


def to_link(setup: Setup, view: dict[str, Any], with_tables: bool = False) -> str:
    """The text that stands for them in a URL. `with_tables` adds the times that fit, for use on another server."""
    choices = [(setup.imported, setup.measured), (setup.imported,)] if with_tables else []
    for tables in (*choices, ()):
        if all(file is None or _is_small(file) for file in tables):
            packed = zlib.compress(json.dumps(to_dict(setup, view, tables), separators=(",", ":")).encode())
            if len(link := base64.urlsafe_b64encode(packed).decode().rstrip("=")) <= LONGEST_LINK:
                return link
    return KEPT + upload("The link's set-up", packed).id


def from_link(link: str) -> tuple[Setup, dict[str, Any]]:
    with errors_at("This link cannot be opened. "):
        unpacker = zlib.decompressobj()
        try:
            text = unpacker.decompress(_packed(link), MOST_UNPACKED)
        except (binascii.Error, ValueError, zlib.error):
            text = b""
        if not unpacker.eof:
            raise FileFormatError("It is cut off or damaged. Copy all of it again.")
        return from_dict(parse_json(text))


def _packed(link: str) -> bytes:
    if not link.startswith(KEPT):
        return base64.urlsafe_b64decode(link + "==")
    try:
        return msgspec.convert({"name": "", "id": link.removeprefix(KEPT), "digest": ""}, File).read()
    except (MissingFileError, msgspec.ValidationError):
        raise FileFormatError("Its set-up was too long for a link, and is not on this server. Ask for the saved file.")  # noqa: B904


def _is_small(file: File) -> bool:
    """Whether it is worth trying: a table packs to about a twentieth."""
    return file.path.exists() and file.path.stat().st_size < 30 * LONGEST_LINK


def files_in(value: Any) -> list[File]:
    """Every upload that a set-up or a view refers to, each once."""
    files: dict[str, File] = {}
    waiting = [msgspec.to_builtins(value)]
    for item in waiting:  # the list grows during the loop
        if isinstance(item, dict) and item.keys() == set(File.__struct_fields__):
            with suppress(msgspec.ValidationError):
                file = msgspec.convert(item, File)
                files.setdefault(file.id, file)
        elif isinstance(item, dict | list | tuple):
            waiting += item.values() if isinstance(item, dict) else item
    return list(files.values())
