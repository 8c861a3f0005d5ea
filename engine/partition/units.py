"""A graph as units, each with the backends that can run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine.backends import Backend, Refusal
from engine.errors import OptionError
from engine.ir import Graph, Node, OperationIndex, Phase, Unit
from engine.partition.fusion import fuse
from engine.partition.grouping import backend_runs
from engine.partition.joining import fused_again, join_products
from engine.partition.partition import Partition
from engine.partition.support import Support, Veto, support
from engine.shapes.sizes import from_dynamic_shapes

POLICIES = ("fusion", "debug")


@dataclass(frozen=True, eq=False)
class Units:
    source: Graph  # the graph whose operations are the members
    graph: Graph  # it has one operation for each unit
    by_index: Mapping[OperationIndex, Unit]
    support: Mapping[OperationIndex, Support]  # of every member; a unit's members have the same able backends
    policy: str
    joins: bool = False  # whether a unit may have two products, where a backend has a kernel for both

    def parted(self, pins: Mapping[OperationIndex, str]) -> "Units":
        """Splits each unit where a member's pin differs from its lead's. Unpinned members follow the lead."""
        wishes = {
            member.index: (unit.index, pins.get(member.index, pins.get(unit.index)))
            for unit in self.by_index.values()
            for member in unit.members
        }
        if len(set(wishes.values())) == len(self.by_index):
            return self
        return _units(self.source, fused_again(self.source, wishes.__getitem__), self.support, self.policy, self.joins)

    def partitions(self, placement: Mapping[OperationIndex, Backend]) -> tuple[Partition, ...]:
        """The longest runs on one backend. A unit stands alone under the debug policy, and on the fake backend."""
        groups: list[list[OperationIndex]] = []
        for run in backend_runs(self.graph, placement):
            alone = self.policy == "debug" or placement[run[0]].runs_user_functions
            groups += [[index] for index in run] if alone else [run]
        model_outputs = self.graph.output_set

        def partition(id: int, group: list[OperationIndex]) -> Partition:
            backend, inside = placement[group[0]], set(group)
            units = tuple(self.by_index[index] for index in group)
            ports = tuple(
                operand
                for unit in units
                for operand in filter(None, unit.outputs)
                if operand.index in model_outputs or not inside.issuperset(self.graph.uses[operand.index] or [None])
            )
            return Partition(
                id, backend, units, ports, self.why_unclaimed(group[0]) if backend.runs_user_functions else ""
            )

        return tuple(partition(id, group) for id, group in enumerate(groups))

    def why_unclaimed(self, index: OperationIndex) -> str:
        refusals = "; ".join(f"{name}: {refusal.reason}" for name, refusal in self.support[index].refusals.items())
        return f"no backend runs {self.by_index[index]} ({refusals})"


def find_units(
    graph: Graph, backends: Sequence[Backend], policy: str, veto: Veto | None = None, joins: bool = True
) -> Units:
    """Operations fuse only if the very same backends can run them, so no unit is partly supported."""
    graph.require(Phase.MODEL, to="partition")
    if policy not in POLICIES:
        raise OptionError(f"There is no policy {policy!r}. Choose from {', '.join(POLICIES)}.")
    numbers = from_dynamic_shapes(graph)

    def refusal(node: Node, backend: Backend) -> Refusal | None:
        reads_shapes = not numbers.isdisjoint(node.operation.reads)
        if reads_shapes and not backend.on_host and all(x.constant or x.index in numbers for x in node.inputs if x):
            return Refusal("it computes with the shape of a dynamic tensor, which only the host needs")
        return veto(node, backend) if veto else None

    supported = {node.index: support(node, backends, refusal) for node in graph.nodes()}
    if policy == "debug" or any(backend.places for backend in backends):
        return _units(graph, list(map(Unit.single, graph.nodes())), supported, policy)

    def kind(index: OperationIndex) -> object:
        able = supported[index].able
        return index if able[0].runs_user_functions else able

    def has_kernel(unit: Unit) -> bool:
        return joins and any(unit.pattern in backend.joined_patterns for backend in supported[unit.index].able)

    return _units(graph, join_products(graph, fuse(graph, kind), kind, has_kernel), supported, policy, joins)


def _units(
    source: Graph, units: list[Unit], supported: Mapping[OperationIndex, Support], policy: str, joins: bool = False
) -> Units:
    graph = source.with_operations(unit.operation for unit in units)
    return Units(source, graph, {unit.index: unit for unit in units}, supported, policy, joins)
