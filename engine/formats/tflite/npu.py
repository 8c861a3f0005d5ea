"""The operator that Vela leaves in a file for each part of the model that runs on an Ethos-U."""

from dataclasses import replace

from engine.formats.tflite.records import OMITTED, Subgraph

NPU_OPERATOR = "ethos-u"
SCRATCH = slice(2, 4)  # its inputs are its commands, its weights, two scratch areas, then the model's tensors


def scratch_tensors(subgraph: Subgraph) -> set[int]:
    """The NPU's working memory. No operator writes these tensors, and the caller does not fill them."""
    read = {n for each in subgraph.operators if each.type == NPU_OPERATOR for n in each.inputs[SCRATCH] if n != OMITTED}
    return {n for n in read if subgraph.tensors[n].data is None and not any(n in o.outputs for o in subgraph.operators)}


def with_plain_dataflow(subgraph: Subgraph) -> Subgraph:
    """The graph as the IR needs it, in which each tensor that is read has exactly one writer."""
    if not any(operator.type == NPU_OPERATOR for operator in subgraph.operators):
        return subgraph
    # A state is what the IR has for memory that an operation uses in place. Older files list scratch as an input.
    scratch = scratch_tensors(subgraph)
    tensors = [replace(tensor, variable=True) if n in scratch else tensor for n, tensor in enumerate(subgraph.tensors)]
    inputs = tuple(n for n in subgraph.inputs if n not in scratch)
    plain = replace(subgraph, tensors=tensors, operators=[], inputs=inputs)

    # NPU operators may each fill a part of a concatenation. Each but the last gets a tensor that the next reads.
    last_writers = {n: operator for operator in subgraph.operators for n in operator.outputs}
    so_far: dict[int, int] = {}
    for operator in subgraph.operators:
        reads = [so_far.get(n, n) for n in operator.inputs] + [so_far.pop(n) for n in operator.outputs if n in so_far]
        for n in operator.outputs:
            if last_writers[n] is not operator and last_writers[n].type == NPU_OPERATOR:
                so_far[n] = plain.add(replace(tensors[n], name=f"{tensors[n].name} (a part)"))
        writes = tuple(so_far.get(n, n) for n in operator.outputs)
        plain.operators.append(replace(operator, inputs=tuple(reads), outputs=writes))
    return plain
