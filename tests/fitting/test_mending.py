"""Models that TFLite Micro cannot run as they are. Each copy runs there, and is held to the original in LiteRT."""

import struct
from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.backends.micro import trials
from engine.diffing.outputs import trial_inputs
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.ir import Quantization
from tests.rewrites.networks import Network, reference_outputs
from tests.tflite_models import constant, file_of, invoke, litert, single, tensor

FLOATS = tensor((1, 64))


def graph_of(tensors, operators, inputs=(0,)):
    named = [replace(each, name=f"t{n}") for n, each in enumerate(tensors)]
    return file_of(Subgraph("main", named, operators, inputs, (len(tensors) - 1,)))


def keras_reshape():
    tensors = [
        tensor((1, 4, 6), signature=(-1, 4, 6)),
        tensor((3,), np.int32),
        *map(constant, ([0], [1], -1, 2)),
        tensor((), np.int32),
        tensor((3,), np.int32),
        tensor((1, 1, 2), signature=(-1, -1, 2)),
    ]
    operators = [
        Operator("SHAPE", (0,), (1,), {"out_type": 2}),
        Operator("STRIDED_SLICE", (1, 2, 3, 3), (6,), {"shrink_axis_mask": 1}),
        Operator("PACK", (6, 4, 5), (7,), {"values_count": 3}),
        Operator("RESHAPE", (0, 7), (8,)),
    ]
    return graph_of(tensors, operators)


def tiled(source, multiples, then=None):
    net = Network(source)
    x = net.op("TILE", (net.input, net.constant(multiples)), np.multiply(source, multiples).tolist(), net.input)
    if then:
        values = net.constant(net.random.integers(-40, 40, then), np.int8, Quantization((0.03,), (0,)))
        x = net.op("MUL", (x, values), fused_activation_function=0)
    return net.file(x)


def float16_weights():
    tensors = [FLOATS, constant(np.linspace(-3, 3, 64), np.float16), tensor((64,)), FLOATS]
    return graph_of(tensors, [Operator("DEQUANTIZE", (1,), (2,)), Operator("MUL", (0, 2), (3,))])


def row_of_the_maximum():
    index = tensor((4,), np.int32)
    tensors = [tensor((4, 64), np.uint8), tensor((4, 64)), constant(1), index, constant(8), index]
    operators = [
        Operator("CAST", (0,), (1,)),
        Operator("ARG_MAX", (1, 2), (3,), {"output_type": 2}),
        Operator("FLOOR_DIV", (3, 4), (5,)),
    ]
    return graph_of(tensors, operators)


def unary(type, source=FLOATS, result=FLOATS, **options):
    return file_of(single(type, [source], [result], **options))


def int8_gelu(approximate):
    source, result = (tensor((1, 4096), np.int8, Quantization((scale,), (-9,))) for scale in (0.043, 0.021))
    return unary("GELU", source, result, approximate=approximate)


EXACT = {
    "freeze-shapes": (keras_reshape(), "freeze-shapes"),
    "a TILE before a broadcast": (tiled((1, 1, 1, 4), (1, 5, 6, 1), (1, 5, 6, 4)), "drop-tile"),
    "a TILE that sets the shape": (tiled((1, 1, 1, 4), (1, 5, 6, 1), (4,)), "replace-tile"),
    "a TILE of rows": (tiled((1, 2, 3, 4), (1, 12, 2, 1)), "replace-tile"),
    "float16": (float16_weights(), "expand-weights"),
    "an index": (row_of_the_maximum(), "replace-cast divide-index"),
    "GELU": (unary("GELU", approximate=False), "replace-gelu"),
    "GELU by tanh": (unary("GELU", approximate=True), "replace-gelu"),
    "int8 GELU": (int8_gelu(False), "tabulate-gelu"),
    "int8 GELU by tanh": (int8_gelu(True), "tabulate-gelu"),
    "a clamp": (unary("RELU_N1_TO_1"), "replace-clamp"),
}


def mend(data, **options):
    return engine.fit(data, "1M", cpu="cortex-m4", search=True, **options)


@pytest.mark.parametrize(("data", "names"), EXACT.values(), ids=EXACT)
def test_an_exact_change_is_made(without_micro, data, names):
    verdict, result = engine.fit(data, cpu="cortex-m4"), mend(data)
    assert (verdict.fits, verdict.data, verdict.offers_are_exact) == (False, data, True)
    assert result.fits
    assert [each.name for each in result.rewrites if each.name != "plan"] == names.split()
    for before, after in zip(reference_outputs(data), reference_outputs(result.data), strict=True):
        np.testing.assert_allclose(after, before, rtol=0, atol=1e-6 if names == "replace-gelu" else 0, strict=True)


def uint8_network():
    """Its weights reach further than 127 steps from their zero point, and it joins tensors of two scales."""
    net = Network((1, 8, 8, 3), np.uint8)
    x = net.conv(net.conv(net.input, 4))
    weights = net.graph.operators[0].inputs[1]
    skewed = replace(net.graph.tensors[weights].quantization, zero_point=(90,))
    net.graph.tensors[weights] = replace(net.graph.tensors[weights], quantization=skewed)
    return net.file(net.op("CONCATENATION", (x, net.op("RELU6", (x,))), (1, 8, 8, 8), axis=3))


def hybrid():
    weights = constant(np.random.default_rng(0).integers(-127, 128, (8, 64)), np.int8, Quantization((0.002,), (0,)))
    return file_of(single("FULLY_CONNECTED", [FLOATS, weights, None], [tensor((1, 8))], fused_activation_function=0))


OFFERED = {
    "int8": (uint8_network(), 3),
    "expand-hybrid": (hybrid(), 0.03),
    "narrow-output": (file_of(single("ARG_MAX", [FLOATS, constant(1)], [tensor((1,), np.int64)], output_type=4)), 0),
    "divide-in-floats": (
        file_of(single("FLOOR_MOD", [tensor((9,), np.int32), constant(-7)], [tensor((9,), np.int32)])),
        0,
    ),
}


@pytest.mark.parametrize("name", OFFERED)
def test_a_change_to_the_outputs_is_offered_and_made_only_when_asked(without_micro, tmp_path, name):
    (data, tolerance), output = OFFERED[name], tmp_path / "copy.tflite"
    unasked = mend(data, output=output)
    assert ([each.name for each in unasked.offers], unasked.fits, output.exists()) == ([name], False, False)
    assert mend(data, output=output, mend=True).fits
    for before, after in zip(reference_outputs(data), reference_outputs(output.read_bytes()), strict=True):
        np.testing.assert_allclose(after.astype(float), before, rtol=0, atol=tolerance)


def test_a_later_exact_change_does_not_hide_that_the_outputs_differ(without_micro):
    net = Network((1, 24, 24, 2), np.uint8)
    x = net.conv(net.conv(net.input, 32), 2)
    weights = net.graph.operators[0].inputs[1]
    skewed = replace(net.graph.tensors[weights].quantization, zero_point=(80,))
    net.graph.tensors[weights] = replace(net.graph.tensors[weights], quantization=skewed)
    result = engine.fit(net.file(x), cpu="cortex-m4", search=True, mend=True)
    assert {"int8", "tile"} <= {each.name for each in result.rewrites}
    assert result.comparison.identical is False


def test_the_real_runtime_runs_every_copy(micro, monkeypatch):
    files = [data for data, _ in (*EXACT.values(), *OFFERED.values())]
    with monkeypatch.context() as patch:
        patch.setattr(trials, "find_spec", lambda _: None)
        copies = [mend(data, mend=True).data for data in files]
    runs = [trial_inputs(data, 1) for data in copies]
    tried = trials.try_each([trials.TrialRequest(data, inputs, 1) for data, inputs in zip(copies, runs, strict=True)])
    for data, [inputs], trial in zip(copies, runs, tried, strict=True):
        assert trial.failure == ""
        np.testing.assert_allclose(trial.outputs[0], invoke(litert(data), inputs)[0], rtol=0, atol=1e-5)


def test_mediapipe_s_transposed_convolution_becomes_the_builtin(without_micro):
    random = np.random.default_rng(0)
    weights, x = random.standard_normal((3, 2, 2, 2), np.float32), random.standard_normal((1, 4, 5, 2), np.float32)
    inputs = [tensor(x.shape), constant(weights, np.float32), constant([1, 2, 3], np.float32)]
    data = file_of(single("Convolution2DTransposeBias", inputs, [tensor((1, 8, 9, 3))], struct.pack("<3i", 1, 2, 2)))
    copy = mend(data).data
    assert [each.type for each in parse(copy).subgraphs[0].operators] == ["TRANSPOSE_CONV"]
    expected = np.einsum("nhwi,oyxi->nhywxo", x, weights).reshape(1, 8, 10, 3)[:, :, :9] + np.arange(1, 4)
    np.testing.assert_allclose(invoke(litert(copy), [x])[0], expected, atol=1e-5)


def test_what_still_stops_a_model_is_named(without_micro):
    data = graph_of([FLOATS] * 3, [Operator("GELU", (0,), (1,)), Operator("SIGN", (1,), (2,))])
    result = mend(data, mend=True)
    assert (result.fits, result.data, result.offers) == (False, data, ())
    assert any("replace-gelu, but a copy would still fail: it has no kernel for SIGN" in note for note in result.notes)
