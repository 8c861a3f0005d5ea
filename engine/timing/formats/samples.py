"""Profiles that name a model's operations but give no sizes: the model supplies those."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from engine.errors import FileFormatError
from engine.ir import Graph, Node, Unit
from engine.timing.keys import timing_key
from engine.timing.record import MAX_US, Record
from engine.timing.table import ExecTime
from engine.timing.time import Source


@dataclass(frozen=True)
class Sample:
    backend: str
    index: int  # of the operation, in the model's file
    type: str  # as the profile spells it
    us: float


def require_model(graph: Graph | None, kind: str) -> Graph:
    if graph is None:
        raise FileFormatError(f"{kind} holds no sizes. Import it together with the model that it was taken from.")
    return graph


def checked_us(value: object, place: str) -> float:
    """JSON traces write numbers as numbers or as strings."""
    try:
        us = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        us = math.nan
    if not 0 <= us <= MAX_US / 1000:
        raise FileFormatError(f"{place} must be a time of zero or more, not {value!r:.60}.")
    return us


def matched_table(graph: Graph, samples: Sequence[Sample], type_of: Callable[[Node], str]) -> ExecTime:
    """`type_of` spells an operation's type as the profile does, which shows whether it is of this model."""
    types = {int(node.index): _plain(type_of(node)) for node in graph.nodes()}
    strays = [sample for sample in samples if types.get(sample.index) != _plain(sample.type)]
    if 2 * len(strays) > len(samples):
        raise FileFormatError(
            f"It is not a profile of {graph.name}, which has no {strays[0].type} at @{strays[0].index}. "
            "Open the model that it was taken from."
        )
    skipped = set(strays)
    times = table_of(graph, [sample for sample in samples if sample not in skipped])
    if strays:
        names = list(dict.fromkeys(f"@{sample.index} {sample.type}" for sample in strays))
        times.notes = (f"{len(names)} profiled operations are not in the model and were left out: {names[0]} is one.",)
    return times


def table_of(graph: Graph, samples: Sequence[Sample]) -> ExecTime:
    """An exact record for each operation as plans have it. One that absorbed others costs what they took together."""
    from engine.passes import simplify

    by_operation: dict[tuple[str, int], list[float]] = defaultdict(list)
    for sample in samples:
        by_operation[sample.backend, sample.index].append(sample.us)
    backends = dict.fromkeys(sample.backend for sample in samples)
    times = ExecTime()
    for node in simplify(graph)[-1].graph.nodes():
        indices = dict.fromkeys(origin.index for origin in node.operation.origins) or [node.index]
        for backend in backends:
            if parts := [found for index in indices if (found := by_operation.get((backend, index)))]:
                times.add(_record(backend, node, parts))
    return times


def _record(backend: str, node: Node, parts: list[list[float]]) -> Record:
    absorbed_us = sum(map(median, parts[1:]))
    return timing_key(Unit.single(node)).record(backend, [us + absorbed_us for us in parts[0]], Source.IMPORTED)


def _plain(type: str) -> str:
    return type.replace("_", "").lower()
