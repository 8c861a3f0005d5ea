"""Channels-last and quantised kernels, one operation at a time, against the numpy backend's (which LiteRT checks)."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.backends.base import Call
from engine.backends.numpy import evaluate_unit
from engine.common.progress import silent
from engine.ir import Layout, Node, Operand, OperandIndex, Operation, OperationIndex, Quantization, Role, Unit
from tests.backends.opencl.cases import LANES, assert_close, with_shapes

RANDOM = np.random.default_rng(0)
INDICES = map(OperandIndex, itertools.count())
SAME = {"auto_pad": "SAME_UPPER", "channels_last": 1}


def tensor(shape, dtype="int8", scale=0.05, zero=-7):
    quantization = Quantization((float(np.float32(scale)),), (zero + 128 * (dtype == "uint8"),))
    layout = Layout.NHWC if len(shape) == 4 else Layout.PLAIN
    quantization = None if dtype == "float32" else quantization
    return Operand(next(INDICES), "", shape, np.dtype(dtype), layout=layout, quantization=quantization)


def constant(value, quantization=None):
    value = np.asarray(value)
    return Operand(next(INDICES), "", value.shape, value.dtype, Role.CONSTANT, quantization=quantization, data=value)


def noise(shape, dtype):
    if np.dtype(dtype).kind == "f":
        return RANDOM.standard_normal(shape, np.float32)
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def node(type, inputs, output, **attributes):
    indices = tuple(operand and operand.index for operand in inputs)
    return Node(Operation(OperationIndex(0), type, indices, (output.index,), attributes), tuple(inputs), (output,))


def product(type, source, filters, result, dtype="int8", scale=None, rounding="double", **attributes):
    """Scales for each channel if signed, and a zero point for the weights if not; the output seldom saturates."""
    if dtype == "float32":
        inputs = [tensor(source, dtype), constant(noise(filters, dtype)), constant(noise(filters[0], dtype))]
        return node(type, inputs, tensor(result, dtype), **attributes)
    count = filters[0] if dtype == "int8" else 1
    scales = RANDOM.uniform(0.01, 0.02, count).astype(np.float32).tolist()
    weights = constant(noise(filters, dtype), Quantization(tuple(scales), (131 * (dtype == "uint8"),) * count))
    bias = constant(RANDOM.integers(-3000, 3000, filters[0], np.int32))
    output = tensor(result, dtype, scale or 0.1 * np.prod(filters[1:]) ** 0.5, zero=5)
    return node(type, [tensor(source, dtype), weights, bias], output, rounding=rounding, **attributes)


def wide(type, source, filters, result, bias=np.int64, **attributes):
    """16-bit activations with 8-bit weights."""
    weights = product(type, source, filters, result).input(1)
    inputs = [tensor(source, "int16", zero=0), weights, constant(RANDOM.integers(-9000, 9000, filters[0], bias))]
    output = tensor(result, "int16", 0.1 * np.prod(filters[1:]) ** 0.5, zero=0)
    return node(type, inputs, output, rounding="double", **attributes)


def overflowing():
    """Each sum of products is beyond 32 bits, if the inputs are large."""
    weights = constant(
        np.full((5, 1500), 127, np.int8) * np.int8([[1], [-1], [1], [0], [-1]]), Quantization((1,), (0,))
    )
    source, result = tensor((3, 1500), "int16", scale=1, zero=0), tensor((3, 5), "int16", scale=3e5, zero=0)
    return node("Gemm", [replace(source, name="large"), weights], result, rounding="double", transB=1)


def hybrid(type, source, filters, result, how, **attributes):
    inputs = [
        tensor(source, "float32"),
        product(type, source, filters, result).input(1),
        constant(noise(filters[0], "f")),
    ]
    return node(type, inputs, tensor(result, "float32"), quantize_input=how, **attributes)


def short(shape, scale=0.001):
    return tensor(shape, "int16", scale, zero=0)


def binary(type, dtype, scale, **attributes):
    inputs = [tensor((1, 9, 7, 11), dtype), tensor((11,), dtype, 0.031, zero=20)]
    return node(type, inputs, tensor((1, 9, 7, 11), dtype, scale), rounding="double", **attributes)


def pool(type, dtype, **attributes):
    window = {"kernel_shape": (3, 2), "strides": (2, 1), **SAME}
    return node(type, [tensor((1, 7, 6, 10), dtype)], tensor((1, 4, 6, 10), dtype), **window, **attributes)


def resize(dtype, mode, transformation):
    inputs = [tensor((1, 5, 4, 9), dtype), None, None, constant(np.int32([12, 7]))]
    attributes = {"axes": (1, 2), "mode": mode, "coordinate_transformation_mode": transformation}
    return node("Resize", inputs, tensor((1, 12, 7, 9), dtype), nearest_mode="floor", **attributes)


TILED = {
    "conv": product("Conv", (2, 7, 6, 27), (19, 27, 3, 3), (2, 7, 6, 19), **SAME),
    "conv uint8 on three channels": product(
        "Conv", (1, 9, 9, 3), (8, 3, 3, 3), (1, 5, 5, 8), "uint8", strides=(2, 2), activation="Relu6", **SAME
    ),
    "conv on many channels": product("Conv", (1, 3, 5, 70), (35, 70, 1, 1), (1, 3, 5, 35), activation="Relu", **SAME),
    "conv on three channels": product("Conv", (1, 6, 25, 3), (16, 3, 3, 3), (1, 3, 13, 16), strides=(2, 2), **SAME),
    "conv grouped": product("Conv", (1, 4, 5, 6), (9, 2, 1, 2), (1, 4, 5, 9), group=3, dilations=(1, 2), **SAME),
    "depthwise": product("Conv", (1, 9, 10, 13), (13, 1, 3, 3), (1, 9, 10, 13), group=13, activation="Relu", **SAME),
    "fully connected": product("Gemm", (5, 33), (21, 33), (5, 21), rounding="float", transB=1),
    "int16 conv": wide("Conv", (1, 5, 6, 17), (19, 17, 3, 3), (1, 5, 6, 19), activation="Relu", **SAME),
    "int16 sums beyond 32 bits": overflowing(),
    "hybrid conv": hybrid("Conv", (2, 5, 6, 7), (17, 7, 3, 3), (2, 5, 6, 17), "asymmetric", activation="Relu6", **SAME),
    "add": binary("Add", "int8", 0.07),
    "float conv": product("Conv", (1, 9, 8, 9), (12, 9, 3, 3), (1, 9, 8, 12), "float32", activation="Relu6", **SAME),
}
OTHERS = {
    "conv that magnifies": product("Conv", (1, 30, 30, 1), (3, 1, 1, 1), (1, 30, 30, 3), scale=5e-4, **SAME),
    "depthwise on many channels": product("Conv", (1, 4, 9, 35), (35, 1, 3, 3), (1, 4, 9, 35), group=35, **SAME),
    "depthwise uint8 with a multiplier": product(
        "Conv", (1, 6, 6, 2), (6, 1, 2, 2), (1, 6, 6, 6), "uint8", group=2, **SAME
    ),
    "fully connected, flattening": product(
        "tflite.FullyConnected", (1, 2, 3, 4), (1, 12), (2, 1), "uint8", keep_dims=0
    ),
    "fully connected, too deep to widen": product("Gemm", (6, 6001), (16, 6001), (6, 16), transB=1),
    "float fully connected": product(
        "tflite.FullyConnected", (2, 3, 5), (9, 5), (2, 3, 9), "float32", keep_dims=1, activation="Tanh"
    ),
    "int16 depthwise": wide("Conv", (1, 4, 5, 18), (18, 1, 3, 3), (1, 4, 5, 18), group=18, **SAME),
    "int16 with a bias of 32 bits": wide("Gemm", (2, 20), (9, 20), (2, 9), np.int32, transB=1),
    "int16 add": node("Add", [short((5, 19)), short((19,), 0.0007)], short((5, 19), 0.0013), rounding="double"),
    "int16 sub by shifts": node(
        "Sub", [short((40,), 2**-9), short((40,), 2**-12)], short((40,), 2**-9), rounding="shift"
    ),
    "int16 mul": node("Mul", [short((5, 19)), short((19,), 0.0007)], short((5, 19), 0.02), rounding="double"),
    "int16 max pool": node("MaxPool", [short((1, 4, 4, 9))], short((1, 4, 4, 9)), kernel_shape=(2, 2), **SAME),
    "int16 tanh": node("Tanh", [short((50,), 2**-12)], short((50,), 2**-15)),
    "int16 to int8": node("tflite.Quantize", [short((50,))], tensor((50,), scale=0.2)),
    "int16 resize": resize("int16", "linear", "half_pixel"),
    "hybrid depthwise": hybrid("Conv", (2, 4, 4, 9), (9, 1, 3, 3), (2, 4, 4, 9), "asymmetric", group=9, **SAME),
    "hybrid fully connected": hybrid("tflite.FullyConnected", (2, 3, 21), (9, 21), (2, 3, 9), "symmetric", keep_dims=1),
    "sub": binary("Sub", "uint8", 0.09, activation="ReluN1To1"),
    "mul": binary("Mul", "int8", 0.11),
    "max pool": pool("MaxPool", "uint8", activation="Relu6"),
    "average pool": pool("AveragePool", "int8"),
    "float average pool": pool("AveragePool", "float32", activation="Relu"),
    "mean": node(
        "ReduceMean",
        [tensor((1, 3, 5, 11)), constant(np.int32([1, 2]))],
        tensor((1, 11), scale=0.02),
        keepdims=0,
        noop_with_empty_axes=0,
    ),
    "sigmoid": node("Sigmoid", [tensor((300,))], tensor((300,), scale=1 / 256, zero=-128)),
    "quantize": node("tflite.Quantize", [tensor((300,), "float32")], tensor((300,), scale=0.01)),
    "requantize": node("tflite.Quantize", [tensor((300,), "uint8")], tensor((300,), scale=0.04)),
    "dequantize": node("tflite.Dequantize", [tensor((300,))], tensor((300,), "float32")),
    "pad with the zero point": node("Pad", [tensor((3, 9)), constant([1, 0, 0, 2])], tensor((4, 11))),
    "concat": node("Concat", [tensor((2, 9)), tensor((2, 3))], tensor((2, 12)), axis=1),
    "depth to space": node("DepthToSpace", [tensor((1, 2, 3, 8))], tensor((1, 4, 6, 2)), blocksize=2, channels_last=1),
    "resize nearest": resize("uint8", "nearest", "asymmetric"),
    "resize linear": resize("int8", "linear", "half_pixel"),
    "resize corners": resize("int8", "linear", "align_corners"),
}
THROUGH_FLOATS = {
    "softmax": node("Softmax", [tensor((9, 12))], tensor((9, 12), scale=1 / 256, zero=-128), axis=-1),
    "resize uint8": resize("uint8", "linear", "half_pixel"),
}
CASES = {"gpu": TILED, **dict.fromkeys(LANES, TILED | OTHERS | THROUGH_FLOATS)}


def both_results(backend, units, inputs):
    """What each unit gives on the device, and on numpy. `inputs` gives the value of an operand."""
    calls = []
    for unit in units:
        assert backend.refusal(unit.lead) is None
        operands = [x for x in (*unit.inputs, *unit.outputs) if x and not x.constant]
        calls.append(Call(unit, {x.index: backend.allocate(x.nbytes).tensor(x, 0) for x in operands}))
    for call, kernel in zip(calls, backend.compile(calls, silent), strict=True):
        given = {x.index: inputs(x) for x in call.unit.inputs if x and not x.constant}
        for index, value in given.items():
            call.tensors[index].write(value)
        kernel.launch()
        yield call.tensors[call.unit.outputs[0].index].read(), evaluate_unit(call.unit, given)[0]


def input_of(operand):
    values = noise(operand.shape, operand.dtype)
    return np.abs(values | 1) if operand.name == "large" else values


@pytest.fixture(scope="module")
def results(opencl):
    found = {}
    for kind, cases in CASES.items():
        units = list(map(Unit.single, cases.values()))
        pairs = both_results(with_shapes(opencl, kind), units, input_of)
        found[kind] = dict(zip(cases, pairs, strict=True))
    return found


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind, cases in CASES.items() for case in cases])
def test_matches_numpy(results, kind, case):
    actual, expected = results[kind][case]
    assert len(np.unique(expected)) > 1
    if case in THROUGH_FLOATS:
        assert np.abs(actual.astype(int) - expected).max() <= 1
        assert (actual == expected).mean() > 0.98
    else:
        assert_close(actual, expected)


def test_a_real_int8_model_matches_litert_bit_for_bit_up_to_its_softmax(opencl, shared_data):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    path = shared_data / "tflite" / "mlperf_resnet8_int8.tflite"
    graph = engine.load(path)
    plan = engine.compile(graph, backends=["numpy", "opencl"], scheduler="opencl")
    assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {"opencl"}
    inputs, seen = engine.random_inputs(graph), {}
    plan.run(inputs, observer=lambda operand, value: seen.setdefault(operand.name, value))

    litert = Interpreter(
        str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], *inputs.values())
    litert.invoke()
    compared = [detail for detail in litert.get_tensor_details() if detail["name"] in seen]
    assert len(compared) >= 15
    for detail in compared:
        difference = np.abs(seen[detail["name"]].astype(int) - litert.get_tensor(detail["index"])).max()
        assert difference <= (detail["name"] in graph.output_names), detail["name"]
