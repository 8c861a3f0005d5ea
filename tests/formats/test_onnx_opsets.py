import numpy as np
import pytest

import engine
from tests.onnx_models import assert_runs_like_onnxruntime, floats, model, run, types

X = "(float[2,3,4,6] x)"

OLD_FORMS = [
    (9, "y = Slice<starts=[1,0], ends=[3,-1], axes=[1,3]>(x)"),
    (9, "y = Slice<starts=[1], ends=[9]>(x)"),
    (11, "a = Unsqueeze<axes=[0,3]>(x) y = Squeeze<axes=[3]>(a)"),
    (11, "a, y = Split<axis=1, split=[1,2]>(x)"),
    (13, "a, y, b = Split<axis=3>(x)"),
    (11, "y = ReduceSum<axes=[1,2], keepdims=0>(x)"),
    (17, "y = ReduceMean<axes=[-1]>(x)"),
    (13, "y = ReduceMax(x)"),
    (7, "y = Clip<min=-0.5, max=0.25>(x)"),
    (10, "y = Clip<max=0.25>(x)"),
    (9, "h = Cast<to=11>(x) c = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(h) y = Cast<to=1>(c)"),
    (9, 'y = Pad<pads=[0,0,1,1,0,0,2,2], mode="reflect">(x)'),
    (11, "y = Softmax(x)"),
    (11, "y = Softmax<axis=2>(x)"),
    (11, "y = Softmax<axis=3>(x)"),
    (9, "y = LogSoftmax<axis=0>(x)"),
    (12, "y = Hardmax<axis=2>(x)"),
    (9, "y, i = TopK<k=2, axis=2>(x)"),
    (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
    (9, 's = Constant<value=float[4]{1,1,2,1.5}>() y = Upsample<mode="linear">(x, s)'),
    (10, "s = Constant<value=float[4]{1,1,1.5,2.5}>() y = Resize(x, s)"),
    (10, "s = Constant<value=float[4]{1,1,0.8,0.7}>() y = Resize(x, s)"),
    (11, "e = Constant<value=float[0]{}>() s = Constant<value=int64[4]{2,3,7,5}>() y = Resize(x, e, e, s)"),
    (10, "y, mask = Dropout<ratio=0.5>(x)"),
    (9, "i = ArgMax<axis=1>(x) u = ReduceMin<axes=[1]>(x) y = Scatter<axis=1>(x, i, u)"),
    (16, 'g = Constant<value=float[2,1,1,2]{0.1,0.3,-0.5,0.9}>() y = GridSample<mode="bilinear">(x, g)'),
    (10, "r = Constant<value=float[1,4]{0.5,1,4,3}>() b = Constant<value=int64[1]{1}>() y = RoiAlign(x, r, b)"),
    (17, "s = Constant<value=int64[4]{2,12,6,1}>() r = Reshape(x, s) y = DFT(r)"),
]


@pytest.mark.parametrize(("opset", "nodes"), OLD_FORMS)
def test_an_old_form_becomes_the_newest_with_the_same_meaning(opset, nodes):
    graph = assert_runs_like_onnxruntime(model(f"{X} => (y) {{ {nodes} }}", opset))
    assert all(operation.opset is None for operation in graph.operations.values())
    assert not any(operand.dynamic for operand in graph.operands.values())


def test_an_old_softmax_over_one_long_axis_stays_one_operation():
    graph = assert_runs_like_onnxruntime(model("(float[2,5,1,1] x) => (y) { y = Softmax(x) }", 9))
    assert types(graph) == ["Softmax"]


def test_an_old_softmax_flattens_a_shape_that_only_the_run_knows():
    proto = model("(float[24] x, int64[3] s) => (y) { r = Reshape(x, s) y = Softmax(r) }", 11)
    assert_runs_like_onnxruntime(proto, s=np.array([2, 3, 4]))


@pytest.mark.parametrize(
    ("opset", "node", "expected"),
    [
        (6, "Add<broadcast=1, axis=1>(x, c)", lambda x, c: x + c[:, None, None]),
        (6, "PRelu(x, c)", lambda x, c: np.where(x < 0, x * c[:, None, None], x)),
        (4, "Reshape<shape=[6,-1]>(x)", lambda x, c: x.reshape(6, -1)),
        (1, "Concat(x, x)", lambda x, c: np.concatenate([x, x], axis=1)),
        (1, 'Cast<to="DOUBLE">(x)', lambda x, c: x.astype(np.float64)),
    ],
)
def test_opsets_before_seven(opset, node, expected):
    x, c = floats(2, 3, 4, 6), floats(3)
    outputs = run(engine.load(model(f"{X} => (y) {{ y = {node} }}", opset, c=c)), {"x": x})
    np.testing.assert_array_equal(outputs["y"], expected(x, c), strict=True)


def test_group_normalization_used_to_scale_whole_groups():
    text = "(float[2,6,4] x) => (y) { y = GroupNormalization<num_groups=2>(x, s, b) }"
    scale, bias = floats(2), floats(2, seed=1)
    twin = model(text, 21, s=scale.repeat(3), b=bias.repeat(3))
    assert_runs_like_onnxruntime(model(text, 18, s=scale, b=bias), twin)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('auto_pad="SAME_UPPER", pads=[0,0,0,0]', 'auto_pad="SAME_UPPER"'),
        ('auto_pad="", pads=[1,0,0,2]', "pads=[1,0,0,2]"),
    ],
)
def test_padding_that_is_given_twice(written, meant):
    proto, twin = (
        model(f"{X} => (y) {{ y = Conv<{pads}>(x, w) }}", 9, w=floats(2, 3, 3, 3)) for pads in (written, meant)
    )
    assert_runs_like_onnxruntime(proto, twin)


def test_a_newer_opset_than_onnx_knows_is_noted():
    graph = engine.load(model(f"{X} => (y) {{ y = Relu(x) }}", 99))
    assert "opset 99" in graph.notes[0]
