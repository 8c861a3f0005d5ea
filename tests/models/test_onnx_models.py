"""Whole models against onnxruntime."""

from collections import Counter

import numpy as np
import onnx
import pytest

import engine
from engine.backends.numpy import evaluate
from engine.examples import architecture_model
from engine.passes import simplify
from tests.onnx_models import assert_close, floats, oracle

ARCHITECTURES = ["resnet50", "squeezenet", "inception_v2", "shufflenet", "densenet121"]
TRAINED = ["mnist", "yunet_n_320", "ultraface_rfb_320", "derived/super_resolution_core"]


@pytest.fixture(scope="module", params=ARCHITECTURES + TRAINED)
def cnn(request):
    """A graph, and two sets of inputs, each with the outputs that onnxruntime gives."""
    if request.param in ARCHITECTURES:
        source = architecture_model(request.param, logits=True)
    else:
        source = request.getfixturevalue("shared_data") / "onnx" / f"{request.param}.onnx"
    graph, reference = engine.load(source), oracle(source)
    inputs = [engine.random_inputs(graph, seed) for seed in (0, 1)]
    if request.param == "yunet_n_320":  # it takes pixels
        inputs = [{name: 128 + 64 * value for name, value in given.items()} for given in inputs]
    return graph, [(given, reference(given)) for given in inputs]


def units_by_backend(plan):
    return Counter(step["backend"] for step in plan.to_dict()["operations"] if step["type"] != "Permute")


def check(plan, cases):
    for inputs, expected in cases:
        assert_close(plan.run(inputs), expected)


def test_two_inputs_give_clearly_different_outputs(cnn):
    (_, one), (_, other) = cnn[1]
    differences = [np.abs(one[name] - other[name]).max() / (1e-6 + 1e-4 * np.abs(one[name]).max()) for name in one]
    assert max(differences) > 300  # times the tolerance of the comparisons below


def test_on_numpy(cnn):
    check(engine.compile(cnn[0], backends=["numpy"]), cnn[1])


def test_on_opencl(cnn, opencl):
    plan = engine.compile(cnn[0], backends=["numpy", opencl], scheduler="opencl")
    assert {step["backend"] for step in plan.to_dict()["operations"] if step["type"].startswith("Conv")} == {"opencl"}
    check(plan, cnn[1])


def test_mixed(cnn, opencl):
    # Each backend takes whole units in turn, so that OpenCL's kernels are those that it has compiled already.
    plan = engine.compile(cnn[0], backends=["numpy", opencl], scheduler="opencl")
    mixed = plan.replan(pins=dict.fromkeys(list(plan.candidates.units.by_index)[::3], "numpy"))
    assert units_by_backend(mixed).keys() == {"numpy", "opencl"}
    check(mixed, cnn[1])


def test_silero_vad_carries_its_state_at_both_rates_and_for_changing_shapes(shared_data):
    path = shared_data / "onnx/silero_vad.onnx"
    plan, reference = engine.compile(engine.load(path), backends=["numpy"]), oracle(path)
    for rate, batch, samples in [(16000, 1, 512), (8000, 1, 256), (16000, 3, 576), (8000, 2, 288)]:
        state = np.zeros((2, batch, 128), np.float32)
        for chunk in range(2):
            inputs = {"input": floats(batch, samples, seed=chunk) / 10, "state": state, "sr": np.array(rate)}
            expected = reference(inputs)
            assert_close(plan.run(inputs), expected)
            state = expected["stateN"]


def test_silero_vad_runs_on_its_default_shapes_and_random_inputs(shared_data):
    path = shared_data / "onnx/silero_vad.onnx"
    graph = engine.load(path)
    inputs = engine.random_inputs(graph)
    check(engine.compile(graph, backends=["numpy"]), [(inputs, oracle(path)(inputs))])


def download(file):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    except OSError as error:
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def sentences(batch, tokens):
    ids = np.random.default_rng(tokens).integers(1000, 30000, (batch, tokens))
    mask = np.ones_like(ids)
    mask[-1, tokens * 2 // 3 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_minilm(request, backend):
    path = download("model.onnx")
    backends = ["numpy", request.getfixturevalue("opencl")] if backend == "opencl" else ["numpy"]
    plan, reference = engine.compile(engine.load(path), backends=backends, scheduler=backend), oracle(path)
    assert not any(operand.dynamic for operand in plan.graph.operands.values())
    check(plan, [(inputs, reference(inputs)) for inputs in (sentences(1, 128), sentences(2, 9))])


def check_operation_by_operation(path, inputs):
    """A flipped rounding grows through a quantised model, so each operation gets onnxruntime's own inputs."""
    graph = simplify(engine.load(path, {name: value.shape for name, value in inputs.items()}))[-1].graph
    proto = onnx.load(path)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for node in proto.graph.node for name in node.output)
    values = oracle(proto)(inputs) | inputs
    for node in graph.nodes():
        results = evaluate(node, [x and (x.data if x.constant else values[x.name]) for x in node.inputs])
        for operand, result in zip(node.outputs, results, strict=True):
            if operand.dtype.itemsize == 1:
                assert np.abs(result.astype(int) - values[operand.name]).max() <= 1, node
            else:
                assert_close({str(node): result}, {str(node): values[operand.name]})


def check_end_to_end_resemblance(path, inputs):
    outputs, expected = engine.compile(engine.load(path), backends=["numpy"]).run(inputs), oracle(path)(inputs)
    ours, theirs = (np.concatenate([value.ravel() for value in found.values()]) for found in (outputs, expected))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.99


@pytest.mark.parametrize("name", ["yunet_n_320_qdq_int8", "yunet_n_320_qoperator_uint8"])
def test_quantised_yunet(shared_data, name):
    path, inputs = shared_data / f"onnx/derived/{name}.onnx", {"input": 128 + 50 * floats(1, 3, 320, 320)}
    check_operation_by_operation(path, inputs)
    check_end_to_end_resemblance(path, inputs)


def test_quantised_minilm():
    path = download("model_quantized.onnx")
    check_operation_by_operation(path, sentences(2, 16))
    check_end_to_end_resemblance(path, sentences(2, 16))
