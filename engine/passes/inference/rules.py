"""Our own shape rules: for ONNX Runtime's operators, which have no schema here, and where a schema says too little."""

from typing import Any

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Node, Shape
from engine.passes.inference.facts import Fact, shape_rule

MICROSOFT = "com.microsoft."


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        known = set(extents) - {1, UNKNOWN}
        if len(known) > 1:
            raise ValueError("their shapes cannot be broadcast together")
        result.append(known.pop() if known else min(extents))
    return tuple(result)


@shape_rule("Shape")
def _shape(node: Node, inputs: Any) -> list[Fact]:
    extents = inputs[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return [Fact((len(extents),), np.dtype(np.int64), None if UNKNOWN in extents else np.array(extents, np.int64))]


@shape_rule("Size")
def _size(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((), np.dtype(np.int64), np.array(inputs[0].size, np.int64) if inputs[0].static else None)]


@shape_rule(
    "GroupNormalization",
    "MeanVarianceNormalization",
    *(MICROSOFT + name for name in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")),
    *(MICROSOFT + name for name in ("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax")),
)
def _like_the_first(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, inputs[0].dtype)]


@shape_rule(MICROSOFT + "QuantizeLinear")
def _quantize(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, inputs[2].dtype if len(inputs) > 2 else np.dtype(np.uint8))]


@shape_rule(MICROSOFT + "DequantizeLinear")
def _dequantize(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, inputs[1].dtype)]


@shape_rule(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul")
def _quantized_binary(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(broadcast(inputs[0].shape, inputs[3].shape), inputs[0].dtype)]


@shape_rule(MICROSOFT + "QLinearGlobalAveragePool")
def _quantized_global_pool(node: Node, inputs: Any) -> list[Fact]:
    shape = inputs[0].shape
    ones = (1,) * (len(shape) - 2)
    pooled = (shape[0], *ones, shape[-1]) if node.attributes.get("channels_last") else (*shape[:2], *ones)
    return [Fact(pooled, inputs[0].dtype)]


@shape_rule(MICROSOFT + "QLinearConcat")
def _quantized_concat(node: Node, inputs: Any) -> list[Fact]:
    parts, axis = inputs[2::3], node.attributes["axis"]
    extents = [part.shape[axis] for part in parts]
    shape = list(parts[0].shape)
    shape[axis] = UNKNOWN if UNKNOWN in extents else sum(extents)
    return [Fact(tuple(shape), parts[0].dtype)]


@shape_rule(MICROSOFT + "QGemm")
def _quantized_gemm(node: Node, inputs: Any) -> list[Fact]:
    rows = inputs[0].shape[1 if node.attributes.get("transA") else 0]
    columns = inputs[3].shape[0 if node.attributes.get("transB") else 1]
    return [Fact((rows, columns), inputs[8].dtype if len(inputs) > 8 else np.dtype(np.float32))]


@shape_rule(MICROSOFT + "DynamicQuantizeMatMul", MICROSOFT + "MatMulIntegerToFloat")
def _matmul_to_float(node: Node, inputs: Any) -> list[Fact]:
    left, right = inputs[0].shape, inputs[1].shape
    shape = (*broadcast(left[:-2], right[:-2]), *left[-2:-1], right[-1]) if len(right) > 1 else UNRANKED
    return [Fact(shape, inputs[2].dtype)]


@shape_rule(MICROSOFT + "MatMulNBits")
def _matmul_n_bits(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((*inputs[0].shape[:-1], node.attributes["N"]), inputs[0].dtype)]
