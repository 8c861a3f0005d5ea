"""Turns a model of uint8 tensors, as TensorFlow 1 made them, into one of int8.

An activation only moves by 128. Weights may not: int8 kernels take their zero point to be 0. A channel whose weights
lie within 127 steps of their zero point keeps them exactly, and any other gets a coarser scale of its own.
"""

from dataclasses import replace

import numpy as np

from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import OMITTED, FileTensor, Operator
from engine.ir import Quantization

# The positions of the data and the bias among the inputs, and the weights' axis of channels. The weights come second.
LAYERS = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "TRANSPOSE_CONV": (2, 3, 0),
    "FULLY_CONNECTED": (0, 2, None),  # older runtimes take one scale only
}


def signed(model: EditableModel) -> EditableModel:
    """The model's inputs and outputs stay uint8, and a QUANTIZE converts each."""
    if not any(_needs_int8(model, operator) for operator in model.operators):
        return model
    edited, steps = model.copy(), list[float]()
    twins = {
        index: edited.add(_shifted(model.tensors[index])) for index in model.used_tensors() if _is_uint8(model, index)
    }
    # Each tensor is written in both types. Whichever conversions nothing reads are dropped at the end.
    operators = [Operator("QUANTIZE", (index,), (twins[index],)) for index in model.inputs if index in twins]
    for operator in model.operators:
        written = [index for index in operator.outputs if index in twins]
        if operator.custom or operator.type == "CAST":  # these see the stored integers, not their real values
            operators += [operator, *(Operator("QUANTIZE", (index,), (twins[index],)) for index in written)]
            continue
        inputs, outputs = (tuple(twins.get(n, n) for n in each) for each in (operator.inputs, operator.outputs))
        twin = replace(operator, inputs=inputs, outputs=outputs)
        if operator.type in LAYERS and operator.inputs[1] in twins:
            if model.tensors[operator.inputs[1]].data is None:
                return model  # computed weights cannot be given a zero point of 0
            twin = _with_symmetric_weights(edited, twin, steps)
        operators += _rescaled(edited, twin) if written else [twin]
        operators += [Operator("QUANTIZE", (twins[index],), (index,)) for index in written]
    edited.operators = operators
    coarser = [step for step in steps if step > 1]
    accuracy = "The weights keep their values, but the int8 kernels round in other ways."
    if coarser:
        accuracy = (
            f"Of {len(steps):,} channels of weights, {len(coarser):,} are rounded again, in steps up to "
            f"{max(coarser):.2f} times as large. Check the model's accuracy."
        )
    return edited.changed("int8", f"The uint8 tensors become int8, except for the inputs and outputs. {accuracy}")


def _is_uint8(model: EditableModel, index: int) -> bool:
    return index != OMITTED and model.tensors[index].dtype == np.uint8 and bool(model.tensors[index].quantization)


def _needs_int8(model: EditableModel, operator: Operator) -> bool:
    reads, writes = (any(_is_uint8(model, index) for index in each) for each in (operator.inputs, operator.outputs))
    if operator.type == "QUANTIZE":
        return writes and model.tensors[operator.inputs[0]].dtype != np.int8
    return reads and not operator.custom and operator.type not in ("DEQUANTIZE", "CAST", "RESHAPE", "SQUEEZE")


def _shifted(tensor: FileTensor) -> FileTensor:
    assert tensor.quantization
    scale, zero_points, axis = tensor.quantization.scale, tensor.quantization.zero_point, tensor.quantization.axis
    return replace(
        tensor,
        name=f"{tensor.name}/int8",
        dtype=np.dtype(np.int8),
        data=None if tensor.data is None else (tensor.data.astype(np.int16) - 128).astype(np.int8),
        quantization=Quantization(scale, tuple(zero - 128 for zero in zero_points), axis),
    )


def _with_symmetric_weights(model: EditableModel, operator: Operator, steps: list[float]) -> Operator:
    """Adds to `steps` how much coarser each channel has become."""
    data_position, bias_position, axis = LAYERS[operator.type]
    inputs = list(operator.inputs)
    source, weights = model.tensors[inputs[data_position]], model.tensors[inputs[1]]
    assert source.quantization
    assert weights.quantization
    assert weights.data is not None
    centred = weights.data.astype(np.int32) - weights.quantization.zero_point[0]
    others = tuple(n for n in range(centred.ndim) if n != axis)
    coarser = np.maximum(np.abs(centred).max(others, keepdims=True) / 127, 1)
    scales = coarser.ravel() * weights.quantization.scale
    zeros = (0,) * len(scales)
    inputs[1] = model.constant(
        np.rint(centred / coarser), np.int8, Quantization(tuple(scales.tolist()), zeros, axis or 0)
    )
    has_bias = bias_position < len(inputs) and inputs[bias_position] != OMITTED
    if has_bias and (bias := model.tensors[inputs[bias_position]].data) is not None:
        quantization = Quantization(tuple((scales * source.quantization.scale[0]).tolist()), zeros)
        inputs[bias_position] = model.constant(np.rint(bias / coarser.ravel()), np.int32, quantization)
    steps += coarser.ravel().tolist()
    return replace(operator, inputs=tuple(inputs))


def _rescaled(model: EditableModel, operator: Operator) -> list[Operator]:
    """The uint8 kernels of these two change the scale on the way, and TFLite Micro's do not."""
    output = operator.outputs[0]
    wanted = model.tensors[output].quantization
    others = [index for index in dict.fromkeys(operator.inputs) if model.tensors[index].quantization != wanted]
    if not others or operator.type not in ("CONCATENATION", "RELU6"):
        return [operator]
    if operator.type == "RELU6":
        clamped = model.like(operator.inputs[0], "clamped")
        return [replace(operator, outputs=(clamped,)), Operator("QUANTIZE", (clamped,), (output,))]
    scaled = {index: model.like(index, "rescaled", quantization=wanted, data=None) for index in others}
    joined = replace(operator, inputs=tuple(scaled.get(index, index) for index in operator.inputs))
    return [*(Operator("QUANTIZE", (index,), (result,)) for index, result in scaled.items()), joined]
