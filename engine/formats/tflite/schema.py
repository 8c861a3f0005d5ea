"""The enumerations of the FlatBuffers schema. Circle's extends TFLite's, so its generated code reads both."""

import re
from typing import Any

import ml_dtypes
import numpy as np
from circle_schema.v0_10 import circle

IDENTIFIERS = {"tflite": b"TFL3", "circle": b"CIR0"}
VERSION = 3
# An operator's code was once a byte. This value in that byte says that the real one is in a later, wider field.
WIDE_CODE = 127


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}


BUILTINS = _names(circle.BuiltinOperator.BuiltinOperator)
OPTION_TABLES = _names(circle.BuiltinOptions.BuiltinOptions)
TENSOR_TYPES = _names(circle.TensorType.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}

_PLAIN_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
DTYPES: dict[str, np.dtype[Any]] = {
    **{name.upper(): np.dtype(name) for name in _PLAIN_TYPES.split()},
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "FLOAT8_E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "FLOAT8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "STRING": np.dtype(object),
    "RESOURCE": np.dtype(object),
    "VARIANT": np.dtype(object),
}
# Several to a byte in the file, and one to a byte once read.
PACKED_TYPES = {"INT4": (np.dtype(np.int8), 4), "UINT4": (np.dtype(np.uint8), 4), "INT2": (np.dtype(np.int8), 2)}

_CIRCLE_NAMES = {"adj_x": "adjointLhs", "adj_y": "adjointRhs"}  # the fields that Circle has renamed
_TFLITE_NAMES = {theirs: name for name, theirs in _CIRCLE_NAMES.items()}


def camel_case(name: str) -> str:
    return name.title().replace("_", "")


def record(table: str, **fields: Any) -> Any:
    """A new object of the generated code, for the table of this name."""
    instance = getattr(getattr(circle, table), f"{table}T")()
    for name, value in fields.items():
        attribute = _CIRCLE_NAMES.get(name) or re.sub(r"_(.)", lambda match: match[1].upper(), name)
        if not hasattr(instance, attribute):
            raise KeyError(f"{table} has no field {name}")
        setattr(instance, attribute, value)
    return instance


def fields(instance: Any) -> dict[str, Any]:
    """The fields of a generated object that are set, by their names in the schema."""
    values = {}
    for attribute, value in vars(instance).items():
        if isinstance(value, np.ndarray):
            value = tuple(value.tolist())
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        if value is not None:
            name = _TFLITE_NAMES.get(attribute) or re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), attribute)
            values[name] = value
    return values
