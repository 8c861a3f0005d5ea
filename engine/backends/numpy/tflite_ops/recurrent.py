"""Recurrent layers in float. Their states are inputs, which they update in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.backends.numpy.adapters import activate
from engine.backends.numpy.registry import copies, operator
from engine.backends.numpy.tflite_ops.hybrid import as_hybrid_sees
from engine.ir import Array, Node, Role

INPUT, FORGET, CELL, OUTPUT = range(4)  # an LSTM's gates
NORM_EPSILON = 1e-8
STATE_POSITIONS = {
    **dict.fromkeys(("tflite.LSTM", "tflite.SequenceLSTM"), (18, 19)),
    **dict.fromkeys(("tflite.RNN", "tflite.SequenceRNN", "tflite.SVDF"), (4,)),
    "tflite.BidirectionalLSTM": (35, 36, 37, 38),
}


@dataclass(frozen=True)
class LstmInputs:
    """An LSTM's inputs after the first, as arrays or as operands. A list has an entry for each gate."""

    weights: Sequence[Any]
    recurrent: Sequence[Any]
    peepholes: Sequence[Any]
    biases: Sequence[Any]
    projection: Any
    projection_bias: Any
    output: Any
    cell: Any
    norms: Sequence[Any]

    @classmethod
    def of(cls, given: Sequence[Any]) -> "LstmInputs":
        full = [*given, *[None] * 23]
        peepholes = [full[8], full[9], None, full[10]]
        return cls(full[:4], full[4:8], peepholes, full[11:15], full[15], full[16], full[17], full[18], full[19:23])


def updatable(node: Node, *inputs: Any) -> list[Any]:
    """The inputs after the first. A state that is an ordinary tensor is copied, since other operations may read it."""
    return [
        value.copy() if n in STATE_POSITIONS[node.type] and operand and operand.role is not Role.STATE else value
        for n, (operand, value) in enumerate(zip(node.inputs[1:], inputs, strict=False), 1)
    ]


def over_time(step: Callable[[Array], Array], x: Array, time_major: int) -> Array:
    """Take a step for each time of a sequence. An input of rank 2 is a single step."""
    if x.ndim == 2:
        return step(x)
    axis = 0 if time_major else 1
    return np.stack([step(now) for now in np.moveaxis(x, axis, 0)], axis)


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


@operator("tflite.LSTM", "tflite.SequenceLSTM", scratch=copies(8))
def lstm(
    x: Array,
    *inputs: Any,
    node: Node | None = None,  # none for one direction of a bidirectional layer
    activation: str | None = None,
    cell_clip: float = 0,
    proj_clip: float = 0,
    time_major: int = 0,
    quantize_input: str | None = None,
) -> Array:
    layer = LstmInputs.of(updatable(node, *inputs) if node else inputs)

    def gate(n: int, x: Array, previous: Array) -> Array:
        total = x @ layer.weights[n].T + previous @ layer.recurrent[n].T
        if layer.peepholes[n] is not None:
            total += layer.peepholes[n] * layer.cell
        if layer.norms[n] is not None:
            deviation = np.sqrt(total.var(-1, keepdims=True) + NORM_EPSILON)
            total = (total - total.mean(-1, keepdims=True)) / deviation * layer.norms[n]
        return total + layer.biases[n]

    def step(x: Array) -> Array:
        seen = as_hybrid_sees(x, quantize_input), as_hybrid_sees(layer.output, quantize_input)
        forget = _sigmoid(gate(FORGET, *seen))
        admit = 1 - forget if layer.weights[INPUT] is None else _sigmoid(gate(INPUT, *seen))
        layer.cell[...] = _clipped(forget * layer.cell + admit * activate(activation, gate(CELL, *seen)), cell_clip)
        output = _sigmoid(gate(OUTPUT, *seen)) * activate(activation, layer.cell)
        if layer.projection is not None:
            output = as_hybrid_sees(output, quantize_input) @ layer.projection.T
            output = _clipped(output if layer.projection_bias is None else output + layer.projection_bias, proj_clip)
        layer.output[...] = output
        return output

    return over_time(step, x, time_major)


def _clipped(x: Array, bound: float) -> Array:
    return x.clip(-bound, bound) if bound > 0 else x


def _no_auxiliary_input(node: Node) -> str | None:
    return "its kernel takes no auxiliary input" if any(each and each.size for each in node.inputs[39:]) else None


@operator("tflite.BidirectionalLSTM", check=_no_auxiliary_input, scratch=copies(8))
def bidirectional_lstm(
    x: Array, *given: Any, node: Node, merge_outputs: int = 0, time_major: int = 1, **options: Any
) -> Any:
    inputs, time = updatable(node, *given), 0 if time_major else 1
    forward = lstm(x, *inputs[:17], *inputs[34:36], time_major=time_major, **options)
    backward = np.flip(lstm(np.flip(x, time), *inputs[17:34], *inputs[36:38], time_major=time_major, **options), time)
    return np.concatenate([forward, backward], -1) if merge_outputs else (forward, backward)


@operator("tflite.RNN", "tflite.SequenceRNN")
def rnn(
    x: Array,
    weights: Array,
    recurrent: Array,
    bias: Array,
    state: Array,
    *,
    node: Node,
    activation: str | None = None,
    time_major: int = 0,
    quantize_input: str | None = None,
) -> Array:
    *_, state = updatable(node, weights, recurrent, bias, state)

    def step(x: Array) -> Array:
        now, before = as_hybrid_sees(x, quantize_input), as_hybrid_sees(state, quantize_input)
        total = now @ weights.T + before @ recurrent.T + bias
        state[...] = activate(activation, total)
        return state.copy()

    return over_time(step, x, time_major)


@operator("tflite.SVDF")
def svdf(
    x: Array,
    features: Array,
    times: Array,
    bias: Array | None,
    state: Array,
    *,
    node: Node,
    rank: int,
    quantize_input: str | None = None,
) -> Array:
    """Each filter keeps its latest responses to the input, and weighs them by age."""
    *_, state = updatable(node, features, times, bias, state)
    history = state.reshape(len(x), *times.shape)
    history[..., :-1] = history[..., 1:]
    history[..., -1] = as_hybrid_sees(x, quantize_input) @ features.T
    total = (history * times).sum(-1).reshape(len(x), -1, rank).sum(-1)
    return total if bias is None else total + bias
