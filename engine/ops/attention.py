"""One description of the three attention operators: ONNX's Attention, and ONNX Runtime's two."""

import math
from dataclasses import dataclass

import numpy as np

from engine.errors import GraphError
from engine.ir import UNKNOWN, Node, Operand, OperandIndex

STANDARD = "Attention"
GROUP_QUERY = "com.microsoft.GroupQueryAttention"
MULTI_HEAD = "com.microsoft.MultiHeadAttention"
PAST_KEY = {STANDARD: 4, GROUP_QUERY: 3, MULTI_HEAD: 6}  # its position among the inputs; the past value follows it
SOFTMAX_MULTIPLY_ADDS = 7  # for each score, most of them in the exponential


@dataclass(frozen=True)
class Heads:
    """Queries, keys or values, in a tensor of [batch, head, time, size] or of [batch, time, features]."""

    operand: Operand
    count: int
    size: int
    first: int = 0  # the feature at which they begin, where one tensor holds all three

    @classmethod
    def of(cls, operand: Operand, count: int | None = None) -> "Heads":
        shape = operand.shape
        if len(shape) == 4:
            return cls(operand, shape[1], shape[3])
        if len(shape) != 3 or not count or count < 0:
            raise ValueError(f"{operand.type_text} is not [batch, time, features] with a number of heads")
        if shape[2] != UNKNOWN and shape[2] % count:
            raise ValueError(f"{shape[2]} features do not divide into {count} heads")
        return cls(operand, count, shape[2] // count)

    @property
    def time(self) -> int:
        return self.operand.shape[-2]


@dataclass(frozen=True)
class Sight:
    """How many positions before and after its own a query sees. None is any number."""

    before: int | None = None
    after: int | None = None

    @classmethod
    def of(cls, node: Node) -> "Sight":
        given = node.attributes
        if node.type == GROUP_QUERY:
            window = given.get("local_window_size", -1)
            return cls(window - 1 if window > 0 else None, 0)
        before, after = given.get("left_window_size", -1), given.get("right_window_size", -1)
        if given.get("is_causal") or given.get("unidirectional"):
            after = 0
        return cls(before if before >= 0 else None, after if after >= 0 else None)


@dataclass(frozen=True)
class Attention:
    node: Node
    query: Heads
    key: Heads  # the new ones, which follow those of the past
    value: Heads

    @classmethod
    def of(cls, node: Node) -> "Attention":
        """Raises ValueError if the inputs' shapes do not fit each other. Their ranks must be known."""
        attention = cls.unchecked(node)
        attention._check()
        return attention

    @classmethod
    def unchecked(cls, node: Node) -> "Attention":
        given = node.attributes
        heads = given.get("num_heads", given.get("q_num_heads"))
        kv_heads = given.get("kv_num_heads", heads)
        if node.optional_input(1):
            parts = Heads.of(node.input(), heads), Heads.of(node.input(1), kv_heads), Heads.of(node.input(2), kv_heads)
        else:
            size = Heads.of(node.input(), heads + 2 * kv_heads).size
            places = (heads, 0), (kv_heads, heads), (kv_heads, heads + kv_heads)
            query, key, value = (Heads(node.input(), count, size, first * size) for count, first in places)
            parts = query, key, value
        return cls(node, *parts)

    def _check(self) -> None:
        query, key, value = self.query, self.key, self.value
        if key.count == 0 or (UNKNOWN not in (query.count, key.count) and query.count % key.count):
            raise ValueError(f"its {query.count} query heads cannot share {key.count} key heads")
        _require_equal("the size of a head", query.size, key.size)
        _require_equal("the number of key and value heads", key.count, value.count)
        _require_equal("the number of keys and values", key.time, value.time)
        _require_equal("the batch", *(part.operand.shape[0] for part in (query, key, value)))
        if self.node.type == GROUP_QUERY:
            _require_equal("the number of queries and keys", query.time, key.time)
        if any(self.pasts) and not all(past and len(past.shape) == 4 for past in self.pasts):
            raise ValueError("its past keys and values must both be [batch, head, time, size]")
        for past, new in zip(filter(None, self.pasts), (key, value), strict=False):
            _require_equal("the batch", past.shape[0], self.batch)
            _require_equal("the number of key and value heads", past.shape[1], new.count)
            _require_equal("the length of the past", past.shape[2], self.held)
            _require_equal("the size of a head", past.shape[3], new.size)

    @property
    def batch(self) -> int:
        return self.query.operand.shape[0]

    @property
    def group(self) -> int:
        """The number of query heads that share a key head."""
        return self.query.count // self.key.count

    @property
    def pasts(self) -> tuple[Operand | None, Operand | None]:
        position = PAST_KEY[self.node.type]
        return self.node.optional_input(position), self.node.optional_input(position + 1)

    @property
    def presents(self) -> tuple[Operand | None, ...]:
        return (*self.node.outputs, None, None)[1:3]

    @property
    def held(self) -> int:
        """The length of the past."""
        return self.pasts[0].shape[2] if self.pasts[0] else 0

    @property
    def keys(self) -> int:
        """The length of the present."""
        return self.presents[0].shape[2] if self.presents[0] else self.held + self.key.time

    @property
    def scale(self) -> float:
        given = self.node.attributes.get("scale")
        return float(given) if given or (given == 0 and self.node.type == STANDARD) else 1 / math.sqrt(self.query.size)

    @property
    def ends_with_the_keys(self) -> bool:
        """Whether the last query has the position of the last key. Otherwise the first query follows the past."""
        return self.node.type != STANDARD or self.node.optional_input(6) is not None

    @property
    def scores(self) -> int:
        """How many pairs of a query and a key it scores, with a full cache and no mask."""
        sight, queries, keys = Sight.of(self.node), int(self.query.time), int(self.keys)
        positions = np.arange(queries) + (keys - queries if self.ends_with_the_keys else int(self.held))
        first = 0 if sight.before is None else (positions - sight.before).clip(0, keys)
        end = np.full(queries, keys) if sight.after is None else (positions + sight.after + 1).clip(0, keys)
        return int(self.batch) * self.query.count * int((end - first).sum())


def past_sizes(node: Node) -> dict[tuple[OperandIndex, int], int]:
    """The number and the size of heads that an attention needs in its past, by operand and axis."""
    try:
        attention = Attention.unchecked(node)
        pairs = zip(filter(None, attention.pasts), (attention.key, attention.value), strict=False)
    except (ValueError, TypeError, LookupError, GraphError):  # it is no attention, or it has another fault
        return {}
    return {(past.index, axis): size for past, new in pairs for axis, size in ((1, new.count), (3, new.size))}


def multiply_adds(node: Node, _: Operand) -> int:
    try:
        attention = Attention.of(node)
    except (ValueError, TypeError):  # MultiHeadAttention's packed forms
        return node.output().size * math.prod(node.input().shape[1:2]) * 2
    return attention.scores * (attention.query.size + attention.value.size + SOFTMAX_MULTIPLY_ADDS)


def projected_multiply_adds(node: Node, weights: Operand) -> int:
    """Of ONNX Runtime's Attention, which computes its queries, keys and values itself."""
    batch, queries, _ = node.input().shape
    past = node.optional_input(8 if node.type.endswith("QAttention") else 4)
    pairs = batch * queries * (queries + (past.shape[-2] if past else 0))
    for_each_pair = 2 * weights.shape[1] // 3 + SOFTMAX_MULTIPLY_ADDS * node.attributes.get("num_heads", 1)
    return batch * queries * weights.size + pairs * for_each_pair


def _require_equal(what: str, *extents: int) -> None:
    known = list(dict.fromkeys(extent for extent in extents if extent != UNKNOWN))
    if len(known) > 1:
        raise ValueError(f"{what} is {known[0]} in one input and {known[1]} in another")
