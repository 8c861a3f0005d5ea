"""Blame by effect, and the list of nodes to leave unquantised. onnxruntime's own quantiser is the oracle."""

import ast
import json
from dataclasses import replace

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import engine
from engine.diffing import effects
from engine.diffing.summary import to_paste
from engine.errors import OptionError
from engine.ir import Quantization
from tests.diffing.damage import damaged_onnx, residual_onnx
from tests.diffing.models import OnnxModel, attention, changed, dead_gate, detector, scale_constant
from tests.diffing.quantising import quantised, sqnr_db
from tests.rewrites.networks import Network

SCORES = np.s_[..., 4:]
SETTINGS = {
    "QDQ": {},
    "per channel": {"per_channel": True},
    "symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "QOperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}


def test_a_detector_s_join_is_blamed_and_its_tensors_are_to_be_kept_apart():
    data, samples = detector()
    copy = quantised(data, samples)
    result = engine.diff(data, copy, samples)
    assert result.outputs[0].error.db > 40
    assert result.output_sqnr_db == pytest.approx(sqnr_db(data, copy, samples, SCORES), abs=0.1)
    assert (result.worst.origin.name, result.worst.cause.apart) == ("join", ("scores_out", "boxes_out"))
    assert result.exclude == ["join"]
    assert result.repair.sqnr_db == pytest.approx(
        sqnr_db(data, quantised(data, samples, ["join"]), samples, SCORES), abs=3
    )
    assert "Keep 'scores_out' and 'boxes_out' apart" in str(result)


def test_masks_that_hide_each_other_are_blamed_together():
    data, samples = attention()
    result = engine.diff(data, quantised(data, samples), samples)
    assert {entry.origin.name for entry in result.blamed[:2]} == {"masked0", "masked1"}
    assert result.worst.own_sqnr_db > 50
    assert result.worst.effect.hidden_by == ((result.blamed[1].a, result.blamed[1].b),)
    answer = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    gains = [each["output_gain_db"] for each in answer["operations"] if each["output_gain_db"] is not None]
    assert (answer["version"], answer["worst"]["output_gain_db"]) == (2, max(gains))
    assert max(gains) > 10


@pytest.mark.parametrize("target", [25, 38])
@pytest.mark.parametrize("settings", SETTINGS)
def test_quantising_again_with_the_list_keeps_the_promise(settings, target):
    data, samples = attention()
    result = engine.diff(data, quantised(data, samples, **SETTINGS[settings]), samples, target_sqnr=target)
    keyword, _, names = to_paste(result.repair).partition("=")
    assert (keyword, ast.literal_eval(names)) == ("nodes_to_exclude", result.exclude)
    assert result.repair.sqnr_db >= target
    again = quantised(data, samples, result.exclude, **SETTINGS[settings])
    assert sqnr_db(data, again, samples) == pytest.approx(result.repair.sqnr_db, abs=1.5)
    assert sum(step.gain_db for step in result.repair.steps) == pytest.approx(
        result.repair.sqnr_db - result.output_sqnr_db
    )
    if target == 25:
        assert sorted(result.exclude) == ["masked0", "masked1", "softmax0", "softmax1"]


def test_dynamic_quantisation_is_rounding_and_has_a_repair_too():
    data, samples = attention()
    result = engine.diff(data, quantised(data), samples, target_sqnr=40)
    assert {str(entry.cause.kind) for entry in result.blamed} == {"rounding"}
    assert sqnr_db(data, quantised(data, None, result.exclude), samples) == pytest.approx(result.repair.sqnr_db, abs=1)
    assert sum(step.added_bytes for step in result.repair.steps) == pytest.approx(
        len(result.exclude) * 16 * 16 * 3, rel=0.01
    )


def test_a_layer_whose_error_does_not_reach_the_outputs_is_not_the_worst():
    data, samples = dead_gate()

    def damage(graph):
        scale_constant(graph, "dead_out_scale", 1e20)
        scale_constant(graph, "culprit_out_scale", 0.25)

    copy = changed(quantised(data, samples), damage)
    result = engine.diff(data, copy, samples)
    assert min(result.blamed, key=lambda entry: entry.own_sqnr_db).origin.name == "dead"
    assert (result.worst.origin.name, str(result.worst.cause.kind)) == ("culprit", "range too narrow")
    exact = changed(quantised(data, samples), lambda graph: scale_constant(graph, "dead_out_scale", 1e20))
    assert result.worst.output_gain_db == pytest.approx(
        sqnr_db(data, exact, samples) - sqnr_db(data, copy, samples), abs=3
    )


def test_the_culprit_is_found_when_the_budget_allows_only_groups(monkeypatch):
    monkeypatch.setattr(effects, "SCREENING_US", 1)
    data, samples = attention(layers=6)
    safe = [f"{name}{n}" for name in ("masked", "softmax") for n in range(6) if n != 4]
    assert engine.diff(data, quantised(data, samples, safe), samples[:1], target_sqnr=0).worst.origin.name == "masked4"


def test_a_join_that_forces_its_scale_on_its_inputs_is_blamed_in_tflite():
    def joined(dtype):
        net = Network((1, 6, 6, 3), dtype)
        small, large = net.conv(net.input, 4), net.conv(net.input, 4)
        return net, small, large, net.op("CONCATENATION", (small, large), (1, 6, 6, 8), axis=3)

    floats, *_, output = joined(np.float32)
    integers, small, large, integer_output = joined(np.int8)
    tensors = integers.graph.tensors
    for index in (small, large, integer_output):
        tensors[index] = replace(tensors[index], quantization=Quantization((4.0,), (0,)))
    for ours, theirs, factor in zip(floats.graph.operators, integers.graph.operators, (1, 40), strict=False):
        for x, y in zip(ours.inputs[1:], theirs.inputs[1:], strict=True):
            scales = np.array(tensors[y].quantization.scale) * factor
            tensors[y] = replace(tensors[y], quantization=replace(tensors[y].quantization, scale=tuple(scales)))
            floats.graph.tensors[x] = replace(floats.graph.tensors[x], data=np.float32((tensors[y].data.T * scales).T))
    result = engine.diff(floats.file(output), integers.file(integer_output))
    assert (result.worst.origin.type, result.worst.cause.apart) == ("CONCATENATION", (f"t{small}", f"t{large}"))
    assert result.repair is None, "the caller takes the joined integers, so no list can help"


@pytest.mark.parametrize("type", ["Sub", "Div", "MatMul"])
def test_swapped_operands_are_a_change_and_the_cause(type):
    a, b = OnnxModel(p=(4, 4), q=(4, 4)), OnnxModel(p=(4, 4), q=(4, 4))
    result = engine.diff(a.file(a.node(type, "y", "p", "q")), b.file(b.node(type, "y", "q", "p")))
    assert result.worst.changes == ("its operands are swapped",)
    assert str(result.worst.cause) == "changed operation: its operands are swapped"


def test_an_operation_that_was_added_before_an_output_is_blamed():
    a, b = OnnxModel(x=(4, 16)), OnnxModel(x=(4, 16))
    result = engine.diff(a.file(a.dense("y", "x")), b.file(b.node("Softmax", "y", b.dense("z", "x"))))
    assert (str(result.worst), result.worst.output_gain_db) == ("B@1 Softmax", np.inf)


def test_there_is_no_list_for_a_model_that_is_good_enough_or_not_quantised():
    data, samples = dead_gate()
    assert engine.diff(data, quantised(data, samples), samples, target_sqnr=20).exclude == []
    assert engine.diff(residual_onnx(), damaged_onnx(residual_onnx(), np.random.default_rng(0))[0]).repair is None
    with pytest.raises(OptionError, match="must be a number of decibels"):
        engine.diff(data, data, target_sqnr=float("nan"))


def test_a_fault_that_only_a_late_input_shows_is_tried_on_that_input():
    net = OnnxModel(x=(4, 16))
    data, samples = net.file(net.node("Mul", "last", net.dense("first", "x"), 2)), net.samples(12)
    copy = quantised(data, samples, op_types_to_quantize=["MatMul"])
    samples[-1] = {"x": samples[-1]["x"] * 10}
    result = engine.diff(data, copy, samples)
    assert (result.exclude, result.repair.samples) == (["first"], 8)
