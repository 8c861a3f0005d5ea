"""ONNX Runtime's attention operators. ONNX's own Attention is expanded into its definition instead."""

import math
from typing import TypedDict, Unpack

import numpy as np

from engine.backends.numpy.kernels.matmul import matmul
from engine.backends.numpy.kernels.normalization import softmax
from engine.backends.numpy.kernels.quantization import fixed_weights, integer_product
from engine.backends.numpy.registry import Check, copies, operator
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


def attention_scratch(node: Node) -> int:
    batch, length, *_ = node.input().shape
    longest = max(operand.shape[-2] for operand in node.operands if len(operand.shape) > 2)
    return copies(10)(node) + 8 * batch * node.attributes["num_heads"] * length * longest


def by_head(x: Array, heads: int) -> Array:
    """[batch, time, hidden] as [batch, head, time, hidden / heads], unless it is that already."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _visible(mask: Array, batch: int, length: int) -> Array:
    """The keys to attend to. A mask of rank 1 lists each sequence's end, optionally followed by each one's start."""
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
        penalty = attributes.get("mask_filter_value", -1e4)
        scores += np.where(_visible(mask, batch, length), 0, penalty).astype(key.dtype)
    if attributes.get("unidirectional"):
        np.copyto(scores, np.finfo(scores.dtype).min, where=~np.tri(count, length, length - count, bool))
    return (softmax(scores, out=scores) @ value).swapaxes(1, 2).reshape(batch, count, -1)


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
        key, value = np.concatenate([past_key, key], axis=2), np.concatenate([past_value, value], axis=2)
    return _attend(query, key, value, mask, score_bias, attributes), key, value
