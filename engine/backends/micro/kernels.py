"""Which operators stock TFLite Micro has, how to register each, and which of a model's it lacks."""

import math
import re
from collections.abc import Sequence

import numpy as np

from engine.backends.micro import cmsis_nn
from engine.backends.micro.calls import ABSENT, LSTM, KernelCall
from engine.backends.micro.needs import SIGNAL_LIBRARY
from engine.backends.micro.tables import figures_of
from engine.backends.micro.targets import CMSIS_NN, HOST, MicroTarget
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
    LSTM: "AddUnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLM_DECODE": "AddDecode",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    NPU_OPERATOR: "AddEthosU",
}
PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL", "SVDF", LSTM}
# A kernel also refuses shapes and options. It is missing if it complains of a type, or fails without a word.
ABOUT_A_TYPE = re.compile(r"type|hybrid|registration|(int|float)\d|^Node .* failed to invoke", re.IGNORECASE)


def known_missing(model: Model, target: MicroTarget = HOST) -> list[str]:
    """The missing kernels that are known without a trial: absent operators, and types that a kernel does not take."""
    calls = (KernelCall(operator, graph.tensors) for graph in model.subgraphs for operator in graph.operators)
    return list(dict.fromkeys(filter(None, (missing_kernel(call, each) for call in calls for each in target.covered))))


def missing_kernel(call: KernelCall, target: MicroTarget) -> str | None:
    """Its name, if the target lacks it."""
    type, data, weights = call.operator.type, call.x.dtype.name, call.weights.dtype.name
    if type not in RESOLVER_METHODS:
        return type
    types = figures_of(type, target.kernels).types
    if types and not {data, f"{data}>{call.output.dtype.name}"}.intersection(types):
        return _kernel_name(call)
    if type in PRODUCTS and weights != (data if data == "float32" or type == "BATCH_MATMUL" else "int8"):
        return _kernel_name(call)
    is_plain = call.is_int8 and not call.weights.packed_bits
    if target.kernels == CMSIS_NN and type == "FULLY_CONNECTED" and call.per_channel and not is_plain:
        return f"{_kernel_name(call)} with a scale for each channel"
    if target.kernels == CMSIS_NN and cmsis_nn.path(call, target.core.simd) == "row" and call.across.unread > 1:
        return f"{_kernel_name(call)} on one row with Helium, where the stride leaves the row's end unread"
    return None


def missing_by_trial(data: bytes, model: Model) -> list[str]:
    """The runtime stops at the first kernel that it lacks, so each kind of operator is also tried in a model alone."""
    known = known_missing(model)
    try:
        whole, smallest = open_model(data), dict[str, Operator]()
        for operator in sorted(whole.operators, key=lambda each: -_output_size(each, whole.tensors)):
            if operator.type in RESOLVER_METHODS and _stands_alone(operator, whole.tensors):
                smallest[_kernel_name(KernelCall(operator, whole.tensors))] = operator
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


def _kernel_name(call: KernelCall) -> str:
    """`ADD (uint8)`, `CAST (uint8 to float32)` or `CONV_2D (float32 with int8 weights)`."""
    type, data, weights, result = call.operator.type, call.x.dtype, call.weights.dtype, call.output.dtype
    if call.x is ABSENT:
        return type
    with_weights = f" with {weights} weights" if type in PRODUCTS and weights != data else ""
    to_result = f" to {result}" if call.output is not ABSENT and result != data else ""
    return f"{type} ({data}{with_weights}{to_result})"
