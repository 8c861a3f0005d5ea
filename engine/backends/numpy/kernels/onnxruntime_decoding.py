"""What ONNX Runtime's exports of language models add: rotary positions, and attention over a cache."""

import math

import numpy as np

from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.kernels.normalization import softmax
from engine.backends.numpy.kernels.onnxruntime_attention import attention_scratch, by_head
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node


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
    heads = by_head(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.ndim < 2:  # only the first position is given
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    turned = slice(rotary_embedding_dim // 2 or None)
    y = _rotated(heads, positions, cosines[:, turned], sines[:, turned], interleaved)
    return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(x.shape)


def _check_grouped(node: Node) -> str | None:
    if any(node.inputs[9:]) or any(node.outputs[3:]):
        return "its kernel takes no positions, bias or sinks, and does not give the scores"
    return one_of(smooth_softmax=(-1, 0))(node)


@operator("com.microsoft.GroupQueryAttention", check=_check_grouped, scratch=attention_scratch)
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
        packed = by_head(query, num_heads + 2 * kv_num_heads)
        query, key, value = np.split(packed, [num_heads, num_heads + kv_num_heads], axis=1)
    query, key, value = by_head(query, num_heads), by_head(key, kv_num_heads), by_head(value, kv_num_heads)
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
