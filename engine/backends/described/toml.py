"""A description as TOML. docs/described-backends.md lists the keys."""

import dataclasses
import re
import tomllib
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from engine.backends.described.description import Description, Support
from engine.backends.described.names import check_attributes, check_type, intended_type
from engine.common.schema import check_version, mistake, plain_number, suggestion, validate
from engine.errors import FileFormatError
from engine.ir import Layout
from engine.schedule import SCHEDULERS

VERSION = 1
RESERVED_NAMES = ("numpy", "opencl", "reference", "fake", *SCHEDULERS)  # a backend's name is a scheduler's too
DTYPES = (
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
)
Version = Annotated[int, Meta(ge=1), f"{VERSION}, with no quotes"]
CHIP_KEYS = [field.name for field in dataclasses.fields(Description)]


def from_toml(text: str) -> Description:
    try:
        description = from_dict(tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " ")))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileFormatError(f"It is not valid TOML: {error}.") from None
    for type in description.operations:
        if intended := intended_type(type):
            warnings.warn(f"{description.name} lists {type}, which is unknown. Did you mean {intended}?", stacklevel=3)
    return description


def from_dict(data: Mapping[str, Any]) -> Description:
    check_version(validate(plain_number(data.get("version", VERSION)), Version, "version"), VERSION)
    table = _normalized({key: value for key, value in data.items() if key != "version"}, "")
    if (operations := table.pop("operations", None)) is None:
        raise FileFormatError("It lacks the key 'operations'. List the operation types that the chip runs.")
    if isinstance(operations, list | tuple):
        operations = {type.strip(): {} for type in validate(operations, list[str], "operations")}
    supported = {}
    for type, conditions in validate(operations, dict[str, Any], "operations").items():
        if type.lower() in CHIP_KEYS:
            raise FileFormatError(f"The key {type} stands under [operations]. Move it above the first [table].")
        check_type(type)
        if conditions is not False:
            supported[type] = _support(type, {} if conditions is True else conditions)
    if "layout" in table:
        if (layout := str(table["layout"]).upper()) not in (Layout.NCHW, Layout.NHWC):
            raise mistake("layout", '"NCHW" or "NHWC"', table["layout"])
        table["layout"] = layout
    description = validate(table, Description)
    for key, name in (("name", description.name), ("memory", description.memory)):
        if name is not None and (not re.fullmatch(r"[^\W\d][\w-]{0,39}", name) or name in RESERVED_NAMES):
            raise mistake(key, "one word of letters, digits, - and _, that no backend or scheduler has", name)
    return dataclasses.replace(description, operations=supported)


def to_dict(description: Description) -> dict[str, Any]:
    return {"version": VERSION, **_plain(dataclasses.asdict(description))}


def _plain(value: Any) -> Any:
    """Leaves out None, which TOML cannot hold, and empty tables of attributes. Writes 20.0 as 20."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None and (key, item) != ("attributes", {})}
        return {key: _plain(item) for key, item in kept.items()}
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Layout) else plain_number(value)


def _normalized(table: Any, place: str) -> dict[str, Any]:
    """Accepts what people type: `Link-US` for `link_us`, 1e6 for a whole number, one dtype without a list."""
    values: dict[str, Any] = {}
    for key, value in validate(table, dict[str, Any], place.rstrip(".")).items():
        name = key.strip().lower().replace("-", "_")
        if name in values:
            raise FileFormatError(f"The key {place}{name} is given twice. Keep one.")
        if value is not None:
            values[name] = value.strip() if isinstance(value, str) else plain_number(value)
    if "dtypes" in values:
        values["dtypes"] = [str(dtype).strip().lower() for dtype in _as_list(values["dtypes"])]
        for dtype in set(values["dtypes"]) - set(DTYPES):
            raise FileFormatError(f"{place}dtypes holds the unknown dtype {dtype!r}. {suggestion(dtype, DTYPES)}")
    return values


def _as_list(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [float(item) if isinstance(item, float) else item for item in items]


def _support(type: str, conditions: Any) -> Support:
    place = f"operations.{type}"
    table = _normalized(conditions, f"{place}.")
    attributes = validate(table.get("attributes", {}), dict[str, Any], f"{place}.attributes")
    support = validate({**table, "attributes": {k: _as_list(v) for k, v in attributes.items()}}, Support, place)
    check_attributes(type, support.attributes, f"{place}.attributes")
    return support
