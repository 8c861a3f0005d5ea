"""What onert calls our operations and backends."""

from engine.formats.tflite.schema import BUILTINS
from engine.ir import Node

_BUILTIN_NAMES = frozenset(BUILTINS.values())

# fmt: off
ONERT_BACKENDS = (
    "cpu", "acl_cl", "acl_neon", "ruy", "xnnpack", "gpu_cl", "trix", "ggml", "bcq", "train", "builtin", "controlflow",
)

# Only the names that differ. Any other `tflite.Name` is `Name` there.
_ONERT_NAMES = {
    "ArgMax": "ArgMinMax", "ArgMin": "ArgMinMax", "And": "LogicalAnd", "AveragePool": "AvgPool2D", "Conv": "Conv2D",
    "ConvTranspose": "TransposeConv", "DepthwiseConv": "DepthwiseConv2D", "DequantizeLinear": "Dequantize",
    "Elu": "ELU", "Equal": "Comparison", "Expand": "BroadcastTo", "Flatten": "Reshape", "Gelu": "GELU",
    "Gemm": "FullyConnected", "GlobalAveragePool": "AvgPool2D", "GlobalMaxPool": "MaxPool2D", "Greater": "Comparison",
    "GreaterOrEqual": "Comparison", "InstanceNormalization": "InstanceNorm", "LRN": "LocalResponseNormalization",
    "Less": "Comparison", "LessOrEqual": "Comparison", "Loop": "While", "LpNormalization": "L2Normalization",
    "LpPool": "L2Pool2D", "MatMul": "BatchMatMul", "MaxPool": "MaxPool2D", "Not": "LogicalNot", "Or": "LogicalOr",
    "PRelu": "PReLU", "QuantizeLinear": "Quantize", "RMSNormalization": "RmsNorm", "ReduceSum": "ReduceSUM",
    "Relu": "ReLU", "Clip": "ReLU", "Resize": "ResizeBilinear", "Sigmoid": "Logistic", "TopK": "TopKV2",
    "Unsqueeze": "ExpandDims", "Where": "Select", "Sum": "AddN", "ConstantOfShape": "Fill",
    "tflite.ArgMax": "ArgMinMax", "tflite.ArgMin": "ArgMinMax", "tflite.Rsqrt": "RSqrt", "tflite.SelectRows": "Select",
    "tflite.BatchGather": "Gather", "tflite.BatchToSpace": "BatchToSpaceND", "tflite.L2Pool": "L2Pool2D",
    "tflite.NotEqual": "Comparison", "tflite.ResizeNearest": "ResizeNearestNeighbor",
    "tflite.SequenceLSTM": "LSTM", "tflite.SpaceToBatch": "SpaceToBatchND", "tflite.TopK": "TopKV2",
    # Custom operators that onert has built in.
    "AddV2": "Add", "All": "ReduceAll", "BatchMatMulV2": "BatchMatMul", "FusedBatchNormV3": "FusedBatchNorm",
}

# Where several TFLite operators become one of ours, the file's own type tells which onert would have made.
ONERT_NAMES_BY_ORIGIN = {
    "ADD_N": "AddN", "CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "DEQUANTIZE": "Dequantize",
    "FILL": "Fill", "FULLY_CONNECTED": "FullyConnected", "REDUCE_ALL": "ReduceAll", "REDUCE_ANY": "ReduceAny",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor", "SPLIT_V": "SplitV", "SQUARE": "Square",
    "STRIDED_SLICE": "StridedSlice",
}
# fmt: on

# onert drops the times of a backend that it does not know, and fails on one in its map. So ours are renamed.
ONERT_COUNTERPARTS = {"numpy": "cpu", "reference": "cpu", "fake": "cpu", "opencl": "acl_cl"}

ETHOS_U_BACKEND = "ethos-u"  # in a table that was imported from Vela

# Activations that other runtimes fold into the operation before, so that their tables do not list them.
FOLDED_ACTIVATIONS = ("Relu", "Clip")


def backend_kind(backend: str) -> str:
    """`litert` for `litert@phone`."""
    return backend.partition("@")[0]


def onert_backend(backend: str) -> str:
    return ONERT_COUNTERPARTS.get(backend_kind(backend), backend_kind(backend))


def naming_origin(node: Node) -> str:
    """The operation's type in its file, if that decides onert's name for it. Otherwise an empty string."""
    origins = node.operation.origins
    return origins[0].type if origins and origins[0].type in ONERT_NAMES_BY_ORIGIN else ""


def tflite_type(node: Node) -> str:
    """The operation's type in its file, such as `CONV_2D`, if that is a TFLite builtin. Otherwise an empty string."""
    origins = node.operation.origins
    return origins[0].type if origins and origins[0].type in _BUILTIN_NAMES else ""


def onert_name(operation: str, origin: str = "") -> str:
    """onert's name for a series. `Conv+Relu` is one operation there; other fusions get a name that onert ignores."""
    first, *rest = operation.split("+")
    members = [first] if all(member in FOLDED_ACTIVATIONS for member in rest) else [first, *rest]
    names = [_ONERT_NAMES.get(member, member.removeprefix("tflite.")) for member in members]
    return "+".join([ONERT_NAMES_BY_ORIGIN.get(origin, names[0]), *names[1:]])


def onert_size(size: int, origin: str) -> int:
    """We translate SQUARE as Mul(x, x), and so count its input twice."""
    return size * 2 // 3 if origin == "SQUARE" else size


def onert_quantized(signature: str) -> bool:
    """onert's flag says that an input is uint8. It files int8 operations with the float ones."""
    return "uint8[" in signature.partition(" -> ")[0]
