"""Summarises a plan: where its time goes, and how it compares with a baseline and a lower bound."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from engine.common.own import name_of
from engine.common.quantities import counted, duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.compiler.candidates import find_candidates
from engine.compiler.partition_limits import has_partition_limits
from engine.compiler.placement import place
from engine.errors import BudgetError
from engine.ir import OperationIndex
from engine.reasons.board import on_board
from engine.reasons.caveats import assumptions
from engine.reasons.wording import NO_CHANGE_US, listed, sources_of
from engine.schedule import SCHEDULERS, Schedule, schedule
from engine.timing import Source

# `manual` repeats the default backend's plan, `onert-profiling` is not meant to be run, and `optimal` is slow.
NOT_COMPARED = ("manual", "onert-profiling", "optimal")


@dataclass(frozen=True)
class Fallback:
    """Units that a backend refuses for one reason."""

    backend: str
    reason: str
    units: tuple[OperationIndex, ...]
    us: float  # what they take where they run instead


@dataclass(frozen=True)
class Summary:
    predicted_us: float
    sources: tuple[Source, ...]  # of all the times in it, the surest first
    compute_us: Mapping[str, float]  # by backend
    transfer_us: float
    transfer_bytes: int
    baseline: str  # the CPU backend
    baseline_us: float  # with everything on it
    lower_bound_us: float
    optimal: bool
    critical_path: tuple[OperationIndex, ...]
    critical_us: float
    fallbacks: tuple[Fallback, ...]  # the costliest first
    sentences: tuple[str, ...]
    standing: tuple[str, ...] = ()  # those of the sentences that compare it with other plans and with its bounds


@dataclass(frozen=True)
class Contender:
    """A scheduler's result for a plan's units, times, pins and executor."""

    scheduler: str
    predicted_us: float
    lower_bound_us: float  # the tightest that any of those compared has proven
    optimal: bool
    permutes: int
    chosen: bool  # it is the plan's own


def summarize(plan: Blueprint) -> Summary:
    lowered, result = plan.lowered, plan.placement.schedule
    compute_us: dict[str, float] = defaultdict(float)
    for index in lowered.units:
        compute_us[lowered.backends[index].name] += plan.timeline[index].us
    transfer_us = sum(plan.timeline[index].us for index in lowered.permutes)
    transfer_bytes = sum(lowered.ends(index)[0].nbytes for index in lowered.permutes)
    sources = sources_of(plan)
    baseline, baseline_us = _baseline(plan)
    path = critical_path(plan)
    critical_us = sum(plan.timeline[index].us for index in path)
    refused = fallbacks(plan)

    standing: tuple[str, ...] = (
        _budget_cost(plan),
        _against_baseline(plan, baseline, baseline_us),
        _against_bound(plan),
        f"The longest chain of dependencies has {counted(len(path), 'operation')} and takes {duration(critical_us)}.",
    )
    if on_board(plan):  # no placement was chosen, and this computer is no baseline for a board
        standing = ()
    at_least = "at least " if any(time.source is Source.FLOOR for time in plan.times.values()) else ""
    times = [
        f"The model should take {at_least}{duration(plan.predicted_us)}, going by {listed(sources) or 'no'} times.",
        _division(plan, compute_us, transfer_us, transfer_bytes),
    ]
    if not plan.is_timed:
        times, standing = ["How long the model takes is unknown."], ()
    sentences = [
        *times,
        *standing,
        *(
            f"{counted(sum(len(plan.lowered.units[i].members) for i in fallback.units), 'operation')}, "
            f"{duration(fallback.us)} in all, "
            f"cannot be on {fallback.backend}: {fallback.reason}."
            for fallback in refused[:3]
        ),
        *assumptions(plan),
    ]
    return Summary(
        plan.predicted_us,
        sources,
        dict(compute_us),
        transfer_us,
        transfer_bytes,
        baseline,
        baseline_us,
        result.lower_bound,
        plan.optimal,
        path,
        critical_us,
        refused,
        tuple(filter(None, sentences)),
        tuple(filter(None, standing)),
    )


def critical_path(plan: Blueprint) -> tuple[OperationIndex, ...]:
    """The longest chain of units and Permutes that each need the one before. No executor can overlap any of it."""
    length: dict[OperationIndex, float] = {}
    before: dict[OperationIndex, OperationIndex | None] = {}
    for index, span in plan.timeline.items():
        earlier = before[index] = max(plan.graph.predecessors[index], key=length.__getitem__, default=None)
        length[index] = span.us + (0.0 if earlier is None else length[earlier])
    path = []
    last = max(reversed(length), key=length.__getitem__, default=None)
    while last is not None:
        path.append(last)
        last = before[last]
    return tuple(reversed(path))


def fallbacks(plan: Blueprint) -> tuple[Fallback, ...]:
    groups = defaultdict(list)
    for index in plan.lowered.units:
        for backend, refusal in plan.candidates.refusals(index).items():
            groups[backend, refusal.reason].append(index)
    refused = (
        Fallback(backend, reason, tuple(units), sum(plan.timeline[index].us for index in units))
        for (backend, reason), units in groups.items()
    )
    return tuple(sorted(refused, key=lambda fallback: -fallback.us))


def compare_schedulers(
    plan: Blueprint, schedulers: Iterable[str] | None = None, *, with_optimal: bool = False
) -> tuple[Contender, ...]:
    """The fastest first. By default the plan's own, the quick ones, and each chosen backend alone.

    There are none where a backend's own compiler places the operations, whatever the scheduler, or has done so.
    """
    if on_board(plan) or not plan.is_timed:
        return ()
    own = plan.placement.schedule
    if schedulers is None:
        quick = [name for name in SCHEDULERS if name not in NOT_COMPARED]
        schedulers = [own.scheduler, *quick, *(backend.name for backend in plan.options.backends)]
        if plan.options.own_scheduler:
            schedulers.append(name_of(plan.options.own_scheduler))
    if with_optimal:
        schedulers = [*schedulers, "optimal"]
    results = [own if name == own.scheduler else _schedule(plan, name) for name in dict.fromkeys(schedulers)]
    bound = max(result.lower_bound for result in (own, *results) if result)

    def contender(result: Schedule) -> Contender:
        optimal = result.makespan <= bound * (1 + 1e-9)
        return Contender(result.scheduler, result.makespan, bound, optimal, len(result.transfers), result is own)

    return tuple(sorted(map(contender, filter(None, results)), key=lambda entry: round(entry.predicted_us, 6)))


def _schedule(plan: Blueprint, scheduler: str) -> Schedule | None:
    """None if the scheduler finds nothing that fits."""
    if not plan.options.budgets and plan.unbudgeted_us is None and not has_partition_limits(plan.options):
        return schedule(plan.placement.problem, plan.options.scheduler_named(scheduler), plan.options.time_limit)
    try:
        other = plan.replan(scheduler=scheduler)
    except BudgetError:
        return None
    # A scheduler whose first choice fits has proven only the bound of the problem without budgets. That still holds.
    return other.placement.schedule


def _budget_cost(plan: Blueprint) -> str:
    if plan.unbudgeted_us is None:
        return ""
    cost_us = plan.predicted_us - plan.unbudgeted_us
    limits = {name: plan.candidates.limit(name) for name in plan.candidates.memories}
    named = [f"{nbytes:,} bytes for {name}" for name, nbytes in limits.items() if nbytes is not None]
    cost = f"costs {duration(cost_us)}" if cost_us >= NO_CHANGE_US else "costs no time"
    return (
        f"The scheduler's first choice, at {duration(plan.unbudgeted_us)}, did not fit in memory. "
        f"Keeping to the budget ({listed(named)}) {cost}."
    )


def _baseline(plan: Blueprint) -> tuple[str, float]:
    """With an imported table the CPU is the device's own, not this machine's."""
    on_host = [backend for backend in plan.options.backends if backend.is_cpu and backend.emulated]
    cpu = on_host[0] if on_host else plan.lowered.default
    if plan.options.backends == (cpu,):
        return cpu.name, plan.predicted_us
    # Only the placement is computed, because the baseline need not fit any memory budget.
    options = replace(plan.options, backends=(cpu,), scheduler=cpu.name, pins={})
    return cpu.name, place(find_candidates(plan.model, options)).schedule.makespan


def _division(plan: Blueprint, compute_us: Mapping[str, float], transfer_us: float, transfer_bytes: int) -> str:
    computing = listed([f"{duration(us)} on {name}" for name, us in compute_us.items()]) or "nothing"
    if not plan.lowered.permutes:
        return f"It computes for {computing}, and needs no Permute."
    share = percent(transfer_us, transfer_us + sum(compute_us.values()))
    return (
        f"It computes for {computing}, in {counted(len(plan.partitions), 'partition')}. "
        f"Moving {size(transfer_bytes)} in {counted(len(plan.lowered.permutes), 'Permute')} "
        f"takes {duration(transfer_us)}, {share} of all the work."
    )


def _against_baseline(plan: Blueprint, baseline: str, baseline_us: float) -> str:
    if abs(baseline_us - plan.predicted_us) < NO_CHANGE_US or not min(baseline_us, plan.predicted_us):
        return ""
    ratio = max(baseline_us, plan.predicted_us) / min(baseline_us, plan.predicted_us)
    verdict = "as fast" if plan.predicted_us < baseline_us else "as slow"
    return f"On {baseline} alone it would take {duration(baseline_us)}, so this plan is {ratio:,.2f} times {verdict}."


def _against_bound(plan: Blueprint) -> str:
    result = plan.placement.schedule
    given = ["times"]
    if plan.candidates.unit_pins:
        given.append("pins")
    if plan.unbudgeted_us is not None:
        given.append("budgets")
    terms = f"with these {listed(given)}"
    if plan.optimal:
        return f"No placement of these units is faster {terms}: it is proven optimal."
    gap = percent(plan.predicted_us - result.lower_bound, plan.predicted_us)
    return f"No placement of these units can beat {duration(result.lower_bound)} {terms}, {gap} less than this one."
