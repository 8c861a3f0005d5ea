"""QDQ patterns become integer operations with the same results, to within one step, and with small weights."""

import ml_dtypes
import numpy as np
import pytest

import engine
from engine.backends.described import parse_description
from engine.passes import simplify
from tests.onnx_models import assert_runs_like_onnxruntime, floats, model, oracle, run, types

RANDOM = np.random.default_rng(0)
SCALES = RANDOM.uniform(0.01, 0.02, 4).astype(np.float32)
CONSTANTS = {
    "s": np.float32(0.021),
    "z": np.int8(-3),
    "out": np.float32(0.173),
    "lowest": np.int8(-128),
    "filters": RANDOM.integers(-127, 128, (4, 4, 3, 3), np.int8),
    "nibbles": RANDOM.integers(-8, 8, (4, 4, 3, 3)).astype(ml_dtypes.int4),
    "matrix": RANDOM.integers(-127, 128, (6, 4), np.int8),
    "scales": SCALES,
    "bias": np.int32([900, -2000, 31, 0]),
    "bias_scales": SCALES * np.float32(0.021),
    "floats": floats(4),
    "huge": np.float32([1e9, 0, 0, 0]),
    "six": np.float32(6),
    "flat": [-1, 6],
}
WEIGHTS = """w = DequantizeLinear<axis=0>(filters, scales) m = DequantizeLinear<axis=1>(matrix, scales)
    b = DequantizeLinear<axis=0>(bias, bias_scales) across = DequantizeLinear<axis=1>(filters, scales)"""
ROWS = "r = Reshape(a, flat) rq = QuantizeLinear(r, s, z) rows = DequantizeLinear(rq, s, z)"
TO_STEPS = "y = QuantizeLinear(c, out, z)"


def pattern(nodes, outputs="y"):
    start = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)"
    return model(f"(float[1,4,6,6] x) => ({outputs}) {{ {WEIGHTS} {start} {nodes} }}", 21, **CONSTANTS)


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        (f"c = Conv(a, w, b) {TO_STEPS}", "QLinearConv"),
        (f"c = Conv(a, w, floats) {TO_STEPS}", "QLinearConv"),
        ("d = Conv(a, w, b) c = Relu(d) y = QuantizeLinear(c, out, lowest)", "QLinearConv"),
        (f"d = Conv(a, w) c = Clip(d, , six) {TO_STEPS}", "QLinearConv Clip"),
        (f"n = DequantizeLinear<axis=0>(nibbles, scales) c = Conv(a, n, b) {TO_STEPS}", "QLinearConv"),
        ("y = Conv(a, w, b)", "ConvInteger Cast Mul Add"),
        (f"c = Conv(a, w, huge) {TO_STEPS}", "ConvInteger Cast Mul Add QuantizeLinear"),
        (f"c = Conv(a, across) {TO_STEPS}", "DequantizeLinear Conv QuantizeLinear"),
        (f"c = MatMul(a, m) {TO_STEPS}", "QLinearMatMul"),
        (f"c = MatMul(a, a) {TO_STEPS}", "QLinearMatMul"),
        ("y = MatMul(a, m)", "MatMulIntegerToFloat"),
        (f"{ROWS} c = Gemm<beta=2.0>(rows, m, b) {TO_STEPS}", "Reshape QGemm"),
        (f"{ROWS} y = Gemm(rows, m, floats)", "Reshape QGemm Add"),
        (f"c = Add(a, a) {TO_STEPS}", "QLinearAdd"),
        (f"c = Add(a, x) {TO_STEPS}", "DequantizeLinear Add QuantizeLinear"),
        (f"c = Concat<axis=1>(a, a) {TO_STEPS}", "QLinearConcat"),
        ("c = Concat<axis=1>(a, a) y = QuantizeLinear(c, s, z)", "Concat"),
        ("c = MaxPool<kernel_shape=[2,2]>(a) y = QuantizeLinear(c, s, z)", "MaxPool"),
        (f"c = MaxPool<kernel_shape=[2,2]>(a) {TO_STEPS}", "DequantizeLinear MaxPool QuantizeLinear"),
        ("c = Relu(a) y = QuantizeLinear(c, s, z)", "Clip"),
        (f"c = Relu(a) {TO_STEPS}", "DequantizeLinear Relu QuantizeLinear"),
        ("c = Softmax<axis=1>(a) y = QuantizeLinear(c, s, z)", "QLinearSoftmax"),
    ],
)
def test_a_pattern_keeps_its_results(nodes, left):
    proto = pattern(nodes)
    graph = engine.load(proto)
    assert [type.rpartition(".")[2] for type in types(simplify(graph)[-1].graph)] == ["QuantizeLinear", *left.split()]
    inputs = {"x": floats(1, 4, 6, 6)}
    actual, expected = run(graph, inputs)["y"], oracle(proto)(inputs)["y"]
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1 if actual.dtype == np.int8 else 1e-4)
    assert np.isclose(actual, expected, atol=1e-4).mean() > 0.95


def test_a_float_result_that_is_also_an_output_is_kept():
    graph = assert_runs_like_onnxruntime(pattern(f"c = Sigmoid(a) {TO_STEPS}", "y, c"))
    assert "Sigmoid" in types(graph)


def test_an_int8_chip_that_lists_conv_takes_a_qdq_convolution():
    plan = engine.compile(engine.load(pattern(f"c = Conv(a, w, b) {TO_STEPS}")), ["npu"], pins={"Conv": "npu"})
    placed = {unit.label: plan.lowered.backends[index].name for index, unit in plan.lowered.units.items()}
    assert placed == {"QuantizeLinear": "numpy", "QLinearConv": "npu"}


def weights_only(nodes, dtype, shape, scales, zero_points=False):
    limits = ml_dtypes.iinfo(dtype)
    constants = {
        "q": RANDOM.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype),
        "s": RANDOM.uniform(0.01, 0.02, scales).astype(np.float32),
        "z": (RANDOM.integers(0, 7, scales) if zero_points else np.zeros(scales)).astype(dtype),
    }
    return model(f"(float[3,200] x) => (y) {{ {nodes} }}", 21, b=floats(24), **constants), constants["q"].size


@pytest.mark.parametrize(
    ("nodes", "dtype", "shape", "scales", "zero_points"),
    [
        ("<axis=0, block_size=32>(q, s) y = MatMul(x, w)", ml_dtypes.int4, (200, 24), (7, 24), False),
        ("<axis=1, block_size=64>(q, s, z) y = Gemm<transB=1>(x, w, b)", ml_dtypes.uint4, (24, 200), (24, 4), True),
        ("<axis=0>(q, s, z) t = Transpose(w) y = MatMul(x, t)", np.int8, (24, 200), (24,), True),
        ("(q, s, z) y = MatMul(x, w)", np.uint8, (200, 24), (), True),
    ],
)
def test_weights_stay_small_beside_float_activations(nodes, dtype, shape, scales, zero_points):
    proto, count = weights_only(f"w = DequantizeLinear{nodes}", dtype, shape, scales, zero_points)
    graph = assert_runs_like_onnxruntime(proto)
    assert types(graph) == ["com.microsoft.MatMulNBits"]
    held = sum(operand.nbytes for operand in graph.operands.values() if operand.constant)
    assert held < 1.6 * count * ml_dtypes.iinfo(dtype).bits / 8


def test_a_chip_is_priced_by_the_stored_size_of_int4_weights():
    stored, scales = np.ones((1024, 1024), ml_dtypes.int4), np.ones((32, 1024), np.float32)
    text = "(float[1,1024] x) => (y) { w = DequantizeLinear<axis=0, block_size=32>(q, s) y = MatMul(x, w) }"
    chip = 'version = 2\nname = "chip"\ngflops = 1000\nmemory_gbps = 1\nlink_gbps = 1\n[operations]\nMatMul = {}'
    plan = engine.compile(engine.load(model(text, 21, q=stored, s=scales)), [parse_description(chip)])
    totals = plan.totals[plan.tree.root]
    assert totals.weight_bytes == 640 << 10
    assert totals.backend_us["chip"] == pytest.approx((648 << 10) / 1000)


def test_only_the_gathered_rows_of_a_table_become_floats():
    text = "(int64[3] ids) => (y) { table = DequantizeLinear(matrix, s, z) y = Gather(table, ids) }"
    graph = assert_runs_like_onnxruntime(model(text, **CONSTANTS), ids=np.array([5, 0, 2]))
    assert types(graph) == ["Gather", "DequantizeLinear"]
