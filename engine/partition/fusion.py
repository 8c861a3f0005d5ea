"""Fusion: grouping a graph's operations into units.

The graph is walked from its outputs back. An operation joins a group only if that group holds every user of its one
output, so a unit has a single exit and units can never form a cycle.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from engine.ir import Graph, Node, OperationIndex, Phase, Unit

HEAVY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
ELEMENTWISE = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "PRelu", "BatchNormalization"),
        *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Gelu", "Erf"),
        *("Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal"),
    }
)
MOST_MEMBERS = 16


@dataclass
class _Group:
    members: list[Node]  # last first
    heavy: Node | None = None

    def unit(self) -> Unit:
        members = tuple(reversed(self.members))
        if len(members) == 1:
            return Unit.single(members[0])
        return Unit(members, self.heavy, "epilogue") if self.heavy else Unit(members, members[0], "elementwise")


def fuse(graph: Graph, kind: Callable[[OperationIndex], Hashable]) -> list[Unit]:
    """Every operation in exactly one unit, in a running order. Only operations of equal `kind` share a unit."""
    graph.require(Phase.MODEL, to="fuse")
    model_outputs = set(graph.outputs)
    groups: list[_Group] = []
    group_of: dict[OperationIndex, _Group] = {}

    def group_to_join(node: Node) -> _Group | None:
        if not _fusable(node, HEAVY | ELEMENTWISE) or node.output().index in model_outputs:
            return None
        users = graph.uses[node.output().index]
        group = group_of[min(users)] if users else None
        if group is None or any(group_of[user] is not group for user in users):
            return None
        return group if kind(node.index) == kind(min(users)) and _admits(group, node, users) else None

    for index in reversed(list(graph.operations)):
        node = graph.node(index)
        group = group_to_join(node)
        if group is None:
            group = _Group([])
            groups.append(group)
        group.members.append(node)
        if node.type in HEAVY:
            group.heavy = node
        group_of[index] = group
    return [group.unit() for group in reversed(groups)]


def _fusable(node: Node, types: frozenset[str]) -> bool:
    # Quantised operations stay apart, so that their tensors and arenas are the ones that a device has.
    return node.type in types and len(node.outputs) == 1 and not node.dynamic and not node.quantized


def _admits(group: _Group, node: Node, users: frozenset[OperationIndex]) -> bool:
    """A unit is elementwise work of one shape and dtype, on its inputs and on at most one heavy operation's result."""
    last = group.members[0]
    if len(group.members) >= MOST_MEMBERS or not _fusable(last, ELEMENTWISE):
        return False
    if group.heavy and (node.type in HEAVY or group.heavy.index in users):
        return False
    return (node.output().shape, node.output().dtype) == (last.output().shape, last.output().dtype)
