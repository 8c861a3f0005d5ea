"""Signals of a length that depends on data, transposed convolutions and recurrent layers, against onnxruntime."""

import numpy as np
import pytest

from tests.backends.opencl.cases import LANES, Results, assert_close, oracle, with_shapes

FRAMES = "x0"  # the first input of the model


def frames(net):
    return FRAMES if net.inputs else net.input(value=np.array([13]))


def cut(net, *shape, axis=-1):
    """An input, cut along one axis to the length that the run gives."""
    end = frames(net)
    return net.Slice(net.input(*shape), [0], end, [axis])


def conv(shape, filters, axis=-1, type="Conv", **attributes):
    def case(net):
        channels = filters[0] if type == "Conv" else filters[1] * attributes.get("group", 1)
        x = net.input(*shape) if axis is None else cut(net, *shape, axis=axis)
        return getattr(net, type)(x, net.weights(*filters), net.weights(channels), **attributes)

    return case


def recurrent(type, size, directions=1, whole=False, omitted=(), **attributes):
    def case(net):
        gates, outputs = {"LSTM": (4, 3), "GRU": (3, 2), "RNN": (1, 2)}[type]
        x = net.input(5, 3, 6) if whole else cut(net, 21, 1, 6, axis=0)
        inputs = [net.weights(directions, gates * size, depth) / 3 for depth in (6, size)]
        if whole:
            states = [net.input(directions, 3, size) for _ in range(outputs - 1)]
            inputs += [net.weights(directions, 2 * gates * size), net.input(value=np.int32([5, 2, 0])), *states]
        if whole and type == "LSTM":
            inputs.append(net.weights(directions, 3 * size))
        return getattr(net, type)(x, *inputs, hidden_size=size, outputs=outputs, omitted=omitted, **attributes)

    return case


def padded_by_its_length(net):
    x = cut(net, 3, 21)
    return net.Pad(x, net.Concat(net.Shape(x), [0, 1], axis=0))


CASES = {
    "padded by its length": padded_by_its_length,
    "dilated": conv((2, 8, 21), (20, 8, 3), pads=(4, 4), dilations=(4,)),
    "strided, without padding": conv((1, 3, 21), (5, 3, 4), strides=(3,)),
    "one filter": conv((1, 20, 21), (1, 20, 7), pads=(3, 3)),
    "depthwise": conv((1, 20, 21), (20, 1, 3), pads=(2, 0), group=20),
    "rows of an image": conv((1, 8, 21, 3), (4, 8, 3, 3), axis=2, pads=(1, 1, 1, 1), strides=(2, 2)),
    "upsampling": conv((1, 8, 21), (8, 16, 8), type="ConvTranspose", strides=(4,), pads=(2, 2)),
    "uneven phases": conv(
        (2, 4, 3, 4), (4, 3, 3, 2), None, "ConvTranspose", strides=(2, 3), dilations=(1, 2), pads=(3, 0, 0, 1), group=2
    ),
    "lstm with every input": recurrent("LSTM", 20, 2, whole=True, direction="bidirectional"),
    "lstm for its last state": recurrent("LSTM", 16, omitted=(0,)),
    "gru": recurrent("GRU", 5, whole=True, direction="reverse"),
    "gru as PyTorch has it": recurrent("GRU", 16, 2, direction="bidirectional", linear_before_reset=1),
    "rnn": recurrent("RNN", 4),
}


@pytest.mark.parametrize("kind", [*LANES, "gpu"])
def test_every_length_agrees_with_onnxruntime(opencl, kind):
    results = Results(CASES, with_shapes(opencl, kind), opset=17)
    assert {name.split()[1] for name in results.left_to_numpy()} == {"BindSize"}
    for case in CASES:
        results.check(case)
    for count in (4, 21):
        inputs = results.inputs | {FRAMES: np.array([count])}
        actual = results.plan.run(inputs, poison=True)
        for name, expected in oracle(results.model, inputs).items():
            assert_close(actual[name], expected)
