"""Elementwise work, pooling and reductions on quantised tensors, in the arithmetic of LiteRT's reference kernels."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from engine.backends.fixed_point import add_parameters, factor_of, mean_parameters, mul_parameters, scale_of, zero_of
from engine.backends.numpy import dispatch, evaluate
from engine.backends.opencl.codegen.index import Index, Lanes
from engine.backends.opencl.codegen.language import c_type, convert, literal, vector
from engine.backends.opencl.codegen.writer import SCRATCH
from engine.backends.opencl.kernels import rows
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.registry import BYTES, FLOAT, Form, first_reason, known_values, one_of, operator
from engine.backends.opencl.kernels.rescaling import centred, rescale_by, saturated
from engine.backends.opencl.kernels.rows import TensorRow
from engine.backends.opencl.kernels.stencil import MAXIMUM, POOL_ATTRIBUTES, POOL_CHECKS, SUM, folded, window_size
from engine.backends.opencl.kernels.values import Values
from engine.ir import Array, Layout, Node, Operand, OperandIndex

# Functions of one element, whose results are looked up in a table with an entry for each stored value.
TABULATED = (
    *("Relu", "Clip", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "HardSwish", "Gelu"),
    *("Abs", "Neg", "Exp", "Log", "Sqrt"),
)

STEPPED = BYTES | {"int16"}

quantized = partial(operator, quantized=True, dtypes=STEPPED)


def check_stepped(operand: Operand) -> str | None:
    if operand.dtype.name in STEPPED and operand.quantization:
        return None
    return f"dtype {operand.dtype.name}" + ("" if operand.quantization else " without a scale")


def _check_one_scale(operand: Operand) -> str | None:
    return "a scale for each channel" if operand.quantization and len(operand.quantization.scale) > 1 else None


def one_scale_each(node: Node, inputs: int = 1) -> str | None:
    """A check that the output and the first inputs are quantised, each with a single scale."""
    operands = (*map(node.input, range(inputs)), node.output())
    return first_reason(check_stepped(operand) or _check_one_scale(operand) for operand in operands)


def _check_one_width(node: Node) -> str | None:
    return "8-bit and 16-bit tensors" if len({operand.dtype.itemsize for operand in node.operands}) > 1 else None


_BINARY_CHECKS = (partial(one_scale_each, inputs=2), _check_one_width, one_of("rounding", "double", "shift"))


def _shifts_to_output(node: Node) -> list[int]:
    """For 16-bit tensors whose scales are powers of two."""
    return [round(math.log2(scale_of(node.output()) / scale_of(node.input(position)))) for position in (0, 1)]


@quantized("Add", "Sub", form=Form.ELEMENTWISE, attributes=("rounding",), checks=_BINARY_CHECKS)
def add(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width, parameters = values.writer, len(lanes), add_parameters(node)
    sign = "+" if node.type == "Add" else "-"
    if node.attributes.get("rounding") == "shift" and min(shifts := _shifts_to_output(node)) >= 0:
        a, b = (_shifted_right(_centred_input(values, node, at, lanes), min(shifts[at], 30)) for at in (0, 1))
        return saturated(writer, node, f"{a} {sign} {b}", width)
    a, b = (
        rescale_by(writer, f"{_centred_input(values, node, position, lanes)} << {parameters.left_shift}", factor, width)
        for position, factor in enumerate((parameters.a, parameters.b))
    )
    total = rescale_by(writer, f"{a} {sign} {b}", parameters.out, width)
    return saturated(writer, node, total, width)


@quantized("Mul", form=Form.ELEMENTWISE, attributes=("rounding",), checks=_BINARY_CHECKS)
def multiply(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width = values.writer, len(lanes)
    product = " * ".join(_centred_input(values, node, position, lanes) for position in (0, 1))
    return saturated(writer, node, rescale_by(writer, product, mul_parameters(node), width), width)


def _shifted_right(value: str, bits: int) -> str:
    """Divides by a power of two. Halves go away from zero."""
    return f"(({value} + (({1 << bits} + ({value} >> 31)) >> 1)) >> {bits})"


def _centred_input(values: Values, node: Node, position: int, lanes: Lanes) -> str:
    return centred(node.input(position), values.broadcast(node.input(position), lanes), len(lanes))


def _check_tabulated(node: Node) -> str | None:
    refused = dispatch.refusal(node)
    return first_reason(map(_check_one_scale, node.operands)) or (refused.reason if refused else None)


_TABULATED_CHECKS = (_check_tabulated, known_values(1, 2))


@quantized(*TABULATED, form=Form.ELEMENTWISE, attributes=("alpha", "approximate"), checks=_TABULATED_CHECKS)
def look_up(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width, type = values.writer, len(lanes), c_type(node.output().dtype)
    bits = 8 * node.input().dtype.itemsize
    unsigned = vector("uchar" if bits == 8 else "ushort", width)
    keys = writer.let(unsigned, "keys", f"as_{unsigned}({values.at(node.input(), lanes)})")
    positions = [Index.of(keys if width == 1 else f"{keys}.s{lane:x}", 0, 2**bits - 1) for lane in range(width)]
    table = writer.table("function", type, _all_results, node)
    return f"({vector(type, width)})({', '.join(f'{table}[{position}]' for position in positions)})"


def _all_results(node: Node) -> Array:
    """The operation's result for each stored value, by the host's kernel."""
    size = node.input().dtype.itemsize
    every = np.arange(256**size, dtype=f"u{size}").view(node.input().dtype)
    source, result = (replace(x, shape=every.shape, layout=Layout.PLAIN) for x in (node.input(), node.output()))
    arrays = [every, *(other and other.data for other in node.inputs[1:])]
    return evaluate(Node(node.operation, (source, *node.inputs[1:]), (result,)), arrays)[0]


def _check_quantize(node: Node) -> str | None:
    return one_scale_each(node, inputs=int(node.input().dtype.kind != "f"))


@quantized("tflite.Quantize", form=Form.ELEMENTWISE, dtypes=STEPPED | FLOAT, checks=[_check_quantize])
def quantize(values: Values, node: Node, lanes: Lanes) -> str:
    writer, width = values.writer, len(lanes)
    if node.input().dtype.kind == "f":
        return from_real(values, node, values.at(node.input(), lanes), width)
    factor = factor_of(scale_of(node.input()) / scale_of(node.output()))
    steps = rescale_by(writer, _centred_input(values, node, 0, lanes), factor, width)
    return saturated(writer, node, steps, width)


def _check_dequantize(node: Node) -> str | None:
    dtype = node.output().dtype.name
    return _check_one_scale(node.input()) if dtype in FLOAT else f"dtype {dtype}"


@quantized("tflite.Dequantize", form=Form.ELEMENTWISE, checks=[_check_dequantize])
def to_real(values: Values, node: Node, lanes: Lanes) -> str:
    steps = convert(centred(node.input(), values.at(node.input(), lanes), len(lanes)), "float", len(lanes))
    return f"{steps} * {literal(scale_of(node.input()))}"


def from_real(values: Values, node: Node, real: str, width: int) -> str:
    quotient = call("divide", values.writer, f"{real}, {literal(scale_of(node.output()))}", width)
    steps = f"round(clamp({quotient}, -1e6f, 1e6f))"
    return saturated(values.writer, node, convert(steps, "int", width), width)


def in_floats(values: Values, node: Node) -> Node:
    """The same operation on floats. Its input is the node's own input, dequantised."""
    source, result = (
        replace(operand, index=OperandIndex(SCRATCH - 1 - operand.index), dtype=np.dtype("f"), quantization=None)
        for operand in (node.input(), node.output())
    )
    values.definitions[source.index] = partial(to_real, values, node)
    return Node(node.operation, (source, *node.inputs[1:]), (result,))


_SOFTMAX_CHECKS = (one_scale_each, _check_one_width)


@quantized("Softmax", form=Form.ROW, attributes=("axis",), dtypes=BYTES, checks=_SOFTMAX_CHECKS)
def softmax(values: Values, node: Node, row: TensorRow) -> None:
    float_node = in_floats(values, node)
    rows.softmax(values, float_node, row)
    values.define(node, lambda lanes: from_real(values, node, values.at(float_node.output(), lanes), len(lanes)))


@quantized("ReduceMean", form=Form.ROW, attributes=rows.REDUCE_ATTRIBUTES, checks=[one_scale_each, known_values(1)])
def mean(values: Values, node: Node, row: TensorRow) -> str:
    writer, width, source = values.writer, len(row.starts), node.input()
    total = row.fold("total", rows.SUM, lambda lanes: centred(source, values.at(source, lanes), len(lanes)), "int")
    result = saturated(writer, node, rescale_by(writer, total, mean_parameters(node, row.length), width), width)
    values.define(node, lambda lanes: f"({vector(c_type(node.output().dtype), len(lanes))})({result})")
    return result


@quantized("MaxPool", "AveragePool", form=Form.SWEEP, attributes=POOL_ATTRIBUTES, checks=[one_scale_each, *POOL_CHECKS])
def pool(values: Values, node: Node) -> None:
    """Both work on the stored values as they are: input and output have the same scale."""
    stencil = replace(MAXIMUM, initial="-32768") if node.type == "MaxPool" else SUM
    stencil = replace(stencil, type="int", convert=lambda stored, width: convert(stored, "int", width))
    with folded(values, node, stencil) as result:
        writer, total, width = values.writer, result.total, len(result.lanes)
        if node.type == "AveragePool":
            count = writer.let("int", "count", window_size(values, node, result))
            total = f"({total} > 0 ? {total} + {count} / 2 : {total} - {count} / 2) / {count}"
        values.finish(node, result.lanes, saturated(writer, node, f"{total} - ({zero_of(node.output())})", width))
