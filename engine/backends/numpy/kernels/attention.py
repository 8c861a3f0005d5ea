"""ONNX's Attention and RotaryEmbedding, and the parts that ONNX Runtime's forms of them share."""

import math
from collections.abc import Sequence

import numpy as np

from engine.backends.host import extended
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.attention import Sight

SCORES_AT_ONCE = 1 << 18  # or those of one position, if they are more


def attention_scratch(node: Node) -> int:
    longest = max(operand.shape[-2] for operand in node.operands if len(operand.shape) > 2)
    heads = node.attributes.get("num_heads") or node.attributes.get("q_num_heads") or node.input().shape[1]
    one_position = heads * 2 * longest
    return copies(10)(node) + 32 * max(min(one_position * node.input().shape[-2], SCORES_AT_ONCE), one_position)


def by_head(x: Array, heads: int) -> Array:
    """[batch, time, hidden] as [batch, head, time, hidden / heads], unless it is that already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def by_time(x: Array) -> Array:
    """The inverse of `by_head`."""
    batch, heads, time, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, time, heads * size)


def attend(
    query: Array,
    key: Array,
    value: Array,
    sight: Sight,
    starts: Array | int,
    ends: Array | int,
    scale: float | None = None,
    softcap: float = 0.0,
    masks: Sequence[Array] = (),
) -> Array:
    """Attention over [batch, head, time, size], a few queries at a time.

    Each sequence has its first query at the position in `starts`, and the number of keys in `ends`. A boolean mask
    hides scores, and any other is added to them.
    """
    batch, heads, count, size = query.shape
    result = np.zeros((batch, count, heads, value.shape[3]), query.dtype).swapaxes(1, 2)
    query = query * (1 / math.sqrt(size) if scale is None else scale)
    step = max(SCORES_AT_ONCE // max(heads * key.shape[2], 1), 1)
    for sequence, (start, end) in enumerate(np.broadcast(np.broadcast_to(starts, batch), ends)):
        for first in range(0, count, step):
            times = slice(first, min(first + step, count))
            positions = np.arange(times.start, times.stop) + start
            keys = slice(
                0 if sight.before is None else max(positions[0] - sight.before, 0),
                end if sight.after is None else min(positions[-1] + sight.after + 1, end),
            )
            if keys.start >= keys.stop:
                continue
            scores = _by_group(query[sequence, :, times], key[sequence, :, keys].mT)
            if softcap:
                scores = softcap * np.tanh(scores / softcap)
            for mask in masks:
                part = np.broadcast_to(mask, (batch, heads, count, mask.shape[-1]))[sequence, :, times, keys]
                scores += np.where(part, np.float32(0), np.float32(-np.inf)) if part.dtype == bool else part
            _hide_unseen(scores, positions - keys.start, sight)
            scores -= scores.max(axis=2, keepdims=True, initial=np.finfo(scores.dtype).min)
            totals = np.exp(scores, out=scores).sum(axis=2, keepdims=True)
            mixed = _by_group(scores, value[sequence, :, keys])
            np.divide(mixed, totals, out=result[sequence, :, times], where=totals != 0)  # no key to see gives zeros
    return result


def _by_group(left: Array, right: Array) -> Array:
    """Multiply each head by the one of `right` that its group shares, with one product for each group."""
    product = left.reshape(len(right), -1, left.shape[2]) @ right
    return product.reshape(*left.shape[:2], right.shape[2])


def _hide_unseen(scores: Array, positions: Array, sight: Sight) -> None:
    if len(positions) == 1:  # only the keys that it sees were scored
        return
    ahead = np.arange(scores.shape[2]) - positions[:, None]
    if sight.after is not None:
        np.copyto(scores, -np.inf, where=ahead > sight.after)
    if sight.before is not None:
        np.copyto(scores, -np.inf, where=ahead < -sight.before)


def _in_wide_floats(node: Node) -> str | None:
    """The operator's definition rounds each of its steps to a narrower type, so it is expanded into them."""
    dtype = node.input().dtype
    return None if dtype in (np.float32, np.float64) else f"its kernel does not take {dtype.name}"


def _check_attention(node: Node) -> str | None:
    if any(node.outputs[3:]):
        return "its kernel does not give the scores"
    if (value := node.optional_input(2)) and value.dtype != node.input().dtype:
        return "its kernel takes queries and values of one type"
    return _in_wide_floats(node) or one_of(softmax_precision=(1,))(node)


@operator("Attention", check=_check_attention, scratch=attention_scratch)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    unpadded: Array | None = None,
    *,
    node: Node,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> tuple[Array, Array, Array]:
    heads, key, value = by_head(query, q_num_heads), by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    starts: Array | int = 0
    if past_key is not None and past_value is not None:
        starts = past_key.shape[2]
        key, value = extended(past_key, key, 2), extended(past_value, value, 2)
    # A short mask hides the keys after it.
    ends: Array | int = key.shape[2] if mask is None else min(key.shape[2], mask.shape[-1])
    if unpadded is not None:
        starts, ends = unpadded - heads.shape[2], np.minimum(unpadded, ends)
    y = attend(heads, key, value, Sight.of(node), starts, ends, scale, softcap, [] if mask is None else [mask])
    return y if query.ndim == 4 else by_time(y), key, value


def rotated(x: Array, cosines: Array, sines: Array, interleaved: int) -> Array:
    """Turn pairs of features of [batch, head, time, size] by the angles of [batch, time, pair]."""
    half = cosines.shape[-1]
    pairs = (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    first, second = (x[..., part] for part in pairs)
    cosine, sine = cosines[:, None], sines[:, None]
    y = x.copy()
    y[..., pairs[0]], y[..., pairs[1]] = first * cosine - second * sine, second * cosine + first * sine
    return y


@operator("RotaryEmbedding", check=_in_wide_floats, scratch=copies(6))
def rotary_embedding(
    x: Array,
    cosines: Array,
    sines: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    if positions is not None:
        cosines, sines = cosines[positions], sines[positions]
    turned = slice(rotary_embedding_dim // 2 or None)
    y = rotated(by_head(x, num_heads), cosines[..., turned], sines[..., turned], interleaved)
    return y if x.ndim == 4 else by_time(y)
