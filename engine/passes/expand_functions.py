"""Replace an operator that we have no kernel for with ONNX's definition of it, if we can run all of that."""

from engine.errors import GlassrunError
from engine.formats.onnx.functions import definition
from engine.ir import Graph, Node
from engine.ops.onnx_schema import has_definition
from engine.passes.editing import Edit
from engine.passes.upgrade import upgrade
from engine.shapes import propagate
from engine.shapes.evaluation import has_kernel


def expand_functions(graph: Graph) -> Graph:
    edit = Edit(graph)
    for index, operation in graph.operations.items():
        if has_definition(operation.type, operation.opset) and not has_kernel(node := graph.node(index)):
            body = _runnable_definition(node)
            if body is not None:
                edit.inline(operation, body, [index for index in operation.inputs if index is not None])
    expanded = edit.apply()
    return graph if expanded is graph else propagate(expanded)


def _runnable_definition(node: Node) -> Graph | None:
    try:
        body = definition(node)
    except GlassrunError:
        return None
    if body is None:
        return None
    body = expand_functions(upgrade(propagate(body)))
    return body if all(map(has_kernel, body.nodes())) else None
