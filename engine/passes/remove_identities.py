"""Remove operations that hand their input on unchanged."""

from dataclasses import replace

from engine.ir import Graph, Node, Role
from engine.passes.editing import Edit

# These change nothing whenever their output has the shape and dtype of their only tensor input.
ONLY_RETYPE = {"Cast", "CastLike", "Expand", "Flatten", "Reshape", "Squeeze", "Tile"}
OF_MANY = {"Concat", "Max", "Mean", "Min", "Sum"}
CANDIDATES = ONLY_RETYPE | OF_MANY | {"Dropout", "Identity", "Pad", "Transpose"}


def remove_identities(graph: Graph) -> Graph:
    edit = Edit(graph)
    # The model's inputs and outputs must remain distinct operands.
    ports = {*graph.inputs, *graph.outputs}
    for index, operation in graph.operations.items():
        if operation.type not in CANDIDATES or not operation.inputs or not operation.outputs:
            continue
        node = graph.node(index)
        source, result = node.inputs[0], node.outputs[0]
        if source is None or result is None or source.role is Role.STATE or not _changes_nothing(graph, node):
            continue
        kept = graph.operands[edit.resolve(source.index)]
        if result.index in ports:
            if kept.index in ports or kept.role is not Role.TENSOR:
                continue
            ports.add(kept.index)
            edit.operands[kept.index] = replace(kept, name=result.name)
        edit.replace(index)
        edit.alias(result.index, kept.index)
    return edit.apply()


def _changes_nothing(graph: Graph, node: Node) -> bool:
    source, result = node.input(), node.output()
    if source.quantization != result.quantization or "activation" in node.attributes:
        return False
    if node.type == "Identity":
        return True
    if node.type == "Dropout":
        mask_used = any(graph.uses[mask] or mask in graph.outputs for mask in node.operation.writes[1:])
        return not mask_used and _is_zero(node, 2)
    if node.type in OF_MANY:
        return len(node.inputs) == 1
    if node.dynamic or (source.shape, source.dtype) != (result.shape, result.dtype):
        return False
    if node.type == "Pad":
        return node.operation.opset is None and _is_zero(node, 1)
    return node.type != "Transpose" or node.attributes.get("perm") == tuple(range(len(source.shape)))


def _is_zero(node: Node, position: int) -> bool:
    operand = node.optional_input(position)
    return operand is None or (operand.constant and operand.data is not None and not operand.data.any())
