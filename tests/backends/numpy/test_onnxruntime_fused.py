import numpy as np
import pytest

from tests.backends.numpy.oracle import Constant, assert_agrees, assert_model_agrees, normal, peak_bytes, single, whole

MASKS = {
    "none": None,
    "ends": np.array([5, 3], np.int32),
    "raw": np.array([[1, 1, 1, 1, 0], [0, 1, 1, 0, 0]], np.int32),
    "for each query": np.tri(5, dtype=np.int32)[None].repeat(2, axis=0),
}


def weights(*shape, seed=0):
    return Constant(normal(*shape, seed=seed))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Clip", [0.0, 6.0]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.2, 0.4])],
)
def test_fused_conv(activation, parameters):
    inputs = normal(1, 3, 6, 6), weights(4, 3, 3, 3), weights(4), normal(1, 4, 4, 4)
    assert_agrees("com.microsoft.FusedConv", *inputs, activation=activation, activation_params=parameters)


def test_fused_gemm():
    inputs = normal(3, 5), weights(4, 5), weights(4)
    assert_agrees("com.microsoft.FusedGemm", *inputs, transB=1, activation="LeakyRelu", activation_alpha=0.3)


@pytest.mark.parametrize(
    "attributes", [{"alpha": 0.5}, {"transB": 1}, {"transA": 1, "transBatchA": 1, "transBatchB": 1}]
)
def test_fused_matmul(attributes):
    assert_agrees("com.microsoft.FusedMatMul", normal(3, 3, 3), normal(3, 3, 3, seed=1), **attributes)


@pytest.mark.parametrize(
    ("type", "biased"), [("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)]
)
def test_gelus(type, biased):
    assert_agrees(f"com.microsoft.{type}", normal(2, 3, 8) * 3, *[weights(8)] * biased)


def test_normalizations_with_a_skip():
    x, skip, results = normal(2, 3, 8), normal(2, 3, 8, seed=1), ["y", "", "", "total"]
    scale, shift, bias = (weights(8, seed=seed) for seed in range(3))
    assert_agrees("com.microsoft.SkipLayerNormalization", x, skip, scale, shift, bias, outputs=results)
    assert_agrees("com.microsoft.SkipSimplifiedLayerNormalization", x, skip, scale, bias, outputs=results)
    assert_agrees("SimplifiedLayerNormalization", x, scale, epsilon=1e-6)


def test_embed_layer_normalization():
    tokens, segments = whole(2, 5, dtype=np.int32, low=0, high=20), whole(2, 5, dtype=np.int32, low=0, high=2)
    tables = weights(20, 8), weights(9, 8), weights(2, 8), weights(8), weights(8, seed=1)
    assert_agrees("com.microsoft.EmbedLayerNormalization", tokens, segments, *tables, MASKS["raw"], outputs=3)


@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask):
    inputs = normal(2, 5, 8), weights(8, 28), weights(28), MASKS[mask], None, normal(2, 2, 5, 5)
    assert_agrees("com.microsoft.Attention", *inputs, num_heads=2, qkv_hidden_sizes=(8, 8, 12))


def test_causal_attention_with_a_past():
    inputs = normal(2, 3, 8), weights(8, 24), weights(24), None, normal(2, 2, 2, 4, 4)
    assert_agrees("com.microsoft.Attention", *inputs, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(mask):
    inputs = *(normal(2, 5, 8, seed=seed) for seed in range(3)), weights(24), MASKS[mask]
    assert_agrees("com.microsoft.MultiHeadAttention", *inputs, num_heads=2, scale=0.3)


def test_multi_head_attention_with_a_past():
    current = (normal(2, 3, 8, seed=seed) for seed in range(3))
    inputs = *current, None, None, None, normal(2, 2, 4, 4), normal(2, 2, 4, 4, seed=1)
    assert_agrees("com.microsoft.MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize("positions", [[4], [[0, 1, 2], [7, 3, 5]]])
@pytest.mark.parametrize(
    ("half", "attributes"), [(4, {"interleaved": 1}), (2, {"rotary_embedding_dim": 4, "num_heads": 2})]
)
def test_rotary_embedding(shape, positions, half, attributes):
    angles = weights(9, half), weights(9, half, seed=1)
    assert_agrees("com.microsoft.RotaryEmbedding", normal(*shape), np.array(positions), *angles, **attributes)


@pytest.mark.parametrize(
    ("count", "held", "last", "total"),
    [(5, 0, [4, 4], 5), (1, 5, [5, 5], 6), (1, 9, [5, 2], 6), (3, 4, [6], 7)],
    ids=["prompt", "next token", "next token in a long cache", "second prompt"],
)
@pytest.mark.parametrize("attributes", [{}, {"do_rotary": 1, "softcap": 2.0}, {"local_window_size": 2, "scale": 0.1}])
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(count, held, last, total, attributes, packed):
    batch = len(last)
    current = [normal(batch, count, 16 * heads, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    if packed:
        current = [np.concatenate(current, axis=2), None, None]
    past = (normal(batch, 2, held, 16, seed=seed) for seed in range(2))
    angles = [weights(12, 8, seed=seed) for seed in range(2) if "do_rotary" in attributes]
    inputs = *current, *past, np.int32(last), np.int32(total), *angles
    assert_agrees("com.microsoft.GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize("held", [0, 4])
def test_group_query_attention_with_positions_and_a_bias(held):
    current = [normal(1, 3, 16 * heads, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    past, angles = [normal(1, 2, held, 16, seed=seed) for seed in range(2)], [weights(12, 8), weights(12, 8, seed=1)]
    inputs = *current, *past, np.int32([held + 2]), np.int32(held + 3), *angles, [[2, 9, 5]], normal(1, 4, 3, held + 3)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "softcap": 2.0}
    assert_agrees("com.microsoft.GroupQueryAttention", *inputs, outputs=3, **attributes)


def test_attention_holds_only_some_of_its_scores():
    x = normal(1, 2048, 32)
    model, feeds = single("Attention", [x, x[..., :8], x[..., 8:16]], 1, 23, q_num_heads=4, kv_num_heads=1, is_causal=1)
    plan = assert_model_agrees(model, feeds)
    all_scores = 4 * 2048**2 * x.itemsize
    assert peak_bytes(lambda: plan.run(feeds)) < all_scores / 10
