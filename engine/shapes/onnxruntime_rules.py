"""Shape rules for the operators that ONNX Runtime's quantiser and optimiser write, which have no schema in onnx."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Node, Shape
from engine.ir.extent import varying
from engine.ops.attention import GROUP_QUERY, MULTI_HEAD, STANDARD, Attention
from engine.ops.onnx_schema import schema_of
from engine.shapes.binding import NAMELESS
from engine.shapes.checks import check_attributes
from engine.shapes.facts import AnyRule, Fact, Facts, shape_rule
from engine.shapes.rules import like_the_first
from engine.shapes.standard import StandardRules

MASK_AND_PAST = {"Attention": (3, 4), "QAttention": (5, 8), "MultiHeadAttention": (4, 6)}  # their input positions


def _rule(*names: str) -> Callable[[AnyRule], AnyRule]:
    return shape_rule(*(f"com.microsoft.{name}" for name in names))


def _as_standard(type: str, node: Node, inputs: Facts) -> Shape:
    """The shape that a standard operator would give, on floats of these shapes and with the node's attributes."""
    stand_in = replace(node.operation, type=type, inputs=node.operation.inputs[: len(inputs)])
    schema: Any = schema_of(type)
    check_attributes(node)
    return StandardRules(any_dtype=True).infer(stand_in, schema, inputs)[0].shape


_rule("RotaryEmbedding", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax")(like_the_first)


@_rule("QuantizeLinear")
def _quantize(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, inputs[2].dtype if len(inputs) > 2 else np.dtype(np.uint8))]


# type -> the standard operator with the same shapes, the inputs that it takes, and the input with the output's dtype.
LIKE_STANDARD = {
    "DequantizeLinear": ("Identity", (0,), 1),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1), 2),
    "FusedConv": ("Conv", (0, 1), 0),
    "FusedGemm": ("Gemm", (0, 1), 0),
    "MatMulIntegerToFloat": ("MatMul", (0, 1), 2),
    "QLinearAdd": ("Add", (0, 3), 0),
    "QLinearAveragePool": ("AveragePool", (0,), 0),
    "QLinearConv": ("Conv", (0, 3), 7),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,), 0),
    "QLinearMul": ("Mul", (0, 3), 0),
    "QLinearWhere": ("Where", (0, 1, 4), 1),
}


@_rule(*LIKE_STANDARD)
def _like_standard(node: Node, inputs: Any) -> list[Fact]:
    type, positions, typed = LIKE_STANDARD[node.type.removeprefix("com.microsoft.")]
    return [Fact(_as_standard(type, node, [inputs[position] for position in positions]), inputs[typed].dtype)]


@_rule("QLinearConcat")
def _quantized_concat(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(_as_standard("Concat", node, inputs[2::3]), inputs[2].dtype)]


@_rule("QGemm")
def _quantized_gemm(node: Node, inputs: Any) -> list[Fact]:
    dtype = inputs[8].dtype if len(inputs) > 8 else np.dtype(np.float32)
    return [Fact(_as_standard("Gemm", node, [inputs[0], inputs[3]]), dtype)]


@_rule("MatMulNBits")
def _matmul_n_bits(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((*inputs[0].shape[:-1], node.attributes["N"]), inputs[0].dtype)]


@_rule("GatherBlockQuantized")
def _gather_block_quantized(node: Node, inputs: Any) -> list[Fact]:
    table, indices, scales = inputs[:3]
    axis = range(len(table.shape))[node.attributes.get("gather_axis", 0)]
    per_byte = 8 // node.attributes.get("bits", 4) if table.dtype == np.uint8 else 1
    shape = (*table.shape[:-1], max(table.shape[-1] * per_byte, UNKNOWN))
    return [Fact((*shape[:axis], *indices.shape, *shape[axis + 1 :]), scales.dtype)]


@_rule("CDist")
def _distances(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((inputs[0].shape[0], inputs[1].shape[0]), inputs[0].dtype)]


@_rule("Tokenizer")
def _tokens(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((*inputs[0].shape, UNKNOWN), inputs[0].dtype)]


@_rule("FusedMatMul")
def _fused_matmul(node: Node, inputs: Any) -> list[Fact]:
    factors: Facts = []
    for fact, side in zip(inputs, "AB", strict=True):
        shape = fact.shape
        if node.attributes.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        if node.attributes.get(f"trans{side}"):
            shape = shape[:-2] + shape[-2:][::-1]
        factors.append(Fact(shape, fact.dtype))
    return [Fact(_as_standard("MatMul", node, factors), inputs[0].dtype)]


@_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_normalization(node: Node, inputs: Any) -> list[Fact]:
    whole = Fact(inputs[0].shape, inputs[0].dtype)
    statistic = Fact((*whole.shape[:-1], 1), np.dtype(np.float32))
    return [whole, statistic, statistic, whole]


@_rule("EmbedLayerNormalization")
def _embedding(node: Node, inputs: Any) -> list[Fact]:
    ids, table = inputs[0], inputs[2]
    embedded = Fact((*ids.shape, table.shape[1]), table.dtype)
    return [embedded, Fact(ids.shape[:1], np.dtype(np.int32)), embedded]


def _check_mask(node: Node, inputs: Any, keys: int) -> None:
    """A mask of rank 2 or 3 has one entry for each key: those of the past, and then the new ones."""
    mask, past = (inputs[n] if n < len(inputs) else None for n in MASK_AND_PAST[node.type.rpartition(".")[2]])
    lengths = keys, past.shape[-2] if past else 0
    if not mask or len(mask.shape) not in (2, 3) or node.attributes.get("past_present_share_buffer"):
        return
    if UNKNOWN not in (*lengths, mask.shape[-1]) and mask.shape[-1] != sum(lengths):
        raise ValueError(f"its mask is {mask.shape[-1]} long, but there are {keys} new keys and {lengths[1]} past ones")


@_rule("Attention", "QAttention")
def _attention(node: Node, inputs: Any) -> list[Fact]:
    hidden, weights = inputs[:2]
    _check_mask(node, inputs, hidden.shape[1])
    dtype = inputs[2].dtype if node.type.endswith("QAttention") else hidden.dtype
    width = node.attributes["qkv_hidden_sizes"][2] if "qkv_hidden_sizes" in node.attributes else weights.shape[1] // 3
    past = node.optional_input(MASK_AND_PAST[node.type.rpartition(".")[2]][1])
    heads, held = node.attributes["num_heads"], past.shape[-2] if past else 0
    known = UNKNOWN not in (held, hidden.shape[1]) and not node.attributes.get("past_present_share_buffer")
    present = (2, hidden.shape[0], heads, held + hidden.shape[1] if known else UNKNOWN, width // heads)
    return [Fact((*hidden.shape[:2], width), dtype), Fact(present, dtype)]


@shape_rule(STANDARD, GROUP_QUERY, MULTI_HEAD)
def _attention_over_heads(node: Node, inputs: Any) -> list[Fact]:
    query = inputs[0]
    if node.type == MULTI_HEAD:
        # Its other forms pack the keys with the queries or the values, or share a buffer between past and present.
        if not (node.optional_input(1) and node.optional_input(2)) or any(inputs[8:]):
            return [Fact((*query.shape[:2], UNKNOWN), query.dtype), *[Fact(UNRANKED, query.dtype)] * 3]
        _check_mask(node, inputs, inputs[2].shape[-2])
    attention = Attention.of(node)
    batch, heads, queries, size = attention.batch, attention.query.count, attention.query.time, attention.value.size
    keys = UNKNOWN if UNKNOWN in (attention.held, attention.key.time) else attention.held + attention.key.time
    if node.type == GROUP_QUERY:
        keys = _present_length(attention, inputs[6], keys)
    merged = (batch, queries, UNKNOWN if size == UNKNOWN else heads * size)
    parts = attention.key, attention.value
    return [
        Fact((batch, heads, queries, size) if len(query.shape) == 4 else merged, query.dtype),
        *(Fact((batch, new.count, keys, new.size), new.operand.dtype) for new in parts),
        Fact((batch, heads, queries, keys), query.dtype),
    ]


def _present_length(attention: Attention, total: Fact, grown: int) -> int:
    """GroupQueryAttention's cache grows by the new keys, unless it already has room for `total` of them.

    Where only a run can tell the total, the file's declarations decide. The kernels check that they were right.
    """
    past, present = attention.pasts[0], attention.presents[0]
    if grown == UNKNOWN or present is None:
        return grown
    if total.value is not None and not varying([grown]):
        return max(total.value.item(), attention.held)
    if past is None or attention.held == 0 or varying([grown]):
        return grown
    before, after = (operand.signature or operand.shape for operand in (past, present))
    if len(after) != 4 or after[2] in (UNKNOWN, *NAMELESS):
        return UNKNOWN
    return attention.held if after[2] == before[2] else grown


@_rule("DynamicQuantizeLSTM")
def _quantized_lstm(node: Node, inputs: Any) -> list[Fact]:
    (steps, batch, _), directions = inputs[0].shape, inputs[1].shape[0]
    state = Fact((directions, batch, node.attributes["hidden_size"]), inputs[0].dtype)
    return [Fact((steps, *state.shape), state.dtype), state, state]
