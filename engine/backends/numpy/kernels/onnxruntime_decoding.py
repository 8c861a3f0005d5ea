"""What ONNX Runtime's exports of language models add: rotary positions, and attention over a cache."""

import numpy as np

from engine.backends.host import extended
from engine.backends.numpy.kernels.attention import attend, attention_scratch, by_head, by_time, rotated
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.attention import Sight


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
    y = rotated(heads, cosines[positions, turned], sines[positions, turned], interleaved)
    return y if x.ndim == 4 else by_time(y)


def _check_grouped(node: Node) -> str | None:
    if any(node.inputs[11:]) or any(node.outputs[3:]):
        return "its kernel takes no sinks, and does not give the scores"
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
    given_positions: Array | None = None,
    bias: Array | None = None,
    *omitted: None,
    node: Node,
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
    batch, _, count, _ = query.shape
    total = total_length.item()
    # A first prompt starts at 0 even if it is padded; later tokens end at each sequence's last position.
    starts = np.zeros((batch, 1), int) if count == total else last_positions.reshape(batch, 1) + 1 - count
    if starts.min() < 0:
        raise ValueError("seqlens_k is outside the cache")
    positions = starts + np.arange(count)
    if do_rotary and cosines is not None and sines is not None:
        rows = positions
        if given_positions is not None:  # of a first prompt's, ONNX Runtime reads only the first
            rows = positions + given_positions.flat[0] if count == total else given_positions
        query, key = (rotated(x, cosines[rows], sines[rows], rotary_interleaved) for x in (query, key))
    key, value = _cached(past_key, key, positions, total), _cached(past_value, value, positions, total)
    masks = [] if bias is None else [bias]
    y = attend(query, key, value, Sight.of(node), starts[:, 0], starts[:, 0] + count, scale or None, softcap, masks)
    return by_time(y), key, value


def _cached(past: Array | None, new: Array, positions: Array, total: int) -> Array:
    """Each sequence's past up to its first new position, then what is new, in a cache of at least `total` places."""
    batch, heads, _, width = new.shape
    held = 0 if past is None else past.shape[2]
    if past is not None and (positions[:, 0] == held).all() and total == held + new.shape[2]:
        return extended(past, new, 2)
    cache = np.zeros(check_size((batch, heads, max(total, held), width), new.dtype), new.dtype)
    if past is not None:
        np.copyto(cache[:, :, :held], past, where=(np.arange(held) < positions[:, :1])[:, None, :, None])
    cache.swapaxes(1, 2)[np.arange(batch)[:, None], positions] = new.swapaxes(1, 2)
    return cache
