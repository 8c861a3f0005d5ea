"""Fusion: grouping a graph's operations into units.

The graph is walked from its outputs back. An operation joins a group only if that group holds every user of its one
output, so a unit has a single exit and units can never form a cycle. A unit has one of four patterns:

    epilogue      a convolution or matrix product, and the elementwise work and rearranging that follow it
    rows          reductions or softmaxes over the same axes, and the elementwise work around them: a layer norm
    movement      rearranging, such as a channel shuffle, and any elementwise work beside it
    elementwise   elementwise work alone
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from engine.ir import Graph, Node, OperationIndex, Phase, Shape, Unit

HEAVY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
ELEMENTWISE = frozenset(
    {
        *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "PRelu", "BatchNormalization"),
        *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Gelu", "Erf"),
        *("Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal"),
    }
)
REDUCTIONS = frozenset({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"})
NORMALIZATIONS = frozenset({"Softmax", "LogSoftmax"})
SHUFFLES = frozenset({"Transpose", "DepthToSpace", "SpaceToDepth"})
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
SELECTIONS = frozenset({"Slice", "Gather", "Resize"})  # they can be read through, but not written through
MOST_MEMBERS = 16

Rows = tuple[Shape, tuple[int, ...]]  # a shape, and the axes along which it is reduced


@dataclass
class _Group:
    members: list[Node] = field(default_factory=list)  # last first
    heavy: Node | None = None
    rows: Rows | None = None
    moves: bool = False

    def unit(self) -> Unit:
        members = tuple(reversed(self.members))
        if len(members) == 1:
            return Unit.single(members[0])
        for pattern, leaders in (
            ("epilogue", HEAVY),
            ("rows", REDUCTIONS | NORMALIZATIONS),
            ("movement", SHUFFLES | SELECTIONS),
        ):
            if lead := next((member for member in members if member.type in leaders), None):
                return Unit(members, lead, pattern)
        return Unit(members, members[0], "elementwise")


def fuse(graph: Graph, kind: Callable[[OperationIndex], Hashable]) -> list[Unit]:
    """Every operation in exactly one unit, in a running order. Only operations of equal `kind` share a unit."""
    graph.require(Phase.MODEL, to="fuse")
    rules = _Rules(graph)
    model_outputs = set(graph.outputs)
    groups: list[_Group] = []
    group_of: dict[OperationIndex, _Group] = {}

    def group_to_join(node: Node) -> _Group | None:
        if node.index not in rules.fusable or node.output().index in model_outputs:
            return None
        users = graph.uses[node.output().index]
        group = group_of[min(users)] if users else None
        if group is None or any(group_of[user] is not group for user in users):
            return None
        return group if kind(node.index) == kind(min(users)) and rules.admit(group, node) else None

    for node in reversed(rules.nodes.values()):
        group = group_to_join(node)
        if group is None:
            group = _Group()
            groups.append(group)
        group.members.append(node)
        group.heavy = node if node.type in HEAVY else group.heavy
        group.rows = rules.rows.get(node.index, group.rows)
        group.moves |= node.type in SHUFFLES or node.type in RESHAPES
        group_of[node.index] = group
    return [group.unit() for group in reversed(groups)]


class _Rules:
    """What a walk from the inputs can tell of each operation, and from that, which groups may take it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = {node.index: node for node in graph.nodes()}
        self.fusable: set[OperationIndex] = set()
        self.rows: dict[OperationIndex, Rows] = {}  # of each reduction, and of what is computed from its result alone
        self.epilogues: set[OperationIndex] = set()  # heavy operations, and what could be their epilogue
        for node in self.nodes.values():
            # Quantised operations stay apart, so that their tensors and arenas are the ones that a device has.
            if len(node.outputs) == 1 and node.outputs[0] and not node.dynamic and not node.quantized:
                self._study(node)

    def _study(self, node: Node) -> None:
        if node.type in ELEMENTWISE:
            for source in self._sources(node):
                if source.index in self.fusable and source.output().shape == node.output().shape:
                    if source.index in self.epilogues and len(self.graph.uses[source.output().index]) == 1:
                        self.epilogues.add(node.index)
                    if source.index in self.rows and source.type not in NORMALIZATIONS:
                        self.rows[node.index] = self.rows[source.index]
        elif node.type in HEAVY:
            self.epilogues.add(node.index)
        elif rows := _rows(node):
            self.rows[node.index] = rows
        elif node.type in RESHAPES:  # away from a shuffle, it is better left to become a view
            if not any(other.type in SHUFFLES for other in (*self._sources(node), *self._users(node))):
                return
        elif node.type not in SHUFFLES | SELECTIONS:
            return
        self.fusable.add(node.index)

    def admit(self, group: _Group, node: Node) -> bool:
        """Whether a group that holds all of the operation's users can take it too."""
        last, users, result = group.members[0], self._users(node), node.output()
        if len(group.members) >= MOST_MEMBERS or last.index not in self.fusable or result.dtype != last.output().dtype:
            return False
        if any(user.type in HEAVY or user.type in SELECTIONS for user in users):
            return False
        if rows := self.rows.get(node.index):
            return group.rows in (None, rows) and not (group.heavy or group.moves) and last.output().shape == rows[0]
        if result.size != last.output().size:
            return False  # it would be computed again for each element that it is broadcast to
        if group.rows:
            return node.type in ELEMENTWISE and node.index not in self.epilogues
        if node.type in SELECTIONS:
            return all(user.type in ELEMENTWISE for user in users)
        return not (group.heavy and node.type in HEAVY)

    def _sources(self, node: Node) -> list[Node]:
        return [self.nodes[self.graph.defs[index]] for index in node.operation.reads if index in self.graph.defs]

    def _users(self, node: Node) -> list[Node]:
        return [self.nodes[index] for index in self.graph.uses[node.output().index]]


def _rows(node: Node) -> Rows | None:
    """The rows that a softmax or a reduction works along, if its result broadcasts back over them."""
    if node.type not in REDUCTIONS and node.type not in NORMALIZATIONS:
        return None
    shape, result = node.input().shape, node.output().shape
    if not shape or len(result) != len(shape):
        return None
    if node.type in NORMALIZATIONS:
        return shape, (node.attributes.get("axis", -1) % len(shape),)
    return shape, tuple(axis for axis, extent in enumerate(shape) if result[axis] != extent)
