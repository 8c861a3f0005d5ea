"""Backends that take only their largest partitions, as LiteRT's delegates do."""

from collections.abc import Collection, Mapping, Sequence

from engine.backends import DEFAULT, Backend, Refusal, resolve
from engine.common.quantities import counted
from engine.ir import Graph, Node, OperationIndex
from engine.partition.grouping import backend_runs
from engine.partition.units import Units, find_units


def largest_partitions(units: Units, backends: Sequence[Backend], pins: Mapping[OperationIndex, str]) -> Units:
    """The units once each such backend has refused the rest. An operation that is pinned elsewhere cuts a partition."""
    owners = dict(pins)
    refusals: dict[tuple[OperationIndex, str], Refusal] = {}
    for backend in backends:
        if limit := backend.max_partitions:
            name = backend.name
            offered = {i for i, each in units.support.items() if backend in each.able and owners.get(i, name) == name}
            partitions = _largest_first(units.source, offered, backend)
            reason = f"{name} takes at most {counted(limit, 'partition')}, and this is in a smaller one"
            owners |= {index: name for partition in partitions[:limit] for index in partition}
            refusals |= {(index, name): Refusal(reason) for partition in partitions[limit:] for index in partition}

    def veto(node: Node, backend: Backend) -> Refusal | None:
        return refusals.get((node.index, backend.name)) or units.support[node.index].refusals.get(backend.name)

    return find_units(units.source, backends, units.policy, veto, units.joins) if refusals else units


def _largest_first(graph: Graph, offered: Collection[OperationIndex], backend: Backend) -> list[list[OperationIndex]]:
    """As in LiteRT, a partition grows for as long as any offered operation is ready, and its size is their count."""
    host = resolve(DEFAULT)
    runs = backend_runs(graph, {index: backend if index in offered else host for index in graph.operations})

    def size(run: list[OperationIndex]) -> int:
        return sum(len(graph.operations[index].origins) or 1 for index in run)

    return sorted((run for run in runs if run[0] in offered), key=size, reverse=True)
