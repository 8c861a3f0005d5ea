"""Computes a convolution, and the operators after it that treat each channel alone, one group of channels at a time.

Each group has its own share of the weights, so nothing is computed twice. The outputs do not change.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

from engine.errors import OptionError
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import OMITTED, FileTensor, Operator
from engine.ir import Quantization
from engine.ops import Kind
from engine.rewrites.regions import add_part, joining
from engine.rewrites.windows import footprint, kind_of


@dataclass(frozen=True)
class ChannelSplit:
    start: int  # the convolution's position
    stop: int
    groups: int


def splittable(model: EditableModel, start: int, stop: int) -> bool:
    """Whether these are a CONV_2D and a chain of per-channel operators, whose inner tensors have no other use."""
    first, *rest = operators = model.operators[start:stop]
    if first.type != "CONV_2D" or len(first.inputs) < 2 or any(len(each.outputs) != 1 for each in operators):
        return False
    source, weights, channels = (model.tensors[n].shape[-1:] for n in (*first.inputs[:2], first.outputs[0]))
    if not channels or source != weights or not all(_divisible(model.tensors[n]) for n in _parameters(model, first)):
        return False  # a grouped convolution would need its input split too
    inner = {operator.outputs[0] for operator in operators[:-1]}
    if not inner.isdisjoint([*model.outputs, *(n for later in model.operators[stop:] for n in later.inputs)]):
        return False
    known = {first.outputs[0]}
    for operator in rest:
        if model.tensors[operator.outputs[0]].shape[-1:] != channels or not _per_channel(model, operator, known):
            return False
        known.add(operator.outputs[0])
    return True


def split_channels(model: EditableModel, split: ChannelSplit) -> EditableModel:
    named = f"Operations {split.start} to {split.stop - 1}"
    chain = model.operators[split.start : split.stop]
    result = chain[-1].outputs[0]
    if not splittable(model, split.start, split.stop) or not 1 < split.groups <= model.tensors[result].shape[-1]:
        raise OptionError(f"{named} cannot be split into {split.groups} groups of channels.")
    shape = model.tensors[result].shape
    edited, operators, results = model.copy(), [], []
    parameters = {operator: _parameters(model, operator) for operator in chain}
    edges = [shape[-1] * n // split.groups for n in range(split.groups + 1)]
    for number, (low, high) in enumerate(pairwise(edges), 1):
        parts: dict[int, int] = {}
        for operator in chain:
            shares = {}
            for index in parameters[operator]:
                axis = 0 if operator.type == "CONV_2D" else len(model.tensors[index].shape) - 1
                if index not in parts and axis >= 0 and model.tensors[index].shape[axis] == shape[-1]:
                    shares[index] = edited.add(_share(model.tensors[index], axis, low, high, len(edited.tensors)))
            output = operator.outputs[0]
            parts[output] = add_part(edited, output, (*model.tensors[output].shape[:-1], high - low), number)
            inputs = tuple(parts.get(index, shares.get(index, index)) for index in operator.inputs)
            operators.append(replace(operator, inputs=inputs, outputs=(parts[output],)))
        results.append(parts[result])
    edited.operators[split.start : split.stop] = operators + joining(edited, results, len(shape) - 1, result)
    return edited.changed("split-channels", f"{named} run on {split.groups} groups of channels in turn.")


def _parameters(model: EditableModel, operator: Operator) -> list[int]:
    """The inputs that may hold a value for each channel."""
    if "CONV_2D" in operator.type:
        return [index for index in operator.inputs[1:] if index != OMITTED]
    return list(operator.inputs) if kind_of(operator, model.tensors) is Kind.ELEMENTWISE else []


def _per_channel(model: EditableModel, operator: Operator, known: set[int]) -> bool:
    if not all(index in known or _divisible(model.tensors[index]) for index in _parameters(model, operator)):
        return False
    if kind_of(operator, model.tensors) is Kind.ELEMENTWISE:
        return not known.isdisjoint(operator.inputs)
    if known.isdisjoint(operator.inputs[:1]) or len(model.tensors[operator.inputs[0]].shape) != 4:
        return False
    if operator.type == "MEAN":
        axes = model.tensors[operator.inputs[-1]].data
        return axes is not None and set(axes.ravel().tolist()) <= {1, 2}
    window = footprint(operator, model.tensors)
    return window is not None and window.type != "Concat" and operator.type != "CONV_2D"


def _divisible(tensor: FileTensor) -> bool:
    return tensor.data is not None and not tensor.packed_bits and not tensor.variable


def _share(tensor: FileTensor, axis: int, low: int, high: int, index: int) -> FileTensor:
    assert tensor.data is not None
    data, quantization = tensor.data.take(range(low, high), axis), tensor.quantization
    if quantization and len(quantization.scale) > 1 and quantization.axis == axis:
        quantization = Quantization(quantization.scale[low:high], quantization.zero_point[low:high], axis)
    return FileTensor(f"share_{index}", data.shape, data.dtype, data, quantization)
