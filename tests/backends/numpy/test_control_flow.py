"""Bodies, values of unknown shape, and who gets the credit for running them."""

import numpy as np
import pytest
from onnx import parser

import engine
from engine.backends import fake
from engine.backends.numpy.registry import PLAIN
from engine.errors import UnimplementedError
from tests.backends.numpy.oracle import assert_model_agrees, backends_of, normal, plan_of

HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "mine" : 1]>'

GROWING_LOOP = """
growing (int64 trips, float[3] step) => (float[?] all, float[?, 3] each) <float[0] none = {}, float limit = {20}> {
    all, each = Loop (trips, "", none) <body = body (int64 i, bool going, float[?] before) => (bool more, float[?] after, float[3] now) {
        factor = Cast <to = 1> (i)
        now = Mul (step, factor)
        after = Concat <axis = 0> (before, now)
        total = ReduceSum <keepdims = 0> (after)
        more = Less (total, limit)
    }>
}"""  # noqa: E501

SCAN = """
running (float[2] start, float[2, 5] x) => (float[2] total, float[2, 5] totals) {
    total, totals = Scan (start, x) <
        num_scan_inputs = 1,
        scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = body (float[2] before, float[2] item) => (float[2] after, float[2] shown) {
            after = Add (before, item)
            shown = Mul (after, start)
        }
    >
}"""

NESTED = """
nested (bool outer, bool inner, float[4] x) => (float[4] y) {
    y = If (outer) <
        then_branch = first () => (float[4] chosen) {
            chosen = If (inner) <
                then_branch = deep () => (float[4] a) { a = OPERATOR (x) },
                else_branch = plain () => (float[4] b) { b = Identity (x) }
            >
        },
        else_branch = second () => (float[4] negated) { negated = Neg (x) }
    >
}"""

X = np.float32([-1, 2, -3, 4])
BOTH = {"outer": np.array(True), "inner": np.array(True), "x": X}


def parsed(text, operator="Relu"):
    return parser.parse_model(HEADER + text.replace("OPERATOR", operator))


@pytest.mark.parametrize("trips", [0, 2, 100])
def test_a_loop_may_grow_what_it_carries_and_stop_early(trips):
    assert_model_agrees(parsed(GROWING_LOOP), {"trips": np.array(trips), "step": np.float32([1, 2, 3])})


def test_a_scan_runs_backwards_along_any_axis():
    assert_model_agrees(parsed(SCAN), {"start": normal(2), "x": normal(2, 5)})


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
def test_nested_branches_see_outer_values(outer, inner):
    assert_model_agrees(parsed(NESTED), {"outer": np.array(outer), "inner": np.array(inner), "x": X})


def test_a_body_that_needs_the_reference_backend_is_not_passed_off_as_numpy(monkeypatch):
    monkeypatch.delitem(PLAIN, "ai.onnx.ml.Binarizer")
    plan = plan_of(parsed(NESTED, "ai.onnx.ml.Binarizer"))
    assert backends_of(plan) == {"reference"}
    np.testing.assert_array_equal(plan.run(BOTH)["y"], [0, 1, 0, 1])


def test_a_body_that_needs_the_users_function_lands_on_fake(monkeypatch):
    monkeypatch.setattr(fake, "_functions", {})
    plan = plan_of(parsed(NESTED, "mine.Square"))
    assert backends_of(plan) == {"fake"}
    with pytest.raises(UnimplementedError, match=r"mine\.Square"):
        plan.run(BOTH)
    engine.register("mine.Square", np.square)
    np.testing.assert_array_equal(plan.run(BOTH)["y"], X * X)


def test_a_dynamic_view_keeps_its_value_when_the_arena_is_reused():
    model = parsed("""
    views (float[12] x, int64[2] shape) => (float[?, ?] y, float[12] z) {
        a = Neg (x)
        view = Reshape (a, shape)
        b = Exp (x)
        z = Softmax (b)
        peak = ReduceMax <keepdims = 0> (z)
        y = Mul (view, peak)
    }""")
    assert_model_agrees(model, {"x": normal(12), "shape": np.array([3, -1])})


@pytest.mark.parametrize("x", [X, np.zeros(4, np.float32)], ids=["some", "none"])
def test_shapes_that_depend_on_data(x):
    model = parsed("""
    found (float[4] x) => (float[?] picked, float[?] shares) <int64[1] flat = {-1}> {
        places = NonZero (x)
        indices = Reshape (places, flat)
        picked = Gather (x, indices)
        shares = Softmax (picked)
    }""")
    assert_model_agrees(model, {"x": x})
