"""The shapes and the work of attention."""

import numpy as np
import pytest

import engine
from engine.errors import GraphError, OptionError, RunError
from engine.ir import Unit
from engine.ops.work import flops
from engine.timing.work import work
from tests.onnx_models import model, operand

HEADS = "num_heads=6, kv_num_heads=2"


def grouped(present="total", options=""):
    """Its heads have 20 features, which the file leaves as a symbol."""
    return model(f"""
        (float[1,seq,200] qkv, float[1,2,past,size] keys, float[1,2,past,size] values, int32[1] last, int32 total)
        => (y, float[1,2,{present},size] all_keys, float[1,2,{present},size] all_values) {{
        y, all_keys, all_values = com.microsoft.GroupQueryAttention<{HEADS}{options}>
            (qkv, , , keys, values, last, total)
    }}""")


def only_node(graph):
    (node,) = graph.nodes()
    return node


def test_the_size_of_a_head_comes_from_the_attributes():
    graph = engine.load(grouped(), {"seq": 1})
    assert operand(graph, "keys").shape == operand(graph, "values").shape == (1, 2, 1, 20)


def test_a_cache_with_other_heads_is_refused():
    with pytest.raises(GraphError, match="the size of a head is 1 in one input and 20 in another"):
        engine.load(grouped(), {"seq": 1, "past": 7, "size": 1})


@pytest.mark.parametrize(("declared", "length"), [("total", 10), ("past", 7)])
def test_the_present_grows_unless_it_is_declared_like_the_past(declared, length):
    graph = engine.load(grouped(declared), {"seq": 3, "past": 7})
    assert operand(graph, "all_keys").shape == (1, 2, length, 20)


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
@pytest.mark.parametrize(("last", "total"), [(40, 8), (-5, 8), (3, 4)])
def test_lengths_outside_the_planned_cache_fail_the_run(opencl, backend, last, total):
    graph = engine.load(grouped(), {"seq": 1, "past": 7})
    plan = engine.compile(graph, backends=["numpy", opencl], scheduler=backend)
    inputs = {name: np.ones(operand(graph, name).shape, np.float32) for name in ("qkv", "keys", "values")}
    with pytest.raises(RunError, match=r"GroupQueryAttention|all_keys"):
        plan.run(inputs | {"last": np.int32([last]), "total": np.int32(total)})


def test_one_dimension_cannot_have_two_sizes():
    added = model("(float[1,past,8] a, float[1,past,8] b) => (y) { y = Add(a, b) }")
    for shapes in ({"a": (1, 64, 8), "b": (1, 1, 8)}, {"past": 64, "b": (1, 1, 8)}):
        with pytest.raises(OptionError, match=r"'past' cannot be both 64, as given for .*, and 1, as given for 'b'"):
            engine.load(added, shapes)


def test_a_mask_may_be_longer_than_its_name_says():
    masked = model("(float[1,n] x, float[1,n] mask) => (y) { y = Concat<axis=1>(x, mask) }")
    assert operand(engine.load(masked, {"x": (1, 1), "mask": (1, 9)}), "y").shape == (1, 10)


@pytest.mark.parametrize(
    "call", ["com.microsoft.MultiHeadAttention<num_heads=9>", "Attention<q_num_heads=9, kv_num_heads=9>"]
)
def test_the_work_grows_with_the_square_of_the_length(call):
    graph = engine.load(model(f"(float[1,2048,576] x) => (y) {{ y = {call}(x, x, x) }}", opset=23))
    two_products, softmax = 2 * 2 * 2048**2 * 576, 14 * 9 * 2048**2
    assert flops(only_node(graph)) == two_products + softmax


@pytest.mark.parametrize(("options", "pairs"), [("", 8 + 9 + 10), (", local_window_size=4", 3 * 4)])
def test_only_the_keys_that_a_query_sees_are_counted(options, pairs):
    graph = engine.load(grouped(options=options), {"seq": 3, "past": 7})
    assert flops(only_node(graph)) == 6 * pairs * (2 * 2 * 20 + 14)


def test_only_the_rows_that_are_looked_up_count_as_read():
    text = """(int64[1,3] ids) => (y) {
        x = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, scales)
        y = RotaryEmbedding<num_heads=2>(x, cosines, sines, ids)
    }"""
    angles, scales = np.ones((1000, 8), np.float32), np.ones((1000, 2), np.float32)
    proto = model(text, 23, table=np.ones((1000, 16), np.uint8), scales=scales, cosines=angles, sines=angles)
    embedding, rotary = (work(Unit.single(node)).nbytes for node in engine.load(proto).nodes())
    an_id, a_token = 8, 32 * 4
    assert embedding == 3 * (an_id + 16 + 2 * 4 + a_token)
    assert rotary == 3 * (an_id + 2 * 8 * 4 + 2 * a_token)
