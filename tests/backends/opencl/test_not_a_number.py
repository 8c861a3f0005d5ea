import numpy as np
import pytest

import engine
from engine.frontend.builder import GraphBuilder


@pytest.mark.parametrize(
    ("type", "attributes"),
    [
        ("MaxPool", {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}),
        ("MaxPool", {"kernel_shape": (2, 8)}),
        ("GlobalMaxPool", {}),
        ("Softmax", {}),
    ],
)
def test_a_nan_reaches_the_same_results_as_on_numpy(opencl, type, attributes):
    builder = GraphBuilder()
    graph = builder.finish(builder.op(type, builder.input("x", (1, 20, 4, 9)), **attributes))
    x = np.random.default_rng(0).normal(size=(1, 20, 4, 9)).astype(np.float32)
    x.flat[::41] = np.nan
    plan = engine.compile(graph, ["numpy", opencl], pins={"*": "opencl"})
    assert plan.lowered.backends[0].name == "opencl"
    (ours,), (expected,) = plan.run({"x": x}).values(), engine.compile(graph, ["numpy"]).run({"x": x}).values()
    assert np.isnan(expected).any()
    np.testing.assert_allclose(ours, expected, rtol=1e-5)
