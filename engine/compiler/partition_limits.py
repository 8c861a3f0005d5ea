"""Backends that take only their largest partitions, and each of those whole, as LiteRT's delegates do."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from engine.backends import DEFAULT, Backend, Refusal, resolve
from engine.common.quantities import counted
from engine.compiler.options import Options
from engine.compiler.pins import resolve_pins
from engine.ir import Graph, Node, OperationIndex
from engine.partition.grouping import backend_runs
from engine.partition.units import Units, find_units

if TYPE_CHECKING:
    from engine.compiler.candidates import Candidates


def within_partition_limits(model: Graph, units: Units, options: Options) -> Units:
    """The units once each such backend has refused the rest. An operation that is pinned elsewhere cuts a partition."""
    limited = [backend for backend in options.backends if backend.max_partitions]
    if not limited:
        return units
    owners = dict(resolve_pins(model, units, options).held)
    refusals: dict[tuple[OperationIndex, str], Refusal] = {}
    for backend in limited:
        name, limit = backend.name, backend.max_partitions or 0
        offered = {i for i, each in units.support.items() if backend in each.able and owners.get(i, name) == name}
        partitions = _largest_first(units.source, offered, backend)
        reason = f"{name} takes at most {counted(limit, 'partition')}, and this is in a smaller one"
        owners |= {index: name for partition in partitions[:limit] for index in partition}
        refusals |= {(index, name): Refusal(reason) for partition in partitions[limit:] for index in partition}

    def veto(node: Node, backend: Backend) -> Refusal | None:
        return refusals.get((node.index, backend.name)) or units.support[node.index].refusals.get(backend.name)

    return find_units(units.source, options.backends, options.policy, veto) if refusals else units


def whole_partitions(candidates: "Candidates") -> dict[OperationIndex, str]:
    """The units in those partitions, each with its backend."""
    claims: dict[OperationIndex, str] = {}
    for backend in candidates.options.backends:
        for index, times in candidates.times.items() if backend.max_partitions else ():
            if backend.name in times and candidates.unit_pins.get(index, backend.name) == backend.name:
                claims.setdefault(index, backend.name)
    return claims


def _largest_first(graph: Graph, offered: Collection[OperationIndex], backend: Backend) -> list[list[OperationIndex]]:
    """As in LiteRT, a partition grows for as long as any offered operation is ready, and its size is their count."""
    host = resolve(DEFAULT)
    runs = backend_runs(graph, {index: backend if index in offered else host for index in graph.operations})

    def size(run: list[OperationIndex]) -> int:
        return sum(len(graph.operations[index].origins) or 1 for index in run)

    return sorted((run for run in runs if run[0] in offered), key=size, reverse=True)
