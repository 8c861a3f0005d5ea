"""What a decoder's inputs and outputs mean. Caches are found from the operations, and the rest from names and types."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from engine.errors import ModelError
from engine.ir import Array, Graph, Node, Operand, Role
from engine.ops import Kind, traits_of
from engine.ops.caches import SCATTERS, extensions
from engine.shapes.binding import declared_text


class Meaning(Enum):
    TOKENS = auto()
    MASK = auto()  # over all tokens so far, with a row for each new one if it has the axes for that
    POSITIONS = auto()  # of each new token
    START = auto()  # the number of tokens before the new ones
    TOTAL = auto()  # the number with the new ones
    LAST = auto()  # the position of the last new one
    HAS_PAST = auto()
    ZEROS = auto()


# The first pattern that an input's name has gives its meaning.
NAMES = (
    ("mask", Meaning.MASK),
    ("use_cache", Meaning.HAS_PAST),
    ("token_type", Meaning.ZEROS),
    ("seqlens_k", Meaning.LAST),
    ("total|nonpad", Meaning.TOTAL),
    ("pos", Meaning.POSITIONS),
    ("past|start|offset|write", Meaning.START),
)
# Where an operator takes such an input, whatever it is called.
USES = {
    ("TensorScatter", 2): Meaning.START,
    ("Attention", 6): Meaning.TOTAL,
    ("com.microsoft.GroupQueryAttention", 5): Meaning.LAST,
    ("com.microsoft.GroupQueryAttention", 6): Meaning.TOTAL,
}
CACHE_WORDS = re.compile(r"past_key_values?|past|present|new|updated|out(put)?|in(put)?|[\W_]")
LOOKUPS = ("Gather", "com.microsoft.GatherBlockQuantized", "tflite.EmbeddingLookup")
ROTARY_TABLES = {"com.microsoft.GroupQueryAttention": 7, "com.microsoft.RotaryEmbedding": 2, "RotaryEmbedding": 1}


@dataclass(frozen=True)
class CachePorts:
    past: Operand
    present: str  # the output's name
    axis: int  # along which it holds tokens
    grows: bool  # else it is static: it has all its rows from the start, and a run overwrites some


@dataclass(frozen=True)
class DecoderPorts:
    meanings: Mapping[Operand, Meaning]
    tokens: Operand
    caches: Mapping[str, CachePorts]  # by a name that all signatures of a file agree on, in its order
    logits: str | None  # a prefill signature may have none
    vocabulary: int | None  # the rows of the embedding, if they can be found
    capacity: int | None  # the most tokens that its caches, its mask and its tables of positions have room for


def find_ports(graph: Graph, aliases: Mapping[int, str]) -> DecoderPorts:
    """`aliases` are the author's names for some operands, by index. Raises ModelError if the model is no decoder."""
    inputs = [graph.operands[index] for index in graph.inputs]
    caches = {aliases.get(cache.past.index, cache.past.name): cache for cache in _caches(graph, aliases)}
    others = [operand for operand in inputs if all(cache.past is not operand for cache in caches.values())]
    named = {operand: _meaning(graph, operand, aliases.get(operand.index, operand.name)) for operand in others}
    whole = [x for x in others if named[x] is None and x.dtype.kind in "iu" and len(x.shape) in (1, 2)]
    tokens = max(whole, key=lambda operand: _table_rows(graph, operand) or 0, default=None)
    if tokens is None:
        raise no_decoder(graph, "it takes no token ids")
    variables = [operand for operand in graph.operands.values() if operand.role is Role.STATE]
    if not caches and not variables:
        raise no_decoder(graph, "it has no KV cache: none of its outputs extends one of its inputs")
    named[tokens] = Meaning.TOKENS
    meanings = {operand: meaning or _by_shape(graph, operand, tokens) for operand, meaning in named.items()}
    limits = [limit for limit in _capacities(graph, meanings, list(caches.values())) if limit]
    logits = _logits(graph, aliases, {cache.present for cache in caches.values()})
    in_order = dict(sorted(caches.items()))
    return DecoderPorts(meanings, tokens, in_order, logits, _table_rows(graph, tokens), min(limits, default=None))


def no_decoder(graph: Graph, cause: str) -> ModelError:
    return ModelError(
        f"{graph.name} is not a decoder that Glassrun can drive: {cause}. "
        "Export a causal language model with its past keys and values, or run this one with `run`."
    )


def is_free(operand: Operand, axis: int) -> bool:
    return operand.signature is not None and len(operand.signature) > 0 and isinstance(operand.signature[axis], str)


def _caches(graph: Graph, aliases: Mapping[int, str]) -> Iterator[CachePorts]:
    outputs = {
        _source(graph, graph.operands[i]): name for name, i in zip(graph.output_names, graph.outputs, strict=True)
    }
    found = set()
    for node in graph.nodes():
        for given, present in extensions(node):
            past = _source(graph, given)
            if past.index in graph.inputs and present in outputs and past not in found and len(past.shape) > 2:
                found.add(past)
                yield _extended(graph, node, past, outputs.pop(present))
    # An exporter may also transpose or trim a cache on its way out. Then only the names tell.
    stems = {CACHE_WORDS.sub("", aliases.get(x.index, name).lower()): name for x, name in outputs.items()}
    for past in map(graph.operands.__getitem__, graph.inputs):
        stem = CACHE_WORDS.sub("", aliases.get(past.index, past.name).lower())
        if past not in found and len(past.shape) > 2 and stem in stems:
            free = [axis for axis in range(1, len(past.shape)) if is_free(past, axis)]
            yield CachePorts(past, stems[stem], free[0] if free else -1, grows=bool(free))


def _extended(graph: Graph, node: Node, past: Operand, present: str) -> CachePorts:
    if node.type in SCATTERS:
        return CachePorts(past, present, _scatter_axis(node), grows=False)
    axis = node.attributes["axis"] % len(past.shape) if node.type == "Concat" else 2
    if not is_free(past, axis):
        raise no_decoder(graph, f"its cache {past.name!r} grows, but is declared as {declared_text(past)}")
    return CachePorts(past, present, axis, grows=True)


def _scatter_axis(node: Node) -> int:
    whole, update = node.input().shape, node.input(1).shape
    if node.type == "TensorScatter":
        return node.attributes.get("axis", -2) % len(whole)
    return max(range(len(whole)), key=lambda axis: whole[axis] - update[axis])


def _source(graph: Graph, operand: Operand) -> Operand:
    """The operand that this one only repeats."""
    while operand.index in graph.defs:
        node = graph.node(graph.defs[operand.index])
        if (
            node.type not in ("Identity", "Concat", "Cast")
            or len(node.inputs) > 1
            or node.input().dtype != operand.dtype
        ):
            break
        operand = node.input()
    return operand


def _meaning(graph: Graph, operand: Operand, name: str) -> Meaning | None:
    for node in map(graph.node, sorted(graph.uses[operand.index])):
        if meaning := USES.get((node.type, node.inputs.index(operand))):
            return meaning
    meaning = next((meaning for pattern, meaning in NAMES if re.search(pattern, name.lower())), None)
    return meaning if meaning is Meaning.MASK or operand.dtype.kind in "iub" else None


def _by_shape(graph: Graph, operand: Operand, tokens: Operand) -> Meaning:
    if operand.dtype.kind in "iu" and (operand.signature or operand.shape) == (tokens.signature or tokens.shape):
        return Meaning.POSITIONS
    raise no_decoder(graph, f"it also takes {operand.name!r} {declared_text(operand)}, which has no known meaning")


def _table_rows(graph: Graph, indices: Operand) -> int | None:
    """The fewest rows of a table that these indices look up, perhaps after a cast or a reshape."""
    rows = []
    for node in map(graph.node, graph.uses[indices.index]):
        traits = traits_of(node.type)
        if node.type in LOOKUPS and (table := node.input(traits.weights)) is not indices and len(table.shape) > 1:
            rows.append(table.shape[0])
        elif (node.type == "Cast" or traits.kind is Kind.RESHAPE) and node.input() is indices:
            rows.append(_table_rows(graph, node.output()) or 0)
    return min((count for count in rows if count > 0), default=None)


def _capacities(graph: Graph, meanings: Mapping[Operand, Meaning], caches: list[CachePorts]) -> Iterator[int | None]:
    for cache in caches:
        if cache.axis >= 0 and not is_free(cache.past, cache.axis):
            yield cache.past.shape[cache.axis]
    for operand, meaning in meanings.items():
        if meaning is Meaning.MASK and not is_free(operand, -1):
            yield operand.shape[-1]
        elif meaning is Meaning.POSITIONS:
            yield _table_rows(graph, operand)
    for node in graph.nodes():
        table = node.optional_input(ROTARY_TABLES[node.type]) if node.type in ROTARY_TABLES else None
        if table and table.constant and len(table.shape) == 2:
            yield table.shape[0]
        if not caches and node.type in SCATTERS:  # the cache is a variable
            yield node.input().shape[_scatter_axis(node)]


def _logits(graph: Graph, aliases: Mapping[int, str], presents: set[str]) -> str | None:
    outputs = zip(graph.output_names, map(graph.operands.__getitem__, graph.outputs), strict=True)
    real = {name: x for name, x in outputs if name not in presents and x.dtype.kind not in "bO"}
    named = (name for name, operand in real.items() if "logits" in aliases.get(operand.index, name).lower())
    return next(named, next((name for name, operand in real.items() if operand.dtype.kind not in "iu"), None))


def input_value(operand: Operand, meaning: Meaning, shape: tuple[int, ...], start: int, ids: list[int]) -> Array:
    """An input of this shape, for new tokens that follow `start` earlier ones."""
    total = start + len(ids)
    if meaning is Meaning.TOKENS:
        return np.array(ids, operand.dtype).reshape(shape)
    if meaning is Meaning.POSITIONS and np.prod(shape) == len(ids):
        return np.arange(start, total, dtype=operand.dtype).reshape(shape)
    if meaning is Meaning.MASK:
        last = np.arange(start, total)[:, None] if has_rows(operand) and shape[-2] > 1 else total - 1
        seen = np.broadcast_to(np.arange(shape[-1]) <= last, shape)
        is_added = has_rows(operand) and operand.dtype.kind == "f"
        return (np.where(seen, 0, np.finfo(operand.dtype).min) if is_added else seen).astype(operand.dtype)
    numbers = {Meaning.TOTAL: total, Meaning.LAST: total - 1, Meaning.HAS_PAST: start > 0, Meaning.ZEROS: 0}
    return np.full(shape, numbers.get(meaning, start), operand.dtype)


def has_rows(mask: Operand) -> bool:
    """Whether a mask has a row for each new token. If so, one of floats is added to the scores."""
    return len(mask.shape) > 2
