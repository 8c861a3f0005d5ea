"""The scheduling problem as a CP-SAT model."""

from collections import defaultdict
from collections.abc import Iterator
from math import floor

from ortools.sat.python import cp_model

from engine.schedule.instance import HOME, Instance, Job, Solution
from engine.schedule.listing import searched
from engine.schedule.simulate import Timing, simulate, with_transfers

# The solver counts in whole ticks. Unless all times are whole already, the makespan to beat has this many.
TICKS = 10**9
WORKERS = 4  # each follows a strategy of its own, which pays even on fewer cores


class Search:
    """A search for a schedule at least as good as a known one."""

    def __init__(self, instance: Instance, known: Solution, timing: Timing) -> None:
        self._instance = instance
        self._scale = 1.0 if timing.makespan <= TICKS and _all_whole(instance) else TICKS / timing.makespan
        self._horizon = floor(timing.makespan * self._scale) + 1
        self._model = model = cp_model.CpModel()
        self._makespan = model.new_int_var(0, self._horizon, "")
        self._runs_on = [{processor: model.new_bool_var("") for processor in costs} for costs in instance.costs]
        self._starts: dict[Job, cp_model.IntVar] = {}
        self._ends: dict[int, cp_model.IntVar] = {}
        # By resource: (the job, how long it takes, whether it happens there).
        self._bookings: dict[int, list[tuple[Job, int, cp_model.IntVar]]] = defaultdict(list)
        self._in_memory = [self._memory_literals(task) for task in instance.tasks]
        self._at_home = {HOME: model.new_constant(1)}

        for task in instance.tasks:
            self._add_task(task)
        for value in range(len(instance.values)):
            self._add_value(value)
        for bookings in self._bookings.values():
            self._add_resource(bookings)
        for task, choices in enumerate(self._runs_on):
            for processor, chosen in choices.items():
                model.add_hint(chosen, processor == known.assignment[task])
        model.minimize(self._makespan)

    def run(self, seconds: float) -> tuple[Solution | None, float]:
        """The best schedule found, if any, and a lower bound."""
        solver = cp_model.CpSolver()
        solver.parameters.max_time_in_seconds = max(seconds, 0.0)
        solver.parameters.num_workers = WORKERS
        status = solver.solve(self._model)
        assert status not in (cp_model.INFEASIBLE, cp_model.MODEL_INVALID), "the known schedule is a solution"
        if status == cp_model.UNKNOWN:
            return None, 0.0
        found = self._solution(solver)
        if status == cp_model.OPTIMAL:
            return found, simulate(self._instance, found.assignment, found.order).makespan
        return found, solver.best_objective_bound / self._scale

    def _ticks(self, time: float) -> int:
        """Rounded down, so that a bound in ticks holds for the real times too."""
        return floor(min(time * self._scale, self._horizon + 1))

    def _new_time(self) -> cp_model.IntVar:
        return self._model.new_int_var(0, self._horizon, "")

    def _memory_literals(self, task: int) -> dict[int, cp_model.IntVar]:
        choices = defaultdict(list)
        for processor, chosen in self._runs_on[task].items():
            choices[self._instance.memory_of[processor]].append(chosen)
        literals = {memory: self._model.new_bool_var("") for memory in choices}
        for memory, literal in literals.items():
            self._model.add(literal == sum(choices[memory]))
        return literals

    def _add_task(self, task: int) -> None:
        choices = self._runs_on[task]
        ticks = {processor: self._ticks(cost) for processor, cost in self._instance.costs[task].items()}
        self._model.add_exactly_one(choices.values())
        for processor, chosen in choices.items():
            self._bookings[self._instance.resource_of[processor]].append((task, ticks[processor], chosen))
        if not self._instance.serial:
            start, end = self._starts[task], self._ends[task] = self._new_time(), self._new_time()
            self._model.add(end == start + sum(ticks[processor] * chosen for processor, chosen in choices.items()))
            self._model.add(end <= self._makespan)

    def _add_value(self, position: int) -> None:
        instance, model = self._instance, self._model
        value = instance.values[position]
        sources = self._at_home if value.producer is None else self._in_memory[value.producer]
        readers = [(self._in_memory[task], self._starts.get(task)) for task in value.consumers]
        if value.is_output:
            readers.append((self._at_home, self._makespan))
        made = 0 if value.producer is None else self._ends.get(value.producer, 0)
        if not instance.serial:
            for _, start in readers:
                model.add(start >= made)
        if value.order_only:
            return
        for destination in instance.usable_memories:
            wanting = [(memories[destination], start) for memories, start in readers if destination in memories]
            elsewhere = {source: literal for source, literal in sources.items() if source != destination}
            if not (wanting and elsewhere):
                continue
            job = position, destination
            leaves = made
            if instance.transfers_occupy and not instance.serial:
                leaves = self._starts[job] = self._new_time()
                model.add(leaves >= made)
            for source, is_source in elsewhere.items():
                ticks, happens = self._ticks(instance.links[position][source][destination]), model.new_bool_var("")
                for wants, start in wanting:
                    model.add_bool_or(happens).only_enforce_if(is_source, wants)
                    if not instance.serial:
                        model.add(start >= leaves + ticks).only_enforce_if(is_source, wants)
                if instance.transfers_occupy:
                    self._bookings[HOME].append((job, ticks, happens))

    def _add_resource(self, bookings: list[tuple[Job, int, cp_model.IntVar]]) -> None:
        # Where nothing overlaps this is the whole model. Elsewhere it is implied, but tightens the solver's bound.
        self._model.add(sum(ticks * happens for _, ticks, happens in bookings) <= self._makespan)
        if not self._instance.serial:
            self._model.add_no_overlap(
                self._model.new_optional_fixed_size_interval_var(self._starts[job], ticks, happens, "")
                for job, ticks, happens in bookings
            )

    def _solution(self, solver: cp_model.CpSolver) -> Solution:
        instance = self._instance
        assignment = [max(choices, key=lambda option: solver.value(choices[option])) for choices in self._runs_on]

        def span(job: Job) -> tuple[int, int]:
            if isinstance(job, int):
                return solver.value(self._starts[job]), solver.value(self._ends[job])
            value, destination = job
            producer = instance.values[value].producer
            made = 0 if producer is None else self._ends[producer]
            start = solver.value(self._starts.get(job, made))
            return start, start + self._ticks(instance.links[value][instance.source(value, assignment)][destination])

        order = with_transfers(instance, assignment, instance.tasks)
        if not instance.serial:
            order.sort(key=span)
        return searched(instance, "CP-SAT", assignment, order, "chosen by a search over whole schedules")


def _all_whole(instance: Instance) -> bool:
    def times() -> Iterator[float]:
        for costs in instance.costs:
            yield from costs.values()
        for value in instance.values:
            yield from value.costs.values()

    return all(time == floor(time) for time in times())
