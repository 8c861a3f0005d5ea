"""A kernel takes no more memory beside the arena than it declares."""

import numpy as np
import pytest

import engine
from engine.backends.base import Call
from engine.backends.host import HostTensor
from engine.backends.numpy import NumpyBackend
from engine.backends.numpy.kernels import activations, arithmetic, reduction
from engine.backends.numpy.registry import PLAIN
from engine.common.progress import silent
from engine.examples import architecture
from engine.frontend.builder import GraphBuilder
from engine.inputs import random_inputs
from tests.backends.numpy.oracle import Constant, normal, peak_bytes, single, whole

X = normal(2, 32, 96, 96)
BYTES = whole(*X.shape)
CHANNELS = Constant(np.abs(normal(32)))
ROW = Constant(normal(96))
SCALE, ZERO = Constant(0.1, np.float32), Constant(3, np.uint8)
SAME = {"pads": (1, 1, 1, 1)}
UNARY = [type for type, kernel in PLAIN.items() if kernel.function.__module__ == activations.__name__]

CASES = [
    *[(type, [X], {}) for type in UNARY if type not in ("PRelu", "SwiGLU", "GeGLU")],
    *[(type, [X, X[0]], {}) for type in ("Add", "Div", "PRelu", "Pow", "Mean", "Less", *arithmetic.VARIADIC)],
    *[(type, [X, Constant([1])], {}) for type in reduction.REDUCTIONS],
    *[(type, [X], {"axis": axis}) for type in ("Softmax", "LogSoftmax", "Hardmax", "ArgMax") for axis in (0, 3)],
    *[(type, [X], {"kernel_shape": (3, 3), **SAME}) for type in ("MaxPool", "AveragePool", "LpPool")],
    *[("Resize", [X, None, Constant([1, 1, 1.5, 2], np.float32)], {"mode": mode}) for mode in ("nearest", "cubic")],
    *[("Pad", [X, Constant([0, 0, 2, 2] * 2)], {"mode": mode}) for mode in ("constant", "reflect")],
    ("Add", [X.astype(np.float16)] * 2, {}),
    ("Sum", [X, X, X, X], {}),
    ("Div", [BYTES.astype(np.int64)] * 2, {}),
    ("Erf", [X[0].astype(np.float64)], {}),
    ("Conv", [X, Constant(normal(16, 32, 3, 3))], SAME),
    ("Conv", [X, Constant(normal(16, 32, 1, 1))], {}),
    ("Conv", [X, Constant(normal(16, 32, 1, 1))], {"strides": (2, 2)}),
    ("Conv", [X, Constant(normal(32, 1, 3, 3))], {"group": 32, **SAME}),
    ("Conv", [X.astype(np.float16), Constant(normal(16, 32, 3, 3), np.float16)], SAME),
    ("ConvTranspose", [X, Constant(normal(32, 32, 3, 3))], {"strides": (2, 2)}),
    ("DeformConv", [X, Constant(normal(8, 32, 3, 3)), normal(2, 18, 96, 96)], SAME),
    ("MaxPool", [X], {"kernel_shape": (3, 3), "outputs": 2}),
    ("MatMul", [X, X], {}),
    ("Gemm", [X.reshape(-1, 96), Constant(normal(96, 96)), ROW], {"alpha": 2.0, "beta": 0.5}),
    ("LayerNormalization", [X, ROW, ROW], {}),
    ("InstanceNormalization", [X, CHANNELS, CHANNELS], {}),
    ("LRN", [X], {"size": 5}),
    ("Transpose", [X], {"perm": (0, 2, 3, 1)}),
    ("DepthToSpace", [X], {"blocksize": 2}),
    ("SpaceToDepth", [X], {"blocksize": 2}),
    ("Concat", [X, X], {"axis": 3}),
    ("Tile", [X, Constant([1, 2, 1, 2])], {}),
    ("Where", [X > 0, X, X], {}),
    ("Gather", [X, whole(200, dtype=np.int32, low=0, high=96)], {"axis": 2}),
    ("GatherElements", [X, whole(*X.shape, dtype=np.int32, low=0, high=96)], {"axis": 2}),
    ("ScatterElements", [X, whole(*X.shape, dtype=np.int32, low=0, high=96), X], {"axis": 2, "reduction": "add"}),
    ("TopK", [X, Constant([90])], {"outputs": 2}),
    ("CumSum", [X, Constant(2)], {"exclusive": 1}),
    ("Cast", [X], {"to": 7}),
    ("GridSample", [X[:, :1].copy(), normal(2, 200, 200, 2)], {"mode": "cubic"}),
    ("LSTM", [X[0], Constant(normal(1, 256, 96)), Constant(normal(1, 256, 64))], {"hidden_size": 64}),
    ("QuantizeLinear", [X, SCALE, ZERO], {}),
    ("DequantizeLinear", [BYTES, SCALE, ZERO], {}),
    ("DynamicQuantizeLinear", [X], {"outputs": 3}),
    ("MatMulInteger", [BYTES, Constant(whole(96, 96)), ZERO, ZERO], {}),
    ("QLinearConv", [BYTES, SCALE, ZERO, Constant(whole(16, 32, 5, 5)), SCALE, ZERO, SCALE, ZERO], SAME),
]


def assert_within_declared_scratch(graph, inputs):
    plan = engine.compile(graph, backends=["numpy"], views=())
    values = {index: inputs[graph.operands[index].name] for index in graph.inputs}
    for unit in (plan.lowered.units[index] for index in plan.lowered.order):
        tensors = {x.index: HostTensor(x, np.zeros(x.shape, x.dtype)) for x in unit.outputs if x}
        tensors |= {x.index: HostTensor(x, values[x.index]) for x in unit.inputs if x and not x.constant}
        (kernel,) = NumpyBackend().compile([Call(unit, tensors)], silent)
        assert peak_bytes(kernel.launch) <= kernel.scratch_bytes, str(unit)
        values |= {index: tensor.array for index, tensor in tensors.items()}


@pytest.mark.parametrize(("type", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_one_operation(type, inputs, attributes):
    model, feeds = single(type, inputs, opset_version=24, **attributes)
    assert_within_declared_scratch(engine.load(model), feeds)


@pytest.mark.parametrize(("group", "stride"), [(1, 1), (4, 1), (96, 1), (96, 2)])
@pytest.mark.parametrize("taps", [1, 5])
def test_convolution_with_channels_last(group, stride, taps):
    builder = GraphBuilder()
    x, filters = builder.input("x", X.shape), builder.weights(96, 96 // group, taps, taps)
    options = {"group": group, "strides": (stride, stride), "auto_pad": "SAME_UPPER", "activation": "Relu6"}
    assert_within_declared_scratch(builder.finish(builder.op("Conv", x, filters, channels_last=1, **options)), {"x": X})


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_the_fused_units_of_a_whole_model(name):
    graph = architecture(name)
    assert_within_declared_scratch(graph, random_inputs(graph))


def test_the_columns_of_a_convolution_are_a_small_tile():
    builder = GraphBuilder()
    x = builder.input("x", (4, 64, 224, 224))
    plan = engine.compile(builder.finish(builder.conv(x, 64)), backends=["numpy"])
    one_padded_image = 64 * 226 * 226 * 4
    assert plan.prepare().scratch_bytes < one_padded_image + (3 << 20)
