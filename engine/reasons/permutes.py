"""Why each Permute is there."""

from dataclasses import dataclass

from engine.common.quantities import size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperandIndex, OperationIndex
from engine.reasons.wording import listed, sourced
from engine.timing import Time


@dataclass(frozen=True)
class PermuteReason:
    index: OperationIndex
    operand: OperandIndex  # the one that it reads
    nbytes: int
    time: Time
    kind: str  # "copy", or the two layouts
    source: str
    destination: str
    producer: OperationIndex | None  # None for a model input
    users: tuple[OperationIndex, ...]  # they all share this one copy
    is_output: bool
    sentence: str


def explain_permute(plan: Blueprint, index: OperationIndex) -> PermuteReason:
    graph, span = plan.graph, plan.timeline[index]
    operand, source, destination = plan.lowered.ends(index)
    (copy,) = graph.operations[index].writes
    producer, users = graph.defs.get(operand.index), tuple(sorted(graph.uses[copy]))
    is_output = copy in graph.outputs
    time, kind = Time(span.us, span.source), graph.operations[index].attributes["kind"]

    origin = "It is a model input" if producer is None else f"{_named(plan, producer)} makes it on {source.name}"
    needs = []
    if users:
        readers = listed([_named(plan, user) for user in users])
        needs.append(f"{readers} reads it" if len(users) == 1 else f"{readers} read it")
    if is_output:
        needs.append("the model's outputs are handed over")
    verb = "Copies" if kind == "copy" else f"Re-lays {kind}"
    makers = () if producer is None else (producer,)
    sentence = (
        f"{verb} {operand.index} ({size(operand.nbytes)}) "
        f"from {source.name} to {destination.name} in {sourced(time)}. "
        f"{origin}, but {' and '.join(needs)} on {destination.name}."
        f"{_forced(plan, users, source.name) or _forced(plan, makers, destination.name)}"
    )
    return PermuteReason(
        index,
        operand.index,
        operand.nbytes,
        time,
        kind,
        source.name,
        destination.name,
        producer,
        users,
        is_output,
        sentence,
    )


def _named(plan: Blueprint, index: OperationIndex) -> str:
    return f"{index} {plan.lowered.label(index)}"


def _forced(plan: Blueprint, units: tuple[OperationIndex, ...], other_end: str) -> str:
    """Names the first of these units that could not be placed at the Permute's other end, and says why."""
    for index in units:
        if refusal := plan.candidates.refusals(index).get(other_end):
            return f" {index} cannot be on {other_end}: {refusal.reason}."
        if index in plan.candidates.unit_pins:
            return f" {index} is pinned."
    return ""
