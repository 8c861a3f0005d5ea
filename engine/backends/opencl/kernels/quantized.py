"""Elementwise work, pooling and reductions on 8-bit tensors, in the arithmetic of LiteRT's reference kernels."""

from dataclasses import replace
from functools import partial

import numpy as np

from engine.backends.fixed_point import (
    add_parameters,
    mean_parameters,
    mul_parameters,
    multiplier_and_shift,
    scale_of,
    zero_of,
)
from engine.backends.opencl.codegen.index import Index, Lanes
from engine.backends.opencl.codegen.language import c_type, convert, literal, vector
from engine.backends.opencl.codegen.writer import WORKSPACE
from engine.backends.opencl.kernels import rows
from engine.backends.opencl.kernels.registry import BYTES, FLOAT, Form, known_values, one_of, operator
from engine.backends.opencl.kernels.rescaling import centred, rescale_by, saturated
from engine.backends.opencl.kernels.rows import Row
from engine.backends.opencl.kernels.stencil import POOL_ATTRIBUTES, Stencil, check_pool, folded, window_size
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import plane_of
from engine.ir import Array, Layout, Node, OperandIndex

# Functions of one 8-bit element, which a table of 256 entries holds whole.
TABULATED = (
    *("Relu", "Clip", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "HardSwish", "Gelu"),
    *("Abs", "Neg", "Exp", "Log", "Sqrt"),
)

quantized = partial(operator, quantized=True, dtypes=BYTES)


def one_scale_each(node: Node, inputs: int = 1) -> str | None:
    """A check that the output and the first inputs are 8-bit tensors, each with a single scale."""
    for operand in (*node.inputs[:inputs], node.output()):
        assert operand
        if operand.dtype.name not in BYTES or not operand.quantization:
            return f"dtype {operand.dtype.name}" + ("" if operand.quantization else " without a scale")
        if len(operand.quantization.scale) > 1:
            return "a scale for each channel"
    return None


def _check_binary(node: Node) -> str | None:
    return one_scale_each(node, inputs=2) or one_of(node, "rounding", "double")


@quantized("Add", "Sub", form=Form.ELEMENTWISE, attributes=("rounding",), check=_check_binary)
def add(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width, parameters = values.writer, len(lanes), add_parameters(node)
    a, b = (
        rescale_by(writer, f"{_centred_input(values, node, position, lanes)} << {parameters.left_shift}", factor, width)
        for position, factor in enumerate((parameters.a, parameters.b))
    )
    total = rescale_by(writer, f"{a} {'+' if node.type == 'Add' else '-'} {b}", parameters.out, width)
    return saturated(writer, node, total, width)


@quantized("Mul", form=Form.ELEMENTWISE, attributes=("rounding",), check=_check_binary)
def multiply(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width = values.writer, len(lanes)
    product = " * ".join(_centred_input(values, node, position, lanes) for position in (0, 1))
    return saturated(writer, node, rescale_by(writer, product, mul_parameters(node), width), width)


def _centred_input(values: Values, node: Node, position: int, lanes: Lanes) -> str:
    return centred(node.input(position), values.broadcast(node.input(position), lanes), len(lanes))


def _check_tabulated(node: Node) -> str | None:
    from engine.backends.numpy import dispatch

    if any(operand.quantization and len(operand.quantization.scale) > 1 for operand in node.operands):
        return "a scale for each channel"
    refused = dispatch.refusal(node)
    return refused.reason if refused else known_values(node, 1, 2)


@quantized(*TABULATED, form=Form.ELEMENTWISE, attributes=("alpha", "approximate"), check=_check_tabulated)
def look_up(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width, type = values.writer, len(lanes), c_type(node.output().dtype)
    keys = writer.let(vector("uchar", width), "keys", f"as_{vector('uchar', width)}({values.at(node.input(), lanes)})")
    positions = [Index.of(keys if width == 1 else f"{keys}.s{lane:x}", 0, 255) for lane in range(width)]
    table = writer.table("function", type, _all_results, node)
    return f"({vector(type, width)})({', '.join(f'{table}[{position}]' for position in positions)})"


def _all_results(node: Node) -> Array:
    """The operation's result for each of the 256 bytes, by the host's kernel."""
    from engine.backends.numpy import evaluate

    source, result = (replace(operand, shape=(256,), layout=Layout.PLAIN) for operand in (node.input(), node.output()))
    arrays = [np.arange(256, dtype=np.uint8).view(source.dtype), *(other and other.data for other in node.inputs[1:])]
    return evaluate(Node(node.operation, (source, *node.inputs[1:]), (result,)), arrays)[0]


def _check_quantize(node: Node) -> str | None:
    return one_scale_each(node, inputs=int(node.input().dtype.kind != "f"))


@quantized("tflite.Quantize", form=Form.ELEMENTWISE, dtypes=BYTES | FLOAT, check=_check_quantize)
def quantize(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width = values.writer, len(lanes)
    if node.input().dtype.kind == "f":
        return from_real(values, node, values.at(node.input(), lanes), width)
    multiplier, shift = map(int, multiplier_and_shift(scale_of(node.input()) / scale_of(node.output())))
    steps = rescale_by(writer, _centred_input(values, node, 0, lanes), (multiplier, shift), width)
    return saturated(writer, node, steps, width)


def _check_dequantize(node: Node) -> str | None:
    scales = node.input().quantization
    if node.output().dtype != np.float32:
        return f"dtype {node.output().dtype.name}"
    return None if scales and len(scales.scale) == 1 else "a scale for each channel"


@quantized("tflite.Dequantize", form=Form.ELEMENTWISE, check=_check_dequantize)
def to_real(values: Values, node: Node, lanes: Lanes) -> str:
    steps = convert(centred(node.input(), values.at(node.input(), lanes), len(lanes)), "float", len(lanes))
    return f"{steps} * {literal(scale_of(node.input()))}"


def from_real(values: Values, node: Node, real: str, width: int) -> str:
    steps = f"round(clamp({real} / {literal(scale_of(node.output()))}, -1e6f, 1e6f))"
    return saturated(values.writer, node, convert(steps, "int", width), width)


def in_floats(values: Values, node: Node) -> Node:
    """The operation's twin on real numbers, whose input is the node's own, dequantised."""
    source, result = (
        replace(operand, index=OperandIndex(WORKSPACE - 1 - operand.index), dtype=np.dtype("f"), quantization=None)
        for operand in (node.input(), node.output())
    )
    values.define_operand(source, partial(to_real, values, node))
    return Node(node.operation, (source, *node.inputs[1:]), (result,))


@quantized("Softmax", form=Form.ROW, attributes=("axis",), check=one_scale_each)
def softmax(values: Values, node: Node, row: Row) -> None:
    twin = in_floats(values, node)
    rows.softmax(values, twin, row)
    values.define(node, lambda lanes: from_real(values, node, values.at(twin.output(), lanes), len(lanes)))


def _check_mean(node: Node) -> str | None:
    return one_scale_each(node) or known_values(node, 1)


@quantized("ReduceMean", form=Form.ROW, attributes=("keepdims", "noop_with_empty_axes"), check=_check_mean)
def mean(values: Values, node: Node, row: Row) -> str:
    writer, width, source = values.writer, len(row.starts), node.input()
    total = row.fold("total", rows.SUM, lambda lanes: centred(source, values.at(source, lanes), len(lanes)), "int")
    result = saturated(writer, node, rescale_by(writer, total, mean_parameters(node, row.length), width), width)
    values.define(node, lambda lanes: f"({vector(c_type(node.output().dtype), len(lanes))})({result})")
    return result


def _check_pool(node: Node) -> str | None:
    return one_scale_each(node) or check_pool(node)


@quantized("MaxPool", "AveragePool", form=Form.SWEEP, attributes=POOL_ATTRIBUTES, check=_check_pool)
def pool(values: Values, node: Node) -> None:
    """Both work on the stored values as they are: input and output have the same scale."""
    writer = values.writer
    width = writer.target.width(plane_of(node).channels_out)

    def element(stored: str) -> str:
        return writer.let(vector("int", width), "x", convert(stored, "int", width))

    if node.type == "MaxPool":
        stencil = Stencil("int", "-256", lambda total, x, *_: f"greatest({x}, {total})", element)
    else:
        stencil = Stencil("int", "0", lambda total, x, *_: f"{total} + {x}", element)
    with folded(values, node, stencil) as result:
        total = result.total
        if node.type == "AveragePool":
            count = writer.let("int", "count", window_size(values, node, result))
            total = f"({total} > 0 ? {total} + {count} / 2 : {total} - {count} / 2) / {count}"
        values.finish(node, result.lanes, saturated(writer, node, f"{total} - ({zero_of(node.output())})", width))
