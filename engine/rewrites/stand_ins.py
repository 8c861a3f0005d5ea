"""Substitutes for the kernels that TFLite Micro lacks, made of kernels that it has. See `substitutes` for the form."""

import math
import struct
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from engine.backends.micro.instructions import BROADCASTING
from engine.backends.numpy.kernels.activations import GELU_SERIES, GELU_TANH_SERIES
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import FileTensor, Operator
from engine.formats.tflite.schema import TENSOR_TYPES
from engine.ir import Quantization
from engine.rewrites.regions import joining
from engine.rewrites.substitutes import Operators, Substitute, writer_of
from engine.rewrites.weights import real_values
from engine.rewrites.windows import SAME, VALID

ROUNDING = "The values differ only by the rounding of floats."
INT32 = next(code for code, name in TENSOR_TYPES.items() if name == "INT32")
CLAMPS = {"RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def broadcast_instead(model: EditableModel, operator: Operator) -> Operators:
    if operator.type not in BROADCASTING:
        return None
    inputs, shape = list(operator.inputs), model.tensors[operator.outputs[0]].shape
    for position, index in enumerate(operator.inputs):
        tile = writer_of(model, index)
        if tile and _only_broadcasts(model, tile):
            source, other = model.tensors[tile.inputs[0]], model.tensors[inputs[1 - position]]
            if np.broadcast_shapes(source.shape, other.shape) == shape:
                inputs[position] = tile.inputs[0]
    return None if tuple(inputs) == operator.inputs else [replace(operator, inputs=tuple(inputs))]


def tile_by_copies(model: EditableModel, operator: Operator) -> Operators:
    if operator.type != "TILE" or (multiples := model.tensors[operator.inputs[1]].data) is None or not multiples.all():
        return None
    source, result = operator.inputs[0], operator.outputs[0]
    if _only_broadcasts(model, operator):
        return [Operator("BROADCAST_TO", (source, model.constant(model.tensors[result].shape)), (result,))]
    operators, axes = [], np.flatnonzero(multiples > 1).tolist()
    for axis in axes:
        operators += joining(model, [source] * int(multiples[axis]), axis, result if axis == axes[-1] else None)
        source = operators[-1].outputs[0]
    return operators


def gelu_by_logistic(model: EditableModel, operator: Operator) -> Operators:
    """GELU(x) is x * logistic(x * P(x²)). The polynomial is that of Glassrun's own kernel."""
    x = operator.inputs[0] if operator.type == "GELU" else None
    if x is None or model.tensors[x].dtype != np.float32:
        return None
    series = GELU_TANH_SERIES if operator.options.get("approximate") else GELU_SERIES
    value, *terms = (model.constant(-term, np.float32) for term in series)
    operators = list[Operator]()

    def emit(type: str, *inputs: int) -> int:
        operators.append(Operator(type, inputs, (_alike(model, x, np.float32),)))
        return operators[-1].outputs[0]

    square = emit("MUL", x, x)
    for term in terms:
        value = emit("ADD", emit("MUL", square, value), term)
    gate = emit("LOGISTIC", emit("MUL", x, value))
    return [*operators, Operator("MUL", (x, gate), operator.outputs)]


def gelu_by_table(model: EditableModel, operator: Operator) -> Operators:
    """LiteRT's int8 kernel is a table of 256 values too."""
    if operator.type != "GELU":
        return None
    source, result = model.tensors[operator.inputs[0]], model.tensors[operator.outputs[0]]
    if source.dtype != np.int8 or not (source.quantization and result.quantization):
        return None
    x = real_values(replace(source, data=np.arange(-128, 128)))
    gate = np.array([math.erf(each / math.sqrt(2)) for each in x])
    if operator.options.get("approximate"):
        gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    steps = (x * (1 + gate) / 2 / result.quantization.scale[0]).astype(np.float32)
    rounded = np.trunc(steps + np.copysign(0.5, steps)) + result.quantization.zero_point[0]
    table = model.constant(rounded.clip(-128, 127), np.int8, result.quantization)
    wide, position = (_alike(model, operator.inputs[0], np.int32) for _ in range(2))
    return [
        Operator("CAST", operator.inputs, (wide,)),
        Operator("ADD", (wide, model.constant(128)), (position,)),
        Operator("GATHER", (table, position), operator.outputs, {"axis": 0}),
    ]


def clamp_by_extremes(model: EditableModel, operator: Operator) -> Operators:
    if operator.type not in CLAMPS or model.tensors[operator.inputs[0]].dtype != np.float32:
        return None
    low, high = (model.constant(bound, np.float32) for bound in CLAMPS[operator.type])
    raised = _alike(model, operator.inputs[0], np.float32)
    return [
        Operator("MAXIMUM", (operator.inputs[0], low), (raised,)),
        Operator("MINIMUM", (raised, high), operator.outputs),
    ]


def newer_select(model: EditableModel, operator: Operator) -> Operators:
    """The two differ only in how they broadcast."""
    if operator.type != "SELECT" or len({model.tensors[index].shape for index in operator.inputs}) > 1:
        return None
    return [Operator("SELECT_V2", operator.inputs, operator.outputs)]


def cast_by_dequantize(model: EditableModel, operator: Operator) -> Operators:
    if operator.type != "CAST":
        return None
    index, unit = operator.inputs[0], Quantization((1.0,), (0,))
    source, result = model.tensors[index], model.tensors[operator.outputs[0]]
    if (source.dtype, result.dtype) != (np.uint8, np.float32) or source.quantization not in (None, unit):
        return None
    model.tensors[index] = replace(source, quantization=unit)
    return [Operator("DEQUANTIZE", operator.inputs, operator.outputs)]


def divide_an_index(model: EditableModel, operator: Operator) -> Operators:
    """DIV rounds towards zero, which is down if nothing is negative."""
    if operator.type != "FLOOR_DIV" or model.tensors[operator.inputs[0]].dtype != np.int32:
        return None
    divisor, origin = model.tensors[operator.inputs[1]].data, writer_of(model, operator.inputs[0])
    while origin and origin.type in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        origin = writer_of(model, origin.inputs[0])
    if divisor is None or (divisor <= 0).any() or origin is None or origin.type not in ("ARG_MAX", "ARG_MIN"):
        return None
    return [Operator("DIV", operator.inputs, operator.outputs)]


def divide_in_floats(model: EditableModel, operator: Operator) -> Operators:
    if operator.type not in ("FLOOR_DIV", "FLOOR_MOD") or model.tensors[operator.inputs[0]].dtype != np.int32:
        return None
    dividend, divisor, result = (_alike(model, index, np.float32) for index in operator.inputs + operator.outputs)
    return [
        Operator("CAST", operator.inputs[:1], (dividend,)),
        Operator("CAST", operator.inputs[1:], (divisor,)),
        Operator(operator.type, (dividend, divisor), (result,)),
        Operator("CAST", (result,), operator.outputs),
    ]


def builtin_transposed_convolution(model: EditableModel, operator: Operator) -> Operators:
    """MediaPipe's custom operator dates from when TRANSPOSE_CONV had no bias."""
    if operator.type != "Convolution2DTransposeBias":
        return None
    padding, stride_w, stride_h = struct.unpack_from("<3i", operator.custom_options or b"")
    source, weights, bias = operator.inputs
    before, after = model.tensors[source].shape, model.tensors[operator.outputs[0]].shape
    is_same = padding == 1  # in the numbering of TFLite's C structures
    if is_same and (-(-after[1] // stride_h), -(-after[2] // stride_w)) != before[1:3]:
        return None  # the builtin would crop other rows
    options = {"padding": SAME if is_same else VALID, "stride_w": stride_w, "stride_h": stride_h}
    return [Operator("TRANSPOSE_CONV", (model.constant(after), weights, source, bias), operator.outputs, options)]


def detect_in_floats(model: EditableModel, operator: Operator) -> Operators:
    """LiteRT's kernel starts by dequantising its inputs. TFLite Micro's takes floats only."""
    if operator.type != "TFLite_Detection_PostProcess":
        return None
    operators, inputs = [], list(operator.inputs)
    for position, index in enumerate(operator.inputs):
        tensor = model.tensors[index]
        if tensor.dtype.kind == "f" or not tensor.quantization:
            continue
        if tensor.data is None:
            inputs[position] = _alike(model, index, np.float32)
            operators.append(Operator("DEQUANTIZE", (index,), (inputs[position],)))
        else:
            inputs[position] = model.constant(real_values(tensor), np.float32)
    return None if tuple(inputs) == operator.inputs else [*operators, replace(operator, inputs=tuple(inputs))]


def narrow_index(model: EditableModel, operator: Operator) -> Operators:
    """For an index that only the caller, a CAST or a gather reads. Those take either width."""
    if operator.type not in ("ARG_MAX", "ARG_MIN") or model.tensors[index := operator.outputs[0]].dtype != np.int64:
        return None
    readers = [model.operators[n] for n in model.consumers()[index]]
    if not all(each.type == "CAST" or (each.type.startswith("GATHER") and each.inputs[0] != index) for each in readers):
        return None
    model.tensors[index] = replace(model.tensors[index], dtype=np.dtype(np.int32))
    return [replace(operator, options={"output_type": INT32})]


def narrow_inner_index(model: EditableModel, operator: Operator) -> Operators:
    return narrow_index(model, operator) if set(operator.outputs).isdisjoint(model.outputs) else None


# Each is tried in turn, so an exact one comes before its inexact alternative.
STAND_INS = (
    Substitute("drop-tile", broadcast_instead, "An operation broadcasts its input, and needs no TILE before it"),
    Substitute("replace-tile", tile_by_copies, "A TILE becomes a BROADCAST_TO or CONCATENATIONs", holds_sizes=True),
    Substitute("replace-gelu", gelu_by_logistic, "A GELU becomes a polynomial and a LOGISTIC", accuracy=ROUNDING),
    Substitute("tabulate-gelu", gelu_by_table, "An int8 GELU becomes a GATHER from a table"),
    Substitute("replace-clamp", clamp_by_extremes, "A clamp becomes a MAXIMUM and a MINIMUM"),
    Substitute("replace-select", newer_select, "A SELECT becomes a SELECT_V2"),
    Substitute("replace-cast", cast_by_dequantize, "A CAST from uint8 becomes a DEQUANTIZE with a scale of 1"),
    Substitute("divide-index", divide_an_index, "The FLOOR_DIV of an index becomes a DIV"),
    Substitute(
        "divide-in-floats",
        divide_in_floats,
        "An integer division is done in floats",
        exact=False,
        accuracy="The values are the same while they are below 16,777,216.",
    ),
    Substitute(
        "builtin-transpose-conv",
        builtin_transposed_convolution,
        "MediaPipe's Convolution2DTransposeBias becomes a TRANSPOSE_CONV",
        accuracy=ROUNDING,
        holds_sizes=True,
    ),
    Substitute("detect-in-floats", detect_in_floats, "The detector's post-processing is given floats"),
    Substitute("narrow-index", narrow_inner_index, "An int64 index becomes int32"),
    Substitute(
        "narrow-output",
        narrow_index,
        "An int64 index that the model returns becomes int32",
        caller="Your code reads that output as int32.",
    ),
)


def _only_broadcasts(model: EditableModel, operator: Operator) -> bool:
    """Whether it is a TILE that repeats only axes of one element."""
    if operator.type != "TILE":
        return False
    source, result = model.tensors[operator.inputs[0]], model.tensors[operator.outputs[0]]
    fits = all(before in (1, after) for before, after in zip(source.shape, result.shape, strict=False))
    return fits and source.quantization == result.quantization


def _alike(model: EditableModel, index: int, dtype: DTypeLike) -> int:
    """A new tensor of the same shape, without a scale."""
    tensor = model.tensors[index]
    return model.add(
        FileTensor(f"step_{len(model.tensors)}", tensor.shape, np.dtype(dtype), signature=tensor.signature)
    )
