"""Keep a decoder's caches in place: each stops being an input and an output, and its reader extends it where it is."""

from dataclasses import replace

from engine.ir import Graph, Node, Operand, Role
from engine.ops.caches import extensions
from engine.passes.editing import only_user


def keep_caches(graph: Graph) -> Graph:
    """A cache that is read twice, or whose output is not simply its extension, stays an input and an output."""
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    readers = {}
    for past in map(graph.operands.__getitem__, graph.inputs):
        reader = only_user(graph, past.index) if past.name in graph.caches else None
        if reader and _extends(reader, past, graph.operands[outputs[graph.caches[past.name]]]):
            readers[past] = reader
    # An attention's keys and values stay together or not at all.
    whole = [past for past, reader in readers.items() if all(other in readers for other, _ in extensions(reader))]
    kept = {past.index: replace(past, role=Role.CACHE) for past in whole}
    if not kept:
        return graph
    for past in whole:
        del outputs[graph.caches[past.name]]
    return graph.replace(
        operands={**graph.operands, **kept},
        inputs=tuple(index for index in graph.inputs if index not in kept),
        outputs=tuple(outputs.values()),
        output_names=tuple(outputs),
    )


def _extends(node: Node, past: Operand, present: Operand) -> bool:
    if node.dynamic or "activation" in node.attributes or node.inputs.count(past) > 1:
        return False
    if (past.dtype, past.quantization, past.layout) != (present.dtype, present.quantization, present.layout):
        return False
    return (past, present) in extensions(node) and (node.type != "Concat" or len(node.inputs) == 2)
