"""A description as TOML. docs/described-backends.md lists the keys."""

import dataclasses
import difflib
import math
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tomli_w

from engine.backends.described.description import Description, Scalar, Support
from engine.errors import FileFormatError
from engine.ir import Layout
from engine.schedule import SCHEDULERS

VERSION = 1
RESERVED_NAMES = ("numpy", "opencl", "reference", "fake", *SCHEDULERS)  # a backend's name is a scheduler's too
TFLITE_ATTRIBUTES = ("activation", "channels_last", "quantize_input", "rounding")
DTYPES = (
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
)

Reader = Callable[[Any, str], Any]  # checks and converts a value; it is given the key for its messages


def from_toml(text: str) -> Description:
    try:
        return from_dict(tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " ")))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileFormatError(f"It is not valid TOML: {error}.") from None


def to_toml(description: Description) -> str:
    return tomli_w.dumps(to_dict(description))


def from_dict(data: Mapping[str, Any]) -> Description:
    version = data.get("version", VERSION)
    if type(version) is not int or version < 1:
        raise _mistake("version", f"the whole number {VERSION}", version)
    if version > VERSION:
        raise FileFormatError(f"It has version {version}, and this Glassrun reads up to {VERSION}. Upgrade Glassrun.")
    fields = _fields({key: value for key, value in data.items() if key != "version"}, _CHIP_KEYS, "")
    for key in ("name", "gflops", "memory_gbps", "link_gbps", "operations"):
        if key not in fields:
            raise FileFormatError(f"The key {key} is missing. Add it above the first [table].")
    return Description(**fields)


def to_dict(description: Description) -> dict[str, Any]:
    return {"version": VERSION, **_plain(dataclasses.asdict(description))}


def _plain(value: Any) -> Any:
    """Without what TOML cannot say or need not: None, and empty tables of attributes."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None and (key, item) != ("attributes", {})}
        return {key: _plain(item) for key, item in kept.items()}
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Layout) else value


def _fields(table: Any, readers: Mapping[str, Reader], prefix: str) -> dict[str, Any]:
    fields = {}
    for key, value in _table(table, prefix.rstrip(".")).items():
        name = key.strip().lower().replace("-", "_")
        if name not in readers:
            raise FileFormatError(f"The key {prefix}{key} is unknown. {_suggestion(name, readers)}")
        if name in fields:
            raise FileFormatError(f"The key {prefix}{name} is given twice. Keep one.")
        if value is not None:
            fields[name] = readers[name](value, prefix + key)
    return fields


def _table(value: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise _mistake(key, "a table", value)
    return value


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise _mistake(key, "text in quotes", value)
    return value.strip()


def _name(value: Any, key: str) -> str:
    name = _text(value, key)
    if not re.fullmatch(r"[^\W\d][\w-]{0,39}", name) or name in RESERVED_NAMES:
        raise _mistake(key, "one word of letters, digits, - and _, that no backend or scheduler has", value)
    return name


def _number(low: float, whole: bool = False) -> Reader:
    def read(value: Any, key: str) -> float:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not is_number or not low <= value <= 1e15 or (whole and value != math.floor(value)):
            raise _mistake(key, f"a {'whole ' * whole}number of at least {low:g}, with no quotes or unit", value)
        return int(value) if whole else value

    return read


def _layout(value: Any, key: str) -> Layout:
    if (name := _text(value, key).upper()) not in (Layout.NCHW, Layout.NHWC):
        raise _mistake(key, '"NCHW" or "NHWC"', value)
    return Layout(name)


def _scalars(value: Any, key: str) -> tuple[Scalar, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not values or not all(isinstance(item, Scalar) for item in values):
        raise _mistake(key, "a list of the numbers or words that are allowed", value)
    return values


def _dtypes(value: Any, key: str) -> tuple[str, ...]:
    names = tuple(str(name).strip().lower() for name in _scalars(value, key))
    for name in names:
        if name not in DTYPES:
            raise FileFormatError(f"{key} holds the unknown dtype {name!r}. {_suggestion(name, DTYPES)}")
    return names


def _attributes(value: Any, key: str) -> dict[str, tuple[Scalar, ...]]:
    return {name: _scalars(allowed, f"{key}.{name}") for name, allowed in _table(value, key).items()}


def _operations(value: Any, key: str) -> dict[str, Support]:
    """A plain list of types, or a table of them with their terms."""
    if isinstance(value, list):
        value = {_text(type, key): {} for type in value}
    operations = {}
    for type, terms in _table(value, key).items():
        _check_type(type, f"{key}.{type}")
        if terms is not False:
            operations[type] = Support(**_fields({} if terms is True else terms, _SUPPORT_KEYS, f"{key}.{type}."))
            _check_attributes(type, operations[type].attributes, f"{key}.{type}.attributes")
    return operations


def _check_type(type: str, key: str) -> None:
    """A misspelt type would only show as a fallback that nobody can explain."""
    from onnx.defs import get_all_schemas, has

    if type.lower() in _CHIP_KEYS:
        raise FileFormatError(f"The key {type} stands under [operations]. Move it above the first [table].")
    if "." not in type and not has(type):
        known = sorted({schema.name for schema in get_all_schemas()}, key=str.lower)
        by_lower = {name.lower(): name for name in known}
        guess = difflib.get_close_matches(type.lower().replace("_", ""), by_lower, n=1)
        hint = f"Did you mean {by_lower[guess[0]]}? " if guess else ""
        raise FileFormatError(
            f"{key} is no operation type. {hint}Types are ONNX's, as the Graph page shows them; "
            'any other has a prefix and stands in quotes, like "tflite.Quantize".'
        )


def _check_attributes(type: str, names: Collection[str], key: str) -> None:
    """A rule for a misspelt attribute would let everything pass."""
    from onnx.defs import get_schema

    if "." not in type:
        known = [*get_schema(type).attributes, *TFLITE_ATTRIBUTES]
        for name in names:
            if name not in known:
                raise FileFormatError(f"{key}: {type} has no attribute {name}. {_suggestion(name, known)}")


def _suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."


def _mistake(key: str, wanted: str, value: Any) -> FileFormatError:
    return FileFormatError(f"{key} must be {wanted}, not {value!r:.60}.")


_rate = _number(1e-6)
_SUPPORT_KEYS: dict[str, Reader] = {
    "dtypes": _dtypes,
    "max_rank": _number(0, whole=True),
    "gflops": _rate,
    "attributes": _attributes,
}
_CHIP_KEYS: dict[str, Reader] = {
    "name": _name,
    "about": _text,
    "layout": _layout,
    "gflops": _rate,
    "memory_gbps": _rate,
    "launch_us": _number(0),
    "link_gbps": _rate,
    "link_us": _number(0),
    "memory_bytes": _number(1, whole=True),
    "dtypes": _dtypes,
    "max_rank": _number(0, whole=True),
    "operations": _operations,
}
