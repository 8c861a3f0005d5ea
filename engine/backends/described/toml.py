"""A description as TOML. docs/described-backends.md lists the keys."""

import dataclasses
import math
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta

from engine.backends.described.description import Description
from engine.backends.described.names import (
    DEPTHWISE,
    STAND_INS,
    check_attributes,
    check_limits,
    check_type,
    intended_type,
)
from engine.backends.described.rules import Range, SupportRule
from engine.common.schema import check_version, mistake, plain_number, suggestion, validate
from engine.errors import FileFormatError
from engine.ir import Layout
from engine.schedule import SCHEDULERS

VERSION = 2
NEW_IN_VERSION_2 = (
    *("memory", "max_partitions", "static_models", "limits", "per_channel", DEPTHWISE),
    *("constant_inputs", "computed_inputs", "except_from"),
)
RESERVED_NAMES = ("numpy", "opencl", "reference", "fake", *SCHEDULERS)  # a backend's name is a scheduler's too
DTYPES = (
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
)
Version = Annotated[int, Meta(ge=1), f"1 or {VERSION}, with no quotes"]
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
    version = validate(plain_number(data.get("version", VERSION)), Version, "version")
    check_version(version, VERSION)
    table = _normalized({key: value for key, value in data.items() if key != "version"}, "")
    if (operations := table.pop("operations", None)) is None:
        raise FileFormatError("It lacks the key 'operations'. List the operation types that the chip runs.")
    if isinstance(operations, list | tuple):
        operations = {type.strip(): {} for type in validate(operations, list[str], "operations")}
    supported = _operations(validate(operations, dict[str, Any], "operations"))
    if "layout" in table:
        if (layout := str(table["layout"]).upper()) not in (Layout.NCHW, Layout.NHWC):
            raise mistake("layout", '"NCHW" or "NHWC"', table["layout"])
        table["layout"] = layout
    description = validate(table, Description)
    for key, name in (("name", description.name), ("memory", description.memory)):
        if name is not None and (not re.fullmatch(r"[^\W\d][\w-]{0,39}", name) or name in RESERVED_NAMES):
            raise mistake(key, "one word of letters, digits, - and _, that no backend or scheduler has", name)
    check_limits(description.limits, "limits")
    description = dataclasses.replace(description, operations=supported)
    if version == 1 and (newer := next(_newer_features(description), None)):
        raise FileFormatError(f"It says version = 1, but {newer} came with version 2. Write version = 2.")
    return description


def from_saved_plan(data: Mapping[str, Any]) -> Description:
    """A plan that holds version 1 was made when neither of Gemm and tflite.FullyConnected stood in for the other."""
    description = from_dict(data)
    if data.get("version") != 1:
        return description
    operations = dict(description.operations)
    for type, other in STAND_INS.items():
        if type != DEPTHWISE and other in description.operations:
            operations.setdefault(type, None)
    return dataclasses.replace(description, operations=operations)


def to_dict(description: Description) -> dict[str, Any]:
    data = dataclasses.asdict(description)
    data["operations"] = {type: support or False for type, support in data["operations"].items()}
    return {"version": VERSION, **_plain(data)}


def _plain(value: Any) -> Any:
    """Leaves out None, which TOML cannot hold, and empty tables of rules. Writes 20.0 as 20."""
    if isinstance(value, dict):
        empty = [key for key in ("attributes", "limits") if value.get(key) == {}]
        return {key: _plain(item) for key, item in value.items() if item is not None and key not in empty}
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Layout) else plain_number(value)


def _newer_features(description: Description) -> Iterator[str]:
    supports = list(filter(None, description.operations.values()))
    for keys in (vars(description), dict.fromkeys(description.operations, True), *map(vars, supports)):
        yield from (key for key in NEW_IN_VERSION_2 if keys.get(key) not in (None, {}))
    for support in supports:
        yield from (f"a range for {name}" for name, rule in support.attributes.items() if isinstance(rule, Range))


def _operations(listed: dict[str, Any]) -> dict[str, SupportRule | None]:
    operations: dict[str, SupportRule | None] = {}
    for type, conditions in listed.items():
        if type.lower() in CHIP_KEYS:
            raise FileFormatError(f"The key {type} stands under [operations]. Move it above the first [table].")
        check_type(type)
        if conditions is not False:
            operations[type] = _support(type, {} if conditions is True else conditions)
        elif listed.get(STAND_INS.get(type, ""), False) is not False:
            operations[type] = None
    return operations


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
    for key in values.keys() & {"constant_inputs", "computed_inputs", "except_from"}:
        values[key] = _as_list(values[key])
    for key in values.keys() & {"attributes", "limits"}:
        rules = validate(values[key], dict[str, Any], place + key)
        values[key] = {name: _allowed(rule, f"{place}{key}.{name}") for name, rule in rules.items()}
    return values


def _as_list(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [float(item) if isinstance(item, float) else item for item in items]


def _allowed(rule: Any, place: str) -> Any:
    """A range, or a list of values. One value needs no list."""
    if not isinstance(rule, dict):
        return _as_list(rule)
    ends = _normalized(rule, f"{place}.")
    span = validate(ends, Range, place)
    if not (-math.inf if span.min is None else span.min) <= (math.inf if span.max is None else span.max):
        raise mistake(place, "a range whose min is at most its max", rule)
    return ends


def _support(type: str, conditions: Any) -> SupportRule:
    place = f"operations.{type}"
    support = validate(_normalized(conditions, f"{place}."), SupportRule, place)
    check_attributes(type, support.attributes, f"{place}.attributes")
    check_limits(support.limits, f"{place}.limits")
    return support
