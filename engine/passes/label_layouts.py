"""Mark the rank-4 tensors that are images, which a backend may store in its own order.

They are those that a spatial operation reads or writes, and those joined to one by operations that keep the axes.
"""

from collections import deque
from dataclasses import replace

from engine.ir import Graph, Layout, OperandIndex, Operation
from engine.ops import Axes, traits_of


def label_layouts(graph: Graph) -> Graph:
    layouts: dict[OperandIndex, Layout] = {
        index: operand.layout for index, operand in graph.operands.items() if operand.layout is not Layout.PLAIN
    }
    for operation in graph.operations.values():
        if traits_of(operation.type).axes is Axes.IMAGE:
            layout = Layout.NHWC if operation.attributes.get("channels_last") else Layout.NCHW
            for index in (*operation.inputs[:1], *operation.outputs):
                if index is not None and _could_be_image(graph, index):
                    layouts.setdefault(index, layout)

    waiting = deque(layouts)
    visited: set[Operation] = set()
    while waiting:
        image = waiting.popleft()
        neighbours = [*sorted(graph.uses[image]), *([graph.defs[image]] if image in graph.defs else [])]
        for operation in (graph.operations[index] for index in neighbours):
            if traits_of(operation.type).axes is not Axes.KEPT or operation in visited:
                continue
            visited.add(operation)
            for index in operation.reads + operation.writes:
                if index not in layouts and _could_be_image(graph, index):
                    layouts[index] = layouts[image]
                    waiting.append(index)

    changed = {
        index: replace(graph.operands[index], layout=layout)
        for index, layout in layouts.items()
        if graph.operands[index].layout is not layout
    }
    return graph.replace(operands={**graph.operands, **changed}) if changed else graph


def _could_be_image(graph: Graph, index: OperandIndex) -> bool:
    operand = graph.operands[index]
    return len(operand.shape) == 4 and not operand.constant and not operand.dtype.hasobject
