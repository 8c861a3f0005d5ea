"""Attention that a model writes out as two products and a softmax, run by the loop of the attention operators."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from engine.backends.opencl.codegen.index import Index, Lanes
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.kernels.attention_inputs import AttentionInputs, head_lanes
from engine.backends.opencl.kernels.running_softmax import ManyQueries
from engine.backends.opencl.kernels.values import Values
from engine.ir import Node, Operand
from engine.ops.attention import STANDARD, Attention, Heads
from engine.ops.written_attention import WrittenAttention


def attend_as_written(written: WrittenAttention, values: Values) -> None:
    target = values.writer.target
    ManyQueries(_WrittenInputs(written, target), target).attend(values)


class _WrittenInputs(AttentionInputs):
    """The inputs of an unmasked Attention. The unit's own members then scale and mask its scores."""

    def __init__(self, written: WrittenAttention, target: Target) -> None:
        self.written = written
        scoring, mixing, keys = written.scoring, written.mixing, written.scoring.input(1)
        if written.keys_are_transposed:
            keys = replace(keys, shape=(*keys.shape[:-2], keys.shape[-1], keys.shape[-2]))
        inputs = scoring.input(), keys, mixing.input(1)
        attributes = {"scale": 1.0, "q_num_heads": 1}  # a tensor of rank 3 is a batch of single heads
        operation = replace(
            mixing.operation, type=STANDARD, inputs=tuple(x.index for x in inputs), attributes=attributes
        )
        super().__init__(Attention.of(Node(operation, inputs, mixing.outputs)), target)

    def cached(self, values: Values, heads: Heads, batch: Index, head: Index, key: Index, at: Sequence[Index]) -> str:
        lanes = head_lanes(heads, batch, head, key, at)
        if heads is self.keys and self.written.keys_are_transposed:
            swapped = tuple((*point[:-2], point[-1], point[-2]) for point in lanes)
            return values.at(self.written.scoring.input(1), swapped)
        return values.at(heads.operand, lanes)

    def adjusted(self, values: Values, scores: str, points: Lanes) -> str:
        written = self.written
        values.define(written.scoring, lambda _: scores)
        for node in written.adjustments:
            if node.type == "Add" and len(terms := [x for x in node.inputs if x and not _is_zeros(x)]) == 1:
                values.define(node, partial(values.broadcast, terms[0]))  # exporters write "no mask" as one of zeros
        if len(written.softmax.input().shape) == 3:
            points = tuple((batch, query, key) for batch, _, query, key in points)
        return values.at(written.softmax.input(), points)

    def mixable(self, weight: str) -> str:
        return f"({weight} == {weight} ? {weight} : 0.0f)" if self.written.clears_nans else weight

    def inverse(self, total: str) -> str:
        """One NaN makes all of a row's weights NaN, and so does a row that sees no key."""
        return f"({total} > 0 ? 1.0f / {total} : {'0.0f' if self.written.clears_nans else 'NAN'})"


def _is_zeros(operand: Operand) -> bool:
    return operand.constant and operand.data is not None and not operand.data.any()
