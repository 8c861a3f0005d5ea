"""Default sizes of free dimensions must fit each other and the model."""

import pytest

import engine
from engine.errors import GraphError
from tests.onnx_models import assert_runs_like_onnxruntime, floats, model, operand


def attention(length, past="past_seq_len"):
    text = f"""(float[b,seq_len,8] x, int32[b,{length}] attention_mask, float[2,b,2,{past},4] past) => (y, present) {{
        y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, bias, attention_mask, past)
    }}"""
    return model(text, w=floats(8, 24), bias=floats(24))


@pytest.mark.parametrize("names", [("total_seq_len",), ("total",), ("?", "?"), ("kv_len", "cache_len")])
def test_a_mask_covers_the_cache_and_the_new_tokens_whatever_they_are_called(names):
    assert operand(assert_runs_like_onnxruntime(attention(*names)), "attention_mask").shape == (1, 129)
    given = engine.load(attention(*names), {"x": (1, 3, 8), "past": (2, 1, 2, 10, 4)})
    assert operand(given, "attention_mask").shape == (1, 13)


def test_a_mask_that_is_as_long_as_the_tokens_gets_an_empty_cache():
    assert operand(assert_runs_like_onnxruntime(attention("seq_len")), "past").shape == (2, 1, 2, 0, 4)


def test_a_mask_of_the_wrong_length_is_refused_before_the_run():
    with pytest.raises(GraphError, match="its mask is 5 long, but there are 3 new keys and 1 past ones"):
        engine.load(attention("total"), {"x": (1, 3, 8), "past": (2, 1, 2, 1, 4), "attention_mask": (1, 5)})


@pytest.mark.parametrize(
    ("declared", "operations", "weights", "default"),
    [
        ("?,10", "u = Unsqueeze(x, zero) t = Transpose<perm=[0,2,1]>(u) y = Conv(t, w)", (5, 10, 3), (128, 10)),
        ("T,batch,4", "t = Transpose<perm=[1,2,0]>(x) y = Conv(t, w)", (5, 4, 9), (128, 1, 4)),
        ("N,1,samples", "y = Conv(x, w)", (2, 1, 600), (1, 1, 1024)),
        ("N,K", "y = MatMul(x, w)", (7, 3), (1, 7)),
        ("N,K", "y = Gemm<transB=1>(x, w)", (3, 7), (1, 7)),
        ("N,C,H,W", "y = Conv(x, w)", (2, 5, 3, 3), (1, 5, 224, 224)),
        ("N,1,H,W", "f = Flatten(x) y = MatMul(f, w)", (28 * 28, 3), (1, 1, 28, 28)),
    ],
)
def test_sizes_are_searched_for_if_the_usual_ones_do_not_fit(declared, operations, weights, default):
    proto = model(f"(float[{declared}] x) => (y) {{ {operations} }}", w=floats(*weights), zero=[0])
    assert operand(assert_runs_like_onnxruntime(proto), "x").shape == default
    assert f"taken as [{','.join(map(str, default))}]" in engine.load(proto).notes[0]
