"""Corners of ONNX's operators where the schemas' shape rules, or exact arithmetic, part from what runtimes do."""

import numpy as np
import pytest

import engine
from engine.errors import GraphError
from tests.onnx_models import assert_runs_like_onnxruntime, floats, model


@pytest.mark.parametrize(
    "attributes",
    [
        'strides=[2, 3], auto_pad="SAME_UPPER", output_padding=[1, 2]',
        'strides=[4, 4], auto_pad="SAME_LOWER"',
        "strides=[2, 1], output_shape=[9, 3]",
    ],
)
def test_a_transposed_convolution_that_names_its_size(attributes):
    text = f"(float[2,3,5,4] x) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}"
    assert_runs_like_onnxruntime(model(text, w=floats(3, 2, 3, 2)))


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "...ij,...jk", "aik,aij", "a...,a...->..."])
def test_einsum_broadcasts_an_extent_of_one(equation):
    text = f'(float[1,3,3] a, float[2,3,3] b) => (y) {{ y = Einsum<equation="{equation}">(a, b) }}'
    assert_runs_like_onnxruntime(model(text))


def test_an_equation_must_fit_its_inputs():
    with pytest.raises(GraphError, match="equation does not fit an input of 3 axes"):
        engine.load(model('(float[2,3,4] x) => (y) { y = Einsum<equation="ij->j">(x) }'))


def test_the_best_of_no_detections():
    text = "(float[n] scores) => (best, at) { n = Shape(scores) k = Min(n, most) best, at = TopK(scores, k) }"
    assert_runs_like_onnxruntime(model(text, most=[100]), shapes={"n": 0})


@pytest.mark.parametrize("scale", [1 / 3, 2 / 3, 0.6, 1.1, 1.2, 1.3])
@pytest.mark.parametrize(("coordinates", "rounding"), [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")])
def test_nearest_neighbours_by_a_scale_that_float32_rounds(scale, coordinates, rounding):
    attributes = f'mode="nearest", nearest_mode="{rounding}", coordinate_transformation_mode="{coordinates}"'
    text = f"(float[1,2,30,45] x) => (y) {{ y = Resize<{attributes}>(x, , scales) }}"
    assert_runs_like_onnxruntime(model(text, scales=np.float32([1, 1, scale, scale])))


def test_an_empty_sequence_ends_in_a_state_of_zeros():
    text = "(float[3,2,4] x, float[1,2,5] first) => (y, last) { y, last = GRU<hidden_size=5>(x, w, r, , n, first) }"
    assert_runs_like_onnxruntime(model(text, w=floats(1, 15, 4), r=floats(1, 15, 5), n=np.int32([2, 0])))


def test_empty_scales_need_not_be_constant():
    text = "(float[1,2,3,4] x, float[0] none) => (y) { y = Resize(x, none, none, sizes) }"
    assert_runs_like_onnxruntime(model(text, opset=11, sizes=[1, 2, 6, 8]))


def test_a_default_length_stays_inside_the_table_of_positions():
    text = """(float[1,tokens,4] x) => (y) {
        shape = Shape(x) length = Gather(shape, one) positions = Range(zero, length, one)
        placed = Gather(table, positions) y = Add(x, placed)
    }"""
    proto = model(text, zero=0, one=1, table=floats(77, 4))
    assert_runs_like_onnxruntime(proto)
    with pytest.raises(GraphError, match="its index 77 lies outside its input"):
        engine.load(proto, {"tokens": 78})


@pytest.mark.parametrize("cache", ["float[1,2,past,4] keys", "float[1,2,s31,4] past_keys", "float[1,2,n,4] k"])
def test_a_cache_starts_empty_where_the_length_of_the_mask_is_not_explained(cache):
    text = f"""(float[1,seq,2,4] x, {cache}, int64[1,length] keep) => (y) {{
        new = Transpose<perm=[0, 2, 1, 3]>(x) joined = Concat<axis=2>({cache.split()[1]}, new)
        scores = Transpose<perm=[0, 1, 3, 2]>(joined) kept = Cast<to=1>(keep) y = Mul(scores, kept)
    }}"""
    graph = assert_runs_like_onnxruntime(model(text))
    assert [graph.operands[index].shape for index in graph.inputs] == [(1, 128, 2, 4), (1, 2, 0, 4), (1, 128)]
