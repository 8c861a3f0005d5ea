"""What ONNX's own operator cases leave out, against onnxruntime."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.backends.numpy.kernels.activations import CHUNK, erf, gelu
from tests.backends.numpy.oracle import Constant, assert_agrees, normal, plan_of, single, whole

EXTREMES = np.array([-np.inf, -1e30, -100, -1e-30, 0, 1e-30, 100, 1e30, np.inf, np.nan], np.float32)
ACTIVATIONS = ["Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Elu", "Selu", "Mish"]


def test_erf_is_as_exact_as_float32():
    x = np.concatenate([np.linspace(-12, 12, 3 * CHUNK + 1, dtype=np.float32), EXTREMES])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(erf(x), [math.erf(value) for value in x.tolist()], rtol=1e-6)


def test_erf_is_as_exact_as_float64():
    x = np.concatenate([np.linspace(-7, 7, 5001), EXTREMES])
    np.testing.assert_allclose(erf(x), [math.erf(value) for value in x], rtol=1e-14)


def test_gelu_is_exact_in_its_tails_too():
    x = np.linspace(-50, 50, 20001, dtype=np.float32)
    exact = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(gelu(x), exact, rtol=3e-7, atol=4e-7)


@pytest.mark.parametrize("type", [*ACTIVATIONS, "Softplus", "Softsign", "Celu"])
@pytest.mark.parametrize("x", [normal(3, 50) * 8, normal(), normal(2, 0)], ids=["wide", "scalar", "empty"])
@pytest.mark.filterwarnings("error")
def test_activations(type, x):
    assert_agrees(type, x)


@pytest.mark.parametrize("type", ["Relu", "Sigmoid", "Tanh", "Erf", "Softplus", "Exp", "Log", "Sqrt", "Reciprocal"])
@pytest.mark.filterwarnings("error")
def test_extreme_values_give_no_warning(type):
    assert_agrees(type, EXTREMES)


@pytest.mark.parametrize("type", ["Div", "Mod", "Max", "Min", "Sub"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_of_both_signs(type, dtype):
    huge = np.iinfo(dtype).max // 2
    assert_agrees(type, np.array([[7], [-7], [0], [huge], [-huge]], dtype), np.array([2, -2, 7, -1], dtype))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1, [[[2]]], [1, 2, 3]])
def test_pow(exponent):
    assert_agrees("Pow", np.abs(normal(2, 3)), Constant(exponent, np.float32))


@pytest.mark.parametrize("type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("shape", "axis"), [((400, 2), -1), ((3, 20, 4), 1), ((3, 99, 4), 0), ((5,), 0), ((2, 1), 1)])
def test_softmax_along_short_and_long_axes(type, shape, axis):
    assert_agrees(type, normal(*shape) * 30, axis=axis)


def test_layer_normalization_keeps_its_digits_far_from_zero():
    assert_agrees("LayerNormalization", normal(2, 5, 64) + 30, Constant(normal(64)), Constant(normal(64)), outputs=3)


@pytest.mark.parametrize("size", [1, 3, 5, 15])
def test_lrn(size):
    assert_agrees("LRN", normal(2, 6, 3, 3), size=size, alpha=0.3)


@pytest.mark.parametrize(
    ("a", "b"), [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 5, 3), (3,)), ((2, 5, 3), (3, 4)), ((2, 1, 5, 3), (6, 3, 4))]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_matmul(a, b, dtype):
    assert_agrees("MatMul", (normal(*a) * 4).astype(dtype), Constant(normal(*b) * 4, dtype))


def test_float16_is_summed_in_float32():
    ones = np.ones((1, 4096, 1, 1), np.float16)  # in float16, a running sum would stop at 2048
    assert_agrees("Conv", ones, Constant(ones))
    assert_agrees("ReduceMean", ones.reshape(2048, 2) * 100, Constant([0]))


@settings(max_examples=60)
@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([-3, -1, 1, 2]))
def test_slice_clamps_as_onnx_does(start, end, step):
    assert_agrees("Slice", normal(2, 5), *(np.array([value]) for value in (start, end, -1, step)))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_may_crop(mode):
    assert_agrees("Pad", normal(4, 6), Constant([1, -2, -1, 2]), mode=mode)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("x", [whole(3, 40, high=6).astype(np.float32), whole(3, 40, dtype=np.int64, low=-3, high=3)])
def test_top_k_keeps_ties_in_order(x, largest):
    assert_agrees("TopK", x, np.array([9]), outputs=2, largest=largest)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_long_rows(largest):
    x = whole(2, 3000, 3, high=200).astype(np.float32)
    assert_agrees("TopK", x, np.array([40]), outputs=2, axis=1, largest=largest)


@settings(max_examples=150)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.sampled_from([(2, 2), (0.5, 0.25), (1, 4), (1.5, 0.75), (0.7, 1.3)]),
    st.booleans(),
)
def test_resize(mode, coordinates, nearest_mode, factors, by_size):
    x, scales = normal(1, 2, 8, 10), np.array([1, 1, *factors], np.float32)
    if by_size and factors == (0.7, 1.3):
        scales[2:] = 2, 0.4  # onnxruntime breaks exact ties in float32, so keep to sizes that leave it none to break
    target = [None, Constant(scales * x.shape, np.int64)] if by_size else [Constant(scales)]
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": nearest_mode}
    assert_agrees("Resize", x, None, *target, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_bytes(mode):
    assert_agrees("Resize", whole(1, 2, 4, 5), None, Constant([1, 1, 2, 2], np.float32), mode=mode, steps=1)


@pytest.mark.parametrize(("type", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [5, 2, 3]])
def test_recurrences(type, gates, states, direction, lengths):
    ways = 2 if direction == "bidirectional" else 1
    weights = [Constant(normal(ways, *shape)) for shape in ((gates * 4, 6), (gates * 4, 4), (gates * 8,))]
    initial = [normal(ways, 3, 4, seed=state) for state in range(states)]
    inputs = [normal(5, 3, 6), *weights, lengths and np.array(lengths, np.int32), *initial]
    assert_agrees(type, *inputs, outputs=1 + states, hidden_size=4, direction=direction)


@pytest.mark.parametrize(
    ("type", "gates", "attributes"),
    [
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"input_forget": 1}),
        ("RNN", 1, {"clip": 0.5}),
        (
            "GRU",
            3,
            {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]},
        ),
    ],
)
def test_recurrent_options(type, gates, attributes):
    weights = [Constant(normal(1, *shape)) for shape in ((gates * 4, 6), (gates * 4, 4), (gates * 8,))]
    assert_agrees(type, normal(5, 3, 6), *weights, outputs=["", "last"], hidden_size=4, **attributes)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(("most", "score"), [(1000, 0.2), (3, -9), (5, 9)])
def test_non_max_suppression(center_point_box, most, score):
    limits = np.array([most]), np.array([0.3], np.float32), np.array([score], np.float32)
    boxes = np.abs(normal(2, 200, 4))
    assert_agrees("NonMaxSuppression", boxes, normal(2, 3, 200), *limits, center_point_box=center_point_box)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_at_and_over_the_edges(mode, coordinates):
    regions = np.array([[0, 0, 18, 14], [-6, -5, 7.5, 9], [12, 9, 30, 22], [3, 3, 3.5, 3.2]], np.float32)
    options = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    inputs = normal(2, 3, 8, 10), regions, np.array([0, 1, 1, 0])
    assert_agrees("RoiAlign", *inputs, coordinate_transformation_mode=coordinates, **options)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_agrees("GridSample", normal(2, 3, 5, 6), normal(2, 4, 7, 2) * 1.5, **options)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 1), (1, 2)])
def test_deformable_conv(group, offset_group):
    taps = offset_group * 6
    inputs = (
        normal(2, 4, 7, 6),
        normal(6, 4 // group, 3, 2),
        normal(2, 2 * taps, 4, 6) * 2,
        normal(6),
        normal(2, taps, 4, 6),
    )
    geometry = {"pads": (1, 1, 1, 1), "strides": (2, 1), "dilations": (1, 2)}
    assert_agrees("DeformConv", *inputs, group=group, offset_group=offset_group, opset_version=22, **geometry)


def test_max_roi_pool():
    regions = np.float32([[0, 0, 0, 18, 14], [1, -9, -5, 7, 9], [1, 12, 9, 40, 22], [0, 3, 3, 3, 3]])
    assert_agrees("MaxRoiPool", normal(2, 3, 8, 10), regions, pooled_shape=(3, 4), spatial_scale=0.5)


def test_multinomial_draws_each_class_as_often_as_it_should():
    chances = np.float32([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])
    model, feeds = single("Multinomial", [np.log(chances) + 3], sample_size=20000, seed=1.0)
    draws = plan_of(model).run(feeds)["y0"]
    np.testing.assert_allclose([np.bincount(row) / len(row) for row in draws], chances, atol=0.015)


def test_stft_of_a_signal_without_its_last_axis():
    assert_agrees("STFT", normal(2, 64), Constant(4), Constant(normal(16)), Constant(16))
