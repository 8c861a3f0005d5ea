"""The float kernels on float16 tensors, against onnxruntime's float32 kernels on the same values."""

import numpy as np
import pytest
from onnx import TensorProto

import engine
from tests.backends.opencl import test_decoder_kernels, test_float_kernels, test_joined_products
from tests.backends.opencl.cases import LANES, Net, Results, with_shapes

FLOAT_CASES = {
    **test_float_kernels.TILED,
    **test_float_kernels.OTHERS,
    **test_decoder_kernels.CASES,
    **test_joined_products.CASES,
}
EVERYWHERE = ("conv on three channels", "conv with large weights", "depthwise", "gemm", "concat")
ONCE = ("max pool", "layer norm", "gather", "pixel shuffle", "grouped heads, a token", "4 bits, a token")
CASES = {
    "whole vectors of padded channels": test_float_kernels.conv((1, 16, 5, 7), (19, 16, 3, 2), pads=(1, 1, 0, 1)),
    "large weights": lambda n: n.MatMul(n.input(3, 272), n.weights(272, 310)),
    "a choice": lambda n: n.Where(n.Less(n.input(23), n.weights(23)), n.input(23), 0.5),
    **{name: FLOAT_CASES[name] for name in EVERYWHERE},
}
KINDS = dict.fromkeys(("gpu", *LANES), CASES) | {"16 lanes": CASES | {name: FLOAT_CASES[name] for name in ONCE}}


@pytest.fixture(scope="module")
def results(opencl):
    return {kind: Results(cases, with_shapes(opencl, kind), opset=24, halves=True) for kind, cases in KINDS.items()}


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind, cases in KINDS.items() for case in cases])
def test_matches_onnxruntime(results, kind, case):
    results[kind].check(case, tolerance=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_device_ran_every_case(results, kind):
    assert results[kind].left_to_numpy() == []


@pytest.mark.parametrize("kind", ["gpu", "16 lanes"])
def test_casts_are_exact_for_every_half_and_round_ties_to_even(opencl, kind):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = np.sort(every[np.isfinite(every)]).astype(np.float32)
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -np.inf, np.nan, 1e-10]))
    floats = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])[2:]  # so every width is used
    net = Net()
    widened, narrowed = net.Cast(net.input(value=every[1:]), to=1), net.Cast(net.input(value=floats), to=10)
    net.outputs["y"] = [widened, narrowed]
    plan = engine.compile(engine.load(net.model()), backends=["numpy", with_shapes(opencl, kind)], scheduler="opencl")
    actual = plan.run(net.inputs)
    assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {"opencl"}
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(actual[widened], every[1:].astype(np.float32), strict=True)
        np.testing.assert_array_equal(actual[narrowed], floats.astype(np.float16), strict=True)


def test_weights_that_a_file_dequantises_from_float16_are_packed_as_halves(opencl):
    def case(n):
        weights = n.weights(310, 272, 1, 1)
        halves = n.Cast(weights.astype(np.float16), to=TensorProto.FLOAT)
        return [n.Conv(n.input(1, 272, 2, 3), halves), n.Conv(n.input(1, 272, 2, 3), weights)]

    backend = with_shapes(opencl, "8 lanes")
    results = Results({"both": case}, backend)
    results.check("both")
    sources = [backend.source(unit) for _, unit in sorted(results.plan.lowered.units.items())]
    assert ["ushort *restrict weights" in source for source in sources] == [True, False]
