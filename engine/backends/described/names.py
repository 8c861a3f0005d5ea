"""Checks the operation types and attributes in a description. A wrong one would give fallbacks with no clear cause."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from engine.backends.described.quantities import QUANTITIES
from engine.backends.described.rules import Allowed, Range
from engine.common.schema import mistake, suggestion
from engine.errors import FileFormatError

# The attributes that TFLite models add to ONNX's operators, and whether each is text.
TFLITE_ATTRIBUTES = {"activation": True, "channels_last": False, "quantize_input": True, "rounding": True}
# Layers that have a name of their own in other runtimes, but not in ONNX.
ONNX_TYPES = {"FullyConnected": "Gemm", "Logistic": "Sigmoid"}
DEPTHWISE, FULLY_CONNECTED = "DepthwiseConv", "tflite.FullyConnected"
# The type whose rules hold where a description does not list the first. TFLite's layer is either of the last two.
STAND_INS = {DEPTHWISE: "Conv", FULLY_CONNECTED: "Gemm", "Gemm": FULLY_CONNECTED}


def check_type(type: str) -> None:
    """A type with a prefix may be anyone's custom operator, so it is never refused."""
    from onnx.defs import get_all_schemas, has

    if "." not in type and type != DEPTHWISE and not has(type):
        nearest = _nearest(type, [DEPTHWISE, *ONNX_TYPES, *(schema.name for schema in get_all_schemas())], cutoff=0.6)
        hint = f"Did you mean {ONNX_TYPES.get(nearest, nearest)}? " if nearest else ""
        raise FileFormatError(
            f"operations.{type} is no operation type. {hint}Types are ONNX's, as the Graph page shows them; "
            'any other has a prefix and stands in quotes, like "tflite.Quantize".'
        )


@cache
def intended_type(type: str) -> str | None:
    """The known type that this one is probably a misspelling of, if it has a prefix and is unknown."""
    from onnx.defs import get_all_schemas

    from engine.backends.numpy.registry import PLAIN, QUANTIZED

    if "." not in type or type in PLAIN or type in QUANTIZED:
        return None
    known = {*PLAIN, *QUANTIZED, *(f"{schema.domain}.{schema.name}".lstrip(".") for schema in get_all_schemas())}
    if type in known:
        return None
    prefix, _, name = type.rpartition(".")
    # The names are compared apart from the prefixes: a long prefix makes any two types look alike.
    near_prefix = _nearest(prefix, sorted({other.rpartition(".")[0] for other in known}), cutoff=0.8)
    if not near_prefix and prefix not in ("onnx", "ai.onnx"):
        return None
    candidates = sorted((other for other in known if other.rpartition(".")[0] in ("", near_prefix)), key=len)
    by_name = {other.rpartition(".")[2]: other for other in candidates}
    return by_name.get(_nearest(name, list(by_name), cutoff=0.8))


def check_attributes(type: str, attributes: Mapping[str, Allowed], place: str) -> None:
    """A rule for a misspelt attribute would allow everything. A rule with "1" in place of 1 would allow nothing."""
    from onnx.defs import get_schema

    # A custom operator has no schema, but its strides, pads and the like are numbers, as Conv's are.
    declared = get_schema("Conv" if "." in type or type == DEPTHWISE else type).attributes
    is_text = TFLITE_ATTRIBUTES | {name: "STRING" in str(attribute.type) for name, attribute in declared.items()}
    for name, allowed in attributes.items():
        if name not in is_text and "." not in type:
            raise FileFormatError(f"{place}: {type} has no attribute {name}. {suggestion(name, is_text)}")
        if name in declared or "." not in type:
            _check_values(allowed, is_text[name], f"{place}.{name}")


def check_limits(limits: Mapping[str, Allowed], place: str) -> None:
    for name, allowed in limits.items():
        if name not in QUANTITIES:
            raise FileFormatError(f"The key {place}.{name} is unknown. {suggestion(name, QUANTITIES)}")
        _check_values(allowed, False, f"{place}.{name}")


def _check_values(allowed: Allowed, is_text: bool, place: str) -> None:
    values = [0] if isinstance(allowed, Range) else list(allowed)
    if any(isinstance(value, str) != is_text for value in values):
        wanted = "a list of words in quotes" if is_text else "a list of numbers without quotes"
        raise mistake(place, wanted, str(allowed) if isinstance(allowed, Range) else values)


def _nearest(name: str, known: Sequence[str], cutoff: float) -> str:
    by_lower = {other.lower(): other for other in known}
    close = get_close_matches(name.lower().replace("_", ""), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else ""
