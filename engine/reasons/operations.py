"""Why each operation runs where it does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engine.backends.micro.backend import LoadedCore
from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.compiler.budgeting import too_large
from engine.errors import BudgetError, OptionError
from engine.ir import OperationIndex
from engine.reasons.permutes import PermuteReason, explain_permute
from engine.reasons.wording import NO_CHANGE_US, effect, sourced
from engine.timing import Time

# The reason why a fallback backend does not get an operation that it could run.
LEFTOVERS_ONLY = "it takes only what no chosen backend can run"
COMPILER_DECIDES = "{} gives the NPU all that it can run"
UNLESS_PINNED = COMPILER_DECIDES + ", unless the type is pinned"


@dataclass(frozen=True)
class Alternative:
    """What an operation would cost on one backend, or why that backend refuses it."""

    backend: str
    sentence: str
    chosen: bool = False
    refusal: str = ""  # if there is one, the fields below are None
    time: Time | None = None
    transfer_us: float | None = None  # the Permutes that its inputs and outputs would need there
    change_us: float | None = None  # in the whole model's latency, once `changes` are applied; None if not planned
    changes: Mapping[str, Any] | None = None  # for `Plan.replan`: they pin it there
    passed_over: bool = False  # it could run the operation, and `refusal` says why it is not offered it


@dataclass(frozen=True)
class OperationReason:
    index: OperationIndex
    label: str
    backend: str
    pinned: bool
    sentence: str
    options: tuple[Alternative, ...]  # one for each of the plan's backends


def explain(plan: Blueprint, index: int, replan: bool = True) -> OperationReason | PermuteReason:
    """`index` is that of a unit, of any operation fused or folded into one, or of a Permute.

    Each `change_us` comes from planning again with the pin, as the scheduler may then move other operations too.
    `replan=False` saves that time, and leaves them out.
    """
    if index in plan.graph.operations and index not in plan.lowered.units:
        return explain_permute(plan, OperationIndex(index))
    unit = _unit_holding(plan, index)
    options = (_option(plan, unit, name, replan) for name in plan.candidates.backends)
    return OperationReason(
        unit,
        plan.lowered.label(unit),
        plan.lowered.backends[unit].name,
        unit in plan.candidates.unit_pins,
        _sentence(plan, unit),
        tuple(options),
    )


def placement_reasons(plan: Blueprint) -> dict[OperationIndex, str]:
    """One sentence for every unit and Permute, in time that grows only with the graph's size."""
    return {
        index: _sentence(plan, index) if index in plan.lowered.units else explain_permute(plan, index).sentence
        for index in plan.graph.operations
    }


def _unit_holding(plan: Blueprint, index: int) -> OperationIndex:
    units = plan.lowered.units
    if index in units:
        return OperationIndex(index)
    for unit in units.values():
        if index in [member.index for member in unit.members] + [origin.index for origin in unit.operation.origins]:
            return unit.index
    raise OptionError(f"The plan runs no operation @{index}. It may have been folded into a constant, or never used.")


def _option(plan: Blueprint, index: OperationIndex, backend: str, replan: bool) -> Alternative:
    time = plan.candidates.times[index].get(backend)
    if time is None:
        refusal = plan.candidates.refusals(index).get(backend)
        owner = plan.lowered.backends[index]
        otherwise = UNLESS_PINNED.format(owner.compiler) if owner.places and not owner.is_cpu else LEFTOVERS_ONLY
        reason = refusal.reason if refusal else otherwise
        return Alternative(backend, f"{backend} does not run it: {reason}.", refusal=reason, passed_over=not refusal)

    task, chosen = plan.placement.tasks[index], plan.lowered.backends[index].name == backend
    transfer_us, changes = plan.placement.moves.transfer_time(task, backend), _pinned(plan, index, backend)
    sentence = f"{backend} {'takes' if chosen else 'would take'} {sourced(time)}, {_and_permutes(transfer_us)}."
    change_us = 0.0 if chosen else None
    if replan and not chosen:
        try:
            change_us = plan.replan(**changes).predicted_us - plan.predicted_us
        except BudgetError:
            reason = _lack_of_room(plan, index, backend) or "no plan with it there fits the memory budgets"
            return Alternative(backend, f"{backend} cannot take it: {reason}.", refusal=reason)
        sentence += f" Pinning it there would {effect(change_us)}."
    return Alternative(backend, sentence, chosen, "", time, transfer_us, change_us, changes)


def _lack_of_room(plan: Blueprint, index: OperationIndex, backend: str) -> str:
    nbytes, memory = too_large(plan.candidates, index, backend), plan.candidates.backends[backend].memory
    return f"its tensors need {nbytes:,} bytes, and {memory} has {plan.candidates.limit(memory):,}" if nbytes else ""


def _pinned(plan: Blueprint, index: OperationIndex, backend: str) -> dict[str, Any]:
    """Pinning the lead moves the whole unit. Members that have pins of their own are pinned too."""
    held = plan.candidates.pins.held
    members = [member.index for member in plan.lowered.units[index].members if member.index in held]
    return {"pins": {**plan.options.pins, **{int(member): backend for member in (index, *members)}}}


def _sentence(plan: Blueprint, index: OperationIndex) -> str:
    candidates, backend = plan.candidates, plan.lowered.backends[index].name
    times, task = candidates.times[index], plan.placement.tasks[index]
    verb = "Pinned to" if index in candidates.unit_pins else "On"
    parts = [f"{verb} {backend} ({sourced(times[backend])})."]
    if index in candidates.pins.declined:
        parts.append(f"It fell back, as {candidates.pins.declined[index]}.")
    else:
        parts += [f"Not on {name}: {refusal.reason}." for name, refusal in candidates.refusals(index).items()]

    too_small = {name: reason for name in times if (reason := _lack_of_room(plan, index, name))}
    parts += [f"Not on {name}: {reason}." for name, reason in too_small.items()]
    rivals = {name: plan.placement.moves.work_change(task, name) for name in times if name not in (backend, *too_small)}
    if rivals:
        rival = min(rivals, key=rivals.__getitem__)
        parts.append(_against_rival(plan, index, rival, rivals[rival]))
    elif len(parts) == 1:
        parts.append(_unrivalled(plan, index))
    return " ".join(parts)


def _unrivalled(plan: Blueprint, index: OperationIndex) -> str:
    backend = plan.lowered.backends[index]
    if isinstance(backend, LoadedCore):
        return f"Its kernel executes about {backend.instructions(plan.lowered.units[index]):,} instructions."
    if not backend.places:
        return "No other backend is in the running."
    if backend.compiler_us(plan.lowered.units[index]) == 0:
        return f"{backend.compiler} folds it away or into another layer."
    return f"{COMPILER_DECIDES.format(backend.compiler)}."


def _against_rival(plan: Blueprint, index: OperationIndex, rival: str, change_us: float) -> str:
    backend, task = plan.lowered.backends[index].name, plan.placement.tasks[index]
    times, moves = plan.candidates.times[index], plan.placement.moves
    extra_us = moves.transfer_time(task, rival) - moves.transfer_time(task, backend)
    sentence = f"On {rival} it would take {duration(times[rival].us)} ({times[rival].source})"
    if abs(extra_us) >= NO_CHANGE_US:
        sentence += f", with {duration(abs(extra_us))} {'more' if extra_us > 0 else 'less'} in Permutes"
    # This looks at the unit's neighbours only. A pin lets the scheduler move others too, which `explain` plans.
    sentence += f"; moving it alone would {effect(change_us, '' if moves.serial else 'total work')}"
    if change_us <= -NO_CHANGE_US and index not in plan.candidates.unit_pins:
        if limited := [name for name in (backend, rival) if plan.candidates.backends[name].max_partitions]:
            sentence += f", but {limited[0]} takes its partitions whole"
        elif plan.unbudgeted_us is not None:
            sentence += ", if that fitted the memory budgets"
        elif moves.serial:
            sentence += f", which the scheduler {plan.placement.schedule.scheduler!r} passed up"
        else:
            sentence += ", though maybe not of latency"
    return sentence + "."


def _and_permutes(us: float) -> str:
    return f"and {duration(us)} of Permutes" if us else "and no Permute of its own"
