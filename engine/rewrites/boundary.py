"""Rewrites that change a model's inputs or outputs, and so the code that calls it."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from engine.common.quantities import counted
from engine.errors import OptionError
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import FileTensor


def cut(model: EditableModel, tensors: Sequence[str | int]) -> EditableModel:
    """The model ends at these tensors. Each is a name, an index or `%index`."""
    edited = model.copy()
    edited.outputs = tuple(dict.fromkeys(_computed_tensor(model, each) for each in tensors))
    if edited.outputs == model.outputs:
        return model
    removed = len(model.operators) - len(edited.changed("cut", "").operators)
    outputs = "; ".join(f"{n}: {describe(model.tensors[index])}" for n, index in enumerate(edited.outputs))
    return edited.changed(
        "cut",
        f"The model now ends at {counted(len(edited.outputs), 'tensor')}, without {counted(removed, 'operation')}.",
        f"Your code must compute what came after the cut. The outputs are {outputs}.{_lost_metadata(edited)}",
    )


def integer_io(model: EditableModel) -> EditableModel:
    """Removes the QUANTIZE after each float input, and the DEQUANTIZE before each float output, if it has one scale."""
    edited, readers, writers = model.copy(), model.consumers(), model.producers()
    removed, advice = set(), []
    for position, index in enumerate(model.inputs):
        operators = [model.operators[n] for n in readers[index]]
        if model.tensors[index].dtype.kind != "f" or index in model.outputs or not operators:
            continue
        results = [model.tensors[operator.outputs[0]] for operator in operators if operator.type == "QUANTIZE"]
        if len(results) == len(operators) and len({(each.dtype, each.quantization) for each in results}) == 1:
            quantization = results[0].quantization
            if quantization is None or len(quantization.scale) > 1:
                continue
            edited.replace_port(index, operators[0].outputs[0])
            for operator in operators[1:]:
                edited.replace_uses(operator.outputs[0], operators[0].outputs[0])
            removed.update(readers[index])
            formula = f"round(x / {quantization.scale[0]:.9g}){quantization.zero_point[0]:+d}"
            advice.append(f"Input {position} is now {results[0].dtype}: write {formula}, clamped to its range.")
    for position, index in enumerate(model.outputs):
        if index in writers and model.operators[writers[index]].type == "DEQUANTIZE":
            source = edited.operators[writers[index]].inputs[0]
            tensor = model.tensors[source]
            if tensor.quantization and len(tensor.quantization.scale) == 1 and tensor.data is None:
                edited.replace_port(index, source)
                formula = f"(q{-tensor.quantization.zero_point[0]:+d}) * {tensor.quantization.scale[0]:.9g}"
                advice.append(f"Output {position} is now {tensor.dtype}: read it as {formula}.")
    if not advice:
        return model
    edited.operators = [operator for n, operator in enumerate(edited.operators) if n not in removed]
    summary = f"The conversions from and to float are gone from {counted(len(advice), 'input or output tensor')}."
    return edited.changed("integer-io", summary, " ".join(advice) + _lost_metadata(edited))


def _lost_metadata(edited: EditableModel) -> str:
    if not edited.outdated_metadata:
        return ""
    return " The TFLITE_METADATA is gone, since it described the old inputs and outputs. Appended files are kept."


def describe(tensor: FileTensor) -> str:
    text = f"{tensor.name!r}, {tensor.dtype}{list(tensor.shape)}"
    if quantization := tensor.quantization:
        text += f" with scale {quantization.scale[0]:.9g} and zero point {quantization.zero_point[0]}"
    return text


def _computed_tensor(model: EditableModel, name: str | int) -> int:
    computed = model.producers()
    matches = [index for index in computed if model.tensors[index].name == name]
    if not matches and re.fullmatch(r"%?\d{1,9}", str(name), re.ASCII):
        matches = [index for index in computed if index == int(str(name).lstrip("%"))]
    if len(matches) > 1:
        choices = ", ".join(f"%{index}" for index in matches[:8])
        raise OptionError(f"{len(matches)} tensors are named {name!r}. Give one by its index: {choices}.")
    if not matches:
        names = [model.tensors[index].name for index in computed]
        close = [each for each in names if str(name) in each][:3] or get_close_matches(str(name), names)
        advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else "`glassrun plan` lists the tensors."
        raise OptionError(f"No operation of the model writes a tensor {name!r}, so it cannot be cut there. {advice}")
    return matches[0]
