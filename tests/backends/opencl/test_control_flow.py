"""The bodies of If and Loop on the device, against onnxruntime."""

import numpy as np
import onnx
import pytest

import engine
from tests.backends.opencl.cases import LANES, assert_close, oracle, with_shapes

MODEL = """
<ir_version: 10, opset_import: ["": 17]>
flow (float[1,2,5] x, float[1,2,5] y, int64 turns, bool wide) => (float[1,2,5] a, float[1,2,5] b, float[1,2,5] c)
<bool going = {1}, float[2,2,1] w = {0.5, -1, 2, 0.25}, float limit = {20}, float[1,2,5] ones = {1,1,1,1,1,1,1,1,1,1}> {
    a, b = Loop (turns, going, x, y) <body = turn (int64 i, bool on, float[1,2,5] p, float[1,2,5] q)
            => (bool more, float[1,2,5] q, float[1,2,5] r) {
        step = Cast <to = 1> (i)
        r = If (wide) <
            then_branch = mixed () => (float[1,2,5] m) { n = Conv (p, w)  m = Add (n, step) },
            else_branch = plain () => (float[1,2,5] s) { s = Add (p, ones) }>
        total = ReduceSum <keepdims = 0> (r)
        more = Less (total, limit)
    }>
    c = If (wide) <
        then_branch = first () => (float[1,2,5] d) { d = Relu (a) },
        else_branch = second () => (float[1,2,5] e) { e = Identity (ones) }>
}
"""


def runs():
    random = np.random.default_rng(0)
    for turns, wide in ((0, True), (3, True), (2, False), (50, False)):
        x, y = random.standard_normal((2, 1, 2, 5), np.float32)
        yield {"x": x, "y": y, "turns": np.array(turns), "wide": np.array(wide)}


@pytest.mark.parametrize("kind", [*LANES, "gpu"])
def test_bodies_run_on_the_device(opencl, kind):
    model = onnx.parser.parse_model(MODEL)
    plan = engine.compile(engine.load(model), ["numpy", with_shapes(opencl, kind)], scheduler="opencl")
    assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {"opencl"}
    for inputs in runs():
        for actual in (plan.run(inputs, poison=True), plan.trace(inputs).outputs, plan.prepare().run(inputs)):
            for name, expected in oracle(model, inputs).items():
                assert_close(actual[name], expected)


def test_a_branch_that_an_input_chooses_is_planned_by_itself():
    model = onnx.parser.parse_model(MODEL)
    plan = engine.compile(engine.load(model), ["numpy"])
    for inputs in runs():
        assert "If" not in {unit.label for unit in plan.branch(inputs).lowered.units.values()}
        for name, expected in oracle(model, inputs).items():
            assert_close(plan.run(inputs)[name], expected)
    assert len({plan.branch(inputs).session for inputs in runs()}) == 2
