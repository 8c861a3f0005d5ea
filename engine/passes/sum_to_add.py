"""Write a Sum of two as an Add, so that backends and fusion patterns need to know only one of them."""

from dataclasses import replace

from engine.ir import Graph
from engine.passes.editing import Edit


def sum_to_add(graph: Graph) -> Graph:
    edit = Edit(graph)
    for index, operation in graph.operations.items():
        if operation.type == "Sum" and len(operation.inputs) == 2 and not graph.node(index).quantized:
            edit.replace(index, replace(operation, type="Add"))
    return edit.apply()
