"""The kernels of language models against onnxruntime."""

import numpy as np
import pytest

from tests.backends.opencl.cases import LANES, Results, with_shapes

MICROSOFT = {"domain": "com.microsoft"}


def random_bytes(n, *shape):
    return n.random.integers(0, 256, shape, np.uint8)


def n_bits(rows, depth, columns, bits=4, block_size=32, zero_points=None, bias=False, accuracy_level=4):
    def case(n):
        blocks = -(-depth // block_size)
        zeros = {
            None: "",
            "packed": random_bytes(n, columns, -(-blocks * bits // 8)),
            "floats": n.weights(columns, blocks) + 8,
        }[zero_points]
        inputs = [random_bytes(n, columns, blocks, block_size * bits // 8), n.weights(columns, blocks), zeros, ""]
        attributes = {"bits": bits, "block_size": block_size, "accuracy_level": accuracy_level, **MICROSOFT}
        inputs.append(n.weights(columns) if bias else "")
        return n.MatMulNBits(n.input(*rows, depth), *inputs, K=depth, N=columns, **attributes)

    return case


def gated(n):
    gate, up = (n_bits((1, 3), 32, 24)(n) for _ in range(2))
    return n.Mul(n.Mul(gate, n.Sigmoid(gate)), up)


def skip_norm(type, skip, parameters, **options):
    return lambda n: getattr(n, type)(
        n.input(2, 3, 37), n.input(*skip), *(n.weights(37) for _ in range(parameters)), **options, **MICROSOFT
    )


WITH_SUM = {"outputs": 4, "omitted": (1, 2)}
CASES = {
    "4 bits, a token": n_bits((1, 1), 96, 37),
    "4 bits, a prompt": n_bits((2, 7), 64, 53, bias=True),
    "4 bits, zero points and a ragged block": n_bits((3,), 40, 19, block_size=16, zero_points="packed"),
    "8 bits, a token": n_bits((1,), 128, 21, bits=8, block_size=64, zero_points="packed"),
    "8 bits, a prompt": n_bits((5,), 64, 3, bits=8),
    "4 bits in floats": n_bits((3,), 72, 17, zero_points="floats", accuracy_level=0),
    "8 bits in floats": n_bits((1,), 32, 1, bits=8, accuracy_level=1),
    "2 bits in floats": n_bits((2,), 64, 9, bits=2, accuracy_level=0),
    "a gate as the epilogue": gated,
    "skip RMS norm": skip_norm("SkipSimplifiedLayerNormalization", (2, 3, 37), 2, epsilon=1e-5, **WITH_SUM),
    "skip layer norm": skip_norm("SkipLayerNormalization", (3, 37), 3),
    "the length of a mask": lambda n: n.ReduceSum(n.input(value=np.tri(2, 21, 18, np.int64)), [1], keepdims=0),
}
KINDS = ("gpu", *LANES)


@pytest.fixture(scope="module")
def results(opencl):
    return {kind: Results(CASES, with_shapes(opencl, kind), opset=24) for kind in KINDS}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_matches_onnxruntime(results, kind, case):
    results[kind].check(case)


@pytest.mark.parametrize("kind", KINDS)
def test_the_device_ran_every_case(results, kind):
    assert results[kind].left_to_numpy() == []
