"""Which operators stock TFLite Micro has, how to register each, and which of a model's it lacks."""

import math
import re
from collections.abc import Sequence

import numpy as np

from engine.backends.micro.needs import SIGNAL_LIBRARY
from engine.backends.micro.trials import CouldNotAsk, TrialRequest, try_each
from engine.errors import ModelError
from engine.formats.tflite.editing import EditableModel, open_model
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.records import OMITTED, FileTensor, Model, Operator
from engine.formats.tflite.schema import camel_case
from engine.formats.tflite.writer import write

BUILTINS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS
    BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV
    DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED
    GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
# The method of MicroMutableOpResolver that registers each operator.
RESOLVER_METHODS = {
    **{name: f"Add{camel_case(name)}" for name in BUILTINS.split()},
    **{f"Signal{name}": f"Add{name}" for name in SIGNAL_LIBRARY.split()},
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "BasicClassifier": "AddBasicClassifier",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLM_DECODE": "AddDecode",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    NPU_OPERATOR: "AddEthosU",
}
PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
NO_UINT8 = PRODUCTS | {"ADD", "AVERAGE_POOL_2D", "CAST", "LOGISTIC", "MAX_POOL_2D", "MUL", "PAD", "SLICE", "SOFTMAX"}
# A kernel also refuses shapes and options. It is missing if it complains of a type, or fails without a word.
ABOUT_A_TYPE = re.compile(r"type|hybrid|registration|(int|float)\d|^Node .* failed to invoke", re.IGNORECASE)


def known_missing(model: Model) -> list[str]:
    """The missing kernels that are known without a trial: absent operators, and the usual unsupported types."""
    missing = []
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            types = _types(operator, subgraph.tensors)
            if operator.type not in RESOLVER_METHODS:
                missing.append(operator.type)
            elif (
                (operator.type in NO_UINT8 and types[:1] == ["uint8"])
                or (operator.type in PRODUCTS and types[:2] in (["float32", "int8"], ["float32", "uint8"]))
                or (operator.type == "DEQUANTIZE" and types[:1] == ["float16"])
            ):
                missing.append(_kernel_name(operator, subgraph.tensors))
    return list(dict.fromkeys(missing))


def missing_by_trial(data: bytes, model: Model) -> list[str]:
    """The runtime stops at the first kernel that it lacks, so each kind of operator is also tried in a model alone."""
    known = known_missing(model)
    try:
        whole, smallest = open_model(data), dict[str, Operator]()
        for operator in sorted(whole.operators, key=lambda each: -_output_size(each, whole.tensors)):
            if operator.type in RESOLVER_METHODS and _stands_alone(operator, whole.tensors):
                smallest[_kernel_name(operator, whole.tensors)] = operator
        trials = try_each([_alone(whole, operator) for operator in smallest.values()])
    except (ModelError, CouldNotAsk):  # a file that cannot be rewritten has no such trials
        return sorted(known)
    missing = [name for name in known if name not in smallest]
    for name, trial in zip(smallest, trials, strict=True):
        if trial.outputs is None and (name in known or ABOUT_A_TYPE.search(trial.failure)):
            missing.append(name)
    return sorted(missing)


def _alone(whole: EditableModel, operator: Operator) -> TrialRequest:
    model = whole.copy()
    given = {index: whole.tensors[index] for index in operator.inputs if index != OMITTED}
    model.inputs = tuple(index for index, tensor in given.items() if tensor.data is None and not tensor.variable)
    model.operators, model.outputs = [operator], operator.outputs
    # Zero is a valid index, and one a valid divisor.
    fill = 1 if operator.type in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "LOG", "RSQRT", "SQRT") else 0
    inputs = [np.full(given[index].shape, fill, given[index].dtype) for index in model.inputs]
    return TrialRequest(write(model.changed("", "")), [inputs])


def _stands_alone(operator: Operator, tensors: Sequence[FileTensor]) -> bool:
    handles = any(tensors[index].dtype.hasobject for index in operator.inputs + operator.outputs if index != OMITTED)
    return not handles and not any(name.endswith("subgraph_index") for name in operator.options)


def _output_size(operator: Operator, tensors: Sequence[FileTensor]) -> int:
    return sum(math.prod(tensors[index].shape) for index in operator.outputs)


def _types(operator: Operator, tensors: Sequence[FileTensor]) -> list[str]:
    """Of its data, its weights if it has any, and its result."""
    inputs = operator.inputs[:2] if operator.type in PRODUCTS else operator.inputs[:1]
    if operator.type == "SPLIT":  # its axis comes before its data
        inputs = operator.inputs[1:2]
    indices = (*inputs, *operator.outputs[:1])
    return [tensors[index].dtype.name for index in indices if index != OMITTED]


def _kernel_name(operator: Operator, tensors: Sequence[FileTensor]) -> str:
    """`ADD (uint8)`, `CAST (uint8 to float32)` or `CONV_2D (float32 with int8 weights)`."""
    types = _types(operator, tensors)
    if not types:
        return operator.type
    weights = f" with {types[1]} weights" if len(types) == 3 and types[1] != types[0] else ""
    result = f" to {types[-1]}" if types[-1] != types[0] else ""
    return f"{operator.type} ({types[0]}{weights}{result})"
