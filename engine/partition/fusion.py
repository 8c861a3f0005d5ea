"""Fusion: grouping a graph's operations into units.

The graph is walked from its outputs back. An operation joins a group only if that group holds every user of its one
output, so a unit has a single exit and units can never form a cycle. A unit has one of four patterns:

    epilogue      a convolution or matrix product, and the elementwise work and rearranging that follow it
    rows          reductions or softmaxes over the same axes, and the elementwise work around them: a layer norm
    movement      rearranging, such as a channel shuffle, and any elementwise work beside it
    elementwise   elementwise work alone

A product of one row reads its other matrix only once. If that matrix is a cache, repeated, transposed or scaled, the
copy would take longer than the product, so the product's unit takes those operations too.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from engine.ir import Graph, Node, OperationIndex, Phase, Shape, Unit, varying
from engine.ops import Kind, traits_of
from engine.ops.qlinear import rounds

ROWS = (Kind.REDUCTION, Kind.SOFTMAX)
SELECTIONS = (Kind.SELECTION, Kind.RESIZE)  # a kernel can read through these, but cannot write through them
MOST_MEMBERS = 16

Rows = tuple[Shape, tuple[int, ...]]  # a shape, and the axes along which it is reduced


@dataclass
class _Group:
    members: list[Node] = field(default_factory=list)  # last first
    product: Node | None = None
    rows: Rows | None = None
    moves: bool = False
    prologue: list[Node] = field(default_factory=list)  # the members through which the product reads a matrix

    def unit(self) -> Unit:
        members = tuple(reversed(self.members))
        if len(members) == 1:
            return Unit.single(members[0])
        for pattern, leaders in (
            ("epilogue", (Kind.PRODUCT,)),
            ("rows", ROWS),
            ("movement", (Kind.SHUFFLE, *SELECTIONS)),
        ):
            if lead := next((member for member in members if _kind(member) in leaders), None):
                return Unit(members, lead, pattern)
        return Unit(members, members[0], "elementwise")


def fuse(graph: Graph, key: Callable[[OperationIndex], Hashable]) -> list[Unit]:
    """Every operation in exactly one unit, in a running order. Only operations with an equal `key` share a unit."""
    graph.require(Phase.MODEL, to="fuse")
    rules = _Rules(graph)
    groups: list[_Group] = []
    group_of: dict[OperationIndex, _Group] = {}

    def group_to_join(node: Node) -> _Group | None:
        may_join = node.index in rules.fusable or _only_presents(node)
        if not may_join or node.output().index in graph.output_set:
            return None
        users = graph.uses[node.output().index]
        group = group_of[min(users)] if users else None
        if group is None or any(group_of[user] is not group for user in users):
            return None
        if key(node.index) != key(min(users)):
            return None
        if rules.reads_through(group, node):
            group.prologue.append(node)
            return group
        return group if node.index in rules.fusable and rules.admit(group, node) else None

    for node in reversed(rules.nodes.values()):
        group = group_to_join(node)
        if group is None:
            group = _Group()
            groups.append(group)
        group.members.append(node)
        group.product = node if _kind(node) is Kind.PRODUCT else group.product
        group.rows = rules.rows.get(node.index, group.rows)
        group.moves |= _kind(node) in (Kind.SHUFFLE, Kind.RESHAPE)
        group_of[node.index] = group
    return [group.unit() for group in reversed(groups)]


class _Rules:
    """Classifies each operation in one forward walk, and from that decides which groups may take it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = {node.index: node for node in graph.nodes()}
        self.fusable: set[OperationIndex] = set()
        self.rows: dict[OperationIndex, Rows] = {}  # of each reduction, and of what is computed from its result alone
        self.epilogues: set[OperationIndex] = set()  # products, and what could be their epilogue
        for node in self.nodes.values():
            # TFLite's quantised operations stay apart, so that their tensors and arenas are the ones that a device has.
            if len(node.outputs) == 1 and node.outputs[0] and not node.dynamic and not node.quantized:
                self._study(node)

    def _study(self, node: Node) -> None:
        if _kind(node) is Kind.ELEMENTWISE:
            for source in self._sources(node):
                if source.index in self.fusable and source.output().shape == node.output().shape:
                    if source.index in self.epilogues and len(self.graph.uses[source.output().index]) == 1:
                        self.epilogues.add(node.index)
                    if source.index in self.rows and _kind(source) is not Kind.SOFTMAX:
                        self.rows[node.index] = self.rows[source.index]
        elif _kind(node) is Kind.PRODUCT:
            if not rounds(node):
                self.epilogues.add(node.index)
        elif rows := _rows(node):
            self.rows[node.index] = rows
        elif _kind(node) is Kind.RESHAPE:  # without a shuffle beside it, a reshape should become a view
            if not any(_kind(other) is Kind.SHUFFLE for other in (*self._sources(node), *self._users(node))):
                return
        elif _kind(node) not in (Kind.SHUFFLE, *SELECTIONS):
            return
        self.fusable.add(node.index)

    def admit(self, group: _Group, node: Node) -> bool:
        """Whether a group that holds all of the operation's users can take it too."""
        last, users, result = group.members[0], self._users(node), node.output()
        if len(group.members) >= MOST_MEMBERS or last.index not in self.fusable:
            return False
        converts = any(traits_of(member.type).quantized for member in (node, *group.members))
        if result.dtype != last.output().dtype and not converts:
            return False
        if rounds(node) and not all(traits_of(each.type).moves_data or each.type == "Clip" for each in group.members):
            return False  # a quantised tensor is stored, as on a device, and can be checked to within one step
        if any(_kind(user) in (Kind.PRODUCT, *SELECTIONS) or user in group.prologue for user in users):
            return False
        if rows := self.rows.get(node.index):
            return group.rows in (None, rows) and not (group.product or group.moves) and last.output().shape == rows[0]
        if result.size != last.output().size:
            return False  # it would be computed again for each element that it is broadcast to
        if group.rows:
            return _kind(node) is Kind.ELEMENTWISE and node.index not in self.epilogues
        if _kind(node) in SELECTIONS:
            return all(_kind(user) is Kind.ELEMENTWISE for user in users)
        return not (group.product and _kind(node) is Kind.PRODUCT)

    def reads_through(self, group: _Group, node: Node) -> bool:
        """Whether the group's product has one row, and the operation only presents its other matrix."""
        product, users = group.product, self._users(node)
        if product is None or len(group.members) >= MOST_MEMBERS or len(users) > 1 or not _only_presents(node):
            return False
        if users[0] is not product:
            return users[0] in group.prologue
        left, right = product.input(), product.input(1)
        return product.type == "MatMul" and left.shape[-2:-1] == (1,) and node.output() is right is not left

    def _sources(self, node: Node) -> list[Node]:
        return [self.nodes[self.graph.defs[index]] for index in node.operation.reads if index in self.graph.defs]

    def _users(self, node: Node) -> list[Node]:
        return [self.nodes[index] for index in self.graph.uses[node.output().index]]


def _kind(node: Node) -> Kind:
    return traits_of(node.type).kind


def _only_presents(node: Node) -> bool:
    """Whether it rearranges, repeats or scales a tensor with a bounded dimension."""
    result = node.outputs[0] if len(node.outputs) == 1 else None
    if result is None or not varying(result.shape) or node.dynamic or node.quantized:
        return False
    is_scaling = node.type in ("Mul", "Div") and any(x and x.constant and x.size == 1 for x in node.inputs)
    return is_scaling or node.type in ("Expand", "Transpose") or _kind(node) is Kind.RESHAPE


def _rows(node: Node) -> Rows | None:
    """The rows that a softmax or a reduction works along, if its result broadcasts back over them."""
    if _kind(node) not in ROWS:
        return None
    shape, result = node.input().shape, node.output().shape
    if not shape or len(result) != len(shape):
        return None
    if _kind(node) is Kind.SOFTMAX:
        return shape, (node.attributes.get("axis", -1) % len(shape),)
    return shape, tuple(axis for axis, extent in enumerate(shape) if result[axis] != extent)
