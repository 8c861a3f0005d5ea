"""A decoder's two graphs: one for a chunk of the prompt, and one for a single token."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from engine.decoding.ports import DecoderPorts, Meaning, find_ports, has_rows, input_value, is_free, no_decoder
from engine.decoding.variables import with_cache_ports
from engine.errors import ModelError, OptionError
from engine.formats.tflite.parse import parse
from engine.frontend.loading import load
from engine.ir import Array, Extent, Graph, Node, Operand, Shape, Sizes, Symbol
from engine.ops import Kind, traits_of
from engine.passes import simplify, specialised
from engine.passes.editing import Edit, only_user
from engine.shapes import ShapeNote
from engine.shapes.bounds import NEW_LENGTH, PAST_LENGTH, bounded

USUAL_CONTEXT = 2048
NO_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class DecoderGraph:
    graph: Graph
    ports: DecoderPorts

    @property
    def tokens(self) -> int:
        """How many it takes at once: a plain int if that is fixed, or else an Extent."""
        return self.graph.operands[self.ports.tokens.index].shape[-1]

    def carrying(self, caches: set[str]) -> "DecoderGraph":
        """With these caches as ordinary inputs and outputs."""
        carried = {self.ports.caches[name].past.name for name in caches}
        kept = {past: present for past, present in self.graph.caches.items() if past not in carried}
        return replace(self, graph=self.graph.replace(caches=kept))


def decoder_graphs(
    model: Graph, context: int | None, chunk: int, folds: bool, sizes: Sizes | None = None
) -> tuple[DecoderGraph, DecoderGraph, int]:
    """The graphs for prefill and for decode, and the context. `folds` is whether the policy folds operations.

    Times are for these `sizes`, as far as the context has room. By default they are for a run that fills it.
    """
    if signatures := _signatures(model, chunk):
        context = _context(model, context, signatures[1].ports)
        prefill, decode = (_prepared(each, context, chunk, sizes or {}) for each in signatures)
        prefill = replace(prefill, graph=_sharing_weights(prefill.graph, decode.graph))
        return prefill, decode, context
    loaded = DecoderGraph(model, find_ports(model, _aliases(model)))
    context = _context(model, context, loaded.ports)
    prefill = _prepared(loaded, context, chunk, sizes or {})
    if not is_free(loaded.ports.tokens, -1):
        return prefill, prefill, context
    prefill = replace(prefill, graph=_last_logits(prefill.graph, loaded.ports.logits))
    simplify(prefill.graph, folds)
    return prefill, replace(prefill, graph=specialised(prefill.graph, {NEW_LENGTH: 1})), context


def why_no_decoder(model: Graph) -> str | None:
    """None if it is one. This is quick, since it infers no shapes."""
    try:
        signatures = _signatures(model, 1)
        _context(model, None, signatures[1].ports if signatures else find_ports(model, _aliases(model)))
    except ModelError as error:
        return str(error)
    return None


def stage_inputs(graph: Graph, sizes: Sizes | None = None) -> dict[str, Array]:
    """Inputs for a prefill or decode graph at these sizes: seeded tokens, after a cache of zeros."""
    ports = find_ports(graph, _aliases(graph))
    new, room = ports.tokens.at(sizes).shape[-1], ports.capacity or 0
    pasts = {cache.past.name: cache.past.at(sizes) for cache in ports.caches.values()}
    rows = [pasts[cache.past.name].shape[cache.axis] - (0 if cache.grows else new) for cache in ports.caches.values()]
    start = max(min(rows, default=room - new), 0)
    ids = np.random.default_rng(0).integers(0, ports.vocabulary or 1, new).tolist()
    inputs = {x.name: input_value(x, meaning, x.at(sizes).shape, start, ids) for x, meaning in ports.meanings.items()}
    return inputs | {name: np.zeros(past.shape, past.dtype) for name, past in pasts.items()}


def _context(model: Graph, wanted: int | None, ports: DecoderPorts) -> int:
    if ports.logits is None:
        raise no_decoder(model, "it gives no logits")
    if not is_free(ports.tokens, -1) and ports.tokens.shape[-1] != 1:
        raise no_decoder(model, f"it takes exactly {ports.tokens.shape[-1]} tokens, and never a single one")
    if wanted is None:
        return min(USUAL_CONTEXT, ports.capacity or USUAL_CONTEXT)
    if ports.capacity is not None and wanted > ports.capacity:
        raise OptionError(
            f"{model.name} has room for {ports.capacity:,} tokens, so its context cannot be {wanted:,}. "
            "Choose a smaller context, or export the model for a longer one."
        )
    return wanted


def _prepared(loaded: DecoderGraph, context: int, chunk: int, sizes: Sizes) -> DecoderGraph:
    """Bounds the graph's lengths, and marks its caches."""
    graph, ports, symbols = loaded.graph, loaded.ports, []
    new = ports.tokens.exact.shape[-1]
    most = min(chunk if is_free(ports.tokens, -1) else new, context)
    held = min(sizes.get(PAST_LENGTH, context - most), context - (1 if is_free(ports.tokens, -1) else most))
    if is_free(ports.tokens, -1):
        symbols.append(Symbol(NEW_LENGTH, 0, 1, most, min(sizes.get(NEW_LENGTH, most), context - held)))
        new = symbols[-1].extent
    room = max(context, ports.capacity or 0) if _has_fixed_room(ports) else context
    past, total = 0, room
    if any(cache.grows for cache in ports.caches.values()):
        symbols.append(Symbol(PAST_LENGTH, 1, 0, context - new, held))
        past = symbols[-1].extent
        total = past + new
    shapes = {}
    for cache in ports.caches.values():
        shapes[cache.past.name] = _filled(cache.past, {cache.axis: past if cache.grows else room})
    for operand, meaning in ports.meanings.items():
        last = {Meaning.MASK: total, Meaning.TOKENS: new, Meaning.POSITIONS: new, Meaning.ZEROS: new}.get(meaning, 1)
        rows = {len(operand.shape) - 2: new} if meaning is Meaning.MASK and has_rows(operand) else {}
        shapes[operand.name] = _filled(operand, {**rows, len(operand.shape) - 1: last})
    for name in (name for name, shape in shapes.items() if min(shape, default=0) < 0):
        raise OptionError(f"The size of a dimension of {name!r} is unknown. Give its shape when you load the model.")
    if np.prod(shapes[ports.tokens.name][:-1]) != 1:
        raise no_decoder(graph, f"it takes its tokens as {ports.tokens.type_text}, which is more than one sequence")
    marked = graph.replace(
        caches={cache.past.name: cache.present for cache in ports.caches.values()},
        notes=tuple(note for note in graph.notes if not isinstance(note, ShapeNote)),
    )
    return DecoderGraph(bounded(marked, shapes, symbols), ports)


def _has_fixed_room(ports: DecoderPorts) -> bool:
    return any(not cache.grows and not is_free(cache.past, cache.axis) for cache in ports.caches.values())


def _filled(operand: Operand, extents: Mapping[int, int]) -> Shape:
    """Its shape with these extents for its free axes, and a batch of one."""
    wanted = {0: 1, **extents}
    return tuple(wanted.get(axis, n) if is_free(operand, axis) else n for axis, n in enumerate(operand.exact.shape))


def _last_logits(graph: Graph, logits: str | None) -> Graph:
    """Gives the last product only the last position, if all that follows it treats each position by itself."""
    result = graph.operands[graph.outputs[graph.output_names.index(logits or "")]]
    edit = Edit(graph)
    shortened: list[Operand] = []
    while not result.dynamic and result.index in graph.defs and len(result.shape) > 1:
        node = graph.node(graph.defs[result.index])
        if (source := _per_position(node)) is None or (shortened and only_user(graph, result.index) is None):
            break
        shortened.append(result)
        if traits_of(node.type).kind is Kind.PRODUCT and not graph.uses[shortened[0].index]:
            edit.operands |= {x.index: replace(x, shape=_one_position(x), signature=None) for x in shortened}
            last = edit.operand(source, name=f"{source.name}/last", shape=_one_position(source), signature=None)
            limits = [
                edit.array(f"last/{name}", np.array([n])) for name, n in (("start", -1), ("end", NO_END), ("axis", -2))
            ]
            head = replace(node.operation, inputs=(last, *node.operation.inputs[1:]))
            edit.replace(node.index, edit.beside(node.operation, "Slice", [source.index, *limits], last), head)
            return edit.apply()
        result = source
    return graph


def _per_position(node: Node) -> Operand | None:
    """The one input with a row for each position, if each row of the output comes from that row alone."""
    kind, rows = traits_of(node.type).kind, [operand for operand in node.inputs if operand and operand.varies]
    if kind not in (Kind.PRODUCT, Kind.ELEMENTWISE) and node.type != "Identity":
        return None
    if len(rows) != 1 or len(node.outputs) != 1 or (kind is Kind.PRODUCT and rows[0] is not node.inputs[0]):
        return None
    shape = node.output().shape
    return rows[0] if rows[0].shape[:-1] == shape[:-1] and isinstance(shape[-2], Extent) else None


def _one_position(operand: Operand) -> Shape:
    return (*operand.shape[:-2], 1, operand.shape[-1])


def _aliases(graph: Graph) -> dict[int, str]:
    """The names that a TFLite file's signature has for the graph's inputs and outputs."""
    signatures = parse(graph.file).signatures if graph.file else ()
    own = [signature for signature in signatures if signature.subgraph == graph.subgraph]
    return {index: name for each in own for name, index in (*each.inputs.items(), *each.outputs.items())}


def _signatures(model: Graph, chunk: int) -> tuple[DecoderGraph, DecoderGraph] | None:
    """A TFLite file's decode signature, and the prefill signature whose length is nearest to the chunk."""
    names = [signature.name for signature in parse(model.file).signatures] if model.file else []
    decodes, prefills = ([name for name in names if word in name.lower()] for word in ("decode", "prefill"))
    if not decodes or model.file is None:
        return None

    graphs = [
        load(model.file, signature=name).replace(name=model.name, path=model.path) for name in (decodes[0], *prefills)
    ]
    graphs = with_cache_ports(graphs)
    decode, *choices = (DecoderGraph(graph, find_ports(graph, _aliases(graph))) for graph in graphs)
    if not choices:
        return decode, decode
    prefill = min(choices, key=lambda each: abs(each.tokens - chunk))
    if prefill.ports.caches.keys() != decode.ports.caches.keys():
        raise no_decoder(model, "its prefill and decode signatures name different caches")
    return prefill, decode


def _sharing_weights(graph: Graph, other: Graph) -> Graph:
    """Signatures hold the same weights as different constants. Kernels should pack those once."""

    def content(operand: Operand) -> object:
        assert operand.data is not None
        return sha256(operand.data.tobytes()).digest(), operand.shape, operand.dtype, operand.quantization

    theirs = {content(x): x for x in other.operands.values() if x.constant and x.data is not None}
    twins = {i: theirs.get(content(x)) for i, x in graph.operands.items() if x.constant and x.data is not None}
    shared = {i: replace(graph.operands[i], data=twin.data, twin=twin) for i, twin in twins.items() if twin}
    return graph.replace(operands={**graph.operands, **shared})
