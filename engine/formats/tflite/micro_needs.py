"""What TFLite Micro keeps in the head of its arena: the file's own tensors, and its kernels' scratch buffers."""

import math
from collections.abc import Sequence

from engine.formats.tflite.custom_options import attributes_of
from engine.formats.tflite.records import OMITTED, Operator, Subgraph, Tensor

WORD = 4
POINTER = 8  # on the widest target
LSTM_CELL = 19  # its position among the inputs
REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"}


def tensor_sizes(subgraph: Subgraph) -> dict[int, int]:
    """The bytes of each tensor that can be planned. Constants stay in the file, and states and handles in the tail."""
    written = {*subgraph.inputs, *(index for operator in subgraph.operators for index in operator.outputs)}
    # Old converters leave the shapes of a custom operation's outputs to its kernel.
    custom = {index for operator in subgraph.operators if operator.custom for index in operator.outputs}
    sizes = {}
    for index in sorted(written - {OMITTED}):
        tensor = subgraph.tensors[index]
        elsewhere = tensor.data is not None or tensor.variable or tensor.dtype.hasobject
        if not elsewhere and _size(tensor) and (tensor.shape or index not in custom):
            sizes[index] = _size(tensor) * tensor.dtype.itemsize
    return sizes


def scratch_sizes(operator: Operator, tensors: Sequence[Tensor]) -> list[int]:
    """What the reference kernel asks for while it runs. A kernel that is optimised for a chip may ask for more."""
    inputs, outputs = ([tensors[index] for index in indices] for indices in (operator.inputs, operator.outputs))
    if len(inputs) < 2 or not outputs:
        return []
    x, output = inputs[0], outputs[0]
    sums = [_size(output) * WORD] if output.quantization else []
    if operator.type in REDUCTIONS:
        return [*(sums if operator.type in ("MEAN", "SUM") else []), len(x.shape) * WORD, _size(inputs[1]) * WORD]
    match operator.type:
        case "TRANSPOSE_CONV":
            return [size * output.dtype.itemsize for size in sums]
        case "MIRROR_PAD":
            return [len(x.shape) * WORD] * 2
        case "ADD_N":
            return [len(inputs) * POINTER]
        case "SVDF":
            return [math.prod(x.shape[:1] + inputs[1].shape[:1]) * WORD, *sums]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if len(inputs) > LSTM_CELL:
            return [_size(inputs[LSTM_CELL]) * inputs[LSTM_CELL].dtype.itemsize] * 4
        case "TFLite_Detection_PostProcess" if len(inputs[1].shape) == 3:
            _, boxes, classes = inputs[1].shape
            most = attributes_of(operator.custom_options or b"").get("max_detections", 0)
            words = [4 * boxes, classes * boxes, *[boxes] * 4, *[most * boxes] * 2, max(classes, most), most]
            return [boxes, *(count * WORD for count in words)]
    return []


def has_side_effects(operator: Operator, tensors: Sequence[Tensor]) -> bool:
    """Whether it may affect other operators through a state, a subgraph or custom code, and so must keep its order."""
    touched = (tensors[index] for index in operator.inputs + operator.outputs if index != OMITTED)
    opaque = operator.custom or any(name.endswith("subgraph_index") for name in operator.options)
    return opaque or any(tensor.variable or tensor.dtype.hasobject for tensor in touched)


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.shape)
