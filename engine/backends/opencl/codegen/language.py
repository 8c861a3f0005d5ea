"""Types and literals of OpenCL C."""

import math
from typing import Any

import numpy as np

C_TYPES = {
    "float32": "float",
    "float16": "float",  # see halves.py
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
}
WIDEST_VECTOR = 16
_BY_DTYPE = {np.dtype(name): type for name, type in C_TYPES.items()}


def c_type(dtype: np.dtype[Any]) -> str:
    return _BY_DTYPE[dtype]


def vector(type: str, width: int) -> str:
    return type if width == 1 else f"{type}{width}"


def convert(text: str, type: str, width: int) -> str:
    """A value as another type, as a C cast would make it."""
    return f"({type})({text})" if width == 1 else f"convert({type}{width}, {text})"


def literal(value: Any) -> str:
    """A number as C. Nothing else from a model ever reaches a kernel's source."""
    if not isinstance(value, float | np.floating):
        number = int(value)
        if -(2**31) < number < 2**31:
            return str(number)
        return "LONG_MIN" if number == -(2**63) else f"{number}{'UL' if number >= 2**63 else 'L'}"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isnan(single):
        return "NAN"
    if math.isinf(single):
        return "INFINITY" if single > 0 else "-INFINITY"
    return f"{single!s}f"
