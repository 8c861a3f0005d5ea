"""The kernels of language models against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.backends.opencl.cases import LANES, Results, with_shapes

MICROSOFT = {"domain": "com.microsoft"}


def random_bytes(n, *shape):
    return n.random.integers(0, 256, shape, np.uint8)


def n_bits(
    rows, depth, columns, bits=4, block_size=32, zero_points=None, bias=False, accuracy_level=4, short_scales=False
):
    def case(n):
        blocks = -(-depth // block_size)
        zeros = {
            None: "",
            "packed": random_bytes(n, columns, -(-blocks * bits // 8)),
            "floats": n.weights(columns, blocks) + 8,
        }[zero_points]
        scales = n.weights(columns, blocks)
        if short_scales:
            scales = np.round(scales * 16) / 16
        inputs = [random_bytes(n, columns, blocks, block_size * bits // 8), scales, zeros, ""]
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


def group_query(count, held, last, size=16, heads=(4, 2), packed=False, pairs=0, extras=False, **attributes):
    def case(n):
        batch, counts = len(last), (*heads, heads[1])
        new = [n.input(batch, count, sum(counts) * size), "", ""]
        if not packed:
            new = [n.input(batch, count, each * size) for each in counts]
        pasts = [n.input(batch, heads[1], held, size) for _ in range(2)]
        lengths = n.input(value=np.int32(last)), np.int32(max(last) + 1)
        angles = [np.cos(n.weights(max(last) + 1, pairs)) for _ in range(2) if pairs]
        if extras:
            angles += [n.input(value=n.random.integers(0, count, (batch, count))), n.input(1, 1, count, max(last) + 1)]
        options = {"num_heads": heads[0], "kv_num_heads": heads[1], "do_rotary": int(pairs > 0), **MICROSOFT}
        return n.GroupQueryAttention(*new, *pasts, *lengths, *angles, outputs=3, **options, **attributes)

    return case


def multi_head(n):
    new = n.input(2, 19, 12), n.input(2, 37, 12), n.input(2, 37, 18)
    mask = n.input(value=np.int32(np.arange(37) < [[37], [20]]))
    return n.MultiHeadAttention(*new, n.weights(42), mask, n.input(1, 3, 19, 37), num_heads=3, **MICROSOFT)


def multi_head_with_a_past(n):
    new, pasts = [n.input(1, 2, 16) for _ in range(3)], [n.input(1, 2, 70, 8) for _ in range(2)]
    return n.MultiHeadAttention(*new, "", "", "", *pasts, outputs=3, num_heads=2, unidirectional=1, **MICROSOFT)


def multi_head_with_ends(n):
    new = n.input(2, 1, 10), n.input(2, 2, 7, 5), n.input(2, 2, 7, 5)
    return n.MultiHeadAttention(*new, "", n.input(value=np.int32([7, 3])), num_heads=2, scale=0.3, **MICROSOFT)


def projected_attention(n):
    inputs = n.input(2, 5, 8), n.weights(8, 28) / 3, n.weights(28), n.input(value=np.int32([5, 3]))
    return n.Attention(*inputs, num_heads=2, qkv_hidden_sizes=(8, 8, 12), **MICROSOFT)


def masked_attention(n):
    mask = n.random.random((5, 35)) < 0.7
    mask[2] = False
    return n.Attention(
        n.input(1, 4, 5, 8), n.input(1, 2, 35, 8), n.input(1, 2, 35, 4), n.input(value=mask), softcap=2.0
    )


def attention_with_a_past(n):
    new, pasts = [n.input(1, 9, size) for size in (24, 8, 8)], [n.input(1, 1, 4, 8) for _ in range(2)]
    return n.Attention(*new, "", *pasts, outputs=3, q_num_heads=3, kv_num_heads=1, is_causal=1)


def attention_over_a_static_cache(n):
    query, cache = n.input(2, 2, 1, 16), [n.input(2, 1, 150, 16) for _ in range(2)]
    return n.Attention(query, *cache, "", "", "", n.input(value=[131, 2]), is_causal=1)


def rotary(n):
    positions, angles = n.input(value=[[0, 1, 2], [7, 3, 5]]), [n.weights(9, 4) for _ in range(2)]
    by_token = [n.input(2, 3, 2) for _ in range(2)]
    return [
        n.RotaryEmbedding(n.input(2, 2, 3, 8), *angles, positions),
        n.RotaryEmbedding(n.input(2, 3, 12), *by_token, num_heads=2, rotary_embedding_dim=4, interleaved=1),
        n.RotaryEmbedding(n.input(2, 3, 16), n.input(value=[4]), *angles, **MICROSOFT),
    ]


def embeddings(n):
    ids, scales = n.input(value=[[3, -1, 0]]), n.weights(5, 3)
    signed = n.random.integers(-8, 8, (5, 48)).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    options = {"block_size": 16, **MICROSOFT}
    return [
        n.GatherBlockQuantized(random_bytes(n, 5, 24), ids, scales, random_bytes(n, 5, 2), **options),
        n.GatherBlockQuantized(random_bytes(n, 5, 48), ids, scales, bits=8, **options),
        n.GatherBlockQuantized(signed, ids, scales, **options),
    ]


WITH_SUM = {"outputs": 4, "omitted": (1, 2)}
CASES = {
    "4 bits, a token": n_bits((1, 1), 96, 37, short_scales=True),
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
    "grouped heads, a token": group_query(1, 150, [150], size=32, heads=(3, 1), packed=True, pairs=16),
    "grouped heads, tokens in a long cache": group_query(1, 90, [80, 2], local_window_size=70, softcap=2.0),
    "grouped heads, a prompt": group_query(41, 0, [40], size=32, pairs=8, rotary_interleaved=1),
    "grouped heads, a second prompt": group_query(27, 40, [66], size=8, heads=(6, 2), local_window_size=9),
    "grouped heads with positions and a bias": group_query(3, 4, [6], heads=(1, 1), pairs=8, extras=True),
    "several heads with masks": multi_head,
    "several heads with a past": multi_head_with_a_past,
    "several heads with ends": multi_head_with_ends,
    "attention with its own projection": projected_attention,
    "attention with a row that sees nothing": masked_attention,
    "attention with a past": attention_with_a_past,
    "attention over a static cache": attention_over_a_static_cache,
    "rotary embeddings": rotary,
    "quantised embeddings": embeddings,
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
