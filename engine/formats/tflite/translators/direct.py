"""Operators that keep their inputs as they are, or nearly."""

import math

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from engine.formats.tflite.records import Tensor
from engine.formats.tflite.site import Site, Translated, translates

# The type in the IR, and the options that become its attributes under the same name.
DIRECT: dict[str, tuple[str, ...]] = {
    "ABS": ("Abs",),
    "ADD_N": ("Sum",),
    "BITWISE_XOR": ("BitwiseXor",),
    "BROADCAST_TO": ("Expand",),
    "CEIL": ("Ceil",),
    "CONCATENATION": ("Concat", "axis"),
    "COS": ("Cos",),
    "CUMSUM": ("CumSum", "exclusive", "reverse"),
    "DENSIFY": ("Identity",),  # sparse values are expanded as they are read
    "DIV": ("Div",),
    "ELU": ("Elu",),
    "EQUAL": ("Equal",),
    "EXP": ("Exp",),
    "FLOOR": ("Floor",),
    "GATHER_ND": ("GatherND",),
    "GREATER": ("Greater",),
    "GREATER_EQUAL": ("GreaterOrEqual",),
    "HARD_SWISH": ("HardSwish",),
    "LEAKY_RELU": ("LeakyRelu", "alpha"),
    "LESS": ("Less",),
    "LESS_EQUAL": ("LessOrEqual",),
    "LOG": ("Log",),
    "LOG_SOFTMAX": ("LogSoftmax",),
    "LOGICAL_AND": ("And",),
    "LOGICAL_NOT": ("Not",),
    "LOGICAL_OR": ("Or",),
    "LOGISTIC": ("Sigmoid",),
    "MAXIMUM": ("Max",),
    "MINIMUM": ("Min",),
    "NEG": ("Neg",),
    "POW": ("Pow",),
    "PRELU": ("PRelu",),
    "RANGE": ("Range",),
    "RELU": ("Relu",),
    "ROUND": ("Round",),
    "SELECT_V2": ("Where",),
    "SIGN": ("Sign",),
    "SIN": ("Sin",),
    "SQRT": ("Sqrt",),
    "TANH": ("Tanh",),
    "TILE": ("Tile",),
    "ATAN2": ("tflite.Atan2",),
    "BATCH_TO_SPACE_ND": ("tflite.BatchToSpace",),
    "BITCAST": ("tflite.Bitcast",),
    "BROADCAST_ARGS": ("tflite.BroadcastArgs",),
    "BUCKETIZE": ("tflite.Bucketize", "boundaries"),
    "COMPLEX_ABS": ("tflite.ComplexAbs",),
    "DYNAMIC_UPDATE_SLICE": ("tflite.DynamicUpdateSlice",),
    "EMBEDDING_LOOKUP": ("tflite.EmbeddingLookup",),
    "FAKE_QUANT": ("tflite.FakeQuant", "min", "max", "num_bits", "narrow_range"),
    "FLOOR_DIV": ("tflite.FloorDiv",),
    "FLOOR_MOD": ("tflite.FloorMod",),
    "IMAG": ("tflite.Imag",),
    "INSTANCE_NORM": ("tflite.InstanceNorm", "epsilon"),
    "L2_NORMALIZATION": ("tflite.L2Normalization",),
    "LOCAL_RESPONSE_NORMALIZATION": ("tflite.LocalResponseNormalization", "radius", "bias", "alpha", "beta"),
    "MATRIX_DIAG": ("tflite.MatrixDiag",),
    "MATRIX_SET_DIAG": ("tflite.MatrixSetDiag",),
    "MULTINOMIAL": ("tflite.RandomCategorical",),
    "NON_MAX_SUPPRESSION_V4": ("tflite.NonMaxSuppression",),
    "NON_MAX_SUPPRESSION_V5": ("tflite.NonMaxSuppression",),
    "NOT_EQUAL": ("tflite.NotEqual",),
    "ONE_HOT": ("tflite.OneHot", "axis"),
    "PACK": ("tflite.Pack", "axis"),
    "QUANTIZE": ("tflite.Quantize",),
    "RANDOM_STANDARD_NORMAL": ("tflite.RandomNormal",),
    "RANDOM_UNIFORM": ("tflite.RandomUniform",),
    "RANK": ("tflite.Rank",),
    "REAL": ("tflite.Real",),
    "REVERSE_SEQUENCE": ("tflite.ReverseSequence", "seq_dim", "batch_dim"),
    "REVERSE_V2": ("tflite.Reverse",),
    "RFFT2D": ("tflite.Rfft2d",),
    "RIGHT_SHIFT": ("tflite.RightShift",),
    "RMS_NORM": ("tflite.RmsNorm", "epsilon"),
    "RSQRT": ("tflite.Rsqrt",),
    "SCATTER_ND": ("tflite.ScatterNd",),
    "SEGMENT_SUM": ("tflite.SegmentSum",),
    "SHAPE": ("tflite.Shape",),
    "SPACE_TO_BATCH_ND": ("tflite.SpaceToBatch",),
    "SPARSE_TO_DENSE": ("tflite.SparseToDense",),
    "SQUARED_DIFFERENCE": ("tflite.SquaredDifference",),
    "TOPK_V2": ("tflite.TopK",),
    "UNIQUE": ("tflite.Unique",),
    "UNPACK": ("tflite.Unpack", "axis"),
    "UNSORTED_SEGMENT_MAX": ("tflite.UnsortedSegmentMax",),
    "UNSORTED_SEGMENT_MIN": ("tflite.UnsortedSegmentMin",),
    "UNSORTED_SEGMENT_PROD": ("tflite.UnsortedSegmentProd",),
    "UNSORTED_SEGMENT_SUM": ("tflite.UnsortedSegmentSum",),
    "WHERE": ("tflite.Where",),
    "ZEROS_LIKE": ("tflite.ZerosLike",),
}
CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}


@translates(*DIRECT)
def _direct(site: Site) -> Translated:
    type, *options = DIRECT[site.operator.type]
    return site.step(type, **{name: site.option(name) for name in options})


@translates("ADD", "SUB", "MUL")
def _arithmetic(site: Site) -> Translated:
    shifts = site.option("pot_scale_int16") and all(
        map(_int16_in_powers_of_two, (site.tensor(0), site.tensor(1), site.output))
    )
    return site.step(site.operator.type.title(), rounding=site.rounding("shift" if shifts else "double"))


def _int16_in_powers_of_two(tensor: Tensor) -> bool:
    if tensor.dtype != np.int16 or tensor.quantization is None:
        return False
    exponent = math.log2(tensor.quantization.scale[0])
    return abs(exponent - round(exponent)) < 1e-3


@translates("SQUARE")
def _square(site: Site) -> Translated:
    return site.step("Mul", [site.input(), site.input()], rounding=site.rounding())


@translates(*CLIPS)
def _clip(site: Site) -> Translated:
    low, high = CLIPS[site.operator.type]
    return site.step(
        "Clip", [site.input(), site.constant("min", low, np.float32), site.constant("max", high, np.float32)]
    )


@translates("GELU")
def _gelu(site: Site) -> Translated:
    return site.step("Gelu", approximate="tanh" if site.option("approximate") else "none")


@translates("SOFTMAX")
def _softmax(site: Site) -> Translated:
    beta = site.option("beta", 1.0)
    return site.step("Softmax", axis=-1) if beta == 1 else site.step("tflite.Softmax", beta=beta)


@translates("CAST")
def _cast(site: Site) -> Translated:
    if site.tensor().dtype.kind == "c" and site.output.dtype.kind != "c":
        return site.step("tflite.Real")
    return site.step("Cast", to=np_dtype_to_tensor_dtype(site.output.dtype))


@translates("DEQUANTIZE")
def _dequantize(site: Site) -> Translated | None:
    if site.output.variable and site.operator.outputs[0] not in site.scope.written:
        return None  # it gives a state its first value
    return site.step("tflite.Dequantize") if site.tensor().quantization else _cast(site)


@translates(*REDUCTIONS)
def _reduction(site: Site) -> Translated:
    axes, listed = site.input(1), site.integers(1)
    if listed is not None:
        rank = len(site.tensor().shape)
        distinct = list(dict.fromkeys(axis + rank if -rank <= axis < 0 else axis for axis in listed))
        if distinct != listed or site.tensor(1).shape != (len(listed),):
            axes = site.constant("axes", distinct)
    keep = site.option("keep_dims")
    return site.step(REDUCTIONS[site.operator.type], [site.input(), axes], keepdims=keep, noop_with_empty_axes=1)


@translates("ARG_MAX", "ARG_MIN")
def _arg_extreme(site: Site) -> Translated:
    type = "ArgMax" if site.operator.type == "ARG_MAX" else "ArgMin"
    axis = site.integers(1)
    return site.step(type, [site.input()], axis=axis[0], keepdims=0) if axis else site.step(f"tflite.{type}")


@translates("SELECT")
def _select(site: Site) -> Translated:
    chooses_rows = len(site.tensor(0).shape) == 1 < len(site.tensor(1).shape)
    return site.step("tflite.SelectRows" if chooses_rows else "Where")
