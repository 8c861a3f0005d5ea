"""What onert calls our operations."""

from engine.ir import Node
from engine.timing.keys import operation_name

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
    "Unsqueeze": "ExpandDims", "Where": "Select",
    "tflite.BatchGather": "Gather", "tflite.BatchToSpace": "BatchToSpaceND", "tflite.L2Pool": "L2Pool2D",
    "tflite.NotEqual": "Comparison", "tflite.ResizeNearest": "ResizeNearestNeighbor",
    "tflite.SequenceLSTM": "LSTM", "tflite.SpaceToBatch": "SpaceToBatchND", "tflite.TopK": "TopKV2",
}

# Where several TFLite operators become one of ours, the file's own type tells which onert would have made.
_ONERT_NAMES_BY_ORIGIN = {
    "CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "EXPAND_DIMS": "ExpandDims",
    "FULLY_CONNECTED": "FullyConnected", "PACK": "Pack", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "SPLIT_V": "SplitV", "SQUEEZE": "Squeeze", "STRIDED_SLICE": "StridedSlice", "UNPACK": "Unpack",
}
# fmt: on

# Activations that other runtimes fold into the operation before, so that their tables do not list them.
FOLDED_ACTIVATIONS = ("Relu", "Clip")


def onert_name(node: Node) -> str:
    origins = node.operation.origins
    if origins and origins[0].type in _ONERT_NAMES_BY_ORIGIN:
        return _ONERT_NAMES_BY_ORIGIN[origins[0].type]
    return onert_series_name(operation_name(node))


def onert_quantized(node: Node) -> bool:
    """onert files int8 operations with the float ones."""
    return any(operand.dtype == "uint8" for operand in node.inputs if operand)


def onert_series_name(operation: str) -> str:
    """onert's name for a series. `Conv+Relu` is one operation there; other fusions get a name that onert ignores."""
    first, *rest = operation.split("+")
    members = [first] if all(member in FOLDED_ACTIVATIONS for member in rest) else [first, *rest]
    return "+".join(_ONERT_NAMES.get(member, member.removeprefix("tflite.")) for member in members)
