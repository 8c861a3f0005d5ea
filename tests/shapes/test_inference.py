import numpy as np
import pytest

import engine
from engine.errors import GraphError, OptionError, UnimplementedError
from engine.ir import UNRANKED, Builder, Layout, Quantization
from engine.passes import simplify
from engine.shapes import infer_shapes
from tests.onnx_models import assert_close, assert_runs_like_onnxruntime, floats, model, operand, oracle, run, types


def shapes(graph, *names):
    return [operand(graph, name).shape for name in names]


def tokens():
    text = """(int64[batch,sequence] ids, float[batch,sequence] mask) => (y) {
        e = Gather(table, ids)
        m = Unsqueeze(mask, last)
        h = Mul(e, m)
        s = Shape<end=2>(h)
        target = Concat<axis=0>(s, heads)
        y = Reshape(h, target)
    }"""
    return model(text, table=floats(50, 6), last=[-1], heads=[2, 3])


def test_free_dimensions_get_a_default_that_the_notes_state():
    graph = engine.load(tokens())
    assert shapes(graph, "ids", "mask", "y") == [(1, 128), (1, 128), (1, 128, 2, 3)]
    assert "'ids' is [batch,sequence], taken as [1,128]" in graph.notes[0]


@pytest.mark.parametrize("given", [{"ids": (2, 7)}, {"batch": 2, "sequence": (7,)}, {"mask": np.array([2, 7])}])
def test_a_symbol_is_bound_in_every_input_that_has_it(given):
    for graph in (engine.load(tokens(), given), infer_shapes(engine.load(tokens()), given)):
        assert shapes(graph, "ids", "mask", "y") == [(2, 7), (2, 7), (2, 7, 2, 3)]
        assert graph.notes == ()


@pytest.mark.parametrize(
    ("declared", "default"),
    [
        ("float[N,3,H,W]", (1, 3, 224, 224)),
        ("float[N,H,W,3]", (1, 224, 224, 3)),
        ("float[?,?,?,?]", (1, 3, 224, 224)),
        ("float[2,?,128]", (2, 1, 128)),
        ("float[batch_size,4,past_sequence_length,64]", (1, 4, 1, 64)),
    ],
)
def test_defaults_suit_the_kind_of_input(declared, default):
    assert shapes(engine.load(model(f"({declared} x) => (y) {{ y = Relu(x) }}")), "x") == [default]


def test_a_sum_of_symbols_is_worked_out():
    proto = model("(float[1,total] mask, float[1,past] cache) => (y) { y = Concat<axis=1>(mask, cache) }")
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    assert shapes(engine.load(proto, {"cache": (1, 9)}), "mask") == [(1, 10)]
    assert shapes(engine.load(proto), "mask", "cache") == [(1, 2), (1, 1)]


def test_a_language_models_mask_covers_the_past_and_the_new_tokens():
    inputs = "int64[1,total_sequence_length] mask, int64[1,sequence_length] ids, int64[1,past_sequence_length] cache"
    graph = engine.load(model(f"({inputs}) => (y) {{ all = Concat<axis=1>(cache, ids) y = Mul(all, mask) }}"))
    assert shapes(graph, "mask", "ids", "cache") == [(1, 129), (1, 128), (1, 1)]


def test_a_model_that_no_default_fits_opens_with_dynamic_shapes_and_runs():
    proto = model("(float[N,K] x) => (y) { twice = Concat<axis=1>(x, x) y = MatMul(twice, w) }", w=floats(14, 3))
    graph = assert_runs_like_onnxruntime(proto, x=floats(2, 7))
    assert operand(graph, "y").type_text == "float32[?,3]"
    assert "No default size fits" in graph.notes[0]
    assert "@1 MatMul cannot take float32[1,1024], float32[14,3]" in graph.notes[0]
    assert infer_shapes(engine.load(proto), {"x": (2, 7)}).notes == ()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"idz": (1, 2)}, r"no such input. Its inputs: 'ids' int64\[batch,sequence\], 'mask'"),
        ({"ids": (1, 2, 3)}, r"cannot have the shape \[1, 2, 3\]: the model declares int64\[batch,sequence\]"),
        ({"ids": (1, -1)}, "cannot have the shape"),
        ({"ids": "1,2"}, "list of whole numbers"),
        ({"ids": (1, 2.5)}, "list of whole numbers"),
        ({"batch": (1, 2)}, "'batch' takes one whole number"),
        ([(1, 2)], "a dict"),
    ],
)
def test_a_wrong_shape_says_what_was_expected(given, cause):
    with pytest.raises(OptionError, match=cause):
        engine.load(tokens(), given)


def test_shapes_that_do_not_fit_each_other_name_the_operation():
    with pytest.raises(GraphError, match=r"@2 Mul cannot take float32\[1,5,6\], float32\[1,4,1\]"):
        engine.load(tokens(), {"ids": (1, 5), "mask": (1, 4)})


def test_a_run_plans_again_for_other_shapes():
    plan = engine.compile(engine.load(tokens()), backends=["numpy"])
    for shape in [(2, 3), (1, 128), (3, 1), (2, 3)]:
        inputs = {"ids": np.arange(np.prod(shape)).reshape(shape) % 50, "mask": floats(*shape)}
        assert_close(plan.run(inputs), oracle(tokens())(inputs))


def test_an_input_without_a_declared_shape_takes_any():
    proto = model("(float[] x) => (y) { y = Relu(x) }")
    assert "does not say what shape" in engine.load(proto).notes[0]
    assert shapes(infer_shapes(engine.load(proto, {"x": (2,)}), {"x": (3, 4)}), "y") == [(3, 4)]
    assert run(engine.load(proto), {"x": floats(3, 4)})["y"].shape == (3, 4)


def test_shapes_that_depend_on_data_are_dynamic_and_run():
    text = """(float[3,4] x, int64[2] s) => (picked, shaped) {
        positive = Greater(x, zero)
        found = NonZero(positive)
        rows = Transpose(found)
        picked = GatherND(x, rows)
        shaped = Reshape(x, s)
    }"""
    graph = assert_runs_like_onnxruntime(model(text, zero=np.float32(0)), s=np.array([6, 2]))
    assert shapes(graph, "positive", "found", "picked", "shaped") == [(3, 4), (2, -1), (-1,), (-1, -1)]


def test_an_old_exporters_arange_through_nonzero_is_static():
    text = """(float[5] x) => (y) {
        s = Shape(x)
        ones = ConstantOfShape<value=int64[1]{1}>(s)
        positions = NonZero(ones)
        p = Cast<to=1>(positions)
        y = Add(x, p)
    }"""
    assert types(assert_runs_like_onnxruntime(model(text))) == ["Add"]


def custom(declared=""):
    return model(f"(float[N,4] x) => (y) {declared} {{ c = local.Halve(x) y = Relu(c) }}")


def test_an_unknown_operation_keeps_its_declared_shape_with_symbols_bound():
    graph = engine.load(custom("<float[N,4] c>"), {"x": (3, 4)})
    assert shapes(graph, "c", "y") == [(3, 4), (3, 4)]
    assert shapes(infer_shapes(graph, {"x": (5, 4)}), "c", "y") == [(5, 4), (5, 4)]


def test_a_fixed_declaration_does_not_outlive_the_input_shape_it_was_made_for():
    graph = engine.load(custom("<float[1,4] c>"))
    assert shapes(graph, "y") == [(1, 4)]
    assert shapes(infer_shapes(graph, {"x": (5, 4)}), "y") == [UNRANKED]


def test_an_unknown_operation_without_a_declaration_is_planned_and_runs_once_registered():
    proto = custom()
    proto.graph.node[0].op_type = "HalveUndeclared"
    with pytest.raises(UnimplementedError, match=r"local\.HalveUndeclared"):
        run(engine.load(proto), {"x": floats(1, 4)})
    engine.register("local.HalveUndeclared", lambda x: x / 2)
    assert_close(run(engine.load(proto), {"x": floats(1, 4)}), {"y": np.maximum(floats(1, 4) / 2, 0)})


def test_a_quantised_channels_last_graph_keeps_its_dtypes_when_it_is_resized():
    net, steps = Builder(), Quantization((0.5,), (3,))
    x = net.add_operand("x", (1, 8, 8, 3), np.int8, quantization=steps, signature=("?", "?", 8, 3))
    w = net.add_operand("w", (4, 3, 3, 3), np.int8, role=engine.ir.Role.CONSTANT, quantization=steps)
    y = net.add_operand("y", (1, 4, 4, 4), np.int8, quantization=steps, layout=Layout.NHWC)
    attributes = {"channels_last": 1, "strides": (2, 2), "auto_pad": "SAME_UPPER", "activation": "Relu6"}
    net.add_operation("Conv", [x, w], [y], attributes | {"rounding": "double"})
    result = infer_shapes(net.finish([x], [y], format="tflite"), {"x": (2, 11, 8, 3)}).operands[y]
    assert (result.type_text, result.quantization, result.layout) == ("int8[2,6,4,4]", steps, Layout.NHWC)


BRANCHES = """(float[2,3] x, bool flag) => (y) {
    late = Neg(x)
    y = If(flag) <
        then_branch = a () => (r) { r = Add(late, w) },
        else_branch = b () => (r) {
            r = If(flag) <then_branch = c () => (t) { t = Relu(x) },
                else_branch = d () => (t) { t = Concat<axis=0>(x, late) }>
        }
    >
}"""


@pytest.mark.parametrize("flag", [True, False])
def test_bodies_take_what_they_capture_as_their_last_inputs(flag):
    graph = assert_runs_like_onnxruntime(model(BRANCHES, w=floats(3)), flag=np.array(flag))
    branch = graph.node(1)
    assert [x.name for x in branch.inputs] == ["flag", "x", "flag", "late"]
    assert branch.attributes["captured"] == 3
    for body in graph.bodies(1).values():
        assert [body.operands[index].type_text for index in body.inputs] == ["float32[2,3]", "bool[]", "float32[2,3]"]
    assert branch.output().shape == (-1, 3)


def test_a_loops_carried_shape_is_static_only_where_it_stays():
    text = """(float[1,3] x, int64 n) => (grown, same, each) {
        grown, same, each = Loop(n, , x, x) <body = b (i, bool go, g, s) => (on, g2, s2, e) {
            on = Identity(go)
            g2 = Concat<axis=0>(g, s)
            s2 = Add(s, x)
            e = Neg(s)
        }>
    }""".replace("(i, bool", "(int64 i, bool")
    graph = assert_runs_like_onnxruntime(model(text), n=np.array(3))
    assert shapes(graph, "grown", "same") == [(-1, 3), (1, 3)]


def test_a_loop_counter_that_is_declared_as_a_vector_is_one():
    text = """(float[2] x) => (y) {
        y = Loop(n, , x) <body = b (int64[1] i, bool[1] go, float[2] s) => (bool[1] on, float[2] next) {
            on = Identity(go)
            f = Cast<to=1>(i)
            both = Concat<axis=0>(f, f)
            next = Add(s, both)
        }>
    }"""
    assert shapes(assert_runs_like_onnxruntime(model(text, n=3)), "y") == [(2,)]


def test_a_scan_is_static():
    text = """(float[3] s, float[3,5] x) => (total, each) {
        total, each = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
            body = b (float[3] sum, float[3] column) => (next, e) { next = Add(sum, column) e = Neg(next) }>
    }"""
    assert shapes(assert_runs_like_onnxruntime(model(text)), "total", "each") == [(3,), (3, 5)]


def test_a_branch_that_does_not_fit_matters_only_if_it_is_taken():
    text = """(float[N] x) => (y) {
        n = Size(x)
        six = Equal(n, count)
        y = If(six) <then_branch = a () => (r) { r = Reshape(x, grid) }, else_branch = b () => (r) { r = Neg(x) }>
    }"""
    proto = model(text, count=6, grid=[2, 3])
    assert types(assert_runs_like_onnxruntime(proto, shapes={"x": (5,)})) == ["Neg"]
    assert types(assert_runs_like_onnxruntime(proto, shapes={"x": (6,)})) == ["Reshape"]


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[1,1,10,7] x", "y = Resize(x, , scales)"),
        ("float[2,40] x", "y = STFT(x, step, window)"),
        ("float[2,40,1] x", "y = STFT<onesided=0>(x, step, window)"),
        ("float[1,2,7,7] x", 'y = com.microsoft.FusedConv<activation="Relu", strides=[2,2]>(x, w)'),
        ("float[3,4,5] x", "y = com.microsoft.FusedMatMul<transA=1>(x, x)"),
        ("float[3,4,8] x", "y, , , z = com.microsoft.SkipLayerNormalization(x, x, window)"),
        ("float[3,4,8] x", "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)"),
        ("uint8[1,2,7,7] x", "y = com.microsoft.QLinearAveragePool<kernel_shape=[3,3]>(x, s, zero, s, zero)"),
        ("uint8[1,2,7,7] x", "y = com.microsoft.QLinearGlobalAveragePool(x, s, zero, s, zero)"),
        ("uint8[2,7] x", "y = com.microsoft.QLinearConcat<axis=-1>(s, zero, x, s, zero, x, s, zero)"),
        ("uint8[2,7] x", "y = com.microsoft.QGemm<transB=1>(x, s, zero, x, s, zero)"),
    ],
)
def test_our_own_rules_give_the_shapes_that_onnxruntime_computes(inputs, node):
    constants = {"step": 4, "window": floats(8), "w": floats(3, 2, 3, 3), "s": np.float32(0.1), "zero": np.uint8(9)}
    constants |= {"scales": np.float32([1, 1, 1.3, 0.7])}
    proto = model(f"({inputs}) => (y) {{ {node} }}", **constants)
    graph = engine.load(proto)
    expected = oracle(proto)(engine.random_inputs(graph))["y"]
    assert (operand(graph, "y").shape, operand(graph, "y").dtype) == (expected.shape, expected.dtype)


def test_pad_takes_int32_axes():
    proto = model("(float[2,3] x) => (y) { y = Pad(x, widths, , axes) }", widths=[1, 2], axes=np.int32([-1]))
    assert shapes(engine.load(proto), "y") == [(2, 6)]


def test_images_are_labelled_and_other_rank_four_tensors_are_not():
    text = """(float[1,2,4,4] x) => (y) {
        scaled = Mul(x, w2)
        c = Conv(scaled, w)
        joined = Concat<axis=1>(c, c)
        heads = Transpose<perm=[0,2,1,3]>(joined)
        y = Softmax(heads)
    }"""
    loaded = engine.load(model(text, w=floats(3, 2, 1, 1), w2=floats(1, 2, 4, 4)))
    for graph in (loaded, simplify(loaded)[-1].graph):
        assert {x.name for x in graph.operands.values() if x.layout is Layout.NCHW} == {"x", "scaled", "c", "joined"}
