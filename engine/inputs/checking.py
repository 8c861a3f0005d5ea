"""Checks that tensors have the names, shapes and dtypes that a model takes."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from engine.errors import InputError
from engine.ir import UNRANKED, Array, Graph, Operand
from engine.shapes.binding import declared_text, fits


def model_inputs(graph: Graph) -> list[Operand]:
    """Bounded dimensions have the sizes at which times are predicted."""
    return [graph.operands[index].exact for index in graph.inputs]


def expected(graph: Graph) -> str:
    listed = ", ".join(f"{operand.name!r} {declared_text(operand)}" for operand in model_inputs(graph))
    return f"The model takes {listed or 'no inputs'}."


def is_floating(dtype: np.dtype[Any]) -> bool:
    """Also true of bfloat16 and the 8-bit floats, which numpy does not count as floats."""
    return "float" in dtype.name


def is_tensor(operand: Operand) -> bool:
    """False for a sequence, a map or an optional. A tensor of strings has the same dtype, but a shape."""
    return not (operand.dtype.hasobject and operand.shape == UNRANKED)


def check_inputs(graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs in the model's order and dtypes. Free dimensions may have any size."""
    if not isinstance(inputs, Mapping):
        raise InputError(f"Give the inputs as a dict by name, not as a {type(inputs).__name__}. {expected(graph)}")
    operands = {operand.name: operand for operand in model_inputs(graph)}
    if inputs.keys() == operands.keys():
        return {name: check_input(operand, inputs[name]) for name, operand in operands.items()}
    unknown = ", ".join(repr(name) for name in inputs if name not in operands)
    if unknown:
        raise InputError(f"There is no input called {unknown}. {expected(graph)}")
    missing = ", ".join(repr(name) for name in operands if name not in inputs)
    raise InputError(f"No value is given for {missing}. {expected(graph)}")


def check_input(operand: Operand, value: Any) -> Any:
    if not is_tensor(operand):
        return value
    if type(value) is np.ndarray and value.shape == operand.shape and value.dtype == operand.dtype:
        return value
    wanted = f"The input {operand.name!r} must be {declared_text(operand)}"
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{wanted}, but what was given is not an array: {error}") from error
    converted = _converted(array, operand)
    if converted is None:
        raise InputError(f"{wanted}, but is {array.dtype.name}, whose values it cannot hold. {_remedy(operand)}")
    if not fits(operand, array.shape):
        raise InputError(f"{wanted}, but has the shape {list(array.shape)}.{_shape_hint(operand, array)}")
    return converted


def _converted(array: Array, operand: Operand) -> Array | None:
    """The array in the operand's dtype, unless that loses more than a float's last digits."""
    dtype = operand.dtype
    if array.dtype == dtype:
        return array
    if dtype.hasobject:
        strings = np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
        return strings.astype(object) if strings.dtype.kind in "UT" else None
    if array.dtype.kind in "OSUMm" or array.dtype.type is np.void or (array.dtype.kind == "c" and dtype.kind != "c"):
        return None
    # Real values for a quantised input need scaling, even where they happen to be whole.
    if operand.quantization and is_floating(array.dtype) and not is_floating(dtype):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if is_floating(dtype) or dtype.kind == "c":
            return converted if (np.isfinite(converted) == np.isfinite(array)).all() else None
        return converted if (converted == array).all() else None


def _remedy(operand: Operand) -> str:
    if operand.quantization:
        scale, zero_point = operand.quantization.scale[0], operand.quantization.zero_point[0]
        bounds = ml_dtypes.iinfo(operand.dtype)
        return f"Quantise it first: round(x / {scale:.8g}) + {zero_point}, clipped to [{bounds.min}, {bounds.max}]."
    return f"Convert it with astype({operand.dtype.name!r}) if that is what you mean."


def _shape_hint(operand: Operand, array: Array) -> str:
    if fits(operand, (1, *array.shape)):
        return " Add a batch axis: x[None]."
    for order in ((0, 3, 1, 2), (0, 2, 3, 1)):
        if array.ndim == 4 and fits(operand, array.transpose(order).shape):
            return f" Its channels are on another axis: use x.transpose{order}."
    return ""
