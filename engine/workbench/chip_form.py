"""A description's text, read and changed one key at a time. Comments and all other keys stay as they were typed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from engine.common.schema import plain_number
from engine.errors import FileFormatError


def values_of(text: str) -> dict[str, Any]:
    """The top-level keys, as the format spells them. The values are not checked."""
    return {_spelled(key): value for key, value in _document(text).unwrap().items()}


def operations_of(text: str) -> dict[str, Any]:
    """Each listed type, with its limits. False is for a type that the chip is said not to run."""
    listed = values_of(text).get("operations")
    if isinstance(listed, list):
        return {str(type).strip(): {} for type in listed}
    return listed if isinstance(listed, dict) else {}


def with_value(text: str, key: str, value: Any) -> str:
    """None removes the key."""
    document = _document(text)
    key = _as_typed(document, key)
    if value is None:
        document.pop(key, None)
    else:
        document[key] = plain_number(value)
    return document.as_string()


def with_operations(text: str, types: Sequence[str], earlier: Mapping[str, Any]) -> str:
    """Lists just these types. One that comes back gets its `earlier` limits again."""
    document, present = _document(text), operations_of(text)
    key = _as_typed(document, "operations")
    if not isinstance(document.get(key), dict):
        document.pop(key, None)
        document[key] = tomlkit.table()
        present = {}
    table: Any = document[key]
    for type, limits in present.items():
        if type not in types and limits is not False:
            del table[type]
    for type in types:
        if present.get(type, False) is False:
            table[type] = _inline(earlier.get(type) or {})
    return document.as_string()


def other_limits(text: str, shown: Collection[str]) -> str:
    """As TOML, all that a form with these fields does not show."""
    others = {key: value for key, value in values_of(text).items() if key not in (*shown, "operations")}
    limited = {type: limits for type, limits in operations_of(text).items() if limits not in ({}, True)}
    return tomlkit.dumps({key: _inline(value) for key, value in (others | limited).items()}).strip()


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table


def _document(text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text.replace("\N{NO-BREAK SPACE}", " "))
    except (TOMLKitError, RecursionError) as error:
        raise FileFormatError(f"It is not valid TOML: {error}.") from None


def _spelled(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _as_typed(document: Mapping[str, Any], key: str) -> str:
    return next((typed for typed in document if _spelled(typed) == key), key)
