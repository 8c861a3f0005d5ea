"""How much a unit has to do: the basis of estimates, of described times and of the roofline."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from engine.backends.base import Overheads, Rates
from engine.ir import Node, Operand, Unit


@dataclass(frozen=True)
class Work:
    flops: int  # a multiply-add counts as two, in integers as in floats
    nbytes: int  # the least that it must read and write, weights included
    requantized: tuple[int, ...] = ()  # for each member that computes on quantised values, how many results it has
    steps: int = 0  # the time steps of a recurrent layer

    def us(self, rates: Rates) -> float:
        """A roofline: one launch, then whichever of computing and moving bytes takes longer."""
        return rates.launch_us + max(self.flops / rates.gflops, self.nbytes / rates.memory_gbps) / 1000

    def overhead_us(self, overheads: Overheads) -> float:
        requantizing = sum(overheads.requantize_us + n * overheads.requantize_ns / 1000 for n in self.requantized)
        return requantizing + self.steps * (overheads.integer_step_us if self.requantized else overheads.step_us)


_works: WeakKeyDictionary[Unit, Work] = WeakKeyDictionary()


def work(unit: Unit) -> Work:
    """Dynamic operands count as empty, since nothing is known of their size."""
    if unit not in _works:
        requantized = tuple(node.output().size for node in unit.members if _requantizes(node))
        _works[unit] = Work(sum(map(_flops, unit.members)), _bytes(unit), requantized, sum(map(_steps, unit.members)))
    return _works[unit]


# Operations that read only what they write, however large their input, and those that read nothing.
_SELECTING = {"Gather", "GatherElements", "GatherND", "Slice", "Shape", "Size", "StridedSlice", "EmbeddingLookup"}

# fmt: off
_MOVING = _SELECTING | {
    "Concat", "ConstantOfShape", "DepthToSpace", "Dropout", "Expand", "Flatten", "Identity", "Pad", "Permute",
    "Reshape", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Pack", "Unpack",
}

# Rough arithmetic an element, where it is more than one operation.
_PER_ELEMENT = {
    "BatchNormalization": 2, "Clip": 2, "Cos": 12, "DequantizeLinear": 2, "Elu": 10, "Erf": 14, "Exp": 10, "Gelu": 18,
    "GroupNormalization": 8, "HardSigmoid": 4, "HardSwish": 5, "InstanceNormalization": 8, "LRN": 20,
    "LayerNormalization": 8, "LeakyRelu": 2, "Log": 10, "LogSoftmax": 14, "PRelu": 2, "Pow": 10, "QuantizeLinear": 4,
    "RMSNormalization": 5, "Resize": 6, "Sigmoid": 12, "Sin": 12, "Softmax": 14, "Softplus": 20, "Sqrt": 4, "Tanh": 14,
}

# On quantised values these only pick among them, or look them up in a table.
_NOT_RESCALING = _MOVING | {
    "Abs", "Elu", "Exp", "Gelu", "Log", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "ResizeNearest",
    "Sigmoid", "Sqrt", "Tanh", "QLinearConcat", "QLinearSigmoid",
}
# fmt: on

# ONNX gives these their scales as inputs, so their operands are plain integers.
_INTEGER_OPERATORS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul")


def _requantizes(node: Node) -> bool:
    name = node.type.rpartition(".")[2]
    if name in _NOT_RESCALING or node.attributes.get("mode") == "nearest" or not (node.outputs and node.outputs[0]):
        return False
    source = node.optional_input(0)
    return name.startswith(_INTEGER_OPERATORS) or bool(source and source.quantization and node.output().quantization)


def _steps(node: Node) -> int:
    if node.type in ("GRU", "LSTM", "RNN"):
        time_major = not node.attributes.get("layout")
    elif node.type in ("tflite.SequenceLSTM", "tflite.SequenceRNN", "tflite.BidirectionalLSTM"):
        time_major = bool(node.attributes.get("time_major"))
    else:
        return int(node.type in ("tflite.LSTM", "tflite.RNN"))
    sequence = node.optional_input(0)
    if sequence is None or len(sequence.shape) != 3:
        return 1
    both_ways = node.type == "tflite.BidirectionalLSTM" or node.attributes.get("direction") == "bidirectional"
    return max(sequence.shape[0 if time_major else 1], 1) * (1 + both_ways)


def _bytes(unit: Unit) -> int:
    written = sum(operand.nbytes for operand in unit.outputs if operand)
    read = {operand.index: operand.nbytes for operand in unit.inputs if operand}
    first = unit.members[0]
    if first.type.removeprefix("tflite.") in _SELECTING and (table := first.optional_input(0)):
        read[table.index] = min(table.nbytes, sum(operand.nbytes for operand in first.outputs if operand))
    return written + sum(read.values())


def _flops(node: Node) -> int:
    if node.type.removeprefix("tflite.") in _MOVING:
        return 0
    if node.type in _PRODUCTS and not node.dynamic:
        weights_position, multiply_adds = _PRODUCTS[node.type]
        if (weights := node.optional_input(weights_position)) and weights.size:
            return 2 * multiply_adds(node, weights)
    window = node.attributes.get("kernel_shape")
    if isinstance(window, tuple) and all(isinstance(extent, int) and extent > 0 for extent in window):
        return sum(operand.size for operand in node.outputs[:1] if operand) * math.prod(window)
    elements = max((operand.size for operand in node.operands), default=0)
    return elements * _PER_ELEMENT.get(node.type, 1)


def _convolution(node: Node, weights: Operand) -> int:
    return node.output().size * math.prod(weights.shape[1:])


def _transposed_convolution(node: Node, weights: Operand) -> int:
    return node.input().size * math.prod(weights.shape[1:])


def _matmul(node: Node, weights: Operand) -> int:
    return node.output().size * math.prod(node.input().shape[-1:])


def _gemm(node: Node, weights: Operand) -> int:
    depth = weights.shape[-1:] if node.attributes.get("transB") else weights.shape[:1]
    return node.output().size * math.prod(depth)


def _dense_layer(node: Node, weights: Operand) -> int:
    """Every row of the input meets every matrix once: recurrent layers, and TFLite's fully-connected one."""
    rows = node.input().size // max(math.prod(weights.shape[-1:]), 1)
    return rows * sum(operand.size for operand in node.inputs[1:] if operand and len(operand.shape) > 1)


_MICROSOFT_MATMULS = ("DynamicQuantizeMatMul", "FusedMatMul", "MatMulIntegerToFloat", "MatMulNBits")

# By type: which input holds the weights, and how to count the multiply-adds.
_PRODUCTS: dict[str, tuple[int, Callable[[Node, Operand], int]]] = {
    "Conv": (1, _convolution),
    "ConvInteger": (1, _convolution),
    "QLinearConv": (3, _convolution),
    "ConvTranspose": (1, _transposed_convolution),
    "MatMul": (1, _matmul),
    "MatMulInteger": (1, _matmul),
    "QLinearMatMul": (3, _matmul),
    "Gemm": (1, _gemm),
    "GRU": (1, _dense_layer),
    "LSTM": (1, _dense_layer),
    "RNN": (1, _dense_layer),
    "tflite.BatchMatMul": (1, _matmul),
    "tflite.BidirectionalLSTM": (2, _dense_layer),
    "tflite.FullyConnected": (1, _dense_layer),
    "tflite.LSTM": (2, _dense_layer),
    "tflite.RNN": (1, _dense_layer),
    "tflite.SequenceLSTM": (2, _dense_layer),
    "tflite.SequenceRNN": (1, _dense_layer),
    "com.microsoft.FusedConv": (1, _convolution),
    "com.microsoft.FusedGemm": (1, _gemm),
    "com.microsoft.QGemm": (3, _gemm),
    **{f"com.microsoft.{type}": (1, _matmul) for type in _MICROSOFT_MATMULS},
}
