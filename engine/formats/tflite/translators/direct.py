"""Operators whose translation needs little more than a new name."""

import math

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from engine.formats.tflite.records import FileTensor
from engine.formats.tflite.schema import camel_case
from engine.formats.tflite.site import Site, Translated, translates

# These keep their names in the IR, in camel case: HARD_SWISH is ONNX's HardSwish, and FLOOR_DIV is tflite.FloorDiv.
SAME_IN_ONNX = """
    ABS BITWISE_XOR CEIL COS DIV ELU EQUAL EXP FLOOR GREATER HARD_SWISH LEAKY_RELU LESS LOG LOG_SOFTMAX NEG POW
    RANGE RELU ROUND SIGN SIN SQRT TANH TILE
"""
ONLY_IN_TFLITE = """
    ATAN2 BITCAST BROADCAST_ARGS BUCKETIZE COMPLEX_ABS DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP FAKE_QUANT FLOOR_DIV
    FLOOR_MOD IMAG INSTANCE_NORM L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION MATRIX_DIAG MATRIX_SET_DIAG NOT_EQUAL
    ONE_HOT PACK QUANTIZE RANDOM_UNIFORM RANK REAL REVERSE_SEQUENCE RIGHT_SHIFT RMS_NORM RSQRT SCATTER_ND
    SEGMENT_SUM SHAPE SPARSE_TO_DENSE SQUARED_DIFFERENCE UNIQUE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE
"""
# Each operator's type in the IR.
DIRECT = {
    **{type: camel_case(type) for type in SAME_IN_ONNX.split()},
    **{type: f"tflite.{camel_case(type)}" for type in ONLY_IN_TFLITE.split()},
    "ADD_N": "Sum",
    "BROADCAST_TO": "Expand",
    "CONCATENATION": "Concat",
    "CUMSUM": "CumSum",
    "DENSIFY": "Identity",  # sparse values are expanded as they are read
    "GATHER_ND": "GatherND",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "PRELU": "PRelu",
    "SELECT_V2": "Where",
    "BATCH_TO_SPACE_ND": "tflite.BatchToSpace",
    "MULTINOMIAL": "tflite.RandomCategorical",
    "NON_MAX_SUPPRESSION_V4": "tflite.NonMaxSuppression",
    "NON_MAX_SUPPRESSION_V5": "tflite.NonMaxSuppression",
    "RANDOM_STANDARD_NORMAL": "tflite.RandomNormal",
    "REVERSE_V2": "tflite.Reverse",
    "RFFT2D": "tflite.Rfft2d",
    "SPACE_TO_BATCH_ND": "tflite.SpaceToBatch",
    "TOPK_V2": "tflite.TopK",
}
# The options that become attributes of the same name.
KEPT_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("CONCATENATION", "ONE_HOT", "PACK", "UNPACK"), ("axis",)),
    **dict.fromkeys(("INSTANCE_NORM", "RMS_NORM"), ("epsilon",)),
    "CUMSUM": ("exclusive", "reverse"),
    "LEAKY_RELU": ("alpha",),
    "BUCKETIZE": ("boundaries",),
    "FAKE_QUANT": ("min", "max", "num_bits", "narrow_range"),
    "LOCAL_RESPONSE_NORMALIZATION": ("radius", "bias", "alpha", "beta"),
    "REVERSE_SEQUENCE": ("seq_dim", "batch_dim"),
}
CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
RENAMED_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_ANY": "ReduceMax", "REDUCE_ALL": "ReduceMin"}


@translates(*DIRECT)
def _direct(site: Site) -> Translated:
    type = site.operator.type
    return site.emit(DIRECT[type], **{name: site.option(name) for name in KEPT_OPTIONS.get(type, ())})


@translates("ADD", "SUB", "MUL")
def _arithmetic(site: Site) -> Translated:
    shifts = site.option("pot_scale_int16") and all(
        map(_int16_in_powers_of_two, (site.tensor(0), site.tensor(1), site.output))
    )
    return site.emit(site.operator.type.title(), rounding=site.rounding("shift" if shifts else "double"))


def _int16_in_powers_of_two(tensor: FileTensor) -> bool:
    if tensor.dtype != np.int16 or tensor.quantization is None:
        return False
    exponent = math.log2(tensor.quantization.scale[0])
    return abs(exponent - round(exponent)) < 1e-3


@translates("SQUARE")
def _square(site: Site) -> Translated:
    return site.emit("Mul", [site.input(), site.input()], rounding=site.rounding())


@translates(*CLIPS)
def _clip(site: Site) -> Translated:
    low, high = CLIPS[site.operator.type]
    bounds = site.constant("min", low, np.float32), site.constant("max", high, np.float32)
    return site.emit("Clip", [site.input(), *bounds])


@translates("GELU")
def _gelu(site: Site) -> Translated:
    return site.emit("Gelu", approximate="tanh" if site.option("approximate") else "none")


@translates("SOFTMAX")
def _softmax(site: Site) -> Translated:
    beta = site.option("beta", 1.0)
    return site.emit("Softmax", axis=-1) if beta == 1 else site.emit("tflite.Softmax", beta=beta)


@translates("CAST")
def _cast(site: Site) -> Translated:
    if site.tensor().dtype.kind == "c" and site.output.dtype.kind != "c":
        return site.emit("tflite.Real")
    return site.emit("Cast", to=np_dtype_to_tensor_dtype(site.output.dtype))


@translates("DEQUANTIZE")
def _dequantize(site: Site) -> Translated | None:
    if site.output.variable and site.operator.outputs[0] not in site.scope.written:
        return None  # it only initialises a state, which Scope has done
    return site.emit("tflite.Dequantize") if site.tensor().quantization else _cast(site)


@translates("REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", *RENAMED_REDUCTIONS)
def _reduction(site: Site) -> Translated:
    axes, listed = site.input(1), site.integers(1)
    if listed is not None:
        rank = len(site.tensor().shape)
        distinct = list(dict.fromkeys(axis + rank if -rank <= axis < 0 else axis for axis in listed))
        if distinct != listed or site.tensor(1).shape != (len(listed),):
            axes = site.constant("axes", distinct)
    type = RENAMED_REDUCTIONS.get(site.operator.type, camel_case(site.operator.type))
    return site.emit(type, [site.input(), axes], keepdims=site.option("keep_dims"), noop_with_empty_axes=1)


@translates("ARG_MAX", "ARG_MIN")
def _arg_extreme(site: Site) -> Translated:
    type = camel_case(site.operator.type)
    axis = site.integers(1)
    return site.emit(type, [site.input()], axis=axis[0], keepdims=0) if axis else site.emit(f"tflite.{type}")


@translates("SELECT")
def _select(site: Site) -> Translated:
    condition, values = site.tensor(0), site.tensor(1)
    may_choose_rows = (condition.shapeless or len(condition.shape) == 1) and len(values.shape) != 1
    return site.emit("tflite.SelectRows" if may_choose_rows else "Where")
