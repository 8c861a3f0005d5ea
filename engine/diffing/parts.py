"""The parts that an output was joined from. A detector's boxes are so large that they hide its scores."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from engine.backends.numpy.quantized.conversion import twin
from engine.diffing.tally import Energy
from engine.ir import Array, Graph, Node, Operand, OperandIndex
from engine.ops import Kind, traits_of
from engine.shapes.evaluation import try_evaluate


class JoinedParts(NamedTuple):
    """For each tensor that was joined, by name, the positions of its elements in the flattened output."""

    positions: dict[str, Array]

    def errors(self, reference: Any, value: Any) -> dict[str, Energy]:
        if not self.positions or np.shape(reference) != np.shape(value):
            return {}
        ours, theirs = reference.ravel(), value.ravel()
        return {name: Energy.of(ours[where], theirs[where]) for name, where in self.positions.items()}


def parts_of(graph: Graph, output: OperandIndex) -> JoinedParts:
    """Labels each input of a Concat with its index, and lets the labels go the way of the values."""
    labels: dict[OperandIndex, Array] = {}
    for node in _leading_to(graph, output):
        sources = _sources(node)
        if node.type == "Concat":
            for operand in sources:
                labels.setdefault(operand.index, np.full(operand.shape, operand.index, np.float32))
        if sources[0].index in labels:
            moved = _moved(node, labels) if traits_of(node.type).moves_data else [labels[sources[0].index]]
            labels.update(zip(node.operation.writes, moved, strict=False))
    flat = labels[output].ravel() if output in labels else np.zeros(0)
    operands = [graph.operands[OperandIndex(label)] for label in np.unique(flat)]
    positions = {x.name or str(x.index): np.flatnonzero(flat == x.index) for x in operands}
    return JoinedParts(positions if len(positions) > 1 else {})


def _leading_to(graph: Graph, output: OperandIndex) -> list[Node]:
    """The last operations before the output, as far back as each element has one source. In running order."""
    nodes, wanted = [], {output}
    for index in reversed(list(graph.operations)):
        if not wanted.isdisjoint(graph.operations[index].writes) and (sources := _sources(graph.node(index))):
            nodes.append(graph.node(index))
            wanted.update(operand.index for operand in sources)
    return nodes[::-1]


def _sources(node: Node) -> list[Operand]:
    """The inputs whose elements become the result's, one for one. Empty if the operation mixes elements."""
    variables = [operand for operand in node.inputs if operand and not operand.constant]
    if node.dynamic or not variables:
        return []
    if node.type == "Concat":
        return list(filter(None, node.inputs))
    if len(variables) > 1:
        return []
    traits = traits_of(node.type)
    moves = traits.moves_data and variables[0] is node.inputs[0] and "Pad" not in node.type
    keeps_places = traits.kind is Kind.ELEMENTWISE and variables[0].shape == node.output().shape
    return variables if moves or keeps_places else []


def _moved(node: Node, labels: dict[OperandIndex, Array]) -> list[Array]:
    plain = twin(node, without=("activation",))
    sources = {operand.index for operand in _sources(node)}

    def labelled(operand: Operand | None) -> Operand | None:
        return operand and replace(operand, dtype=np.dtype(np.float32), data=None)

    inputs = tuple(labelled(x) if x and x.index in sources else x for x in plain.inputs)
    arguments = [labels.get(x.index, x.data) if x else None for x in node.inputs]
    results = try_evaluate(Node(plain.operation, inputs, tuple(map(labelled, plain.outputs))), arguments)
    return [result for result in results or () if result is not None]
