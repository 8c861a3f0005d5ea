"""Every float kernel against onnxruntime, at shapes that divide into neither vectors nor tiles."""

import math

import numpy as np
import pytest

from tests.backends.opencl.cases import BOOL, FLOAT, INT32, LANES, Results, with_shapes


def conv(image, filters, bias=True, type="Conv", **attributes):
    def case(n):
        group = attributes.get("group", 1)
        biases = [n.weights(filters[0] if type == "Conv" else filters[1] * group)] if bias else []
        return getattr(n, type)(n.input(*image), n.weights(*filters), *biases, **attributes)

    return case


def pool(type, image, **attributes):
    return lambda n: getattr(n, type)(n.input(*image), **attributes)


def resize(image, scales=None, sizes=None, **attributes):
    return lambda n: n.Resize(n.image(*image), "", *([scales] if scales else ["", sizes]), **attributes)


def residual(n):
    x = n.input(2, 12, 5, 7)
    return n.Relu(n.Add(n.Conv(x, n.weights(12, 12, 1, 1)), x))


def shuffle(n):
    x = n.Relu(n.Conv(n.input(1, 12, 5, 4), n.weights(30, 4, 1, 1), group=3))
    return n.Reshape(n.Transpose(n.Reshape(x, [1, 3, 10, 5, 4]), perm=(0, 2, 1, 3, 4)), [1, 30, 5, 4])


def detection_head(n):
    x = n.Conv(n.input(1, 9, 5, 6), n.weights(6, 9, 1, 1))
    return n.Sigmoid(n.Reshape(n.Transpose(x, perm=(0, 2, 3, 1)), [1, -1, 2]))


def layer_norm_in_parts(n):
    x = n.Add(n.input(2, 5, 43), n.input(2, 5, 43))
    centred = n.Sub(x, n.ReduceMean(x, [-1]))
    deviation = n.Sqrt(n.Add(n.ReduceMean(n.Pow(centred, 2.0), [-1]), 1e-5))
    return n.Add(n.Mul(n.Div(centred, deviation), n.weights(43)), n.weights(43))


def gelu_in_parts(n):
    x = n.Add(n.MatMul(n.input(2, 7, 9), n.weights(9, 20)), n.weights(20))
    return n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5)


def attention(n):
    x = n.input(2, 7, 12)

    def heads(perm):
        return n.Transpose(n.Reshape(n.MatMul(x, n.weights(12, 12) / 4), [2, 7, 3, 4]), perm=perm)

    scores = n.Add(n.Div(n.MatMul(heads((0, 2, 1, 3)), heads((0, 2, 3, 1))), 2.0), n.input(2, 1, 1, 7))
    return n.Reshape(n.Transpose(n.MatMul(n.Softmax(scores), heads((0, 2, 1, 3))), perm=(0, 2, 1, 3)), [2, 7, 12])


def added_to_its_transpose(n):
    """Fused, but no single kernel can do it: an element of the product is needed in two places."""
    product = n.MatMul(n.input(9, 5), n.weights(5, 9))
    return n.Add(product, n.Transpose(product))


def in_turn(*types):
    def case(n):
        x = n.input(value=np.linspace(-9, 9, 75, dtype=np.float32))
        return n.Concat(*(getattr(n, type)(x) for type in types), axis=0)

    return case


def logic(n):
    a, b = (n.input(value=n.random.integers(-3, 3, shape)) for shape in ((3, 11), (11,)))
    choice = n.Or(n.Less(a, b), n.Not(n.Cast(a, to=BOOL)))
    return [choice, n.Cast(n.Where(choice, n.Max(a, b), n.Abs(b)), to=FLOAT)]


def batch_norm(n):
    statistics = [n.input(5), n.input(5), n.input(5), n.input(value=np.abs(n.weights(5)))]
    return n.BatchNormalization(n.image(2, 5, 3, 4), *statistics)


EXTREMES = np.float32(
    [-np.inf, -200, -1e-9, 0, 1e-4, 0.124, 0.126, 88.7, 89, np.inf, np.nan, *np.arange(-86, 88, 0.07)]
)

# These exercise the tiles and work-group shapes, which differ between a CPU and a GPU.
TILED = {
    "conv 3x3": conv((2, 11, 7, 9), (19, 11, 3, 3), pads=(1, 1, 1, 1)),
    "conv on three channels": conv((1, 3, 21, 30), (24, 3, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"),
    "conv dilated, uneven pads": conv((1, 9, 11, 10), (5, 9, 2, 3), dilations=(3, 2), pads=(0, 3, 2, 1)),
    "conv grouped": conv((1, 12, 6, 5), (30, 4, 3, 1), group=3, bias=False, strides=(2, 1)),
    "conv with large weights": conv((1, 260, 19, 17), (170, 260, 1, 1)),
    "conv 1-D": conv((2, 5, 23), (9, 5, 4), strides=(2,), auto_pad="SAME_LOWER"),
    "conv transposed": conv(
        (1, 6, 4, 5), (6, 5, 3, 2), type="ConvTranspose", strides=(2, 3), pads=(1, 0, 0, 1), group=2
    ),
    "depthwise": conv((2, 13, 9, 11), (13, 1, 3, 3), group=13, pads=(1, 1, 1, 1)),
    "depthwise with a multiplier": conv((1, 3, 12, 13), (9, 1, 2, 5), group=3, strides=(1, 2), dilations=(2, 1)),
    "depthwise on many channels": conv((1, 35, 5, 19), (35, 1, 5, 5), group=35, pads=(2, 2, 2, 2)),
    "conv with one filter": conv((2, 37, 5, 6), (1, 37, 1, 1), strides=(2, 1)),
    "conv with two filters": conv((1, 32, 9), (2, 32, 1), bias=False),
    "residual": residual,
    "max pool": pool("MaxPool", (1, 10, 8, 9), kernel_shape=(3, 3), strides=(2, 2), pads=(1, 0, 0, 1), ceil_mode=1),
    "average pool": pool("AveragePool", (2, 7, 6, 7), kernel_shape=(3, 2), pads=(1, 1, 1, 0)),
    "gemm": lambda n: n.Gemm(
        n.input(9, 13), n.weights(21, 9), n.weights(13, 1), transA=1, transB=1, alpha=0.5, beta=2.0
    ),
    "matmul broadcast": lambda n: n.MatMul(n.input(2, 1, 7, 5), n.input(3, 5, 11)),
    "layer norm in parts": layer_norm_in_parts,
    "softmax across channels": lambda n: n.Softmax(n.input(2, 3, 11), axis=1),
    "global average": lambda n: n.GlobalAveragePool(n.input(2, 11, 17, 19)),
    "concat": lambda n: n.Concat(n.image(1, 3, 4, 5), n.weights(1, 2, 4, 5), n.image(1, 15, 4, 5), axis=1),
    "broadcast": lambda n: n.Mul(n.Sub(n.image(2, 11, 3, 5), n.input(11, 1, 1)), n.input(3, 5)),
}
OTHERS = {
    "conv to one pixel and channel": conv((1, 4, 3, 3), (1, 4, 3, 3)),
    "conv wholly in the padding": conv((1, 8, 2, 2), (8, 8, 1, 1), pads=(2, 2, 2, 2)),
    "depthwise 1-D, long": conv((1, 6, 30), (6, 1, 9), group=6, pads=(4, 4)),
    "average pool counting pads": pool(
        "AveragePool",
        (1, 3, 6, 6),
        kernel_shape=(3, 3),
        strides=(2, 2),
        pads=(1,) * 4,
        count_include_pad=1,
        ceil_mode=1,
    ),
    "gemm of one row": lambda n: n.Gemm(n.input(1, 37), n.weights(37, 75), n.weights(75)),
    "matmul of vectors": lambda n: [n.MatMul(n.input(5), n.input(2, 5, 9)), n.MatMul(n.input(2, 3, 5), n.weights(5))],
    "matmul of an image": lambda n: n.MatMul(n.image(1, 3, 4, 5), n.weights(5, 9)),
    "channel shuffle": shuffle,
    "detection head": detection_head,
    "pixel shuffle": lambda n: n.DepthToSpace(
        n.Conv(n.input(1, 4, 5, 6), n.weights(18, 4, 1, 1)), blocksize=3, mode="CRD"
    ),
    "gelu in parts": gelu_in_parts,
    "attention": attention,
    "members in turn": added_to_its_transpose,
    "layer norm": lambda n: n.LayerNormalization(n.input(3, 4, 5), n.weights(4, 5), n.weights(5), axis=1),
    "rms norm": lambda n: n.RMSNormalization(n.input(3, 20), n.weights(20)),
    "instance norm": lambda n: n.InstanceNormalization(n.image(2, 9, 4, 5), n.weights(9), n.weights(9)),
    "batch norm": batch_norm,
    "local response": lambda n: n.LRN(n.image(1, 19, 2, 3), size=5, alpha=0.5),
    "softmax": lambda n: [n.Softmax(n.Mul(n.input(3, 29), 30.0)), n.LogSoftmax(n.image(1, 9, 2, 3), axis=1)],
    "long sum": lambda n: n.ReduceSum(n.Abs(n.input(300_003)), keepdims=0),
    "reductions": lambda n: [n.ReduceMax(n.image(2, 5, 3, 4), [0, 2], keepdims=0), n.ReduceL2(n.input(4, 9, 3), [1])],
    "activations": in_turn("Elu", "Selu", "HardSwish", "HardSigmoid", "LeakyRelu", "Softplus", "Gelu", "Mish", "Round"),
    "bounded functions": in_turn("Sigmoid", "Tanh", "Erf", "Sign", "Softsign", "Sin"),
    "exp": lambda n: n.Exp(n.input(value=EXTREMES)),
    "erf": lambda n: n.Erf(n.input(value=EXTREMES)),
    "relu": lambda n: n.Relu(n.input(value=EXTREMES)),
    "clip": lambda n: n.PRelu(n.Clip(n.input(3, 9), -0.5, n.input()), n.weights(9)),
    "logic": logic,
    "quantize and back": lambda n: n.DequantizeLinear(
        n.QuantizeLinear(n.input(3, 9), 0.01, np.uint8(99)), 0.02, np.uint8(3)
    ),
    "cast": lambda n: n.Cast(n.Mul(n.input(19), 9.0), to=INT32),
    "flatten an image": lambda n: n.Flatten(n.image(2, 3, 4, 5)),
    "space to depth": lambda n: n.SpaceToDepth(n.DepthToSpace(n.image(1, 8, 3, 6), blocksize=2), blocksize=3),
    "slice": lambda n: n.Slice(n.image(2, 12, 5, 7), [1, -1, 99], [11, -99, 1], [1, 2, 3], [1, -2, -3]),
    "split": lambda n: n.Split(n.image(1, 12, 3, 2), [9, 3], axis=1, outputs=2),
    "gather": lambda n: n.Gather(n.input(2, 6, 9), n.input(value=[[5, -6], [0, 2]]), axis=1),
    "tile and expand": lambda n: [n.Tile(n.input(2, 3), [2, 3]), n.Expand(n.input(3, 1), [2, 3, 9])],
    "pad": lambda n: n.Pad(n.image(1, 11, 3, 4), [0, 2, 1, -1, 0, 5, 0, 2], 1.5),
    "pad by mode": lambda n: [n.Pad(n.input(4, 5), [2, 1, 3, 4], mode=mode) for mode in ("reflect", "edge")],
    "resize nearest": resize((1, 9, 4, 5), [1, 1, 2.5, 0.6]),
    "resize linear": resize((1, 3, 4, 5), sizes=[1, 3, 9, 7], mode="linear"),
    "resize corners": resize(
        (1, 3, 4, 5), sizes=[1, 3, 7, 3], mode="linear", coordinate_transformation_mode="align_corners"
    ),
}
WINOGRAD = {
    "ragged patches and channels": conv((2, 11, 13, 10), (19, 11, 3, 3), pads=(1, 1, 1, 1)),
    "uneven pads": conv((1, 8, 6, 23), (8, 8, 3, 3), pads=(0, 2, 3, 0), bias=False),
    "wide enough for 16 lanes": conv((1, 21, 9, 7), (35, 21, 3, 3), pads=(1, 1, 1, 1)),
    "one patch, shared out by channels": conv((1, 9, 4, 4), (41, 9, 3, 3)),
    "with an epilogue": lambda n: n.Add(n.Relu(conv((1, 8, 7, 7), (16, 8, 3, 3))(n)), n.input(1, 16, 5, 5)),
}
CASES = {"gpu": TILED, **dict.fromkeys(LANES, TILED | OTHERS)}
CASES |= {f"{lanes}, Winograd {side}": WINOGRAD for lanes in LANES for side in ("2x2", "4x4")}


@pytest.fixture(scope="module")
def results(opencl):
    return {kind: Results(cases, with_shapes(opencl, *kind.split(", "))) for kind, cases in CASES.items()}


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind, cases in CASES.items() for case in cases])
def test_matches_onnxruntime(results, kind, case):
    results[kind].check(case)


@pytest.mark.parametrize(("case", "function"), [("exp", np.exp), ("erf", np.vectorize(math.erf))])
def test_our_own_functions_are_accurate_over_their_whole_range(results, case, function):
    (name,) = results["8 lanes"].names[case]
    with np.errstate(all="ignore"):
        expected = function(EXTREMES.astype(float)).astype(np.float32)
    np.testing.assert_allclose(results["8 lanes"].actual[name], expected, rtol=5e-7)


@pytest.mark.parametrize("kind", CASES)
def test_the_device_ran_every_case(results, kind):
    assert results[kind].left_to_numpy() == []
