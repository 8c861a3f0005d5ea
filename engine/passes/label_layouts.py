"""Mark the tensors that are images or signals, which a backend may store in its own order.

They are those that a spatial operation reads or writes, and those joined to one by operations that keep the axes.
"""

from collections import deque
from dataclasses import replace
from itertools import product

from engine.ir import Graph, Layout, OperandIndex, Operation
from engine.ops import Axes, Kind, traits_of

# By rank: with the channels first, and last.
LAYOUTS = {3: (Layout.NCW, Layout.NWC), 4: (Layout.NCHW, Layout.NHWC)}


def label_layouts(graph: Graph) -> Graph:
    layouts: dict[OperandIndex, Layout] = {
        index: operand.layout for index, operand in graph.operands.items() if operand.layout is not Layout.PLAIN
    }
    for operation in graph.operations.values():
        if traits_of(operation.type).axes is Axes.IMAGE:
            last = bool(operation.attributes.get("channels_last"))
            # Others, such as a group norm, also take tensors of rank 3 whose second axis is not one of channels.
            ranks = (3, 4) if traits_of(operation.type).kind is Kind.PRODUCT else (4,)
            for index, rank in product((*operation.inputs[:1], *operation.outputs), ranks):
                if index is not None and _can_have_layout(graph, index, rank):
                    layouts.setdefault(index, LAYOUTS[rank][last])

    waiting = deque(layouts)
    visited: set[tuple[Operation, int]] = set()
    while waiting:
        image = waiting.popleft()
        neighbours = [*sorted(graph.uses[image]), *([graph.defs[image]] if image in graph.defs else [])]
        for operation in (graph.operations[index] for index in neighbours):
            if traits_of(operation.type).axes is not Axes.KEPT or (operation, len(layouts[image])) in visited:
                continue
            visited.add((operation, len(layouts[image])))
            for index in operation.reads + operation.writes:
                if index not in layouts and _can_have_layout(graph, index, len(layouts[image])):
                    layouts[index] = layouts[image]
                    waiting.append(index)

    changed = {
        index: replace(graph.operands[index], layout=layout)
        for index, layout in layouts.items()
        if graph.operands[index].layout is not layout
    }
    return graph.replace(operands={**graph.operands, **changed}) if changed else graph


def _can_have_layout(graph: Graph, index: OperandIndex, rank: int) -> bool:
    operand = graph.operands[index]
    return len(operand.shape) == rank and not operand.constant and not operand.dtype.hasobject
