"""`engine.diff`: what it matches, and whom it blames."""

import json
import math
import weakref

import numpy as np
import pytest

import engine
from engine.diffing.gates import diff_failures, parse_limits
from engine.diffing.result import Status
from engine.errors import InputError
from engine.formats.tflite.parse import parse
from tests.diffing.damage import damaged_onnx, damaged_tflite, rescale, residual_onnx
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import edited, invoke, litert


def real_values(interpreter, index):
    scale, zero = interpreter.get_tensor_details()[index]["quantization"]
    values = interpreter.get_tensor(index).astype(np.float64)
    return (values - zero) * scale if scale else values


@pytest.mark.parametrize("name", ["mlperf_resnet8", "mlperf_vww"])
def test_the_error_so_far_is_that_of_litert_s_own_tensors(shared_data, name):
    files = [(shared_data / f"tflite/{name}_{kind}.tflite").read_bytes() for kind in ("f32", "int8")]
    a, b = (litert(data, experimental_preserve_all_tensors=True) for data in files)
    port = b.get_input_details()[0]
    scale, zero = port["quantization"]
    integers = np.random.default_rng(0).integers(-128, 128, port["shape"], np.int8)
    image = ((integers.astype(int) - zero) * scale).astype(np.float32)
    invoke(a, [image])
    invoke(b, [integers])

    result = engine.diff(*files, {a.get_input_details()[0]["name"]: image})
    before, after = (parse(data).subgraphs[0].operators for data in files)
    entries = {entry.a: entry for entry in result.operations}
    convolutions = [n for n, operator in enumerate(before) if operator.type.endswith("CONV_2D")]
    assert len(convolutions) in (9, 27)
    for n in convolutions:
        signal, copy = real_values(a, before[n].outputs[0]), real_values(b, after[entries[n].b].outputs[0])
        expected = 10 * np.log10(np.sum(signal**2) / np.sum((signal - copy) ** 2))
        assert entries[n].sqnr_db == pytest.approx(expected, abs=0.01)


def test_the_damaged_layer_is_the_worst_in_95_of_100_trials():
    models = [
        (bottlenecks(16), damaged_tflite),
        (bottlenecks(16, np.float32), damaged_tflite),
        (residual_onnx(3), damaged_onnx),
        (residual_onnx(6), damaged_onnx),
    ]
    found = 0
    for seed in range(100):
        data, damage = models[seed % 4]
        copy, layer = damage(data, np.random.default_rng(seed), nameless=seed >= 50)
        worst = engine.diff(data, copy).worst
        found += (worst.a, worst.b) == (layer, layer)
    assert found >= 95


def test_damage_spreads_in_the_error_so_far_and_not_in_the_own_error():
    data = residual_onnx()
    copy, layer = damaged_onnx(data, np.random.default_rng(2))
    result = engine.diff(data, copy)
    assert [entry.a for entry in result.blamed] == [layer]
    assert all((entry.sqnr_db < math.inf) == (entry.a >= layer) for entry in result.operations)
    assert str(result.worst.cause.kind) == "other weights"


@pytest.mark.parametrize(("factor", "cause"), [(1 / 8, "range too narrow"), (32, "range too wide")])
def test_a_wrong_range_is_named_as_the_cause(factor, cause):
    data = bottlenecks(16)
    copy = edited(data, lambda model: rescale(model, 6, model.subgraphs[0].operators[2:3], factor))
    worst = engine.diff(data, copy).worst
    assert (worst.b, str(worst.cause.kind)) == (1, cause)
    assert (worst.clipped > 0.05) == (factor < 1)


@pytest.mark.parametrize("made", [bottlenecks, residual_onnx])
def test_a_model_does_not_differ_from_itself(made):
    result = engine.diff(made(), made())
    assert {entry.status for entry in result.operations} == {Status.SAME}
    assert (result.worst, result.outputs_equal) == (None, True)
    assert result.costs[0] == result.costs[1]
    assert "mislead for a trained model" in result.notes[0]
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_copy_from_fit_has_added_tiles_and_equal_outputs():
    data = bottlenecks(96)
    copy = engine.fit(data, search=True).data
    result = engine.diff(data, copy)
    for each in (result, engine.diff(copy, data)):
        assert list(diff_failures(each, parse_limits("sqnr=200"))) == []
    convolutions = [entry for entry in result.with_status(Status.ADDED) if "CONV" in entry.origin.type]
    assert convolutions
    assert all(entry.changes[0].startswith("a tile of A@") for entry in convolutions if entry.changes)
    assert any(entry.changes for entry in convolutions)
    assert (result.outputs_equal, result.worst) == (True, None)
    assert result.costs[1].arena_bytes < result.costs[0].arena_bytes


def test_an_onnx_model_is_matched_with_its_tflite_twin_in_another_layout():
    net = Network((1, 9, 9, 3), np.float32)
    data = net.file(net.conv(net.conv(net.input, 5), 4))
    built = engine.GraphBuilder()
    x = built.input("image", (1, 3, 9, 9))
    for operator in net.graph.operators:
        weights, bias = (net.graph.tensors[n].data for n in operator.inputs[1:])
        x = built.op("Conv", x, weights.transpose(0, 3, 1, 2).copy(), bias, pads=[1] * 4)
    result = engine.diff(built.finish(x), data)
    assert [(entry.a, entry.b) for entry in result.operations] == [(0, 0), (1, 1)]
    assert result.output_sqnr_db > 100


def test_models_with_unlike_inputs_are_compared_for_structure_and_cost():
    result = engine.diff(bottlenecks(16), bottlenecks(24))
    assert "A takes int8[1,16,16,3], and B takes int8[1,24,24,3]" in result.not_run
    assert (result.outputs_equal, result.worst) == (None, None)
    assert all(entry.a == entry.b for entry in result.operations)
    assert result.costs[0].arena_bytes < result.costs[1].arena_bytes


def test_a_cut_copy_has_outputs_of_other_sizes():
    data = bottlenecks(16)
    cut = engine.rewrite(data, cut=["t6"]).data
    for result in (engine.diff(data, cut), engine.diff(cut, data)):
        assert result.outputs_equal is False
        assert "differs in its size" in str(result)


def images(count):
    return ({"x": np.random.default_rng(n).standard_normal((1, 8, 8, 8), np.float32)} for n in range(count))


def test_a_folder_of_inputs_gives_what_its_arrays_give(tmp_path):
    data = residual_onnx()
    copy, _ = damaged_onnx(data, np.random.default_rng(0))
    with pytest.raises(InputError, match="no input"):
        engine.diff(data, copy, tmp_path)
    for n, sample in enumerate(images(3)):
        np.save(tmp_path / f"{n}.npy", sample["x"])
    result = engine.diff(data, copy, tmp_path)
    assert (result.samples, result.notes) == (3, ("'x' is from 0.npy.",))
    assert result.to_dict() | {"notes": []} == engine.diff(data, copy, images(3)).to_dict()


def test_inputs_are_let_go_as_they_are_used():
    held, most = [], 0

    def watched():
        nonlocal most
        for sample in images(10):
            most = max(most, sum(each() is not None for each in held))
            held.append(weakref.ref(sample["x"]))
            yield sample

    assert engine.diff(residual_onnx(), residual_onnx(), watched()).samples == 10
    assert most <= 2


def test_a_float_model_is_not_blamed_for_the_quantisation_of_the_first(shared_data):
    result = engine.diff(*(shared_data / f"tflite/mlperf_resnet8_{kind}.tflite" for kind in ("int8", "f32")))
    assert {entry.cause.kind for entry in result.blamed} == {"A's own quantisation"}
    json.dumps(result.to_dict(), allow_nan=False)  # one of A's channels is all zero
