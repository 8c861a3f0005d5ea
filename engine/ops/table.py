"""The traits of every operator. One that is not listed has the defaults."""

import math
from dataclasses import replace
from typing import Any

from engine.ir import BIND_SIZE, PERMUTE, Node, Operand
from engine.ops import attention, ml
from engine.ops.traits import Axes, Keeps, Kind, Traits

TRAITS: dict[str, Traits] = {}
OTHER = Traits()


def traits_of(type: str) -> Traits:
    return TRAITS.get(type, OTHER)


def types_of(kind: Kind) -> list[str]:
    return [type for type, traits in TRAITS.items() if traits.kind is kind]


def declare(types: str, family: Traits, **changes: Any) -> None:
    """Give each of these operators the traits of a family, with some changes. `ms.` and `ml.` stand for domains."""
    for type in types.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.").split():
        if type in TRAITS:
            raise ValueError(f"The traits of {type} are declared twice.")
        TRAITS[type] = replace(family, **changes)


ELEMENTWISE = Traits(Kind.ELEMENTWISE, Axes.KEPT)
declare("Add Sub", ELEMENTWISE, keeps=Keeps.NOTHING, trainable=(0, 1))
declare("Mean Neg Sum", ELEMENTWISE, keeps=Keeps.NOTHING)
declare("Mul", ELEMENTWISE, keeps=Keeps.OTHER_INPUTS, trainable=(0, 1))
declare("Cast", ELEMENTWISE, keeps=Keeps.NOTHING, ignores_scale=True)
declare("Max Min Where", ELEMENTWISE, ignores_scale=True)
declare("Abs", ELEMENTWISE, tabulated=True)
declare("Ceil Div Floor Mod Reciprocal Round Sign tflite.FloorDiv tflite.FloorMod", ELEMENTWISE)
declare("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual tflite.NotEqual tflite.Bucketize", ELEMENTWISE)
declare("And Not Or Xor BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor tflite.RightShift", ELEMENTWISE)
declare("tflite.ComplexAbs tflite.FakeQuant tflite.Imag tflite.Real tflite.ZerosLike", ELEMENTWISE)
declare("tflite.Rsqrt tflite.SquaredDifference", ELEMENTWISE)
declare("Sqrt", ELEMENTWISE, flops=4, keeps=Keeps.OUTPUT, tabulated=True)
declare("Exp", ELEMENTWISE, flops=10, keeps=Keeps.OUTPUT, tabulated=True)
declare("Log", ELEMENTWISE, flops=10, tabulated=True)
declare("Expm1 Log1p Pow", ELEMENTWISE, flops=10)
declare("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan tflite.Atan2", ELEMENTWISE, flops=12)
declare("Erf", ELEMENTWISE, flops=14)
declare("BatchNormalization", ELEMENTWISE, axes=Axes.IMAGE, flops=2, trainable=(1, 2))
declare("ImageScaler", ELEMENTWISE, axes=Axes.IMAGE, flops=2, keeps=Keeps.NOTHING)

# Activation functions
declare("Relu", ELEMENTWISE, keeps=Keeps.OUTPUT, tabulated=True)
declare("Clip LeakyRelu", ELEMENTWISE, flops=2, keeps=Keeps.OUTPUT)
declare("PRelu", ELEMENTWISE, flops=2, trainable=(1,))
declare("Shrink Softsign ThresholdedRelu", ELEMENTWISE, flops=3)
declare("HardSigmoid", ELEMENTWISE, flops=4)
declare("HardSwish", ELEMENTWISE, flops=5)
declare("Elu", ELEMENTWISE, flops=10, keeps=Keeps.OUTPUT, tabulated=True)
declare("Celu Selu", ELEMENTWISE, flops=10, keeps=Keeps.OUTPUT)
declare("Sigmoid", ELEMENTWISE, flops=12, keeps=Keeps.OUTPUT, tabulated=True)
declare("Tanh", ELEMENTWISE, flops=14, keeps=Keeps.OUTPUT, tabulated=True)
declare("Affine", ELEMENTWISE, flops=2, keeps=Keeps.NOTHING)
declare("ScaledTanh SwiGLU Swish ms.QuickGelu", ELEMENTWISE, flops=14)
declare("Gelu", ELEMENTWISE, flops=18, tabulated=True)
declare("GeGLU ms.BiasGelu ms.FastGelu ms.Gelu", ELEMENTWISE, flops=18)
declare("ParametricSoftplus Softplus", ELEMENTWISE, flops=20)
declare("Mish", ELEMENTWISE, flops=35)

QUANTIZED = replace(ELEMENTWISE, quantized=True)
declare("QuantizeLinear ms.QuantizeLinear", QUANTIZED, flops=4, keeps=Keeps.NOTHING)
declare("DequantizeLinear ms.DequantizeLinear", QUANTIZED, flops=2, keeps=Keeps.NOTHING, trainable=(0,))
declare("tflite.Dequantize tflite.Quantize", QUANTIZED, keeps=Keeps.NOTHING)
declare("ms.QLinearAdd ms.QLinearLeakyRelu ms.QLinearMul ms.QLinearWhere", QUANTIZED, rescales=True)
declare("ms.QLinearSigmoid", QUANTIZED)
declare("ms.QLinearSoftmax", OTHER, quantized=True, rescales=True)
declare("DynamicQuantizeLinear ms.QLinearConcat", QUANTIZED, kind=Kind.OTHER)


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
    """Each row of the input is multiplied by each matrix of weights once."""
    rows = node.input().size // max(math.prod(weights.shape[-1:]), 1)
    return rows * sum(operand.size for operand in node.inputs[1:] if operand and len(operand.shape) > 1)


PRODUCT = Traits(Kind.PRODUCT, costly=True, keeps=Keeps.OTHER_INPUTS, trainable=(1, 2))
CONVOLUTION = replace(PRODUCT, axes=Axes.IMAGE, multiply_adds=_convolution)
MATMUL = replace(PRODUCT, multiply_adds=_matmul, trainable=(0, 1))
declare("Conv ms.FusedConv", CONVOLUTION)
declare("ConvTranspose tflite.TransposeConv", CONVOLUTION, multiply_adds=_transposed_convolution)
declare("ConvInteger", CONVOLUTION, quantized=True, rescales=True, trainable=())
declare("QLinearConv ms.QLinearConv", CONVOLUTION, quantized=True, rescales=True, weights=3, trainable=(3,))
declare("MatMul ms.FusedMatMul tflite.BatchMatMul", MATMUL)
QUANTIZED_MATMUL = replace(MATMUL, quantized=True, rescales=True, trainable=())
declare("MatMulInteger ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat", QUANTIZED_MATMUL)
declare("ms.MatMulNBits", QUANTIZED_MATMUL, rescales=False)
declare("QLinearMatMul", QUANTIZED_MATMUL, weights=3, trainable=(3,))
declare("Gemm ms.FusedGemm", PRODUCT, multiply_adds=_gemm)
declare("ms.QGemm", PRODUCT, multiply_adds=_gemm, quantized=True, rescales=True, weights=3, trainable=())
declare("tflite.FullyConnected", PRODUCT, multiply_adds=_dense_layer)

RECURRENT = Traits(Kind.RECURRENT, multiply_adds=_dense_layer, costly=True)
declare("GRU LSTM RNN", RECURRENT, trainable=(1, 2, 3))
declare("tflite.RNN tflite.SequenceRNN", RECURRENT)
declare("tflite.BidirectionalLSTM tflite.LSTM tflite.SequenceLSTM", RECURRENT, weights=2)

POOL = Traits(Kind.POOL, Axes.IMAGE, costly=True)
declare("AveragePool GlobalAveragePool", POOL, keeps=Keeps.NOTHING)
declare("GlobalLpPool GlobalMaxPool LpPool tflite.L2Pool", POOL)
declare("MaxPool", POOL, ignores_scale=True)
declare("ms.QLinearAveragePool ms.QLinearGlobalAveragePool", POOL, quantized=True, rescales=True)

REDUCTION = Traits(Kind.REDUCTION, Axes.KEPT)
declare("ReduceMean ReduceSum", REDUCTION, keeps=Keeps.NOTHING)
declare("ReduceMax ReduceMin", REDUCTION, ignores_scale=True)
declare("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare", REDUCTION)
declare("LogSoftmax Softmax tflite.Softmax", REDUCTION, kind=Kind.SOFTMAX, flops=14, keeps=Keeps.OUTPUT)

MOVEMENT = Traits(Kind.COPY, flops=0, ignores_scale=True, keeps=Keeps.NOTHING)
SELECTION = replace(MOVEMENT, kind=Kind.SELECTION, weights=0)
declare("Flatten Reshape Squeeze Unsqueeze", MOVEMENT, kind=Kind.RESHAPE)
declare("Transpose tflite.Transpose", MOVEMENT, kind=Kind.SHUFFLE)
declare("DepthToSpace SpaceToDepth", MOVEMENT, kind=Kind.SHUFFLE, axes=Axes.IMAGE)
declare("Slice", SELECTION, axes=Axes.KEPT)
declare("tflite.Slice tflite.StridedSlice", SELECTION)
declare("Gather", SELECTION, keeps=Keeps.OTHER_INPUTS, trainable=(0,))
declare("GatherElements GatherND tflite.BatchGather", SELECTION, keeps=Keeps.OTHER_INPUTS)
declare("tflite.EmbeddingLookup", SELECTION, weights=1, ignores_scale=False, keeps=Keeps.OTHER_INPUTS)
declare("ms.GatherBlockQuantized", SELECTION, flops=2, quantized=True, ignores_scale=False)
declare("Dropout Identity Pad Split", MOVEMENT, axes=Axes.KEPT)
declare(f"Expand Tile {PERMUTE} tflite.Pad tflite.Split tflite.Unpack", MOVEMENT)
declare("tflite.BatchToSpace tflite.Reverse tflite.ReverseSequence tflite.SpaceToBatch", MOVEMENT)
declare("Concat", MOVEMENT, axes=Axes.KEPT, ignores_scale=False)  # the parts may have different scales
declare("tflite.Pack", MOVEMENT, ignores_scale=False)
declare("Shape Size tflite.Shape", SELECTION, kind=Kind.SHAPE)
declare("Resize", OTHER, kind=Kind.RESIZE, axes=Axes.KEPT, flops=6, costly=True, keeps=Keeps.NOTHING)
declare("tflite.ResizeNearest", OTHER, kind=Kind.RESIZE, costly=True, ignores_scale=True, keeps=Keeps.NOTHING)

declare("GroupNormalization InstanceNormalization", OTHER, axes=Axes.IMAGE, flops=8, trainable=(1, 2))
declare("LayerNormalization", OTHER, flops=8, trainable=(1, 2))
declare("RMSNormalization", OTHER, flops=5, trainable=(1, 2))
declare("ms.SkipLayerNormalization", OTHER, flops=9)
declare("ms.SkipSimplifiedLayerNormalization", OTHER, flops=6)
declare("LpNormalization", OTHER, axes=Axes.KEPT)
declare("LRN", OTHER, axes=Axes.IMAGE, flops=20)
declare("DeformConv", OTHER, axes=Axes.IMAGE, costly=True)
declare(f"{BIND_SIZE} ConstantOfShape", OTHER, flops=0)
declare(
    "DFT Det Einsum MaxRoiPool STFT ms.CDist ms.DynamicQuantizeLSTM tflite.DetectionPostProcess", OTHER, costly=True
)
ATTENTION = Traits(multiply_adds=attention.multiply_adds, weights=0, costly=True)
declare("Attention ms.GroupQueryAttention ms.MultiHeadAttention", ATTENTION)
declare("ms.Attention ms.QAttention", ATTENTION, multiply_adds=attention.projected_multiply_adds, weights=1)
declare("RotaryEmbedding ms.RotaryEmbedding", OTHER, flops=3)
declare("TensorScatter", OTHER, flops=0)
declare("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", OTHER, random=True)
declare("tflite.RandomCategorical tflite.RandomNormal tflite.RandomUniform", OTHER, random=True)
declare("ArgMax ArgMin tflite.ArgMax tflite.ArgMin tflite.OneHot tflite.Rank tflite.TopK", OTHER, ignores_scale=True)
declare("tflite.Bitcast tflite.DynamicUpdateSlice tflite.ScatterNd tflite.SelectRows", OTHER, ignores_scale=True)
declare("tflite.AssignVariable tflite.ReadVariable", OTHER, ignores_scale=True)

# These keep their weights in attributes, so their work is counted from the features, their only input.
CLASSIC_MODEL = Traits(multiply_adds=ml.multiply_adds, weights=0, costly=True)
declare("ml.LinearClassifier ml.LinearRegressor ml.SVMClassifier ml.SVMRegressor", CLASSIC_MODEL)
declare("ml.TreeEnsemble ml.TreeEnsembleClassifier ml.TreeEnsembleRegressor", CLASSIC_MODEL)
declare("ml.Binarizer ml.Imputer", ELEMENTWISE)
declare("ml.Scaler", ELEMENTWISE, flops=2, keeps=Keeps.NOTHING)
declare("ml.Normalizer", OTHER, flops=3)
declare("ml.ArrayFeatureExtractor", SELECTION, keeps=Keeps.OTHER_INPUTS)
