"""Estimates the tail of the `tflite-micro` package on a 64-bit host, for when that package cannot be asked.

Each figure was found by repeating one operator and reading the growth of the tail.
`tests/fitting/test_verdict.py` holds the sums to the real runtime.
"""

import math
from collections.abc import Sequence

from engine.backends.micro.needs import tensor_sizes
from engine.formats.tflite.records import FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.variables import variables

FIXED_BYTES = 464  # the allocator and the planner themselves
TENSOR_BYTES = 24
PORT_BYTES = 128  # more for each input and output, which the caller can inspect
CHANNEL_BYTES = 8  # a convolution keeps a multiplier and a shift for each output channel
USUAL_OPERATOR_BYTES = 100
OPERATOR_BYTES = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), 172),
    **dict.fromkeys(("ADD", "SUB", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN"), 136),
    **dict.fromkeys(("PAD", "PADV2"), 128),
    **dict.fromkeys(("LOGISTIC", "RELU6", "TANH"), 80),
    "CONCATENATION": 152,
    "FULLY_CONNECTED": 176,
    "MUL": 116,
    "SLICE": 64,
    "SOFTMAX": 148,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 800,
}
PER_CHANNEL = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"}
# While it plans, the runtime has a record of each tensor and each buffer. While it prepares a kernel, of its operands.
PLANNING_TENSOR_BYTES, PLANNING_BUFFER_BYTES, PREPARING_OPERAND_BYTES = 32, 40, 100


def operator_tail(operator: Operator, tensors: Sequence[FileTensor]) -> int:
    nbytes = OPERATOR_BYTES.get(operator.type, USUAL_OPERATOR_BYTES)
    weights = tensors[operator.inputs[1]].quantization if len(operator.inputs) > 1 else None
    scaled_rows = operator.type == "FULLY_CONNECTED" and weights is not None and len(weights.scale) > 1
    if operator.outputs and (operator.type in PER_CHANNEL or scaled_rows):
        nbytes += CHANNEL_BYTES * sum(tensors[operator.outputs[0]].shape[-1:])
    return nbytes


def tail_bytes(subgraphs: Sequence[Subgraph]) -> int:
    nbytes = FIXED_BYTES + PORT_BYTES * len(subgraphs[0].inputs + subgraphs[0].outputs)
    resources = variables(Model(list(subgraphs)), subgraphs[0]).values()
    nbytes += sum(math.prod(each.shape) * each.dtype.itemsize for each in resources)
    for subgraph in subgraphs:
        nbytes += TENSOR_BYTES * len(subgraph.tensors)
        nbytes += sum(math.prod(each.shape) * each.dtype.itemsize for each in subgraph.tensors if each.variable)
        nbytes += sum(operator_tail(operator, subgraph.tensors) for operator in subgraph.operators)
    return nbytes


def planning_bytes(subgraphs: Sequence[Subgraph]) -> int:
    """It is taken from the space that later becomes the head, so it counts only where the head is smaller."""
    records = sum(
        PLANNING_TENSOR_BYTES * len(subgraph.tensors) + PLANNING_BUFFER_BYTES * (len(tensor_sizes(subgraph)) + 2)
        for subgraph in subgraphs
    )
    operands = (len(each.inputs + each.outputs) for subgraph in subgraphs for each in subgraph.operators)
    return max(records, PREPARING_OPERAND_BYTES * max(operands, default=0))
