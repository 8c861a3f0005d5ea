"""A custom operation's options as attributes."""

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

LONGEST_MAP = 1 << 16  # in bytes; entries may share their values, so decoding a damaged one is quadratic


def attributes_of(raw: bytes) -> dict[str, Any]:
    """The entries of a flat FlexBuffers map, which is what converters write. Any other encoding is kept as bytes."""
    if not raw:
        return {}
    try:
        root = flexbuffers.GetRoot(raw)
        if len(raw) <= LONGEST_MAP and root.IsMap and len(root.AsMap) <= len(raw):
            entries = root.AsMap
            return {key.AsKey: _value(value) for key, value in zip(entries.Keys, entries.Values, strict=True)}
    except (struct.error, ValueError, TypeError, LookupError, AssertionError, OverflowError):
        pass  # the operation's author is free to use another encoding
    return {"custom_options": np.frombuffer(raw, np.uint8)}


def _value(reference: Any) -> Any:
    if reference.IsBool or reference.IsInt:
        return reference.AsInt
    if reference.IsFloat or reference.IsString:
        return reference.Value
    raise ValueError("the map is not flat")
