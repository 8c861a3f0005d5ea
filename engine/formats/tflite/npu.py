"""The operator that Vela leaves in a file for each part of the model that runs on an Ethos-U."""

from dataclasses import replace

from engine.formats.tflite.records import OMITTED, Subgraph

NPU_OPERATOR = "ethos-u"
SCRATCH = slice(2, 4)  # its inputs are its commands, its weights, two scratch areas, then the model's tensors


def scratch_tensors(subgraph: Subgraph) -> set[int]:
    """The NPU's working memory. No operator writes these tensors, and the caller does not fill them."""
    read = {n for each in subgraph.operators if each.type == NPU_OPERATOR for n in each.inputs[SCRATCH] if n != OMITTED}
    return {n for n in read if subgraph.tensors[n].data is None and not any(n in o.outputs for o in subgraph.operators)}


def with_scratch_as_states(subgraph: Subgraph) -> Subgraph:
    """A state is what the IR has for memory that an operation uses in place. Older files list it as an input."""
    if not (scratch := scratch_tensors(subgraph)):
        return subgraph
    tensors = [replace(tensor, variable=True) if n in scratch else tensor for n, tensor in enumerate(subgraph.tensors)]
    return replace(subgraph, tensors=tensors, inputs=tuple(n for n in subgraph.inputs if n not in scratch))
