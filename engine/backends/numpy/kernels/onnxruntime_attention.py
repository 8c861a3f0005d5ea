"""ONNX Runtime's attention operators."""

from typing import TypedDict, Unpack

import numpy as np

from engine.backends.host import extended
from engine.backends.numpy.kernels.attention import attend, attention_scratch, by_head, by_time
from engine.backends.numpy.kernels.matmul import matmul
from engine.backends.numpy.kernels.quantization import fixed_weights, integer_product
from engine.backends.numpy.registry import Check, operator
from engine.ir import Array, Node, Shape
from engine.ops.attention import Sight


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


def _visible(mask: Array, batch: int, length: int) -> Array:
    """The keys to attend to. A mask of rank 1 lists each sequence's end, optionally followed by each one's start."""
    if mask.ndim > 1:
        return mask.reshape(batch, 1, -1, length) > 0
    bounds, time = mask.reshape(-1, batch, 1, 1, 1), np.arange(length)
    return (time < bounds[0]) & (time >= bounds[1]) if len(bounds) == 2 else time < bounds[0]


def _attend(
    query: Array, key: Array, value: Array, mask: Array | None, bias: Array | None, attributes: AttentionAttributes
) -> Array:
    length, masks = key.shape[2], [] if bias is None else [bias]
    if mask is not None:
        penalty = attributes.get("mask_filter_value", -1e4)
        masks.append(np.where(_visible(mask, len(query), length), 0, penalty).astype(key.dtype))
    sight = Sight(after=0 if attributes.get("unidirectional") else None)
    scale = attributes.get("scale") or None
    return by_time(attend(query, key, value, sight, length - query.shape[2], length, scale, masks=masks))


@operator("com.microsoft.Attention", check=_at_most(inputs=6, outputs=2), scratch=attention_scratch)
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
    return _self_attention(parts, num_heads, past, any(node.outputs[1:]), mask, score_bias, attributes)


@operator("com.microsoft.QAttention", scratch=attention_scratch)
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weights_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weights_zero: Array | None = None,
    past: Array | None = None,
    *,
    node: Node,
    num_heads: int,
    **attributes: Unpack[AttentionAttributes],
) -> tuple[Array, Array | None]:
    sums = integer_product(x, x_zero, weights, weights_zero, fixed_weights(node, 1, 7))
    parts = np.split(sums.astype(bias.dtype) * (x_scale * weights_scale) + bias, 3, axis=2)
    return _self_attention(parts, num_heads, past, any(node.outputs[1:]), mask, None, attributes)


def _self_attention(
    parts: list[Array],
    heads: int,
    past: Array | None,
    gives_present: bool,
    mask: Array | None,
    score_bias: Array | None,
    attributes: AttentionAttributes,
) -> tuple[Array, Array | None]:
    query, key, value = (by_head(part, heads) for part in parts)
    if past is not None:
        key, value = np.concatenate([past[0], key], axis=2), np.concatenate([past[1], value], axis=2)
    return _attend(query, key, value, mask, score_bias, attributes), np.stack([key, value]) if gives_present else None


def _check_multi_head(node: Node) -> str | None:
    if node.optional_input(1) is None or node.optional_input(2) is None:
        return "its kernel takes query, key and value apart, not packed"
    return _at_most(inputs=8, outputs=3)(node)


@operator("com.microsoft.MultiHeadAttention", check=_check_multi_head, scratch=attention_scratch)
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
    query, key, value = (by_head(x, num_heads) for x in (query, key, value))
    if past_key is not None and past_value is not None:
        key, value = extended(past_key, key, 2), extended(past_value, value, 2)
    return _attend(query, key, value, mask, score_bias, attributes), key, value
