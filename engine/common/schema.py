"""Reads JSON, and checks parsed JSON or TOML against declared types. msgspec checks, and this module words the errors.

A type may be `Annotated` with a phrase that completes "must be". The error message then uses that phrase.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache, partial
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import msgspec.inspect

from engine.errors import FileFormatError, OptionError

T = TypeVar("T")

PHRASES: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list",
    tuple: "a list",
    dict: "a table of keys and values",
    Mapping: "a table of keys and values",
}


class NewerFormatError(FileFormatError):
    """A file was written by a later Glassrun."""


def check_version(version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(f"It has version {version}, and this Glassrun reads up to {newest}. Upgrade Glassrun.")


@contextmanager
def errors_at(prefix: str, suffix: str = "") -> Iterator[None]:
    """Says where in which file a mistake is. A value that a constructor refuses is a mistake in the file too."""
    try:
        yield
    except (FileFormatError, OptionError) as error:
        kind = type(error) if isinstance(error, FileFormatError) else FileFormatError
        raise kind(f"{prefix}{error}{suffix}") from None


def parse_json(text: str | bytes, strip_keys: bool = False) -> Any:
    if not text.strip():
        raise FileFormatError("It is empty.")
    try:
        return json.loads(text, object_pairs_hook=partial(_unique_keys, strip_keys))
    except json.JSONDecodeError as error:
        raise FileFormatError(
            f"Line {error.lineno}, column {error.colno} is not JSON: {error.msg}, at {error.doc[error.pos :][:20]!r}. "
            "JSON has no comments, and no comma after a last item."
        ) from None
    except (RecursionError, ValueError):
        raise FileFormatError("It is nested too deeply, or holds a number that is too long.") from None


def validate(data: Any, kind: type[T], place: str = "", *, notes: bool = False, strict: bool = True) -> T:
    """`data` as a `kind`. `place` is its path in the file, such as `tasks[3]`.

    With `notes`, an unknown key is ignored unless it looks like a misspelling. Without `strict`, 7.0 and "7" are ints.
    """
    if isinstance(data, dict) and (keys := _fields(cast(Any, kind))):
        for key in (key for key in data if key not in keys):
            if not notes or get_close_matches(key.lower(), keys.keys() - data.keys(), cutoff=0.75):
                raise FileFormatError(f"The key {_join(place, key)} is unknown. {suggestion(key, keys)}")
    try:
        return msgspec.convert(data, kind, strict=strict)
    except msgspec.ValidationError:
        pass
    # msgspec's own message leaves out the keys of a table, so find the smallest part that fails.
    for path, part, part_kind in _parts(data, kind, place):
        validate(part, part_kind, path, notes=notes, strict=strict)
    raise mistake(place or "It", _phrase(kind), data)


def plain_number(value: Any) -> Any:
    """20.0 becomes 20, and numpy's float, which msgspec refuses, becomes Python's. Other values stay as they are."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return value


def mistake(place: str, wanted: str, value: Any) -> FileFormatError:
    return FileFormatError(f"{place} must be {wanted}, not {value!r:.60}.")


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."


@cache
def _fields(kind: Any) -> dict[str, tuple[Any, bool]]:
    """For each key of a Struct or a dataclass, its type and whether it is required. Other types have no keys."""
    fields = getattr(msgspec.inspect.type_info(kind), "fields", ())
    hints = get_type_hints(kind, include_extras=True) if fields else {}
    return {field.encode_name: (hints[field.name], field.required) for field in fields}


def _parts(data: Any, kind: Any, place: str) -> list[tuple[str, Any, Any]]:
    """The path, the value and the declared type of each field or item."""
    if isinstance(data, dict) and (fields := _fields(kind)):
        if missing := [key for key, (_, required) in fields.items() if required and key not in data]:
            raise FileFormatError(f"{place or 'It'} lacks the key {missing[0]!r}.")
        return [(_join(place, key), data[key], hint) for key, (hint, _) in fields.items() if key in data]
    if get_origin(kind) in (dict, Mapping) and isinstance(data, dict):
        return [(_join(place, key), value, get_args(kind)[1]) for key, value in data.items()]
    if get_origin(kind) is list and isinstance(data, list):
        return [(f"{place}[{position}]", item, get_args(kind)[0]) for position, item in enumerate(data)]
    return []


def _phrase(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return kind.__metadata__[-1]
    if _fields(kind):
        return PHRASES[dict]
    return PHRASES.get(get_origin(kind) or kind) or _phrase(get_args(kind)[0])  # of `X | None`, say what X is


def _join(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def _unique_keys(strip: bool, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        key = key.strip() if strip else key
        if key in values:
            raise FileFormatError(f"The key {key!r} is given twice. Keep one.")
        values[key] = value
    return values
