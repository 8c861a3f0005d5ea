"""What TFLite Micro keeps in the head of its arena: the file's own tensors, and its kernels' scratch buffers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from engine.formats.tflite.custom_options import attributes_of
from engine.formats.tflite.npu import scratch_tensors
from engine.formats.tflite.records import OMITTED, FileTensor, Operator, Subgraph

WORD = 4
POINTER = 8  # on the widest target
LSTM_CELL = 19  # its position among the inputs
REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"}
UNPACKS_INT4 = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
# These kernels compute their output's shape in Prepare. All others use the shape that the file declares.
RESIZING = {"DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH"}
SIGNAL_LIBRARY = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer "
    "Irfft OverlapAdd PCAN Rfft Stacker Window"
)
# The custom operations whose kernels come with the runtime.
STOCK_CUSTOM = {"CIRCULAR_BUFFER", "TFLite_Detection_PostProcess", *(f"Signal{n}" for n in SIGNAL_LIBRARY.split())}


def foreign_types(subgraphs: Sequence[Subgraph]) -> list[str]:
    """The custom operations whose kernels do not come with the runtime."""
    custom = {operator.type for subgraph in subgraphs for operator in subgraph.operators if operator.custom}
    return sorted(custom - STOCK_CUSTOM)


def depends_on_plan(subgraphs: Sequence[Subgraph], offsets: Mapping[int, int]) -> bool:
    """Whether a file's own plan must stay: it places a state, or unknown code may hold its addresses."""
    places_state = any(tensor.variable and index in offsets for index, tensor in enumerate(subgraphs[0].tensors))
    return places_state or bool(offsets and foreign_types(subgraphs))


def tensor_sizes(subgraph: Subgraph) -> dict[int, int]:
    """The bytes of each tensor that can be planned. Constants stay in the file, and states and handles in the tail."""
    written = {*subgraph.inputs, *(index for operator in subgraph.operators for index in operator.outputs)}
    # Old converters leave the shapes of a custom operation's outputs to its kernel.
    custom = {index for operator in subgraph.operators if operator.custom for index in operator.outputs}
    sizes = {}
    for index in sorted((written | scratch_tensors(subgraph)) - {OMITTED}):
        tensor = subgraph.tensors[index]
        elsewhere = tensor.data is not None or tensor.variable or tensor.dtype.hasobject
        if not elsewhere and _size(tensor) and (tensor.shape or index not in custom):
            sizes[index] = _size(tensor) * tensor.dtype.itemsize
    return sizes


def scratch_sizes(operator: Operator, tensors: Sequence[FileTensor]) -> list[int]:
    """What the reference kernel asks for while it runs. A kernel that is optimised for a chip may ask for more."""
    inputs, outputs = ([tensors[index] for index in indices] for indices in (operator.inputs, operator.outputs))
    if operator.type == "SignalRfft" and inputs:
        return [_count_option(operator, "fft_length") * inputs[0].dtype.itemsize]
    if len(inputs) < 2 or not outputs:
        return []
    x, output = inputs[0], outputs[0]
    sums = [_size(output) * WORD] if output.quantization and output.dtype.kind == "i" else []
    if operator.type in REDUCTIONS:
        return [*(sums if operator.type in ("MEAN", "SUM") else []), len(x.shape) * WORD, _size(inputs[1]) * WORD]
    if operator.type in UNPACKS_INT4 and inputs[1].packed_bits == 4:
        return [_size(inputs[1])]
    match operator.type:
        case "TRANSPOSE_CONV":
            widened_bias = [
                _size(bias) * 2 * WORD for bias in inputs[3:] if bias.data is not None and bias.dtype == np.int16
            ]
            return [*(size * output.dtype.itemsize for size in sums), *widened_bias]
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
            most, named = _count_option(operator, "max_detections"), _count_option(operator, "num_classes")
            words_per_box = [4, classes, 1, 1, most, most, 1, most, max(named, most), min(boxes, most)]
            return [boxes, *(boxes * words * WORD for words in words_per_box)]
    return []


def _count_option(operator: Operator, name: str) -> int:
    value = attributes_of(operator.custom_options or b"").get(name)
    return max(value, 0) if isinstance(value, int) else 0


def _size(tensor: FileTensor) -> int:
    return math.prod(tensor.shape)
