"""The third-party models, each against the peer that can run it."""

import numpy as np
import pytest

import engine
from engine.backends import fake
from engine.backends.numpy import dispatch
from engine.backends.numpy.interpreter import Interpreter
from engine.errors import UnimplementedError
from engine.formats.tflite.parse import parse
from engine.inputs import random_inputs
from tests.tflite_models import assert_agrees, assert_each_operation_agrees, file_of, invoke, litert

FLOAT = [
    "onert/model",
    "tflite/mediapipe_face_detection_short_range",
    "tflite/mediapipe_hand_landmark_lite",
    "tflite/mediapipe_selfie_segmentation",
    "tflite/mlperf_resnet8_f32",
    "tflite/mlperf_vww_f32",
    "tflite/tflm_hello_world_float",
    "tflite/tflm_trained_lstm",
]
QUANTIZED = [
    "coral_deeplabv3_mnv2_dm05_pascal_quant",
    "coral_mobilenet_v2_1.0_224_quant",
    "coral_movenet_single_pose_lightning_ptq",
    "coral_tf2_mobilenet_v2_1.0_224_ptq",
    "coral_traffic_model",
    "mlperf_ad01_int8",
    "mlperf_kws_f32",
    "mlperf_resnet8_int8",
    "mlperf_vww_int8",
    "tflm_dtln_noise_suppression",
    "tflm_micro_speech_quantized",
    "tflm_trained_lstm_int8",
]


def on_numpy(graph):
    return engine.compile(graph, backends=["numpy"])


def one_by_one(graph, inputs):
    """The outputs of the file's own operations, with no pass, fusion or arena."""
    return Interpreter(graph, dispatch.prepare)(*inputs.values())


@pytest.mark.parametrize("name", FLOAT)
def test_float_models_match_litert(shared_data, name):
    data = (shared_data / f"{name}.tflite").read_bytes()
    graph = engine.load(data)
    inputs = random_inputs(graph)
    expected = invoke(litert(data, "AUTO" if "selfie" in name else "BUILTIN_REF"), inputs.values())
    for ours, theirs in zip(on_numpy(graph).run(inputs).values(), expected, strict=True):
        assert_agrees(ours, theirs)


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantised_models_match_litert_operation_by_operation(shared_data, name):
    data = (shared_data / "tflite" / f"{name}.tflite").read_bytes()
    graph, peer = engine.load(data), litert(data, experimental_preserve_all_tensors=True)
    inputs = random_inputs(graph)
    expected = invoke(peer, inputs.values())
    assert_each_operation_agrees(graph, peer.get_tensor)
    outputs = list(on_numpy(graph).run(inputs).values())
    assert [each.shape for each in outputs] == [each.shape for each in expected]
    assert all(map(np.array_equal, outputs, one_by_one(graph, inputs)))


def test_person_detect_matches_tflite_micro(shared_data):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    data = (shared_data / "tflite/tflm_person_detect.tflite").read_bytes()
    graph = engine.load(data)
    assert "old converter" in graph.notes[0]
    preserving = runtime.InterpreterConfig.kPreserveAllTensors
    peer = runtime.Interpreter.from_bytes(data, arena_size=1 << 21, intrepreter_config=preserving)
    peer.set_input(*random_inputs(graph).values(), 0)
    peer.invoke()
    assert_each_operation_agrees(graph, lambda index: peer.GetTensor(index, 0)["tensor_data"])


@pytest.mark.parametrize("name", ["tflm_trained_lstm", "tflm_dtln_noise_suppression"])
def test_a_state_outlives_a_run_until_it_is_reset(shared_data, name):
    data = (shared_data / "tflite" / f"{name}.tflite").read_bytes()
    graph, peer = engine.load(data), litert(data)
    plan, inputs = on_numpy(graph), random_inputs(graph)
    runs = [next(iter(plan.run(inputs).values())) for _ in range(3)]
    for ours in runs:
        assert_agrees(ours, invoke(peer, inputs.values())[0], steps=1)
    assert not np.array_equal(runs[0], runs[1])
    plan.reset()
    assert np.array_equal(*plan.run(inputs).values(), runs[0])


def test_circle_matches_its_tflite_twin(shared_data):
    data = (shared_data / "circle/test_onnx.circle").read_bytes()
    graph = engine.load(data)
    inputs = random_inputs(graph)
    (expected,) = invoke(litert(file_of(*parse(data).subgraphs)), inputs.values())
    assert_agrees(*on_numpy(graph).run(inputs).values(), expected)


def test_a_custom_operation_in_a_loop_runs_once_it_is_registered(shared_data, monkeypatch):
    monkeypatch.setattr(fake, "_functions", {})
    graph = engine.load(shared_data / "circle/while_000.circle")
    (custom,) = (node for node in graph.bodies(0)["body"].nodes() if node.type == "BatchMatMulV2")
    assert custom.attributes == {"T": 0, "adj_x": 1, "adj_y": 0}
    with pytest.raises(UnimplementedError, match="BatchMatMulV2"):
        on_numpy(graph).run(random_inputs(graph))
    fake.register("BatchMatMulV2", lambda a, b, adj_x: (a.T if adj_x else a) @ b)
    counter, _ = [graph.operands[index].name for index in graph.inputs]
    outputs = on_numpy(graph).run(random_inputs(graph) | {counter: np.array(10, np.int32)})
    assert [int(value) for value in outputs.values()] == [11]
