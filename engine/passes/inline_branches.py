"""Replace an If whose condition is known with the branch that it takes."""

from engine.ir import Graph
from engine.passes.editing import Edit
from engine.passes.fold_constants import fold_constants
from engine.shapes import propagate
from engine.shapes.evaluation import has_effect


def inline_branches(graph: Graph) -> Graph:
    # What a branch computes from constants may settle the condition of an If inside it.
    while (inlined := _inline_once(graph)) is not graph:
        graph = fold_constants(propagate(inlined) if graph.symbols else inlined)  # a body sees no bounds
    return graph


def _inline_once(graph: Graph) -> Graph:
    edit = Edit(graph)
    for index, operation in graph.operations.items():
        if operation.type != "If" or None in operation.inputs + operation.outputs or not operation.inputs:
            continue
        condition, *captured = graph.node(index).operands[: len(operation.inputs)]
        if not condition.constant or condition.data is None or condition.size != 1 or has_effect(graph.node(index)):
            continue
        branch = graph.bodies(index).get("then_branch" if condition.data.item() else "else_branch")
        if branch and (len(branch.inputs), len(branch.outputs)) == (len(captured), len(operation.outputs)):
            edit.inline(operation, branch, [operand.index for operand in captured])
    return edit.apply()
