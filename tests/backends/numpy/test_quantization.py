"""ONNX's quantised operators, and those of ONNX Runtime's quantiser."""

import numpy as np
import pytest

from tests.backends.numpy.oracle import (
    Constant,
    assert_agrees,
    normal,
    plan_of,
    single,
    whole,
)


def scale(value):
    return Constant(value, np.float32)


def quantized(*shape, dtype=np.uint8, step=0.05, seed=0):
    """A tensor, its scale and its zero point."""
    return whole(*shape, dtype=dtype, seed=seed), *target(step, dtype)


def target(step, dtype=np.uint8):
    return scale(step), Constant(120 if dtype == np.uint8 else -7, dtype)


def weights(*shape, channels):
    """Per-channel weights of 7 bits: with all 8, onnxruntime's AVX2 kernels saturate their sums."""
    stored = whole(*shape, dtype=np.int8, low=-64, high=64)
    return Constant(stored), scale(np.linspace(0.01, 0.02, channels)), Constant([0] * channels, np.int8)


@pytest.mark.parametrize("depth", [200, 5000])
def test_integer_products_are_exact_beyond_float32(depth):
    a, b = whole(3, depth, low=200), whole(depth, 4, low=200)
    model, feeds = single("MatMulInteger", [a, Constant(b), np.uint8(1), Constant([0, 1, 2, 3], np.uint8)])
    expected = (a.astype(np.int64) - 1) @ (b.astype(np.int64) - np.arange(4))
    np.testing.assert_array_equal(plan_of(model).run(feeds)["y0"], expected)


def test_weights_follow_a_zero_point_that_changes_between_runs():
    a, b = whole(3, 8), whole(8, 4)
    model, feeds = single("MatMulInteger", [a, Constant(b), None, np.uint8(0)])
    plan = plan_of(model)
    for zero_point in (0, 100):
        result = plan.run({**feeds, "x3": np.array(zero_point, np.uint8)})["y0"]
        np.testing.assert_array_equal(result, a.astype(np.int32) @ (b.astype(np.int32) - zero_point))


@pytest.mark.parametrize(("group", "depth"), [(1, 300), (3, 1)])
def test_conv_integer_pads_with_the_zero_point(group, depth):
    x, filters = whole(2, group * depth, 5, 5, low=200), Constant(whole(6, depth, 3, 3, low=200))
    assert_agrees("ConvInteger", x, filters, np.uint8(9), Constant(3, np.uint8), group=group, pads=(1, 1, 1, 1))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_conv(dtype):
    bias = Constant(whole(6, dtype=np.int32, low=-9000, high=9000))
    inputs = *quantized(2, 4, 7, 7, dtype=dtype), *weights(6, 2, 3, 3, channels=6), *target(0.2, dtype), bias
    assert_agrees("QLinearConv", *inputs, group=2, pads=(1, 1, 1, 1), strides=(2, 1), steps=1)


@pytest.mark.parametrize("x", [normal(9, 7), np.abs(normal(9)), -np.abs(normal(9)), np.zeros(3, np.float32)])
def test_dynamic_quantize_linear(x):
    assert_agrees("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("type", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {"channels_last": 0}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1), "strides": (2, 2)}),
    ],
)
def test_qlinear_functions_of_one_tensor(type, attributes, dtype):
    inputs = *quantized(2, 3, 6, 5, dtype=dtype), *target(0.02, dtype)
    assert_agrees(f"com.microsoft.{type}", *inputs, steps=1, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    inputs = *quantized(2, 3, 4), scale(1 / 256), Constant(0, np.uint8)
    assert_agrees("com.microsoft.QLinearSoftmax", *inputs, axis=1, opset=opset, steps=1)


@pytest.mark.parametrize("type", ["QLinearAdd", "QLinearMul"])
def test_qlinear_arithmetic(type):
    assert_agrees(f"com.microsoft.{type}", *quantized(4, 30), *quantized(30, step=0.02), *target(0.06), steps=1)


def test_qlinear_concat_and_where():
    first, second = quantized(2, 9), quantized(2, 9, step=0.02, seed=1)
    assert_agrees("com.microsoft.QLinearConcat", *target(0.04), *first, *second, axis=1, steps=1)
    assert_agrees("com.microsoft.QLinearWhere", normal(2, 9) > 0, *first, *second, *target(0.04), steps=1)


@pytest.mark.parametrize("output", [(), target(0.3)], ids=["float", "quantised"])
def test_qgemm(output):
    bias = Constant(whole(5, dtype=np.int32, low=-9000, high=9000))
    inputs = *quantized(3, 16), *weights(5, 16, channels=5), bias, *output
    assert_agrees("com.microsoft.QGemm", *inputs, transB=1, alpha=0.5, steps=1)


def test_products_that_give_floats():
    (a, a_scale, a_zero), (b, b_scale, b_zero) = quantized(2, 3, 16), weights(16, 5, channels=5)
    assert_agrees("com.microsoft.MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, Constant(normal(5)))
    assert_agrees("com.microsoft.DynamicQuantizeMatMul", normal(2, 3, 16), b, b_scale, b_zero, Constant(normal(5)))


@pytest.mark.parametrize("zero_points", [None, Constant(whole(6, 2))])
@pytest.mark.parametrize("rows", [(2, 3), (1,)])
@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_matmul_n_bits(zero_points, rows, accuracy_level):
    stored = Constant(whole(6, 3, 8)), Constant(normal(6, 3)), zero_points
    attributes = {"K": 40, "N": 6, "bits": 4, "block_size": 16, "accuracy_level": accuracy_level}
    assert_agrees("com.microsoft.MatMulNBits", normal(*rows, 40), *stored, **attributes)


@pytest.mark.parametrize("scales", [(2,), (2, 16)], ids=["each direction", "each column"])
def test_dynamic_quantize_lstm(scales):
    stored = [Constant(whole(2, rows, 16, dtype=np.int8, low=-64, high=64)) for rows in (6, 4)]
    quantization = scale(np.abs(normal(*scales)) / 50), Constant(np.zeros(scales), np.int8)
    inputs = normal(5, 1, 6), *stored, Constant(normal(2, 32)), None, normal(2, 1, 4), None, None, *quantization * 2
    assert_agrees("com.microsoft.DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=4, direction="bidirectional")


def test_quantized_attention():
    (x, x_scale, x_zero), (stored, stored_scale, zero) = quantized(2, 5, 8, step=0.01), weights(8, 24, channels=24)
    inputs = x, stored, Constant(normal(24)), x_scale, stored_scale, np.int32([5, 3]), x_zero, zero
    assert_agrees("com.microsoft.QAttention", *inputs, num_heads=2)


def test_quantize_linear_saturates_what_is_not_finite():
    assert_agrees("QuantizeLinear", np.float32([np.nan, np.inf, -np.inf, 1]), *target(1.0, np.int8))
