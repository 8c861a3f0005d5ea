"""Attention: ONNX's operator, and ONNX Runtime's GroupQueryAttention, MultiHeadAttention and Attention.

One launch extends the cache, and the next attends to it. A token may need a third; see `token_attention`.
"""

import math

import numpy as np

from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.kernels.attention_inputs import AttentionInputs
from engine.backends.opencl.kernels.parts import Parts
from engine.backends.opencl.kernels.registry import Form, check_broadcast, one_of, operator
from engine.backends.opencl.kernels.running_softmax import ManyQueries
from engine.backends.opencl.kernels.token_attention import FewQueries
from engine.backends.opencl.kernels.values import Stage
from engine.ir import Node, varying
from engine.ops.attention import GROUP_QUERY, MULTI_HEAD, STANDARD, Attention

LARGEST_HEAD = 1024  # a work item keeps a few dozen heads in its private memory
MULTI_HEAD_ATTRIBUTES = ("mask_filter_value", "num_heads", "scale", "unidirectional")


def _check(node: Node) -> str | None:
    taken = {STANDARD: 7, MULTI_HEAD: 8, GROUP_QUERY: 11}[node.type]
    if any(node.inputs[taken:]) or any(node.outputs[3:]):
        return f"more than {taken} inputs or 3 outputs"
    if node.type == MULTI_HEAD and not (node.optional_input(1) and node.optional_input(2)):
        return "packed queries, keys and values"
    attention = Attention.of(node)
    if max(attention.key.size, attention.value.size) > LARGEST_HEAD:
        return f"heads of more than {LARGEST_HEAD} features"
    return {STANDARD: _check_standard, MULTI_HEAD: _check_multi_head, GROUP_QUERY: _check_group_query}[node.type](
        attention
    )


def _check_standard(attention: Attention) -> str | None:
    mask, unpadded = attention.node.optional_input(3), attention.node.optional_input(6)
    if unpadded and unpadded.shape != (attention.batch,):
        return f"nonpad_kv_seqlen of {unpadded.type_text}"
    if mask and (mask.dtype.kind not in "bf" or not mask.shape):
        return f"a mask of {mask.type_text}"
    rows = attention.batch, attention.query.count, attention.query.time
    return check_broadcast([mask], (*rows, mask.shape[-1])) if mask else None


def _check_multi_head(attention: Attention) -> str | None:
    node, batch, queries, keys = attention.node, attention.batch, attention.query.time, attention.keys
    bias, mask = node.optional_input(3), node.optional_input(4)
    if bias and bias.shape != (attention.query.count * (2 * attention.key.size + attention.value.size),):
        return f"a bias of {bias.type_text}"
    if mask and (mask.dtype != np.int32 or mask.shape not in ((batch,), (batch, keys), (batch, queries, keys))):
        return f"a mask of {mask.type_text}"
    return check_broadcast([node.optional_input(5)], (batch, attention.query.count, queries, keys))


def _check_group_query(attention: Attention) -> str | None:
    node = attention.node
    if math.prod(node.input(5).shape) != attention.batch or node.input(6).size != 1:
        return f"lengths of {node.input(5).type_text} and {node.input(6).type_text}"
    if node.attributes.get("do_rotary"):
        shapes = [table.shape for table in node.inputs[7:9] if table]
        if len(shapes) < 2 or shapes[0] != shapes[1] or len(shapes[0]) != 2 or 2 * shapes[0][1] > attention.key.size:
            return f"angles that do not fit heads of {attention.key.size}"
    rows = attention.batch, attention.query.count, attention.query.time
    positions, bias = node.optional_input(9), node.optional_input(10)
    return check_broadcast([positions], rows[::2]) or check_broadcast([bias], (*rows, attention.keys))


@operator(
    STANDARD,
    form=Form.STAGES,
    attributes=(
        *("is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"),
        *("softmax_precision", "left_window_size", "right_window_size"),
    ),
    checks=[one_of("softmax_precision", 1), _check],
    bounded=True,
)
@operator(
    GROUP_QUERY,
    form=Form.STAGES,
    attributes=(
        *("do_rotary", "kv_num_heads", "local_window_size", "num_heads", "rotary_interleaved", "scale"),
        *("smooth_softmax", "softcap"),
    ),
    checks=[one_of("smooth_softmax", -1, 0), _check],
    bounded=True,
)
@operator(
    MULTI_HEAD,
    form=Form.STAGES,
    attributes=MULTI_HEAD_ATTRIBUTES,
    checks=[_check],
    bounded=True,
)
def attention(node: Node, target: Target) -> list[Stage]:
    inputs = AttentionInputs(Attention.of(node), target)
    queries = inputs.attention.query.time
    few = queries == 1 or (not varying([queries]) and queries * inputs.attention.group < target.lanes // 2)
    stages: list[Stage] = FewQueries(inputs, target).stages() if few else [ManyQueries(inputs, target).attend]
    return [inputs.extend, *stages] if inputs.extends else stages


def _without_a_cache(node: Node) -> str | None:
    return "a past or a present" if node.optional_input(4) or any((*node.inputs[6:], *node.outputs[1:])) else None


@operator(
    "com.microsoft.Attention",
    form=Form.PARTS,
    attributes=(*MULTI_HEAD_ATTRIBUTES, "qkv_hidden_sizes"),
    checks=[_without_a_cache],
    bounded=True,
)
def projected_attention(parts: Parts, node: Node) -> None:
    """It computes its own queries, keys and values, with one product."""
    source, weights, attributes = node.input(), node.input(1), dict(node.attributes)
    sizes = attributes.pop("qkv_hidden_sizes", None) or [weights.shape[1] // 3] * 3
    if sum(sizes) != weights.shape[1]:
        raise ValueError(f"{weights.type_text} does not hold queries, keys and values of {list(sizes)} features")
    projected, *heads = (parts.tensor(source, np.float32, (*source.shape[:2], size)) for size in (sum(sizes), *sizes))
    parts.add("MatMul", [source, weights], projected)
    if bias := node.optional_input(2):
        projected = parts.then("Add", projected, bias)
    parts.add("Split", [projected], *heads, axis=2)
    mask, score_bias = node.optional_input(3), node.optional_input(5)
    parts.add(MULTI_HEAD, [*heads, None, mask, score_bias], node.output(), **attributes)
