"""Profiles that name a model's operations but give no sizes: the model supplies those."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated

from msgspec import Meta

from engine.common.schema import validate
from engine.errors import FileFormatError
from engine.ir import Graph, Node, Unit
from engine.timing.doubts import Doubt, counterpart
from engine.timing.keys import layer_signature, timing_key
from engine.timing.record import MAX_US, Record
from engine.timing.table import ExecTime
from engine.timing.time import Source

Duration = Annotated[float, Meta(ge=0, le=MAX_US / 1000), "a time of zero or more"]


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


def another_model(graph: Graph, evidence: str) -> FileFormatError:
    return FileFormatError(
        f"It is not a profile of {graph.name}: {evidence}. "
        "If it is another model's, open that model. If it was cut off, capture a whole run."
    )


def checked_us(value: object, place: str) -> float:
    """JSON traces write numbers as numbers or as strings."""
    return validate(value, Duration, place, strict=False)


def matched_table(graph: Graph, samples: Sequence[Sample], type_of: Callable[[Node], str]) -> ExecTime:
    """`type_of` spells an operation's type as the profile does, to check that the profile is of this model."""
    types = {int(node.index): _plain(type_of(node)) for node in graph.nodes()}
    strays = [sample for sample in samples if types.get(sample.index) != _plain(sample.type)]
    if 2 * len(strays) > len(samples):
        raise another_model(graph, f"the model has no {strays[0].type} at @{strays[0].index}")
    skipped = set(strays)
    times = table_of(graph, [sample for sample in samples if sample not in skipped])
    if strays:
        names = list(dict.fromkeys(f"@{sample.index} {sample.type}" for sample in strays))
        left_out = f"{len(names)} profiled operations are not in the model and were left out: {names[0]} is one."
        times.notes = (Doubt(f"{left_out} Check that the profile is of this model.").about(times),)
    return times


def table_of(graph: Graph, samples: Sequence[Sample]) -> ExecTime:
    """An exact record for each operation of the simplified graph. One that absorbed others gets their times too."""
    from engine.passes import simplify

    by_operation: dict[tuple[str, int], list[float]] = defaultdict(list)
    for sample in samples:
        by_operation[sample.backend, sample.index].append(sample.us)
    backends = dict.fromkeys(sample.backend for sample in samples)
    times, spent = ExecTime(), set[int]()
    for node in simplify(graph)[-1].graph.nodes():
        indices = file_indices(node)
        for backend in backends:
            parts = [taken for index in indices if (taken := by_operation.get((backend, index)))]
            if parts:
                # Where one operation of the file became several, the first has its whole time.
                record = _record(backend, node, [[0.0]] if spent.issuperset(indices) else parts)
                is_repeat = counterpart(times, record) is not None
                times.add(replace(record, signature=layer_signature(Unit.single(node))) if is_repeat else record)
        spent.update(indices)
    return times


def file_indices(node: Node) -> list[int]:
    """The operations of the file that a node stands for."""
    return list(dict.fromkeys(origin.index for origin in node.operation.origins)) or [node.index]


def _record(backend: str, node: Node, parts: list[list[float]]) -> Record:
    absorbed_us = sum(map(median, parts[1:]))
    return timing_key(Unit.single(node)).record(backend, [us + absorbed_us for us in parts[0]], Source.IMPORTED)


def _plain(type: str) -> str:
    return type.replace("_", "").lower()
