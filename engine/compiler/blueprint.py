"""A Blueprint: every decision about how a model runs, as an immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

from engine.backends.compilation import Compilation
from engine.common.collector import collector_paused
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.budgets import check_budgets, refusal
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.budgeting import BudgetSearch
from engine.compiler.candidates import Candidates, find_candidates
from engine.compiler.lowering import Lowered, lower
from engine.compiler.options import Options
from engine.compiler.ordering import execution_order
from engine.compiler.placement import Placement, place, placed_as
from engine.compiler.simulation import Span, operation_times, simulate, times_at
from engine.compiler.streaming import streamed_shares, with_streaming
from engine.compiler.totals import PlanTotals
from engine.ir import Graph, OperationIndex, Sizes
from engine.modules import Tree, module_tree
from engine.partition import Partition
from engine.schedule.instance import is_less
from engine.shapes.bounds import checked_sizes
from engine.timing import Source, Time

STREAMING_ROUNDS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Blueprint:
    """Making one needs no weights, allocates no arena and launches no kernel."""

    model: Graph  # as it was loaded
    candidates: Candidates
    placement: Placement
    lowered: Lowered
    times: Mapping[OperationIndex, Time]  # of each unit and Permute
    memory: MemoryPlan  # as the device has it, even if this computer only emulates that device
    unbudgeted_us: float | None = None  # set if the scheduler's first choice did not fit: that plan's latency
    streamed: Mapping[str, float] = field(default_factory=dict)  # the fraction of weights that a memory cannot hold

    @property
    def options(self) -> Options:
        return self.candidates.options

    @property
    def graph(self) -> Graph:
        """Units and Permutes, in execution order."""
        return self.lowered.graph

    @cached_property
    def timeline(self) -> Mapping[OperationIndex, Span]:
        """The predicted start and end of each operation, in execution order."""
        return simulate(self.lowered, self.times, self.options.executor)

    @cached_property
    def predicted_us(self) -> float:
        return max((span.end_us for span in self.timeline.values()), default=0.0)

    @property
    def optimal(self) -> bool:
        """Whether it meets the schedule's lower bound. Reordering can make it slower than its schedule."""
        schedule = self.placement.schedule
        return self.is_timed and schedule.optimal and not is_less(schedule.makespan, self.predicted_us)

    @cached_property
    def is_timed(self) -> bool:
        """Whether every step has a time. If not, `predicted_us` is that of the others, and says nothing."""
        return all(time.source is not Source.UNKNOWN for time in self.times.values())

    @cached_property
    def compilation(self) -> Compilation | None:
        """The answer of a backend's own compiler, if one placed the operations."""
        return next((each.compilation for each in self.candidates.backends.values() if each.compilation), None)

    @property
    def arena_bytes(self) -> int:
        return self.memory.nbytes

    @property
    def arena_sizes(self) -> dict[str, int]:
        """The bytes of each arena, by its memory's name."""
        return {arena.memory.name: arena.nbytes for arena in self.memory.arenas}

    @cached_property
    def partitions(self) -> tuple[Partition, ...]:
        return self.candidates.units.partitions(self.placement.backends)

    @cached_property
    def partition_of(self) -> Mapping[OperationIndex, Partition]:
        return {unit.index: partition for partition in self.partitions for unit in partition.units}

    @cached_property
    def tree(self) -> Tree:
        """The units and Permutes by module."""
        return module_tree(self.graph, self.model, self.candidates.units.source)

    @cached_property
    def totals(self) -> PlanTotals:
        return PlanTotals(self.candidates, self.lowered, self.timeline)

    def at(self, sizes: Sizes) -> "Blueprint":
        """The same decisions, with the times that they have at these sizes of the bounded dimensions."""
        chosen = checked_sizes(self.model, sizes)
        same = Blueprint(*(getattr(self, each.name) for each in fields(Blueprint)))  # `self` may be a Plan
        return replace(same, times=times_at(self.lowered, self.times, self.options.times, chosen))

    def replan(self, **changes: Any) -> "Blueprint":
        """The decisions with some arguments of `compile` changed. Only what follows from them is computed again."""
        model = changes.pop("model", self.model)
        return make_blueprint(model, self.options.changed(changes), self.candidates if model is self.model else None)


@collector_paused()
def make_blueprint(model: Graph, options: Options, earlier: Candidates | None = None) -> Blueprint:
    check_budgets(options)
    blueprint = _within_budgets(model, find_candidates(model, options, earlier))
    if blueprint.candidates.device_memory and options.budgets:  # no other placement would change it
        blueprint.candidates.device_memory.check_budget(min(options.budgets.values()))
    if not blueprint.memory.overflow:
        return _with_weights(blueprint)

    def fits(changes: dict[str, Any]) -> bool:
        candidates = find_candidates(model, options.changed(changes), blueprint.candidates)
        if candidates.options.planner == "optimal":  # it searches for seconds, so it gets one placement only
            return not _complete(model, candidates, place(candidates)).memory.overflow
        return not _within_budgets(model, candidates, thorough=False).memory.overflow

    raise refusal(blueprint.lowered, blueprint.memory, options, fits)


def _within_budgets(model: Graph, candidates: Candidates, thorough: bool = True) -> Blueprint:
    first = _complete(model, candidates, place(candidates))
    if not first.memory.overflow:
        return first
    closest = BudgetSearch(first, partial(_complete, model, quickly=True)).run(thorough)
    if candidates.options.planner == "optimal":
        closest = _complete(model, closest.candidates, closest.placement)
    return replace(closest, unbudgeted_us=first.predicted_us)


def _with_weights(first: Blueprint) -> Blueprint:
    """If weights must cross a link, their cost depends on the placement. So it places again at the last one's cost."""
    shares = streamed_shares(first.lowered, first.memory)
    if not shares:
        return first
    plans = [with_own_streaming(first, first)]
    for _ in range(STREAMING_ROUNDS):
        trial = _within_budgets(first.model, with_streaming(first.candidates, shares))
        plans.append(with_own_streaming(trial, first))
        if plans[-1].streamed in (shares, {}):
            break
        shares = dict(plans[-1].streamed)
    return min(reversed(plans), key=lambda plan: (plan.memory.overflow, plan.predicted_us))


def with_own_streaming(plan: Blueprint, unstreamed: Blueprint) -> Blueprint:
    """The same decisions, timed with the weights that this very plan has no room for.

    `unstreamed` was planned as if all weights fitted. Its lower bound still holds, since streaming only adds time.
    """
    shares = streamed_shares(plan.lowered, plan.memory)
    if not shares and plan is unstreamed:
        return plan
    candidates = unstreamed.candidates if plan.unbudgeted_us is None else unstreamed.candidates.with_default()
    candidates, placement = with_streaming(candidates, shares), plan.placement
    if candidates.times != plan.candidates.times:
        placement = placed_as(candidates, {index: backend.name for index, backend in placement.backends.items()})
    plan = replace(plan, candidates=candidates, times=operation_times(plan.lowered, candidates), streamed=shares)
    bound = unstreamed.placement.schedule.lower_bound
    schedule = replace(placement.schedule, lower_bound=bound, optimal=not is_less(bound, plan.predicted_us))
    return replace(plan, placement=replace(placement, schedule=schedule))


def _complete(model: Graph, candidates: Candidates, placement: Placement, quickly: bool = False) -> Blueprint:
    """All the stages after placement."""
    options = candidates.options.without_search() if quickly else candidates.options
    lowered = lower(candidates.units, placement.backends, candidates.memories, model)
    times = operation_times(lowered, candidates)
    lowered = lowered.linearized(execution_order(lowered, candidates.units.graph, placement, times, options))
    return Blueprint(
        model, candidates, placement, lowered, times, plan_memory(lowered, options, candidates.device_memory)
    )
