"""The real numbers that a model's integer tensors stand for.

A TFLite tensor carries its own scale. In ONNX the scale is an input of the operations that read the tensor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from engine.backends.fixed_point import round_away
from engine.backends.numpy.quantized.conversion import dequantized, parameters
from engine.inputs.checking import is_floating
from engine.ir import Array, Graph, Node, Operand, OperandIndex, Quantization
from engine.ops import Axes, Kind, traits_of

# The products of dynamic quantisation, with the positions of their weights' scale and zero point among the inputs.
WEIGHT_PARAMETERS = {
    "ConvInteger": (None, 3),
    "MatMulInteger": (None, 3),
    "com.microsoft.DynamicQuantizeMatMul": (2, 3),
    "com.microsoft.MatMulIntegerToFloat": (3, 5),
}


@dataclass(frozen=True)
class Encoding:
    quantization: Quantization
    dtype: np.dtype[Any]

    @property
    def per_channel(self) -> bool:
        return len(set(self.quantization.scale)) > 1

    @property
    def step(self) -> float:
        return max(self.quantization.scale)

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest real number that it can hold."""
        limits = ml_dtypes.iinfo(self.dtype)
        pairs = zip(self.quantization.scale, self.quantization.zero_point, strict=True)
        ends = [scale * (int(end) - zero) for scale, zero in pairs for end in (limits.min, limits.max)]
        return min(ends), max(ends)

    def real(self, stored: Array) -> Array:
        return dequantized(stored if stored.dtype.kind in "iu" else stored.astype(np.int8), self.quantization)

    def stored(self, real: Array) -> Array:
        scale, zero_point = parameters(self.quantization, real.ndim)
        limits = ml_dtypes.iinfo(self.dtype)
        steps = round_away(np.nan_to_num(real / scale).clip(-(2.0**32), 2.0**32)) + zero_point
        return np.asarray(steps.astype(np.float64).clip(int(limits.min), int(limits.max))).astype(self.dtype)

    def rounded(self, real: Array) -> Array:
        """The nearest numbers that it can hold."""
        scale, zero_point = parameters(self.quantization, real.ndim)
        limits = ml_dtypes.iinfo(self.dtype)
        steps = np.rint(real / scale).clip(int(limits.min) - zero_point, int(limits.max) - zero_point)
        return np.asarray(steps * scale, real.dtype)

    def narrowed(self, low: float, high: float) -> "Encoding":
        """The encoding that a calibration would choose for values in this range, if that is finer."""
        limits, low, high = ml_dtypes.iinfo(self.dtype), min(low, 0), max(high, 0)
        symmetric = limits.min < 0 and self.quantization.zero_point == (0,)
        scale = max(-low, high) / int(limits.max) if symmetric else (high - low) / (int(limits.max) - int(limits.min))
        if self.per_channel or not 0 < scale < self.step:
            return self
        return Encoding(Quantization((scale,), (0 if symmetric else int(limits.min) - round(low / scale),)), self.dtype)


def encodings_of(model: Graph) -> dict[OperandIndex, Encoding]:
    encodings = {
        index: Encoding(operand.quantization, operand.dtype)
        for index, operand in model.operands.items()
        if operand.quantization and _is_integer(operand)
    }
    for node in reversed(list(model.nodes())):
        traits = traits_of(node.type)
        if node.type in WEIGHT_PARAMETERS:
            encodings |= _of_weights(model, node)
        elif traits.quantized:
            for operand, quantization in _declared(node):
                encodings.setdefault(operand.index, Encoding(quantization, operand.dtype))
        elif traits.ignores_scale or traits.moves_data:  # its inputs have the scale with which its output is read
            known = next((encodings[index] for index in node.operation.writes if index in encodings), None)
            for operand in filter(None, node.inputs):
                if known and operand.dtype == known.dtype and len(known.quantization.scale) == 1:
                    encodings.setdefault(operand.index, known)
    return encodings


def _of_weights(model: Graph, node: Node) -> dict[OperandIndex, Encoding]:
    scale_at, zero_point_at = WEIGHT_PARAMETERS[node.type]
    scale = _scale_applied_later(model, node) if scale_at is None else node.optional_input(scale_at)
    weights = node.input(1)
    quantization = scale and _quantization(node, weights, scale, node.optional_input(zero_point_at))
    return {weights.index: Encoding(quantization, weights.dtype)} if quantization else {}


def _scale_applied_later(model: Graph, product: Node) -> Operand | None:
    """The sums are cast to floats and multiplied by the input's scale times the weights', which is the constant one."""
    for cast in map(model.node, model.uses[product.output().index]):
        for scaling in map(model.node, model.uses[cast.output().index] if cast.type == "Cast" else ()):
            for maker in (model.node(model.defs[index]) for index in scaling.operation.reads if index in model.defs):
                if scaling.type == maker.type == "Mul":
                    return next((operand for operand in maker.operands if operand.constant), None)
    return None


def _declared(node: Node) -> Iterator[tuple[Operand, Quantization]]:
    """ONNX lists each integer input before its scale and zero point, and those of the output after them all."""
    scales = [n for n, operand in enumerate(node.inputs) if n and operand and is_floating(operand.dtype)]
    for position in scales:
        owner = node.inputs[position - 1]
        is_zero_point = position - 2 in scales
        if owner is None or is_zero_point or not _is_integer(owner):
            owner = node.outputs[0]
        stated = node.input(position), node.optional_input(position + 1)
        if owner and _is_integer(owner) and (quantization := _quantization(node, owner, *stated)):
            yield owner, quantization


def _quantization(node: Node, owner: Operand, scales: Operand, zero_point: Operand | None) -> Quantization | None:
    scale = scales.data
    if scale is None or scale.ndim > 1 or (zero_point and zero_point.data is None):
        return None
    zeros = np.zeros(1) if zero_point is None or zero_point.data is None else zero_point.data.ravel()
    traits, rank = traits_of(node.type), max(len(owner.shape), 1)
    axis = node.attributes.get("axis", 1)
    if traits.kind is Kind.PRODUCT:
        axis = 0 if traits.axes is Axes.IMAGE or node.attributes.get("transB") else -1
    axis = axis % rank if scale.size > 1 else 0
    if zeros.size not in (1, scale.size) or (scale.size != 1 and owner.shape[axis : axis + 1] != scale.shape):
        return None
    zeros = np.broadcast_to(zeros.astype(np.int64), scale.size)
    return Quantization(tuple(scale.astype(np.float64).ravel().tolist()), tuple(zeros.tolist()), axis)


def _is_integer(operand: Operand) -> bool:
    return "int" in operand.dtype.name
