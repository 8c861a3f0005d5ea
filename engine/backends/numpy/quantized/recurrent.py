"""The int8 LSTM, whose gates and cell are int16, and the int8 SVDF. Hybrid layers use the float kernels."""

import math
from typing import Any

import numpy as np

from engine.backends.fixed_point import multiplier_and_shift, rescale, scale_of, shift_right, zero_of
from engine.backends.numpy import dispatch
from engine.backends.numpy.packing import packed
from engine.backends.numpy.quantized.conversion import twin
from engine.backends.numpy.quantized.generic import real_values
from engine.backends.numpy.quantized.sigmoids import ONE, logistic_table, saturated, tanh_table
from engine.backends.numpy.registry import Prepared, copies, operator
from engine.backends.numpy.tflite_ops.recurrent import CELL, FORGET, INPUT, OUTPUT, LstmInputs, over_time, updatable
from engine.ir import Array, Node

GATE_INTEGER_BITS = 3
GATE_SCALE = 2.0 ** (GATE_INTEGER_BITS - 15)
HIDDEN = 4  # its position among the inner scales, after the four gates
INTEGER_LSTMS = ("tflite.LSTM", "tflite.SequenceLSTM")


def _objection(node: Node) -> str | None:
    if node.input().dtype.kind == "f":
        refusal = dispatch.refusal(twin(node, np.float32))
        return refusal.reason if refusal else None
    if node.input().dtype != np.int8 or node.type not in (*INTEGER_LSTMS, "tflite.SVDF"):
        return f"its kernel does not compute with {node.input().dtype.name}"
    if node.type in INTEGER_LSTMS and any(node.inputs[20:]):
        return "its integer kernel has no layer normalisation"
    if node.type in INTEGER_LSTMS and len(node.attributes.get("inner_scales", ())) != HIDDEN + 1:
        return "its integer kernel needs the five inner scales of the 16-bit form"
    return None


@operator(
    *INTEGER_LSTMS,
    *("tflite.BidirectionalLSTM", "tflite.RNN", "tflite.SequenceRNN", "tflite.SVDF"),
    quantized=True,
    prepares=True,
    check=_objection,
)
def recurrent(node: Node, **attributes: Any) -> Prepared:
    if node.input().dtype.kind == "f":
        kernel = dispatch.prepare(twin(node, np.float32))
        return Prepared(
            lambda *inputs, out=None: kernel.run(*map(real_values, node.inputs, inputs)), kernel.scratch_bytes
        )
    run = _lstm if node.type in INTEGER_LSTMS else _svdf
    return Prepared(lambda x, *inputs, out=None: run(node, x, *updatable(node, *inputs)), copies(8)(node))


def _factor(first: float, second: float, divisor: float) -> tuple[Array, Array]:
    return multiplier_and_shift(np.float32(first) * np.float32(second) / np.float32(divisor))


def _product(x: Array, weights: Array, operand: Any) -> Array:
    return (x.astype(np.float64) @ packed(operand, weights, np.asarray, np.float64).T).astype(np.int64)


def _lstm(node: Node, x: Array, *inputs: Any) -> Array:
    arrays, operands = LstmInputs.of(inputs), LstmInputs.of(node.inputs[1:])
    hidden_scale, hidden_zero = node.attributes["inner_scales"][HIDDEN], node.attributes["inner_zero_points"][HIDDEN]
    cell_scale, output_scale = scale_of(operands.cell), scale_of(operands.output)
    cell_bits = 15 + round(math.log2(cell_scale))
    logistic, tanh = logistic_table(GATE_INTEGER_BITS), tanh_table(GATE_INTEGER_BITS)

    def weighted(values: Array, source: Any, weights: Array, operand: Any, bias: Any = 0) -> Array:
        total = _product(values.astype(np.int64) - zero_of(source), weights, operand) + bias
        return rescale(total, *_factor(scale_of(operand), scale_of(source), GATE_SCALE))

    def gate(n: int, x: Array) -> Array:
        total = saturated(weighted(x, node.input(), arrays.weights[n], operands.weights[n], arrays.biases[n]))
        total = saturated(total + weighted(arrays.output, operands.output, arrays.recurrent[n], operands.recurrent[n]))
        if arrays.peepholes[n] is None:
            return total
        factor = _factor(cell_scale, scale_of(operands.peepholes[n]), GATE_SCALE)
        return saturated(total + rescale(arrays.cell.astype(np.int64) * arrays.peepholes[n], *factor))

    def step(x: Array) -> Array:
        forget = logistic[gate(FORGET, x)]
        admit = ONE - forget if arrays.weights[INPUT] is None else logistic[gate(INPUT, x)]
        cell = shift_right(forget * arrays.cell, 15) + shift_right(admit * tanh[gate(CELL, x)], 15 + cell_bits)
        arrays.cell[...] = _clipped(saturated(cell), node.attributes.get("cell_clip", 0) / cell_scale)
        hidden = logistic[gate(OUTPUT, x)] * tanh_table(cell_bits)[arrays.cell]
        output = (rescale(hidden, *multiplier_and_shift(np.float32(2**-30 / hidden_scale))) + hidden_zero).clip(
            -128, 127
        )
        if arrays.projection is not None:
            total = _product(output - hidden_zero, arrays.projection, operands.projection)
            total += 0 if arrays.projection_bias is None else arrays.projection_bias
            output = rescale(total, *_factor(scale_of(operands.projection), hidden_scale, output_scale))
            output = (output + zero_of(operands.output)).clip(-128, 127)
            output = _clipped(output, min(node.attributes.get("proj_clip", 0) / output_scale, 127))
        arrays.output[...] = output
        return output

    return over_time(step, x, node.attributes.get("time_major", 0))


def _clipped(x: Array, bound: float) -> Array:
    return x.clip(-int(bound), int(bound)) if bound >= 1 else x


def _svdf(node: Node, x: Array, features: Array, times: Array, bias: Array | None, state: Array) -> Array:
    source, memory, output = node.input(0), node.input(4), node.output()
    history, limits = state.reshape(len(x), *times.shape), np.iinfo(state.dtype)
    newest = _product(x.astype(np.int64) - zero_of(source), features, node.input(1))
    history[..., :-1] = history[..., 1:]
    factor = _factor(scale_of(source), scale_of(node.input(1)), scale_of(memory))
    history[..., -1] = (rescale(newest, *factor) + zero_of(memory)).clip(limits.min, limits.max)
    filtered = ((history.astype(np.int64) - zero_of(memory)) * times).sum(-1)
    total = filtered.reshape(len(x), -1, node.attributes["rank"]).sum(-1) + (0 if bias is None else bias)
    factor = _factor(scale_of(memory), scale_of(node.input(2)), scale_of(output))
    return (rescale(total, *factor) + zero_of(output)).clip(-128, 127)
