"""Checks the operation types and attributes in a description. A wrong one would give fallbacks with no clear cause."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from engine.common.schema import mistake, suggestion
from engine.errors import FileFormatError

# The attributes that TFLite models add to ONNX's operators, and whether each is text.
TFLITE_ATTRIBUTES = {"activation": True, "channels_last": False, "quantize_input": True, "rounding": True}
# Layers that have a name of their own in other runtimes, but not in ONNX.
ONNX_TYPES = {"DepthwiseConv": "Conv", "FullyConnected": "Gemm", "Logistic": "Sigmoid"}


def check_type(type: str) -> None:
    """A type with a prefix may be anyone's custom operator, so it is never refused."""
    from onnx.defs import get_all_schemas, has

    if "." not in type and not has(type):
        nearest = _nearest(type, [*ONNX_TYPES, *(schema.name for schema in get_all_schemas())], cutoff=0.6)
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


def check_attributes(type: str, attributes: Mapping[str, Sequence[object]], place: str) -> None:
    """A rule for a misspelt attribute would allow everything. A rule with "1" in place of 1 would allow nothing."""
    from onnx.defs import get_schema

    # A custom operator has no schema, but its strides, pads and the like are numbers, as Conv's are.
    declared = get_schema("Conv" if "." in type else type).attributes
    is_text = TFLITE_ATTRIBUTES | {name: "STRING" in str(attribute.type) for name, attribute in declared.items()}
    for name, allowed in attributes.items():
        if name not in is_text and "." not in type:
            raise FileFormatError(f"{place}: {type} has no attribute {name}. {suggestion(name, is_text)}")
        if (name in declared or "." not in type) and any(isinstance(value, str) != is_text[name] for value in allowed):
            wanted = "a list of words in quotes" if is_text[name] else "a list of numbers without quotes"
            raise mistake(f"{place}.{name}", wanted, list(allowed))


def _nearest(name: str, known: Sequence[str], cutoff: float) -> str:
    by_lower = {other.lower(): other for other in known}
    close = get_close_matches(name.lower().replace("_", ""), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else ""
