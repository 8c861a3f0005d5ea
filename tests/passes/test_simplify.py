import numpy as np
import pytest

import engine
from engine.common import limits
from engine.errors import PhaseError
from engine.ir import Builder, Phase, Role
from engine.passes import simplify
from tests.onnx_models import assert_runs_like_onnxruntime, floats, model, operand, types

WEIGHTS = {
    "w": floats(4, 4, 3, 3),
    "halves": floats(4, 2, 3, 3),
    "b": floats(4),
    "gamma": floats(4, seed=1),
    "mean": floats(4, seed=2),
    "var": floats(4, seed=3) ** 2 + 0.1,
    "channels": floats(4, 1, 1),
    "columns": floats(4),
    "two": np.float32(2),
    "ring": [0, 0, 1, 2, 0, 0, 3, 0],
    "crop": [0, 0, -1, 0, 0, 0, 0, 0],
    "same": [1, 4, 6, 6],
}
NORMALISE = "BatchNormalization(c, gamma, b, mean, var)"


def block(nodes, outputs="y"):
    return model(f"(float[1,4,6,6] x) => ({outputs}) {{ {nodes} }}", **WEIGHTS)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        (f"c = Conv(x, w, b) y = {NORMALISE}", "Conv"),
        (f"c = Conv<group=2>(x, halves) n = {NORMALISE} m = Mul(channels, n) y = Add(m, channels)", "Conv"),
        (f"c = ConvTranspose<group=2>(x, halves, b) y = {NORMALISE}", "ConvTranspose"),
        ("c = Conv(x, w) s = Sub(two, c) d = Div(s, channels) y = Sub(d, channels)", "Conv"),
        ("c = Conv(x, w) y = Div(channels, c)", "Conv Div"),
        ("c = Conv(x, w) y = Add(c, columns)", "Conv Add"),
        ("c = Conv(x, w) y = Mul(c, c)", "Conv Mul"),
        (f"c = Conv(x, w) n = {NORMALISE} y = Add(n, c)", "Conv Mul Add Add"),
        (f"c = Relu(x) n = {NORMALISE} m = Mul(n, channels) y = Add(m, two)", "Relu Mul Add"),
        ("c = Conv(x, w) m = Mul(c, two) d = Conv(x, w) y = Sum(m, d)", "Conv Conv Add"),
        ("p = Pad(x, ring) y = Conv<pads=[1,0,0,1]>(p, w)", "Conv"),
        ("p = Pad(x, ring, two) y = Conv(p, w)", "Pad Conv"),
        ("p = Pad(x, crop) y = Conv(p, w)", "Pad Conv"),
        ('p = Pad<mode="edge">(x, ring) y = Conv(p, w)', "Pad Conv"),
        ('p = Pad(x, ring) y = Conv<auto_pad="SAME_UPPER">(p, w)', "Pad Conv"),
        ("p = Pad(x, ring) y = MaxPool<kernel_shape=[2,2]>(p)", "Pad MaxPool"),
        ("i = Identity(x) d, m = Dropout(i) c = Cast<to=1>(d) r = Reshape(c, same) n = Neg(r) y = Identity(n)", "Neg"),
        ("t = Transpose<perm=[0,1,3,2]>(x) y = Neg(t)", "Transpose Neg"),
        ("dead = Conv(x, w) deader = Relu(dead) y = Neg(x)", "Neg"),
        ("s = Shape(x) z = ConstantOfShape(s) e = Exp(z) y = Add(x, e)", "Add"),
    ],
)
def test_what_is_left_computes_the_same(nodes, left):
    assert types(assert_runs_like_onnxruntime(block(nodes))) == left.split()


def test_a_convolution_that_is_also_an_output_is_not_changed():
    assert types(assert_runs_like_onnxruntime(block("c = Conv(x, w) y = Mul(c, two)", "c, y"))) == ["Conv", "Mul"]


def test_a_folded_operation_remembers_its_origins_and_the_file_is_left_alone():
    graph = engine.load(block(f"p = Pad(x, ring) c = Conv(p, w) y = {NORMALISE}"))
    stages = simplify(graph)
    (convolution,) = stages[-1].graph.operations.values()
    assert [(origin.index, origin.type) for origin in convolution.origins] == [
        (1, "Conv"),
        (0, "Pad"),
        (2, "BatchNormalization"),
    ]
    assert [stage.name for stage in stages] == ["as loaded", "fold padding", "fold batch-norm and bias"]
    assert types(graph) == ["Pad", "Conv", "BatchNormalization"]
    np.testing.assert_array_equal(operand(graph, "w").data, WEIGHTS["w"])


def test_without_folding_the_run_time_operations_stay_one_to_one():
    graph = engine.load(block(f"v = Neg(w) i = Identity(x) p = Pad(i, ring) c = Conv(p, v) y = {NORMALISE}"))
    result = simplify(graph, fold_operations=False)[-1].graph
    assert list(result.operations) == [1, 2, 3, 4]
    assert types(result) == types(graph)[1:]


def test_a_graph_with_nothing_to_simplify_is_given_back_itself():
    graph = engine.load(block("c = Conv(x, w) y = Relu(c)"))
    assert [stage.graph for stage in simplify(graph)] == [graph]


def test_random_operations_are_not_folded():
    graph = engine.load(block("r = RandomUniform<shape=[6]>() l = RandomNormalLike(r) y = Add(x, l)"))
    assert types(simplify(graph)[-1].graph) == ["RandomUniform", "RandomNormalLike", "Add"]


def test_folding_stops_at_its_budget_and_leaves_the_rest_to_the_run(monkeypatch):
    monkeypatch.setattr(limits, "FOLDED_BYTES", WEIGHTS["w"].nbytes)
    assert types(assert_runs_like_onnxruntime(block("v = Neg(w) u = Abs(v) y = Conv(x, u)"))) == ["Abs", "Conv"]


def test_dequantised_weights_keep_their_exact_values():
    text = "(float[1,2,3,3] x) => (y) { w = DequantizeLinear<axis=0>(q, scale) y = Conv(x, w) }"
    q, scale = np.int8([[-128, 127], [3, -4]]).reshape(2, 2, 1, 1), np.float32([0.1, 0.7])
    graph = assert_runs_like_onnxruntime(model(text, q=q, scale=scale))
    np.testing.assert_array_equal(operand(graph, "w").data, q * scale.reshape(2, 1, 1, 1), strict=True)


def test_nested_known_branches_are_inlined():
    nodes = """yes = Greater(two, zero)
        y = If(yes) <else_branch = b () => (r) { r = Neg(x) }, then_branch = a () => (r) {
            no = Not(yes)
            r = If(no) <then_branch = c () => (t) { t = Abs(x) }, else_branch = d () => (t) { t = Conv(x, w) }>
        }>"""
    graph = assert_runs_like_onnxruntime(block("zero = Sub(two, two) " + nodes))
    assert [(op.type, op.origins[0].type) for op in graph.operations.values()] == [("Conv", "If")]


def test_what_touches_a_state_is_neither_removed_nor_folded():
    net = Builder()
    x = net.add_operand("x", (2,), np.float32)
    state = net.add_operand("state", (2,), np.float32, role=Role.STATE, data=np.zeros(2, np.float32))
    before, y = (net.add_operand(name, (2,), np.float32) for name in ("before", "y"))
    net.add_operation("Identity", [state], [before])
    net.add_operation("tflite.AssignVariable", [state, x], [])
    net.add_operation("Neg", [before], [y])
    graph = net.finish([x], [y], format="tflite")
    assert types(simplify(graph)[-1].graph) == types(graph)


def test_a_lowered_graph_cannot_be_simplified():
    with pytest.raises(PhaseError, match="Cannot simplify a graph in the lowered phase"):
        simplify(engine.load(block("y = Neg(x)")).replace(phase=Phase.LOWERED))
