"""Says in plain words how an operation breaks its ONNX schema. ONNX's own messages are meant for its developers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper

from engine.common.quantities import counted
from engine.ir import Operation
from engine.shapes.facts import Facts

MOST_TYPES = 8
NUMBER, WHOLE = (int, float, np.number), (int, np.integer)
# By the schema's kind of attribute: its name in words, whether it is a list, and the Python types of its items.
KINDS = {
    "INT": ("a whole number", False, WHOLE),
    "FLOAT": ("a number", False, NUMBER),
    "STRING": ("a text in quotes", False, (str, bytes)),
    "INTS": ("a list of whole numbers", True, WHOLE),
    "FLOATS": ("a list of numbers", True, NUMBER),
    "STRINGS": ("a list of texts", True, (str, bytes)),
}


def schema_mistake(operation: Operation, schema: defs.OpSchema, inputs: Facts) -> str | None:
    """The first mistake in its counts, attributes or dtypes, as a clause. Mistakes in shapes are not found here."""
    mistakes = (
        *_counts("input", len(inputs), schema.min_input, schema.max_input),
        *_counts("output", len(operation.outputs), schema.min_output, schema.max_output),
        *_attributes(operation, schema),
        *_dtypes(schema, inputs),
    )
    return next(iter(mistakes), None)


def _counts(noun: str, given: int, fewest: int, most: int) -> Iterator[str]:
    if fewest == most != given:
        yield f"it has {counted(most, noun)}, not {given}"
    elif given < fewest:
        yield f"it has at least {counted(fewest, noun)}, not {given}"
    elif given > most:
        yield f"it has at most {counted(most, noun)}, not {given}"


def _attributes(operation: Operation, schema: Any) -> Iterator[str]:
    for name, declared in schema.attributes.items():
        value = operation.attributes.get(name)
        words, is_list, types = KINDS.get(declared.type.name, ("", False, None))
        if value is None and declared.required:
            yield f"it needs the attribute {name}, {words}" if words else f"it needs the attribute {name}"
        elif value is not None and types:
            is_sequence = isinstance(value, tuple | list | np.ndarray)
            items = np.ravel(value) if isinstance(value, np.ndarray) else value if is_sequence else [value]
            if is_sequence != is_list or not all(isinstance(item, types) for item in items):
                yield f"its attribute {name} must be {words}"


def _dtypes(schema: defs.OpSchema, inputs: Facts) -> Iterator[str]:
    first_of_type: dict[str, tuple[int, np.dtype[Any]]] = {}
    for position, fact in enumerate(inputs if schema.inputs else ()):
        if fact is None or fact.container:
            continue
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        allowed = [_dtype(name) for name in formal.types if name.startswith("tensor(")]
        if allowed and fact.dtype not in allowed:
            named = sorted(dtype.name for dtype in allowed if dtype.isbuiltin == 1)
            choice = f", and may be {', '.join(named)}" if 0 < len(named) <= MOST_TYPES else ""
            yield f"its input {position + 1} cannot be {fact.dtype}{choice}"
        earlier, dtype = first_of_type.setdefault(formal.type_str, (position, fact.dtype))
        if dtype != fact.dtype and formal.is_homogeneous:
            yield f"its inputs {earlier + 1} and {position + 1} must have the same dtype"


def _dtype(name: str) -> np.dtype[Any]:
    """From the schema's `tensor(float)`."""
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name[len("tensor(") : -1].upper()))
