"""Finds which backends can run each operation, fuses operations into units, and groups those into partitions."""

from collections.abc import Iterable

from engine.backends import DEFAULT, BackendChoice, resolve_all
from engine.ir import Graph, Phase
from engine.partition.limits import largest_partitions
from engine.partition.partition import Partition
from engine.partition.units import find_units
from engine.passes import simplify


def partitions(
    graph: Graph, backends: Iterable[BackendChoice] | None = None, policy: str = "fusion"
) -> tuple[Partition, ...]:
    """Split a graph by support alone, in a running order. `Plan.partitions` is the split that also weighs cost.

    Backends claim operations in the order given, the default one last; the fake backend takes what is left.
    Operations that are dead, or only compute constants, do not run and are in no partition.
    """
    by_priority = sorted(
        (each.for_model(graph) for each in resolve_all(backends)), key=lambda backend: backend.name == DEFAULT
    )
    graph.require(Phase.MODEL, to="partition")
    units = find_units(simplify(graph, fold_operations=False)[-1].graph, by_priority, policy)
    units = largest_partitions(units, by_priority, {})
    return units.partitions({index: units.support[index].able[0] for index in units.by_index})
