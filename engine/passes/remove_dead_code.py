"""Remove the operations that no output depends on, and optional outputs that nothing reads."""

from dataclasses import replace

from engine.ir import Graph, OperandIndex
from engine.passes.editing import Edit
from engine.shapes.evaluation import has_effect

# Their first output is the same whether or not the others are asked for.
OPTIONAL_EXTRAS = {"Dropout", "LayerNormalization", "MaxPool"}


def remove_dead_code(graph: Graph) -> Graph:
    edit = Edit(graph)
    needed: set[OperandIndex | None] = set(graph.outputs)
    for operation in reversed(list(graph.operations.values())):
        if needed.isdisjoint(operation.writes) and operation.outputs and not has_effect(graph.node(operation.index)):
            edit.replace(operation.index)
            continue
        needed.update(operation.reads)
        extras = operation.outputs[1:]
        if extras and operation.type in OPTIONAL_EXTRAS and needed.isdisjoint(extras):
            edit.replace(operation.index, replace(operation, outputs=operation.outputs[:1]))
    return edit.apply()
