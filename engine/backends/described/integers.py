"""ONNX's integer operators as a chip's manual lists them: QLinearConv is a Conv on 8-bit tensors."""

from dataclasses import replace

from engine.ir import Node, Operand, Quantization
from engine.ops.qlinear import QLINEAR, Scaled

# What a QDQ pattern becomes if its result, or its input too, is a float. The weights are the second input.
WITH_FLOATS = ("ConvInteger", "com.microsoft.MatMulIntegerToFloat", "com.microsoft.MatMulNBits")


def as_float_operator(node: Node) -> Node:
    """The node with that operator's type and inputs. Any other node stays as it is."""
    written = [origin.type for origin in node.operation.origins[:1]]
    if node.type in WITH_FLOATS and written in (["Conv"], ["Gemm"], ["MatMul"]):
        return _retyped(node, written[0], [node.input(), node.input(1)])
    form = QLINEAR.get(node.type)
    if form is None:
        return node
    inputs = [_with_scales(source) for source in form.sources(node)]
    if other := form.other_input(node):
        inputs.insert(0 if form.type == "Where" else len(inputs), other)
    return _retyped(node, form.type, inputs)


def _with_scales(source: Scaled) -> Operand:
    if source.scale.data is None or source.scale.size == 1:
        return source.tensor
    scales = tuple(source.scale.data.ravel().tolist())
    return replace(source.tensor, quantization=Quantization(scales, (0,) * len(scales)))


def _retyped(node: Node, type: str, inputs: list[Operand]) -> Node:
    operation = replace(node.operation, type=type, inputs=tuple(operand.index for operand in inputs))
    return Node(operation, tuple(inputs), node.outputs)
