"""ONNX's integer operators and QDQ patterns, against onnxruntime without its rewrites, to within one step."""

import numpy as np
import pytest

import engine
from tests.backends.opencl.cases import FLOAT, LANES, Results, assert_close, with_shapes
from tests.onnx_models import model, oracle

MS = {"domain": "com.microsoft"}
RING = {"pads": (1, 1, 1, 1)}


def integers(net, dtype, *shape):
    """Signed ones have 7 bits: on processors without VNNI, onnxruntime saturates the products of larger ones."""
    low, high = (-64, 63) if dtype == "int8" else (0, 255)
    return net.random.integers(low, high, shape, dtype, endpoint=True)


def scaled(net, dtype, *shape, scale=0.05, zero=9):
    return net.input(value=integers(net, dtype, *shape)), scale, np.array(zero, dtype)


def step(scale, dtype="uint8", zero=121):
    return scale, np.array(zero, dtype)


def weights(net, dtype, *shape, axis=0, zero=0):
    count = shape[axis]
    return integers(net, dtype, *shape), net.random.uniform(0.01, 0.02, count), np.full(count, zero, dtype)


def bias(net, count):
    return net.random.integers(-3000, 3000, count, np.int32)


def convolution(source, filters, dtype="uint8", weights_dtype="int8", zero=0, **attributes):
    def case(net):
        inputs = *scaled(net, dtype, *source), *weights(net, weights_dtype, *filters, zero=zero)
        output = step(0.15 * np.prod(filters[1:]) ** 0.5, dtype, zero=77)
        return net.QLinearConv(*inputs, *output, bias(net, filters[0]), **attributes)

    return case


def dynamic_matmul(net):
    """What onnxruntime's dynamic quantiser writes."""
    x, scale, zero = net.DynamicQuantizeLinear(net.input(2, 9, 37), outputs=3)
    matrix, scales, zeros = weights(net, "int8", 37, 50, axis=1)
    sums = net.Cast(net.MatMulInteger(x, matrix, zero, zeros), to=FLOAT)
    return [net.Relu(net.Add(net.weights(50), net.Mul(sums, net.Mul(scale, scales)))), x, scale, zero]


def dynamic_convolution(net):
    x, _, zero = net.DynamicQuantizeLinear(net.input(2, 6, 5, 7), outputs=3)
    return [
        net.ConvInteger(x, integers(net, "uint8", 9, 6, 3, 3), zero, np.uint8(128), **RING),
        net.ConvInteger(x, integers(net, "uint8", 6, 1, 3, 3), zero, np.uint8(100), group=6, **RING),
    ]


def qdq_convolution(net, ending=lambda y: y):
    filters, scales, zeros = weights(net, "int8", 19, 5, 3, 3)
    filters = net.DequantizeLinear(filters, scales, zeros, axis=0)
    biases = net.DequantizeLinear(bias(net, 19), np.float32(scales) * np.float32(0.05), axis=0)
    return ending(net.Conv(net.DequantizeLinear(*scaled(net, "int8", 1, 5, 6, 7)), filters, biases, **RING))


def qdq(type, *shapes, scale=0.03, **attributes):
    def case(net):
        reals = [net.DequantizeLinear(*scaled(net, "int8", *shape)) for shape in shapes]
        return net.QuantizeLinear(getattr(net, type)(*reals, **attributes), *step(scale, "int8", zero=9))

    return case


def binary(type):
    return lambda net: getattr(net, type)(*scaled(net, "uint8", 3, 21), *scaled(net, "uint8", 21), *step(0.713), **MS)


def unary(type, scale, *shape, **attributes):
    return lambda net: getattr(net, type)(*scaled(net, "int8", *shape), *step(scale, "int8", -100), **attributes, **MS)


CASES = {
    "conv": convolution((2, 13, 6, 7), (19, 13, 3, 3), **RING),
    "conv with zero points in its weights": convolution((1, 3, 9, 9), (8, 3, 3, 3), "uint8", "uint8", 140, **RING),
    "depthwise": convolution((1, 18, 5, 6), (18, 1, 3, 3), "int8", group=18, **RING),
    "dynamic matmul": dynamic_matmul,
    "dynamic convolution": dynamic_convolution,
    "two computed matrices": lambda net: net.QLinearMatMul(
        *scaled(net, "uint8", 2, 5, 19), *scaled(net, "uint8", 2, 19, 17, zero=130), *step(9.0)
    ),
    "add": binary("QLinearAdd"),
    "conv to one channel": convolution((1, 20, 4, 5), (1, 20, 1, 1), "int8"),
    "conv in one dimension": convolution((1, 4, 11), (6, 2, 3), group=2, strides=(2,)),
    "matmul": lambda net: net.QLinearMatMul(
        *scaled(net, "uint8", 2, 3, 21), *weights(net, "int8", 21, 18, axis=1), *step(0.5)
    ),
    "matmul with a zero point for each column": lambda net: net.MatMulInteger(
        scaled(net, "uint8", 4, 9)[0], integers(net, "uint8", 9, 5), np.uint8(3), integers(net, "uint8", 5)
    ),
    "gemm": lambda net: net.QGemm(
        *scaled(net, "uint8", 21, 3), *weights(net, "int8", 7, 21), bias(net, 7), *step(0.5), transA=1, transB=1, **MS
    ),
    "gemm to floats": lambda net: net.QGemm(
        *scaled(net, "uint8", 3, 21), *weights(net, "int8", 21, 7, axis=1), bias(net, 7), alpha=0.5, **MS
    ),
    "fused dynamic matmul": lambda net: net.DynamicQuantizeMatMul(
        net.input(3, 21), *weights(net, "int8", 21, 7, axis=1), net.weights(7), **MS
    ),
    "zeros quantised dynamically": lambda net: net.DynamicQuantizeLinear(net.input(value=np.zeros(3, "f")), outputs=3),
    "mul": binary("QLinearMul"),
    "sigmoid": unary("QLinearSigmoid", 1 / 200, 50),
    "leaky relu": unary("QLinearLeakyRelu", 0.02, 50, alpha=0.1),
    "average pool": unary("QLinearAveragePool", 0.01, 1, 9, 5, 5, kernel_shape=(2, 2)),
    "global average pool": unary("QLinearGlobalAveragePool", 0.01, 1, 9, 5, 5),
    "concat": lambda net: net.QLinearConcat(
        *step(0.1), *scaled(net, "uint8", 2, 19), *scaled(net, "uint8", 2, 3, scale=0.02), axis=1, **MS
    ),
    "QDQ conv and relu": lambda net: net.QuantizeLinear(qdq_convolution(net, net.Relu), *step(0.1, "int8", 0)),
    "QDQ conv to floats": qdq_convolution,
    "QDQ softmax": qdq("Softmax", (3, 21), scale=1 / 256),
    "QDQ max pool": qdq("MaxPool", (1, 18, 5, 5), scale=0.05, kernel_shape=(2, 2), **RING),
    "QDQ with no integer operator": qdq("Sub", (3, 21), (3, 21)),
}
KINDS = ("gpu", *LANES)


@pytest.fixture(scope="module")
def results(opencl):
    return {kind: Results(CASES, with_shapes(opencl, kind)) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_is_within_one_step_of_onnxruntime(results, kind, case):
    for name in results[kind].names[case]:
        actual, expected = results[kind].actual[name], results[kind].expected[name]
        if expected.dtype.itemsize > 1 or expected.size < 4:
            assert_close(actual, expected)
            continue
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert len(np.unique(expected)) > 3
        assert np.abs(actual.astype(int) - expected).max() <= 1
        assert (actual == expected).mean() > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_the_device_ran_every_case(results, kind):
    assert results[kind].left_to_numpy() == []


def test_a_dynamically_quantised_layer_is_one_unit_after_its_input(results):
    labels = [unit.label for unit in results["gpu"].plan.lowered.units.values()]
    assert "MatMulInteger+Cast+Mul+Add+Relu" in labels


def test_a_bounded_length_takes_its_range_from_the_rows_of_the_run(opencl):
    text = """(float[1,n,20] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, zero) real = Cast<to=1>(sums)
        y = Mul(real, scale) }"""
    random = np.random.default_rng(0)
    proto = model(text, w=random.integers(-64, 64, (20, 18), np.int8))
    plan = engine.compile(engine.load(proto, bounds={"n": 20}), backends=["numpy", opencl], scheduler="opencl")
    assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {"opencl"}
    for rows in (19, 1, 10):
        inputs = {"x": rows * random.standard_normal((1, rows, 20), np.float32)}
        assert_close(plan.run(inputs)["y"], oracle(proto)(inputs)["y"])
