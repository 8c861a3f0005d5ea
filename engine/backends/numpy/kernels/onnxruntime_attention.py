"""ONNX Runtime's attention operators. ONNX's own Attention is expanded into its definition instead."""

import math
from typing import TypedDict, Unpack

import numpy as np

from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.matmul import matmul
from engine.backends.numpy.kernels.normalization import softmax
from engine.backends.numpy.registry import Check, copies, one_of, operator
from engine.ir import Array, Node, Shape


class AttentionAttributes(TypedDict, total=False):
    mask_filter_value: float
    scale: float
    unidirectional: int


def _at_most(inputs: int, outputs: int) -> Check:
    def check(node: Node) -> str | None:
        if any(node.inputs[inputs:]) or any(node.outputs[outputs:]):
            return "its kernel does not share a buffer between past and present, nor give the scores"
        return None

    return check


def _scratch(node: Node) -> int:
    batch, length, *_ = node.input().shape
    longest = max(operand.shape[-2] for operand in node.operands if len(operand.shape) > 2)
    return copies(10)(node) + 8 * batch * node.attributes["num_heads"] * length * longest


def _by_head(x: Array, heads: int) -> Array:
    """[batch, time, hidden] as [batch, head, time, hidden / heads], unless it is that already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _visible(mask: Array, batch: int, length: int) -> Array:
    """Which keys count. A vector holds where each sequence ends, and perhaps then where each starts."""
    if mask.ndim > 1:
        return mask.reshape(batch, 1, -1, length) > 0
    bounds, time = mask.reshape(-1, batch, 1, 1, 1), np.arange(length)
    return (time < bounds[0]) & (time >= bounds[1]) if len(bounds) == 2 else time < bounds[0]


def _attend(
    query: Array, key: Array, value: Array, mask: Array | None, bias: Array | None, attributes: AttentionAttributes
) -> Array:
    batch, _, count, width = query.shape
    length = key.shape[2]
    scores = (query * (attributes.get("scale") or 1 / math.sqrt(width))) @ key.mT
    if bias is not None:
        scores += bias
    if mask is not None:
        scores += np.where(_visible(mask, batch, length), 0, attributes.get("mask_filter_value", -1e4)).astype(
            key.dtype
        )
    if attributes.get("unidirectional"):
        np.copyto(scores, np.finfo(scores.dtype).min, where=~np.tri(count, length, length - count, bool))
    return (softmax(scores, out=scores) @ value).swapaxes(1, 2).reshape(batch, count, -1)


@operator("com.microsoft.Attention", check=_at_most(inputs=6, outputs=2), scratch=_scratch)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    *,
    node: Node,
    num_heads: int,
    qkv_hidden_sizes: Shape = (),
    **attributes: Unpack[AttentionAttributes],
) -> tuple[Array, Array | None]:
    projected = matmul(x, weights)
    if bias is not None:
        projected += bias
    parts = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, axis=2)
    query, key, value = (_by_head(part, num_heads) for part in parts)
    if past is not None:
        key, value = np.concatenate([past[0], key], axis=2), np.concatenate([past[1], value], axis=2)
    present = np.stack([key, value]) if any(node.outputs[1:]) else None
    return _attend(query, key, value, mask, score_bias, attributes), present


def _check_multi_head(node: Node) -> str | None:
    if node.optional_input(1) is None or node.optional_input(2) is None:
        return "its kernel takes query, key and value apart, not packed"
    return _at_most(inputs=8, outputs=3)(node)


@operator("com.microsoft.MultiHeadAttention", check=_check_multi_head, scratch=_scratch)
def multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *,
    num_heads: int,
    **attributes: Unpack[AttentionAttributes],
) -> tuple[Array, Array, Array]:
    if bias is not None:
        of_query, of_key, of_value = np.split(bias, [query.shape[2], 2 * query.shape[2]])
        query = query + of_query
        if key.ndim == 3:  # keys that come split by head were projected in an earlier step
            key, value = key + of_key, value + of_value
    query, key, value = (_by_head(x, num_heads) for x in (query, key, value))
    if past_key is not None and past_value is not None:
        key, value = np.concatenate([past_key, key], axis=2), np.concatenate([past_value, value], axis=2)
    return _attend(query, key, value, mask, score_bias, attributes), key, value


def _rotated(x: Array, positions: Array, cosines: Array, sines: Array, interleaved: int) -> Array:
    """Turn pairs of features of [batch, head, time, width] by the angles of their positions."""
    half = cosines.shape[1]
    pairs = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    first, second = (x[..., part] for part in pairs)
    cosine, sine = cosines[positions][:, None], sines[positions][:, None]
    y = x.copy()
    y[..., pairs[0]], y[..., pairs[1]] = first * cosine - second * sine, second * cosine + first * sine
    return y


@operator("com.microsoft.RotaryEmbedding", check=one_of(scale=(1,), is_packed_batching=(0,)), scratch=copies(6))
def rotary_embedding(
    x: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    heads = _by_head(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.ndim < 2:  # only the first position is given
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    turned = slice(rotary_embedding_dim // 2 or None)
    y = _rotated(heads, positions, cosines[:, turned], sines[:, turned], interleaved)
    return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(x.shape)


def _check_grouped(node: Node) -> str | None:
    if any(node.inputs[9:]) or any(node.outputs[3:]):
        return "its kernel takes no positions, bias or sinks, and does not give the scores"
    return one_of(smooth_softmax=(-1, 0))(node)


@operator("com.microsoft.GroupQueryAttention", check=_check_grouped, scratch=_scratch)
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_positions: Array,
    total_length: Array,
    cosines: Array | None = None,
    sines: Array | None = None,
    *omitted: None,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Array, Array, Array]:
    if key is None or value is None:
        packed = _by_head(query, num_heads + 2 * kv_num_heads)
        query, key, value = np.split(packed, [num_heads, num_heads + kv_num_heads], axis=1)
    query, key, value = _by_head(query, num_heads), _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    batch, _, count, width = query.shape
    total = total_length.item()
    # A first prompt starts at 0 even if it is padded; later tokens end at each sequence's last position.
    starts = np.zeros((batch, 1), int) if count == total else last_positions.reshape(batch, 1) + 1 - count
    positions = starts + np.arange(count)
    if do_rotary and cosines is not None and sines is not None:
        query, key = (_rotated(x, positions, cosines, sines, rotary_interleaved) for x in (query, key))
    key, value = _cached(past_key, key, positions, total), _cached(past_value, value, positions, total)

    grouped = query.reshape(batch, kv_num_heads, -1, count, width) * (scale or 1 / math.sqrt(width))
    scores = grouped @ key[:, :, None, :total].mT
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    ages = positions[:, None, None, :, None] - np.arange(total)
    np.copyto(scores, -np.inf, where=(ages < 0) | (ages >= (local_window_size if local_window_size > 0 else total)))
    mixed = softmax(scores, out=scores) @ value[:, :, None, :total]
    return mixed.transpose(0, 3, 1, 2, 4).reshape(batch, count, -1), key, value


def _cached(past: Array | None, new: Array, positions: Array, total: int) -> Array:
    """Each sequence's past up to its first new position, then what is new, in a cache of at least `total` places."""
    batch, heads, _, width = new.shape
    held = 0 if past is None else past.shape[2]
    cache = np.zeros(check_size((batch, heads, max(total, held), width), new.dtype), new.dtype)
    if past is not None:
        np.copyto(cache[:, :, :held], past, where=(np.arange(held) < positions[:, :1])[:, None, :, None])
    cache.swapaxes(1, 2)[np.arange(batch)[:, None], positions] = new.swapaxes(1, 2)
    return cache
