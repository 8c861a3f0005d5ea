"""Searches for the quickest placement whose arenas fit their budgets.

Schedulers know nothing of bytes, so the search narrows the backends that each unit may use, and schedules again:

1. A unit cannot use a memory that is too small for its own tensors. This is often enough, and gives a lower bound.
2. To get some plan that fits, it evicts the units that run while an arena is too full, and tries each backend alone.
3. To get a quicker one, it branches and bounds: one of the units around the arena's peak has to move.
4. If there are few placements, it tries them all, the quickest first.

Every trial is judged by its real arenas.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count, pairwise, product
from math import prod
from typing import TYPE_CHECKING

from engine.backends import Backend
from engine.compiler.candidates import Candidates
from engine.compiler.partition_limits import whole_partitions
from engine.compiler.placement import Placement, placement_of, scheduling_problem
from engine.ir import OperationIndex, Role, Unit
from engine.memory import Arena, live_bytes
from engine.ops import traits_of
from engine.schedule import schedule
from engine.schedule.instance import Instance, is_less
from engine.schedule.simulate import simulate, with_transfers

if TYPE_CHECKING:
    from engine.compiler.blueprint import Blueprint

Allowed = Mapping[OperationIndex, tuple[str, ...]]  # the backends that each unit may use
Complete = Callable[[Candidates, Placement], "Blueprint"]

SEARCHING = ("best", "optimal")  # the other schedulers follow a rule, which is kept if it can be made to fit
MOST_PLACEMENTS = 8192  # all are tried if there are no more than this
MOST_EVICTION_ROUNDS = 24
IMPROVING_WORK = 6_000  # how many units are planned, in all trials together, to improve on a plan that fits


class BudgetSearch:
    def __init__(self, first: "Blueprint", complete: Complete) -> None:
        """`first` is the plan that did not fit, and `complete` lowers and allocates a placement."""
        self._candidates = candidates = first.candidates.with_default()
        self._problem, self._complete = scheduling_problem(candidates), complete
        self._searching = first.options.scheduler in SEARCHING
        self._trials = IMPROVING_WORK // max(len(candidates.times), 1)
        self._best = first
        whole = {index: first.placement.backends[index].name for index in whole_partitions(candidates)}
        pins = {**whole, **candidates.unit_pins}
        usable = {index: (pins[index],) if index in pins else tuple(times) for index, times in candidates.times.items()}
        roomy = {i: tuple(name for name in names if not too_large(candidates, i, name)) for i, names in usable.items()}
        self._hopeless = not all(roomy.values())
        self._possible = {index: roomy[index] or names for index, names in usable.items()}

    def run(self, thorough: bool = True) -> "Blueprint":
        """The quickest plan found that fits, or else the one that is closest to fitting."""
        start = self._try(self._possible)
        bound = start.placement.schedule.lower_bound
        if start.memory.overflow and not self._hopeless:
            self._evict(start)
        if self._unfinished(bound):
            for backend in self._candidates.backends:
                self._try({i: (backend,) if backend in names else names for i, names in self._possible.items()})
        if thorough and start.memory.overflow and not self._hopeless and self._unfinished(bound):
            self._branch(start)
        few = prod(map(len, self._possible.values())) <= MOST_PLACEMENTS
        if thorough and few and not self._hopeless and self._unfinished(bound) and self._try_all():
            bound = self._best.predicted_us
        result = self._best.placement.schedule
        result = replace(result, scheduler=self._candidates.options.scheduler, lower_bound=bound)
        result = replace(result, optimal=not is_less(bound, self._best.predicted_us))
        return replace(self._best, placement=replace(self._best.placement, schedule=result))

    def _unfinished(self, bound: float) -> bool:
        return bool(self._best.memory.overflow) or (self._searching and is_less(bound, self._best.predicted_us))

    def _try(self, allowed: Allowed) -> "Blueprint":
        tasks = tuple(
            replace(task, costs={name: task.costs[name] for name in names})
            for task, names in zip(self._problem.tasks, allowed.values(), strict=True)
        )
        options = self._candidates.options
        scheduler = "best" if self._searching else options.scheduler_named(options.scheduler)
        result = schedule(replace(self._problem, tasks=tasks), scheduler)
        trial = self._complete(self._candidates, placement_of(self._candidates, self._problem, result))
        self._best = min(self._best, trial, key=lambda plan: (plan.memory.overflow, plan.predicted_us))
        return trial

    def _evict(self, plan: "Blueprint") -> None:
        allowed, backends = dict(self._possible), self._candidates.backends
        for _ in range(MOST_EVICTION_ROUNDS):
            before = dict(allowed)
            for arena in (arena for arena in plan.memory.arenas if arena.overflow):
                for units in _suspects(plan, arena):
                    others = {i: tuple(n for n in allowed[i] if backends[n].memory != arena.memory.name) for i in units}
                    if movable := {index: names for index, names in others.items() if names}:
                        allowed.update(movable)
                        break
            if allowed == before:
                break
            plan = self._try(allowed)

    def _branch(self, start: "Blueprint") -> None:
        """Best first. In a node's k-th child, its first k suspects stay where they are, and the next one moves."""
        frontier, numbers, trials = [(start.predicted_us, 0, self._possible, start)], count(1), self._trials
        while frontier and trials > 0:
            us, _, allowed, plan = heappop(frontier)
            if not self._best.memory.overflow and not is_less(us, self._best.predicted_us):
                return
            arena = next(arena for arena in plan.memory.arenas if arena.overflow)
            for index in sorted(set().union(*_suspects(plan, arena, peak_only=True))):
                here = plan.lowered.backends[index].name
                if others := tuple(name for name in allowed[index] if name != here):
                    moved = {**allowed, index: others}
                    child = self._try(moved)
                    trials -= 1
                    if child.memory.overflow:
                        heappush(frontier, (child.predicted_us, next(numbers), moved, child))
                allowed = {**allowed, index: (here,)}

    def _try_all(self) -> bool:
        """Returns whether it has shown that no quicker placement fits."""
        instance, trials = Instance(self._problem), self._trials

        def work(names: tuple[str, ...]) -> float:
            assignment = list(map(instance.names.index, names))
            timing = simulate(instance, assignment, with_transfers(instance, assignment, instance.tasks))
            return sum(end - start for start, end in timing.spans)

        for us, names in sorted((work(names), names) for names in product(*self._possible.values())):
            if not self._best.memory.overflow:
                if not is_less(us / len(instance.resources), self._best.predicted_us):
                    break
                trials -= 1
                if trials < 0 and not instance.serial:
                    break
            self._try({index: (name,) for index, name in zip(self._possible, names, strict=True)})
        return instance.serial


def too_large(candidates: Candidates, index: OperationIndex, name: str) -> int:
    """The least bytes that a unit needs in the backend's arena, if that is over its limit. Otherwise 0."""
    backend = candidates.backends[name]
    limit = candidates.limit(backend.memory)
    nbytes = 0 if limit is None else _least_bytes(candidates.units.by_index[index], backend)
    return nbytes if limit is not None and nbytes > limit else 0


def _least_bytes(unit: Unit, backend: Backend) -> int:
    """Inputs may be views of each other, so only the largest counts. An output may be a view of it."""
    read = max((x.nbytes for x in unit.inputs if x and x.role is Role.TENSOR), default=0)
    written = sum(output.nbytes for output in unit.outputs if output)
    may_share = backend.overwritable(unit) or all(traits_of(member.type).moves_data for member in unit.members)
    return max(read, written) if may_share else read + written


def _suspects(plan: "Blueprint", arena: Arena, peak_only: bool = False) -> Iterator[set[OperationIndex]]:
    """The units of this memory that run while it is too full, and then those that use the tensors alive then."""
    assert arena.budget is not None
    lowered, curve = plan.lowered, live_bytes(arena.buffers, arena.memory.alignment)
    peak = max(nbytes for _, nbytes in curve)
    level = peak if peak_only else min(arena.budget + 1, peak)  # gaps alone can make an arena too large
    full = [(start, end) for (start, nbytes), (end, _) in pairwise(curve) if nbytes >= level]
    if peak_only:
        full = full[:1]
    here = {index for index in lowered.units if lowered.backends[index].memory == arena.memory.name}
    yield here.intersection(index for start, end in full for index in lowered.order[start:end])
    alive = (
        buffer for buffer in arena.buffers if any(buffer.lower < end and start < buffer.upper for start, end in full)
    )
    operands = [operand for buffer in alive for operand in plan.memory.operands_in(buffer)]
    yield here & {index for x in operands for index in (lowered.graph.defs.get(x), *lowered.graph.uses[x])}
