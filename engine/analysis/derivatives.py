"""What each operation would have to keep from the forward pass in order to be trained through."""

from collections.abc import Collection

from engine.ir import Node, Operand

# The positions of the inputs that are learnt, where they are constants.
WEIGHTS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "MatMul", "tflite.BatchMatMul"), (0, 1)),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "PRelu", "tflite.FullyConnected"), (1, 2)),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), (1, 2)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), (1, 2)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (1, 2, 3)),
    **dict.fromkeys(("DequantizeLinear", "Gather"), (0,)),
    "QLinearConv": (3,),
    "QLinearMatMul": (3,),
}
# Their derivative is the same whatever the inputs.
LINEAR = frozenset({
    "Add", "AveragePool", "Cast", "Concat", "DepthToSpace", "DequantizeLinear", "Dropout", "Expand", "Flatten",
    "GlobalAveragePool", "Identity", "Mean", "Neg", "Pad", "QuantizeLinear", "ReduceMean", "ReduceSum", "Reshape",
    "Resize", "Slice", "SpaceToDepth", "Split", "Squeeze", "Sub", "Sum", "Tile", "Transpose", "Unsqueeze",
    "tflite.Dequantize", "tflite.Quantize",
})  # fmt: skip
# The derivative for one input needs only the others.
PRODUCTS = frozenset({
    "Conv", "ConvTranspose", "Gather", "Gemm", "MatMul", "Mul", "QLinearConv", "QLinearMatMul",
    "tflite.BatchMatMul", "tflite.FullyConnected",
})  # fmt: skip
# The derivative follows from the output, which the next layer often keeps anyway.
BY_OUTPUT = frozenset({"Clip", "Elu", "Exp", "LeakyRelu", "LogSoftmax", "Relu", "Sigmoid", "Softmax", "Sqrt", "Tanh"})


def passes_derivative(operand: Operand) -> bool:
    """Whether it holds real numbers, quantised or not, and not indices or truth values."""
    kind = operand.dtype.kind
    return kind != "b" and (kind not in "iu" or operand.dtype.itemsize <= 2 or operand.quantization is not None)


def weights_of(node: Node) -> list[Operand]:
    """A single number in an Add or a Mul is taken for part of a formula, and not for a weight."""
    inputs = map(node.optional_input, WEIGHTS.get(node.type, ()))
    constants = [operand for operand in inputs if operand and operand.constant and passes_derivative(operand)]
    return constants if any(operand.size > 1 for operand in constants) else []


def kept_for_gradient(node: Node) -> list[Operand | None]:
    return [*(() if node.type in LINEAR else node.inputs), *_activated(node)]


def kept_for_derivative(node: Node, of: Collection[Operand | None]) -> list[Operand | None]:
    """`of` are the inputs whose derivative is wanted. An operation not listed above keeps all its inputs."""
    if node.type in LINEAR:
        return _activated(node)
    if node.type in BY_OUTPUT:
        return list(node.outputs)
    if node.type in PRODUCTS and len(of) == 1:
        return [*(operand for operand in node.inputs if operand not in of), *_activated(node)]
    return [*node.inputs, *_activated(node)]


def _activated(node: Node) -> list[Operand | None]:
    """A fused activation is undone through its output."""
    return list(node.outputs) if node.attributes.get("activation") else []
