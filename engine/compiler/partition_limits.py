"""Placement for a backend with `max_partitions`: it gets its largest partitions whole, or nothing."""

from typing import TYPE_CHECKING

from engine.compiler.options import Options
from engine.compiler.pins import resolve_pins
from engine.ir import Graph, OperationIndex
from engine.partition.limits import largest_partitions
from engine.partition.units import Units

if TYPE_CHECKING:
    from engine.compiler.candidates import Candidates


def has_partition_limits(options: Options) -> bool:
    return any(backend.max_partitions for backend in options.backends)


def within_partition_limits(model: Graph, units: Units, options: Options) -> Units:
    if not has_partition_limits(options):
        return units
    return largest_partitions(units, options.backends, resolve_pins(model, units, options).held)


def whole_partitions(candidates: "Candidates") -> dict[OperationIndex, str]:
    """The units in those partitions, each with its backend."""
    claims: dict[OperationIndex, str] = {}
    for backend in candidates.options.backends:
        if not backend.max_partitions:
            continue
        for index, times in candidates.times.items():
            if backend.name in times and candidates.unit_pins.get(index, backend.name) == backend.name:
                claims.setdefault(index, backend.name)
    return claims
