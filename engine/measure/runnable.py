"""The part of a model that can be timed though some of its operations cannot run."""

from collections.abc import Mapping
from dataclasses import replace

from engine.backends import Backend
from engine.common.quantities import counted
from engine.compiler.blueprint import make_blueprint
from engine.errors import UnimplementedError
from engine.inputs import random_inputs
from engine.ir import Array, Graph, Node, OperationIndex
from engine.plan.plan import Plan


def runnable_part(plan: Plan, inputs: Mapping[str, Array]) -> tuple[Plan | None, Mapping[str, Array], tuple[str, ...]]:
    """A plan without the operations that no backend can run, its inputs, and a note on what was left out."""
    graph = plan.candidates.units.source
    lacking = {index for index, backend in plan.placement.backends.items() if not _runs(backend, graph.node(index))}
    if not lacking:
        return plan, inputs, ()
    left_out = _with_dependants(graph, lacking)
    note = f"{counted(len(left_out), 'operation')} could not be timed, as no backend runs {graph.node(min(lacking))}."
    if len(left_out) == len(graph.operations):
        return None, inputs, (note,)
    part = _without(graph, left_out)
    return Plan(make_blueprint(part, plan.options)), {**random_inputs(part), **inputs}, (note,)


def _runs(backend: Backend, node: Node) -> bool:
    try:
        backend.require_kernels([node])
    except UnimplementedError:
        return False
    return True


def _with_dependants(graph: Graph, lacking: set[OperationIndex]) -> set[OperationIndex]:
    """Adds the readers of dynamic results: a random stand-in for a missing tensor needs a known shape."""
    left_out = set(lacking)
    for index, operation in graph.operations.items():
        if any(graph.defs.get(read) in left_out and graph.operands[read].dynamic for read in operation.reads):
            left_out.add(index)
    return left_out


def _without(graph: Graph, left_out: set[OperationIndex]) -> Graph:
    """The results of the missing operations become inputs, and the tensors that they read become outputs."""
    kept = [operation for index, operation in graph.operations.items() if index not in left_out]
    read = dict.fromkeys(index for operation in kept for index in operation.reads)
    made_up = [index for index in read if graph.defs.get(index) in left_out]
    model_outputs = set(graph.outputs)
    outputs = [
        index
        for operation in kept
        for index in operation.writes
        if index in model_outputs or not left_out.isdisjoint(graph.uses[index])
    ]
    renamed = [replace(graph.operands[index], name=f"stand-in {index}") for index in made_up]
    return graph.with_operations(
        kept, renamed, inputs=(*graph.inputs, *made_up), outputs=tuple(outputs), output_names=tuple(map(str, outputs))
    )
