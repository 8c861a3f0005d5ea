"""ONNX's quantised operators and TFLite's hybrid ones, as integer sums or float operators between conversions."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from engine.backends.opencl.kernels.convolution import CONV_ATTRIBUTES
from engine.backends.opencl.kernels.matmul import FULLY_CONNECTED
from engine.backends.opencl.kernels.parts import Parts
from engine.backends.opencl.kernels.registry import ANY, BYTES, FLOAT, Form, one_of, operator
from engine.backends.opencl.kernels.stencil import POOL_ATTRIBUTES
from engine.ir import Node, Operand
from engine.ops import Axes, Kind, traits_of
from engine.ops.qlinear import QLINEAR, Scaled

PRODUCTS = [type for type, form in QLINEAR.items() if traits_of(form.type).kind is Kind.PRODUCT]
GEOMETRY = (*CONV_ATTRIBUTES, "transA", "transB")

in_parts = partial(operator, form=Form.PARTS, bounded=True)  # unless a part is not


def _check_softmax(node: Node) -> str | None:
    """Before opset 13, Softmax took all the axes from `axis` on as one."""
    last = node.attributes.get("axis", -1) in (-1, len(node.input().shape) - 1)
    return None if last or node.attributes.get("opset", 13) >= 13 else "the meaning that Softmax has before opset 13"


@in_parts(
    *QLINEAR.keys() - PRODUCTS,
    attributes=(*POOL_ATTRIBUTES, "alpha", "axis", "opset"),
    dtypes=ANY,
    checks=[_check_softmax],
)
def through_floats(parts: Parts, node: Node) -> None:
    form = QLINEAR[node.type]
    reals = [parts.then("DequantizeLinear", *source, dtype=np.float32) for source in form.sources(node)]
    condition = form.other_input(node)
    attributes = {name: value for name, value in node.attributes.items() if name != "opset"}
    if not attributes.get("channels_last"):
        attributes.pop("channels_last", None)
    result = parts.tensor(node.output(), np.float32)
    parts.add(form.type, [condition, *reals] if condition else [*reals], result, **attributes)
    parts.add("QuantizeLinear", [result, node.input(form.result), node.optional_input(form.result + 1)], node.output())


def _check_scales(node: Node) -> str | None:
    form = QLINEAR[node.type]
    source, output = form.sources(node)[0], form.output(node)
    varying = (output and output.scale.size > 1) or (form.type == "Conv" and source.scale.size > 1)
    return "a scale for each channel of an activation" if varying else None


@in_parts(*PRODUCTS, attributes=(*GEOMETRY, "alpha"), dtypes=BYTES, checks=[_check_scales])
def product(parts: Parts, node: Node) -> None:
    form = QLINEAR[node.type]
    (source, weights), output = form.sources(node), form.output(node)
    sums = _sums(parts, node, source, weights, parts.tensor(node.output(), np.int32))
    if bias := form.other_input(node):
        sums = parts.then("Add", sums, _per_channel(parts, node, bias))
    factors = parts.combined("Mul", _per_row(parts, source.scale), _per_channel(parts, node, weights.scale))
    if "alpha" in node.attributes:
        factors = parts.combined("Mul", factors, parts.constant(np.array(node.attributes["alpha"], np.float32)))
    if output:
        factors = parts.combined("Div", factors, output.scale)
    scaled = parts.then("Mul", parts.then("Cast", sums, dtype=np.float32), factors)
    if output:
        one = parts.constant(np.ones((), np.float32))
        parts.add("QuantizeLinear", [scaled, one, output.zero_point], node.output())
    else:
        parts.finish(scaled)


@in_parts("com.microsoft.MatMulIntegerToFloat", dtypes=BYTES)
def matmul_integer_to_float(parts: Parts, node: Node) -> None:
    source, weights = (Scaled(node.input(at), node.input(at + 2), node.optional_input(at + 4)) for at in (0, 1))
    parts.finish(_real_product(parts, node, source, weights, node.optional_input(6), node.output()))


@in_parts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(parts: Parts, node: Node) -> None:
    x = node.input()
    source = Scaled(parts.tensor(x, np.uint8), parts.tensor(x, np.float32, ()), parts.tensor(x, np.uint8, ()))
    parts.add("DynamicQuantizeLinear", [x], *filter(None, source))
    weights = Scaled(node.input(1), node.input(2), node.optional_input(3))
    parts.finish(_real_product(parts, node, source, weights, node.optional_input(4), node.output()))


def _check_hybrid(node: Node) -> str | None:
    weights = node.input(1)
    if not (weights.constant and weights.quantization and weights.dtype.name in BYTES):
        return f"weights of {weights.type_text} with a float input"
    if len(weights.quantization.scale) not in (1, weights.shape[0]) or len(set(weights.quantization.zero_point)) > 1:
        return "scales along another axis than the output channels"
    return None if node.type != "Gemm" or node.attributes.get("transB") else "transB=0"


@in_parts(
    "Conv",
    "Gemm",
    FULLY_CONNECTED,
    attributes=(*CONV_ATTRIBUTES, "transB", "keep_dims", "rounding", "quantize_input"),
    dtypes=FLOAT,
    checks=[one_of("quantize_input", "symmetric", "asymmetric"), _check_hybrid],
    hybrid=True,
)
def hybrid_product(parts: Parts, node: Node) -> None:
    """A convolution finds one scale for each image, and a matrix product one for each row."""
    x, filters, result, how = node.input(), node.input(1), node.output(), node.attributes["quantize_input"]
    assert filters.quantization
    stored, rows = parts.tensor(x, np.int8), (x.shape[0], *(1,) * (len(x.shape) - 1))
    if node.type != "Conv":
        count, depth = x.size // filters.shape[-1], math.prod(filters.shape[1:])
        stored, rows = parts.tensor(x, np.int8, (count, depth)), (count, 1)
        result = parts.tensor(result, np.float32, (count, filters.shape[0]))
    source = Scaled(stored, parts.tensor(x, np.float32, rows), parts.tensor(x, np.int8, rows))
    parts.add("DynamicQuantizeLinear", [x], *filter(None, source), rounding=how)
    weights = Scaled(
        filters.packed.setdefault("without its scale", replace(filters, quantization=None)),  # all plans share one
        parts.constant(np.array(filters.quantization.scale, np.float32)),
        parts.constant(np.array(filters.quantization.zero_point[0], filters.dtype)),
    )
    real = _real_product(parts, node, source, weights, node.optional_input(2), result)
    parts.finish(parts.reshaped(real, node.output().shape))


def _real_product(
    parts: Parts, node: Node, source: Scaled, weights: Scaled, bias: Operand | None, like: Operand
) -> Operand:
    sums = _sums(parts, node, source, weights, parts.tensor(like, np.int32))
    factors = parts.combined("Mul", _per_row(parts, source.scale), _per_channel(parts, node, weights.scale))
    real = parts.then("Mul", parts.then("Cast", sums, dtype=np.float32), factors)
    return parts.then("Add", real, _per_channel(parts, node, bias)) if bias and bias.size else real


def _sums(parts: Parts, node: Node, source: Scaled, weights: Scaled, result: Operand) -> Operand:
    type = "ConvInteger" if traits_of(node.type).axes is Axes.IMAGE else "MatMulInteger"
    attributes = {name: value for name, value in node.attributes.items() if name in GEOMETRY}
    if node.type == FULLY_CONNECTED:
        attributes["transB"] = 1
    inputs = [source.tensor, weights.tensor, source.zero_point, weights.zero_point]
    return parts.add(type, inputs, result, **attributes)


def _per_row(parts: Parts, scale: Operand) -> Operand:
    return parts.reshaped(scale, (scale.size, 1)) if len(scale.shape) == 1 and scale.size > 1 else scale


def _per_channel(parts: Parts, node: Node, values: Operand) -> Operand:
    """One value for each output channel, shaped to broadcast."""
    if values.size == 1 or traits_of(node.type).axes is not Axes.IMAGE or node.attributes.get("channels_last"):
        return values
    return parts.reshaped(values, (values.size, *(1,) * (len(node.output().shape) - 2)))
