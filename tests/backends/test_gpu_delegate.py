"""Single operators, with the verdict that the delegate of ai-edge-litert 2.4 gave on each.

`benchmarks.gpu_delegate` asks the delegate itself, which needs a Vulkan driver.
"""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.formats.tflite.records import Operator
from tests.tflite_models import constant, file_of, single, tensor


def x(*shape):
    return tensor(shape)


def weights(*shape):
    return constant(np.ones(shape), np.float32)


def pad(*shape):
    return single("PAD", [x(*shape), constant([[1, 1]] * len(shape))], [x(*(n + 2 for n in shape))])


def gather(indices):
    return single("GATHER", [x(5, 4), indices], [x(*indices.shape, 4)], axis=0)


def product(left, right):
    return single("BATCH_MATMUL", [left, right], [x(2, 3, 5)])


def select(condition, other):
    return single("SELECT_V2", [tensor(condition, bool), x(2, 4), other], [x(2, 4)])


def strided_slice(bounds, *result):
    return single("STRIDED_SLICE", [x(2, 3, 4, 5), *(constant([n] * bounds) for n in (0, 1, 1))], [x(*result)])


def update(starts):
    return single("DYNAMIC_UPDATE_SLICE", [x(1, 2, 4, 4), x(1, 1, 4, 4), starts], [x(1, 2, 4, 4)])


def unary(type):
    return single(type, [x(1, 4)], [x(1, 4)])


def prelu(slopes):
    return single("PRELU", [x(1, 4, 4, 4), slopes], [x(1, 4, 4, 4)])


# The first of each pair runs on the GPU, and the second on the CPU.
PAIRS = {
    "pad's rank": (pad(3, 4, 5), pad(4, 5)),
    "a matrix of indices": (gather(tensor((2,), np.int32)), gather(tensor((1, 2), np.int32))),
    "one index": (gather(constant([0])), gather(constant(0))),
    "wide indices": (gather(constant([0, 1])), gather(constant([0, 1], np.int64))),
    "a product's batch": (product(x(2, 3, 4), x(2, 4, 5)), product(x(2, 3, 4), x(1, 4, 5))),
    "a product's matrix": (product(x(2, 3, 4), weights(4, 5)), product(x(2, 3, 4), x(4, 5))),
    "a selection": (select((4,), x()), select((2, 4), x(1, 4))),
    "a slice's bounds": (strided_slice(4, 1, 1, 1, 1), strided_slice(2, 1, 1, 4, 5)),
    "an update's indices": (update(tensor((4,), np.int32)), update(constant([0] * 4))),
    "a clip": (unary("RELU_N1_TO_1"), unary("RELU_0_TO_1")),
    "slopes": (prelu(weights(4)), prelu(x(1, 4, 4, 4))),
}


def backends(graph):
    lowered = engine.compile(engine.load(file_of(graph)), ["litert-gpu"]).lowered
    return {lowered.backends[index].name for index in lowered.units}


@pytest.mark.parametrize("name", PAIRS)
def test_the_description_agrees_with_the_delegate(name):
    assert list(map(backends, PAIRS[name])) == [{"litert-gpu"}, {"numpy"}]


def test_one_dynamic_tensor_keeps_the_whole_model_off_the_gpu():
    graph = unary("RELU")
    mask = graph.add(replace(tensor((4,), bool), name="mask"))
    found = graph.add(replace(tensor((1, 1), np.int64, signature=(-1, 1)), name="found"))
    graph.operators.append(Operator("WHERE", (mask,), (found,)))
    graph.inputs, graph.outputs = (*graph.inputs, mask), (*graph.outputs, found)
    plan = engine.compile(engine.load(file_of(graph)), ["litert-gpu"])
    assert {backend.name for backend in plan.lowered.backends.values()} == {"numpy"}
    assert "no part of this model" in plan.candidates.refusals(0)["litert-gpu"].reason
