import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import engine
from engine.backends.base import Call
from engine.backends.host import HostTensor
from engine.backends.reference import ReferenceBackend
from engine.common.progress import silent
from engine.ir import Unit
from tests.backends.numpy.nodes import node_of
from tests.backends.numpy.oracle import (
    Constant,
    assert_close,
    backends_of,
    normal,
    plan_of,
    single,
)
from tests.onnx_models import oracle

X = normal(2, 3)


def test_it_takes_what_numpy_has_no_kernel_for():
    words = np.array(["see", "through"], object)
    model, feeds = single("StringConcat", [words, words])
    plan = plan_of(model)
    assert backends_of(plan) == {"reference"}
    np.testing.assert_array_equal(plan.run(feeds)["y0"], words + words, strict=True)


def test_it_is_not_used_where_numpy_has_a_kernel():
    model, _ = single("Relu", [X])
    assert backends_of(plan_of(model)) == {"numpy"}


def test_its_work_is_that_of_onnx_even_where_numpy_has_a_kernel(monkeypatch):
    model, feeds = single("Clip", [X, None, Constant(0.1, np.float32)])
    (node,) = engine.load(model).nodes()
    y = np.empty_like(X)
    tensors = {x.index: HostTensor(x, array) for x, array in ((node.input(), X), (node.output(), y))}
    (kernel,) = ReferenceBackend().compile([Call(Unit.single(node), tensors)], silent)
    kernel.launch()
    assert_close(y, oracle(model)(feeds)["y0"])
    monkeypatch.setattr(ReferenceEvaluator, "run", lambda *arguments: [np.full_like(X, 7)])
    kernel.launch()
    np.testing.assert_array_equal(y, np.full(X.shape, 7))


@pytest.mark.parametrize(
    ("node", "reason", "whole_type"),
    [
        (node_of("Mystery", X), "does not implement Mystery", True),
        (node_of("ai.onnx.ml.ZipMap", X), "does not implement ai.onnx.ml.ZipMap", True),
        (node_of("MaxPool", X, kernel_shape=(1,), channels_last=1), "has no attribute channels_last", False),
    ],
)
def test_its_refusals(node, reason, whole_type):
    refusal = ReferenceBackend().refusal(node)
    assert reason in refusal.reason
    assert refusal.whole_type == whole_type
