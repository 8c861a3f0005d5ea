"""ONNX's QLinear operators. Each is a float operator on integer tensors, whose scales and zero points are inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.ir import Node, Operand
from engine.ops.table import traits_of

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")


class Scaled(NamedTuple):
    """real = scale * (tensor - zero_point)."""

    tensor: Operand
    scale: Operand
    zero_point: Operand | None


@dataclass(frozen=True)
class QLinearForm:
    """The float operator's type, and the positions of the inputs. A zero point always follows its scale."""

    type: str
    tensors: slice  # each is followed by its scale
    result: int  # of the output's scale
    other: int | None = None  # of a product's int32 bias, or of Where's condition

    def sources(self, node: Node) -> list[Scaled]:
        positions = range(len(node.inputs))[self.tensors]
        return [Scaled(node.input(at), node.input(at + 1), node.optional_input(at + 2)) for at in positions]

    def output(self, node: Node) -> Scaled | None:
        """None for a QGemm that gives floats."""
        scale = node.optional_input(self.result)
        return Scaled(node.output(), scale, node.optional_input(self.result + 1)) if scale else None

    def other_input(self, node: Node) -> Operand | None:
        return None if self.other is None else node.optional_input(self.other)

    def inputs(self, sources: Sequence[Scaled], output: Scaled | None, other: Operand | None) -> list[Operand | None]:
        """The inverse of the three methods above."""
        placed = dict(enumerate((operand for source in sources for operand in source), self.tensors.start))
        if output:
            placed |= {self.result: output.scale, self.result + 1: output.zero_point}
        if other and self.other is not None:
            placed[self.other] = other
        return [placed.get(position) for position in range(max(placed) + 1)]


_ONE, _TWO = slice(0, 1), slice(0, 4, 3)
QLINEAR = {
    "com.microsoft.QLinearConv": QLinearForm("Conv", _TWO, result=6, other=8),
    "QLinearConv": QLinearForm("Conv", _TWO, result=6, other=8),
    "QLinearMatMul": QLinearForm("MatMul", _TWO, result=6),
    "com.microsoft.QGemm": QLinearForm("Gemm", _TWO, result=7, other=6),
    "com.microsoft.QLinearConcat": QLinearForm("Concat", slice(2, None, 3), result=0),
    "com.microsoft.QLinearWhere": QLinearForm("Where", slice(1, 5, 3), result=7, other=0),
    **{f"com.microsoft.QLinear{type}": QLinearForm(type, _TWO, result=6) for type in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{type}": QLinearForm(type, _ONE, result=3)
        for type in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def rounds(node: Node) -> bool:
    """Whether it is an ONNX operator that rounds its results to steps. Wider integers are exact sums."""
    result = node.outputs[0] if node.outputs else None
    is_stepped = result is not None and result.dtype.itemsize <= 2 and result.dtype.kind != "f"
    return is_stepped and traits_of(node.type).quantized
