"""Quantised ONNX models, each operation on onnxruntime's own inputs to it: end to end, a step's difference spreads."""

import numpy as np
import onnx
import pytest

import engine
from engine.backends.numpy import evaluate
from engine.inputs import random_inputs
from engine.passes import simplify
from tests.backends.numpy.oracle import assert_close, backends_of
from tests.conftest import missing
from tests.onnx_models import oracle


def assert_each_operation_agrees(path, feeds=None):
    graph = engine.load(path, feeds and {name: x.shape for name, x in feeds.items()})
    feeds = feeds or random_inputs(graph)
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    theirs = oracle(model)(feeds) | feeds

    nodes = list(simplify(graph, fold_operations=False)[-1].graph.nodes())
    assert len(nodes) > 100
    for node in nodes:
        inputs = [operand and (operand.data if operand.constant else theirs[operand.name]) for operand in node.inputs]
        for output, ours in zip(node.outputs, evaluate(node, inputs), strict=False):
            assert_close(ours, theirs[output.name], steps=1 if ours.itemsize == 1 else 0)

    plan = engine.compile(graph, backends=["numpy"])
    assert backends_of(plan) == {"numpy"}
    for name, ours in plan.run(feeds, poison=True).items():
        assert np.linalg.norm(ours - theirs[name]) <= 0.1 * np.linalg.norm(theirs[name]), name


@pytest.mark.parametrize("name", ["yunet_n_320_qdq_int8", "yunet_n_320_qoperator_uint8"])
def test_static_quantisation(shared_data, name):
    assert_each_operation_agrees(shared_data / "onnx" / "derived" / f"{name}.onnx")


def test_dynamic_quantisation_of_minilm():
    try:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    except (ImportError, OSError) as error:
        missing(f"MiniLM cannot be fetched: {error}")
    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 16))
    mask = (np.arange(16) < [[16], [11]]).astype(np.int64)
    assert_each_operation_agrees(path, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens})
