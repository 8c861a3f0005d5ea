"""Turns weights that TFLite Micro cannot read into plain floats."""

from dataclasses import replace

import numpy as np

from engine.backends.micro.kernels import PRODUCTS
from engine.common.quantities import counted
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import OMITTED, FileTensor
from engine.ir import Array
from engine.rewrites.substitutes import EXACT


def expand_constants(model: EditableModel) -> EditableModel:
    """Does now what a DEQUANTIZE from float16, or a DENSIFY, would do to a constant at the start."""
    edited, expanded = model.copy(), set()
    for operator in model.operators:
        if operator.type not in ("DEQUANTIZE", "DENSIFY") or operator.outputs[0] in model.outputs:
            continue
        source, result = edited.tensors[operator.inputs[0]], edited.tensors[operator.outputs[0]]
        if source.data is not None and (operator.type == "DENSIFY" or source.dtype == np.float16):
            edited.tensors[operator.outputs[0]] = replace(result, data=source.data.astype(result.dtype))
            expanded.add(operator)
    if not expanded:
        return model
    edited.operators = [operator for operator in model.operators if operator not in expanded]
    tensors = counted(len(expanded), "tensor")
    return edited.changed("expand-weights", f"The float16 or sparse weights of {tensors} are written out. {EXACT}")


def expand_hybrid_weights(model: EditableModel) -> EditableModel:
    """A hybrid operator has float inputs and integer weights."""
    edited, floats = model.copy(), dict[int, int]()
    for position, operator in enumerate(model.operators):
        if operator.type not in PRODUCTS or model.tensors[operator.outputs[0]].dtype != np.float32:
            continue
        for index in set(operator.inputs) - floats.keys() - {OMITTED}:
            tensor = model.tensors[index]
            if tensor.data is not None and tensor.quantization and tensor.dtype.itemsize == 1:
                floats[index] = edited.constant(real_values(tensor), np.float32)
        inputs = tuple(floats.get(index, index) for index in operator.inputs)
        edited.operators[position] = replace(operator, inputs=inputs)
    if not floats:
        return model
    return edited.changed(
        "expand-hybrid",
        f"The integer weights of {counted(len(floats), 'tensor')} become floats, which take four times the flash. "
        "The outputs change a little, since LiteRT rounds these operations' inputs to 8 bits and the copy does not.",
    )


def real_values(tensor: FileTensor) -> Array:
    """Of a quantised constant."""
    assert tensor.data is not None
    assert tensor.quantization
    scale, zero_point = np.array(tensor.quantization.scale), np.array(tensor.quantization.zero_point)
    along = [-1 if axis == tensor.quantization.axis else 1 for axis in range(tensor.data.ndim)]
    return (tensor.data - zero_point.reshape(along)) * scale.reshape(along)
