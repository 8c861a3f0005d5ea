"""Attention as most exporters write it out: a product, a scale and masks, a softmax, and a second product."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.ir import Extent, Node, Operand
from engine.ops.table import traits_of
from engine.ops.traits import Kind

PRODUCTS = ("MatMul", "tflite.BatchMatMul")
FEWEST_QUERIES = 16  # with fewer, as for a decoder's one token, there are too few scores to be worth saving
LARGEST_HEAD = 256


@dataclass(frozen=True)
class WrittenAttention:
    scoring: Node  # the product of the queries and the keys
    adjustments: tuple[Node, ...]  # elementwise work on the scores
    softmax: Node
    clears_nans: bool  # whether NaNs among the weights become zeros, which PyTorch adds for rows that see no key
    mixing: Node  # the product of the weights and the values

    @classmethod
    def of(cls, members: Sequence[Node]) -> "WrittenAttention | None":
        """The attention among a unit's members, which are in running order, if they hold exactly one."""
        leaders = [member for member in members if member.type in (*PRODUCTS, "Softmax")]
        if [leader.type == "Softmax" for leader in leaders] != [False, True, False]:
            return None
        scoring, softmax, mixing = leaders
        first, middle, last = map(members.index, leaders)
        adjustments, guard = members[first + 1 : middle], members[middle + 1 : last]
        weights = (guard[-1] if guard else softmax).output()
        if mixing.input() is not weights or (guard and not _clears_nans(guard, softmax.output())):
            return None
        inner = {member.output() for member in members[first:last]}
        later = (*mixing.inputs[1:], *(operand for member in members[last + 1 :] for operand in member.inputs))
        if not inner.isdisjoint(later) or any(_kind(member) is not Kind.ELEMENTWISE for member in adjustments):
            return None
        attention = cls(scoring, tuple(adjustments), softmax, bool(guard), mixing)
        return attention if attention._has_heads() else None

    @property
    def keys_are_transposed(self) -> bool:
        """Whether they come as [..., feature, time]."""
        return not self.scoring.attributes.get("adj_y")

    def _has_heads(self) -> bool:
        """Whether queries, keys and values are stacks of as many matrices, and each query has a softmax of its own."""
        scoring, softmax, mixing = self.scoring, self.softmax, self.mixing
        queries, keys, values, scores = scoring.input(), scoring.input(1), mixing.input(1), scoring.output()
        rank = len(scores.shape)
        if rank not in (3, 4) or softmax.input().shape != scores.shape or scores.dtype.kind != "f":
            return False
        if any(len(x.shape) != rank or x.shape[:-2] != scores.shape[:-2] for x in (queries, keys, values)):
            return False
        if softmax.attributes.keys() - {"axis"} or softmax.attributes.get("axis", -1) % rank != rank - 1:
            return False
        if scoring.attributes.get("adj_x") or mixing.attributes.get("adj_x") or mixing.attributes.get("adj_y"):
            return False
        sizes = queries.shape[-1], values.shape[-1]
        if any(isinstance(size, Extent) for size in (*sizes, *scores.shape[1:-2])):
            return False
        return max(sizes) <= LARGEST_HEAD and scores.shape[-2] >= FEWEST_QUERIES


def _clears_nans(members: Sequence[Node], weights: Operand) -> bool:
    if [member.type for member in members] != ["IsNaN", "Where"]:
        return False
    test, choice = members
    zero = choice.input(1)
    is_zero = zero.constant and zero.data is not None and zero.size == 1 and not zero.data.any()
    reads_weights = (test.input(), choice.input(), choice.input(2)) == (weights, test.output(), weights)
    return is_zero and reads_weights and choice.output().shape == weights.shape


def _kind(node: Node) -> Kind:
    return traits_of(node.type).kind
