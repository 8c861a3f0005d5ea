"""What would make a plan faster. Ideas are cheap; each figure comes from really planning again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.backends import DEFAULT
from engine.backends.described import DescribedBackend
from engine.errors import BudgetError, LimitError
from engine.ir import Node, OperationIndex
from engine.progress import Progress, silent
from engine.quantities import counted, duration
from engine.runtime.plan import Plan
from engine.runtime.reasons.wording import listed

# Each idea costs a whole plan, so only the most promising of a kind are tried.
MOST_OF_A_KIND = 6
LEAST_GAIN = 0.001  # as a share of the latency


@dataclass(frozen=True)
class Advice:
    kind: str  # "support", "link", "scheduler", "executor", "pin", "backend" or "policy"
    sentence: str
    saved_us: float
    predicted_us: float  # once it is applied
    changes: Mapping[str, Any]  # `plan.replan(**changes)` applies it


class Idea(NamedTuple):
    kind: str
    condition: str
    changes: Mapping[str, Any]


def advise(plan: Plan, progress: Progress = silent) -> tuple[Advice, ...]:
    """The changes that save time, the greatest saving first. Each stands alone: savings do not add up."""
    ideas = [*_settings(plan), *_dropped_pins(plan)]
    for backend in plan.options.backends:
        if isinstance(backend, DescribedBackend):
            ideas += [*_wider_support(plan, backend), *_faster_link(plan, backend)]
    found: dict[tuple[str, float], Advice] = {}
    for done, idea in enumerate(ideas):
        progress(done / len(ideas), f"Planning again {idea.condition}")
        if advice := _try(plan, idea):
            # A bundle comes after its parts, and is dropped if one of them alone does as much.
            found.setdefault((advice.kind, round(advice.saved_us, 6)), advice)
    return tuple(sorted(found.values(), key=lambda advice: -advice.saved_us))


def _try(plan: Plan, idea: Idea) -> Advice | None:
    changes = dict(idea.changes)
    if plan.options.scheduler == "optimal":
        changes.setdefault("scheduler", "best")  # a long search for every idea would take minutes
    try:
        other = plan.replan(**changes)
    except (BudgetError, LimitError):
        return None
    saved_us = plan.predicted_us - other.predicted_us
    if saved_us <= LEAST_GAIN * plan.predicted_us:
        return None
    before, after = len(plan.partitions), len(other.partitions)
    joined = f"{counted(before, 'partition')} would become {after:,} and " if after < before else ""
    sentence = (
        f"{idea.condition[0].upper()}{idea.condition[1:]}, {joined}{duration(saved_us)} would be saved: "
        f"{duration(other.predicted_us)} instead of {duration(plan.predicted_us)}."
    )
    return Advice(idea.kind, sentence, saved_us, other.predicted_us, changes)


def _settings(plan: Plan) -> Iterator[Idea]:
    options = plan.options
    if options.scheduler != "best" and not plan.placement.schedule.optimal and not plan.candidates.pins.declined:
        yield Idea("scheduler", "with the scheduler 'best'", {"scheduler": "best"})
    if options.executor != "parallel" and len({b.resource for b in plan.candidates.backends.values()}) > 1:
        yield Idea("executor", "with the parallel executor", {"executor": "parallel"})
    if options.policy != "fusion":
        yield Idea("policy", "with operations fused", {"policy": "fusion"})
    if not any(backend.memory == DEFAULT for backend in options.backends):
        condition = f"if {DEFAULT} could take more than what is left over"
        yield Idea("backend", condition, {"backends": (plan.lowered.default, *options.backends)})


def _dropped_pins(plan: Plan) -> Iterator[Idea]:
    pins = plan.options.pins
    for key in list(pins)[-MOST_OF_A_KIND:]:
        rest = {other: backend for other, backend in pins.items() if other != key}
        name = f"@{int(key)}" if isinstance(key, int) else key
        yield Idea("pin", f"without the pin of {name} to {pins[key]}", {"pins": rest})
    if len(pins) > 1:
        yield Idea("pin", "without any pins", {"pins": {}})


def _wider_support(plan: Plan, backend: DescribedBackend) -> Iterator[Idea]:
    lacking: dict[str, list[Node]] = defaultdict(list)
    at_stake: dict[str, float] = defaultdict(float)
    for index, unit in plan.lowered.units.items():
        for member in unit.members:
            if not member.dynamic and backend.description.refusal(member):
                skill = backend.missing_for(member)
                lacking[skill].append(member)
                at_stake[skill] += _time_at_stake(plan, index, backend)
    skills = sorted(lacking, key=lambda skill: -at_stake[skill])
    # Often nothing is gained until the last gap is closed, so all of them together are tried as well.
    for bundle in [[skill] for skill in skills[:MOST_OF_A_KIND]] + [skills] * (len(skills) > 1):
        wider = backend.supporting(*(node for skill in bundle for node in lacking[skill]))
        yield Idea("support", f"if {backend.name} ran {listed(bundle)}", _swapped(plan, wider))


def _time_at_stake(plan: Plan, index: OperationIndex, backend: DescribedBackend) -> float:
    """A guess, only for choosing what to try: the unit's own time, and a trip off the chip and back."""
    moved = sum(operand.nbytes for operand in plan.graph.node(index).operands if not operand.constant)
    return plan.timeline[index].us + 2 * backend.rates.link_us + moved / backend.rates.link_gbps / 1000


def _faster_link(plan: Plan, backend: DescribedBackend) -> Iterator[Idea]:
    gbps, us = 2 * backend.rates.link_gbps, backend.rates.link_us / 2
    condition = f"if {backend.name}'s link were twice as fast ({gbps:g} GB/s, {duration(us)} to start)"
    yield Idea("link", condition, _swapped(plan, backend.replace(link_gbps=gbps, link_us=us)))


def _swapped(plan: Plan, new: DescribedBackend) -> dict[str, Any]:
    return {"backends": tuple(new if backend.name == new.name else backend for backend in plan.options.backends)}
