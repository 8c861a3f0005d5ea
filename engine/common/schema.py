"""Reads JSON, and checks parsed JSON or TOML against dataclasses. msgspec checks; this module words its refusals.

A type may be `Annotated` with a phrase that completes "must be". The error message then uses that phrase.
"""

import dataclasses
import json
from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from engine.errors import FileFormatError

T = TypeVar("T")

PHRASES: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list",
    tuple: "a list",
    dict: "a table of keys and values",
}


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise FileFormatError(
            f"Line {error.lineno}, column {error.colno} is not JSON: {error.msg}, at {text[error.pos :][:20]!r}. "
            "JSON has no comments, and no comma after a last item."
        ) from None
    except (RecursionError, ValueError):
        raise FileFormatError("It is nested too deeply, or holds a number that is too long.") from None


def validate(data: Any, kind: type[T], place: str = "", *, notes: bool = False, strict: bool = True) -> T:
    """`data` as a `kind`. `place` is its path in the file, such as `tasks[3]`.

    With `notes`, an unknown key is ignored unless it looks like a misspelling. Without `strict`, "2.5" is a number.
    """
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        keys = [field.name for field in dataclasses.fields(kind)]
        for key in (key for key in data if key not in keys):
            if not notes or get_close_matches(key.lower(), set(keys) - data.keys(), cutoff=0.75):
                raise FileFormatError(f"The key {_join(place, key)} is unknown. {suggestion(key, keys)}")
    try:
        return msgspec.convert(data, kind, strict=strict)
    except msgspec.ValidationError:
        pass
    # msgspec's own message leaves out the keys of a table, so find the smallest part that fails.
    for path, part, part_kind in _parts(data, kind, place):
        validate(part, part_kind, path, notes=notes, strict=strict)
    raise mistake(place or "It", _phrase(kind), data)


def mistake(place: str, wanted: str, value: Any) -> FileFormatError:
    return FileFormatError(f"{place} must be {wanted}, not {value!r:.60}.")


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."


def _parts(data: Any, kind: Any, place: str) -> list[tuple[str, Any, Any]]:
    """The path, the value and the declared type of each field or item."""
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        for field in dataclasses.fields(kind):
            if field.name not in data and field.default is field.default_factory:  # both are MISSING
                raise FileFormatError(f"{place or 'It'} lacks the key {field.name!r}.")
        hints = get_type_hints(kind, include_extras=True)
        return [(_join(place, key), data[key], hints[key]) for key in hints if key in data]
    if get_origin(kind) is dict and isinstance(data, dict):
        return [(_join(place, key), value, get_args(kind)[1]) for key, value in data.items()]
    if get_origin(kind) is list and isinstance(data, list):
        return [(f"{place}[{position}]", item, get_args(kind)[0]) for position, item in enumerate(data)]
    return []


def _phrase(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return kind.__metadata__[-1]
    if dataclasses.is_dataclass(kind):
        return PHRASES[dict]
    return PHRASES.get(get_origin(kind) or kind) or _phrase(get_args(kind)[0])  # of `X | None`, say what X is


def _join(place: str, key: str) -> str:
    return f"{place}.{key}" if place else key


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise FileFormatError(f"The key {key!r} is given twice. Keep one.")
        values[key] = value
    return values
