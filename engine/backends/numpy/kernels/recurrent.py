"""RNN, GRU and LSTM. One matrix product handles the inputs of all steps; only the recurrence is a loop."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np

from engine.backends.numpy.adapters import activate
from engine.backends.numpy.kernels.quantization import centred, dequantize_linear, dynamic_quantize_linear
from engine.backends.numpy.registry import one_of, operator
from engine.ir import Array, Node
from engine.ops.activations import ACTIVATIONS

Activation = Callable[[Array], Array]
# Given a step's share of the gates and the states (hidden first), gives the next states.
Recurrence = Callable[[Array, Sequence[Array]], Sequence[Array]]
# Given a direction's number and its activations, gives the bias of the inputs' share, and the step.
Cell = Callable[[int, list[Activation]], tuple[Array | int, Recurrence]]

NAMES = {name.lower(): name for name in ACTIVATIONS if name != "Clip"}  # exporters vary in their letter case


class RecurrentAttributes(TypedDict, total=False):
    activation_alpha: tuple[float, ...]
    activation_beta: tuple[float, ...]
    activations: tuple[str, ...]
    clip: float
    direction: str
    hidden_size: int
    layout: int


def _check(node: Node) -> str | None:
    for name in node.attributes.get("activations", ()):
        if name.lower() not in NAMES:
            return f"its kernel does not know the activation {name}"
    return one_of(direction=("forward", "reverse", "bidirectional"))(node)


def _scratch(node: Node) -> int:
    """The gates of every step, and the hidden states gathered and reordered."""
    x, weights = node.input(0), node.input(1)
    gates = x.size * weights.size // max(x.shape[-1], 1) ** 2
    return 8 * (5 * gates + x.size)


def _quantized_scratch(node: Node) -> int:
    return _scratch(node) + 8 * (node.input(1).size + node.input(2).size)


def _activations(attributes: RecurrentAttributes, defaults: tuple[str, ...]) -> Iterator[Activation]:
    supplies: dict[str, list[Any]] = {
        "alpha": list(attributes.get("activation_alpha", ())),
        "beta": list(attributes.get("activation_beta", ())),
    }
    for name in attributes.get("activations") or defaults * 2:
        parameters = ACTIVATIONS[NAMES[name.lower()]].parameters
        yield partial(
            activate, NAMES[name.lower()], **{key: supplies[key].pop(0) for key in parameters if supplies[key]}
        )


def _clipped(gates: Array, attributes: RecurrentAttributes) -> Array:
    return gates.clip(-attributes["clip"], attributes["clip"]) if "clip" in attributes else gates


def _recur(
    x: Array,
    weights: Array,
    hidden_size: int,
    lengths: Array | None,
    initial: Sequence[Array | None],
    cell: Cell,
    defaults: tuple[str, ...],
    attributes: RecurrentAttributes,
) -> tuple[Array, ...]:
    """Every step's hidden state, then the last of each state."""
    batch_first = attributes.get("layout", 0)
    if batch_first:
        x, initial = x.swapaxes(0, 1), [None if state is None else state.swapaxes(0, 1) for state in initial]
    steps, batch, width = x.shape
    sequence = np.zeros((steps, len(weights), batch, hidden_size), x.dtype)
    last = np.zeros((len(initial), *sequence.shape[1:]), x.dtype)
    functions = _activations(attributes, defaults)
    for way in range(len(weights)):
        bias, step = cell(way, [next(functions) for _ in defaults])
        shares = (x.reshape(steps * batch, width) @ weights[way].T + bias).reshape(steps, batch, len(weights[way]))
        backwards = way == 1 or attributes.get("direction") == "reverse"
        states = [zero if state is None else state[way] for zero, state in zip(last[:, way], initial, strict=True)]
        order = slice(None, None, -1 if backwards else 1)
        running = None if lengths is None else np.arange(steps)[order, None, None] < lengths[:, None]
        last[:, way] = _sweep(step, shares[order], states, running, sequence[order, way])
    if lengths is not None:
        last[:, :, lengths == 0] = 0  # the standard leaves an empty sequence's states open; runtimes give zeros
    if batch_first:
        return sequence.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)
    return sequence, *last


def _sweep(
    step: Recurrence, shares: Array, states: Sequence[Array], running: Array | None, out: Array
) -> Sequence[Array]:
    """Beyond its own length, a sequence keeps its states and gives zeros."""
    if running is not None and running.all():
        running = None
    for time, share in enumerate(shares):
        following = step(share, states)
        if running is None:
            states, out[time] = following, following[0]
        else:
            states = [np.where(running[time], new, old) for new, old in zip(following, states, strict=True)]
            np.copyto(out[time], states[0], where=running[time])
    return states


def _both_biases(biases: Array | None, way: int) -> Array | int:
    return 0 if biases is None else biases[way].reshape(2, -1).sum(axis=0)


@operator("RNN", check=_check, scratch=_scratch)
def rnn(
    x: Array,
    weights: Array,
    recurrence: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    **attributes: Unpack[RecurrentAttributes],
) -> tuple[Array, ...]:
    def cell(way: int, functions: list[Activation]) -> tuple[Array | int, Recurrence]:
        def step(share: Array, states: Sequence[Array]) -> list[Array]:
            return [functions[0](_clipped(share + states[0] @ recurrence[way].T, attributes))]

        return _both_biases(biases, way), step

    return _recur(x, weights, recurrence.shape[2], lengths, [initial_hidden], cell, ("Tanh",), attributes)


@operator("GRU", check=_check, scratch=_scratch)
def gru(
    x: Array,
    weights: Array,
    recurrence: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Unpack[RecurrentAttributes],
) -> tuple[Array, ...]:
    size = recurrence.shape[2]

    def cell(way: int, functions: list[Activation]) -> tuple[Array | int, Recurrence]:
        gate, squash = functions
        of_gates, of_candidate = recurrence[way, : 2 * size].T, recurrence[way, 2 * size :].T
        input_bias, hidden_bias = np.zeros((2, 3 * size), x.dtype) if biases is None else biases[way].reshape(2, -1)

        def step(share: Array, states: Sequence[Array]) -> list[Array]:
            (hidden,) = states
            gates = gate(_clipped(share[:, : 2 * size] + hidden @ of_gates + hidden_bias[: 2 * size], attributes))
            update, reset = gates[:, :size], gates[:, size:]
            if linear_before_reset:
                remembered = reset * (hidden @ of_candidate + hidden_bias[2 * size :])
            else:
                remembered = (reset * hidden) @ of_candidate + hidden_bias[2 * size :]
            candidate = squash(_clipped(share[:, 2 * size :] + remembered, attributes))
            return [(1 - update) * candidate + update * hidden]

        return input_bias, step

    return _recur(x, weights, size, lengths, [initial_hidden], cell, ("Sigmoid", "Tanh"), attributes)


@operator("LSTM", check=_check, scratch=_scratch)
def lstm(*inputs: Any, input_forget: int = 0, **attributes: Unpack[RecurrentAttributes]) -> tuple[Array, ...]:
    return _lstm(*inputs, coarsened=lambda x: x, input_forget=input_forget, attributes=attributes)


@operator("com.microsoft.DynamicQuantizeLSTM", check=_check, scratch=_quantized_scratch)
def dynamic_quantize_lstm(
    x: Array, *inputs: Any, input_forget: int = 0, **attributes: Unpack[RecurrentAttributes]
) -> tuple[Array, ...]:
    """An LSTM with transposed 8-bit weights. It quantises the input and the hidden state before it multiplies them."""
    weights, recurrence, *as_in_lstm, weights_scale, weights_zero, recurrence_scale, recurrence_zero = inputs

    def real(stored: Array, scale: Array, zero_point: Array) -> Array:
        by_column = (len(stored), 1, -1)
        return (centred(stored, zero_point.reshape(by_column)) * scale.reshape(by_column)).mT

    def coarsened(values: Array) -> Array:
        return dequantize_linear(*dynamic_quantize_linear(values))

    matrices = real(weights, weights_scale, weights_zero), real(recurrence, recurrence_scale, recurrence_zero)
    return _lstm(x, *matrices, *as_in_lstm, coarsened=coarsened, input_forget=input_forget, attributes=attributes)


def _lstm(
    x: Array,
    weights: Array,
    recurrence: Array,
    biases: Array | None = None,
    lengths: Array | None = None,
    initial_hidden: Array | None = None,
    initial_cell: Array | None = None,
    peepholes: Array | None = None,
    *,
    coarsened: Activation,
    input_forget: int,
    attributes: RecurrentAttributes,
) -> tuple[Array, ...]:
    size = recurrence.shape[2]

    def cell(way: int, functions: list[Activation]) -> tuple[Array | int, Recurrence]:
        def gate(number: int, gates: Array, memory: Array) -> Array:
            """0 is the input gate, 1 the output gate and 2 the forget gate."""
            part = slice(number * size, (number + 1) * size)
            total = gates[:, part] if peepholes is None else gates[:, part] + peepholes[way, part] * memory
            return functions[0](_clipped(total, attributes))

        def step(share: Array, states: Sequence[Array]) -> list[Array]:
            hidden, memory = states
            gates = share + coarsened(hidden) @ recurrence[way].T
            admit = gate(0, gates, memory)
            keep = 1 - admit if input_forget else gate(2, gates, memory)
            memory = keep * memory + admit * functions[1](_clipped(gates[:, 3 * size :], attributes))
            return [gate(1, gates, memory) * functions[2](memory), memory]

        return _both_biases(biases, way), step

    initial = [initial_hidden, initial_cell]
    return _recur(coarsened(x), weights, size, lengths, initial, cell, ("Sigmoid", "Tanh", "Tanh"), attributes)
