"""The scheduling problem as a CP-SAT model."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from math import floor
from typing import NamedTuple

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar

from engine.schedule.instance import HOME, Instance, Job, Solution
from engine.schedule.listing import searched
from engine.schedule.simulate import Timing, simulate, with_transfers

# The solver counts in whole ticks. Unless all times are whole already, the makespan to beat has this many.
TICKS = 10**9
WORKERS = 4  # each follows a strategy of its own, which pays even on fewer cores


class Booking(NamedTuple):
    job: Job
    ticks: int
    happens: IntVar


class Reader(NamedTuple):
    is_there: IntVar
    start: IntVar


class ScheduleSearch:
    """A search for a better schedule than a known one, which every variable is given as its hint.

    Where nothing overlaps the times are left free, and the sum of the one resource's bookings is the whole model.
    """

    def __init__(self, instance: Instance, known: Solution, timing: Timing) -> None:
        self._instance = instance
        self._known = known.assignment
        self._known_starts = {job: start for job, (start, _) in zip(known.order, timing.spans, strict=True)}
        self._scale = 1.0 if timing.makespan <= TICKS and _all_whole(instance) else TICKS / timing.makespan
        self._horizon = floor(timing.makespan * self._scale) + 1
        self._model = cp_model.CpModel()
        self._makespan = self._new_time(self._horizon)
        self._at_home = {HOME: self._model.new_constant(1)}
        self._runs_on: list[dict[int, IntVar]] = []  # task -> processor
        self._is_in: list[dict[int, IntVar]] = []  # task -> memory
        self._starts: dict[Job, IntVar] = {}
        self._ends: dict[int | None, IntVar] = {None: self._model.new_constant(0)}  # inputs are there at once
        self._bookings: dict[int, list[Booking]] = defaultdict(list)  # by resource

        for task in instance.tasks:
            self._add_task(task)
        for value in range(len(instance.values)):
            self._add_value(value)
        for bookings in self._bookings.values():
            self._add_resource(bookings)
        self._model.minimize(self._makespan)

    def run(self, seconds: float) -> tuple[Solution | None, float]:
        """The best schedule found, if any, and a lower bound."""
        solver = cp_model.CpSolver()
        solver.parameters.max_time_in_seconds = max(seconds, 0.0)
        solver.parameters.num_workers = WORKERS
        if self._instance.serial:  # the linear relaxation of a plain sum is nearly exact, so let it do the work
            solver.parameters.num_workers = 1
            solver.parameters.linearization_level = 2
        status = solver.solve(self._model)
        assert status not in (cp_model.INFEASIBLE, cp_model.MODEL_INVALID), "the known schedule is a solution"
        if status == cp_model.UNKNOWN:
            return None, 0.0
        solution = self._solution(solver)
        if status == cp_model.OPTIMAL:
            return solution, simulate(self._instance, solution.assignment, solution.order).makespan
        return solution, solver.best_objective_bound / self._scale

    def _ticks(self, time: float) -> int:
        """Rounded down, so that a bound in ticks holds for the real times too."""
        return floor(min(time * self._scale, self._horizon + 1))

    def _new_time(self, hint: int) -> IntVar:
        variable = self._model.new_int_var(0, self._horizon, "")
        self._model.add_hint(variable, hint)
        return variable

    def _new_flag(self, hint: bool) -> IntVar:
        variable = self._model.new_bool_var("")
        self._model.add_hint(variable, hint)
        return variable

    def _add_task(self, task: int) -> None:
        instance, model, known = self._instance, self._model, self._known[task]
        ticks = {processor: self._ticks(cost) for processor, cost in instance.costs[task].items()}
        runs_on = {processor: self._new_flag(processor == known) for processor in ticks}
        is_in = {
            memory: self._new_flag(memory == instance.memory_of[known]) for memory in instance.fastest_by_memory[task]
        }
        self._runs_on.append(runs_on)
        self._is_in.append(is_in)
        model.add_exactly_one(runs_on.values())
        for memory, flag in is_in.items():
            model.add(flag == sum(runs_on[option] for option in runs_on if instance.memory_of[option] == memory))
        for processor, flag in runs_on.items():
            self._bookings[instance.resource_of[processor]].append(Booking(task, ticks[processor], flag))

        known_start = self._ticks(self._known_starts[task])
        start = self._starts[task] = self._new_time(known_start)
        end = self._ends[task] = self._new_time(known_start + ticks[known])
        if not instance.serial:
            model.add(end == start + sum(ticks[processor] * flag for processor, flag in runs_on.items()))
            model.add(end <= self._makespan)

    def _add_value(self, position: int) -> None:
        value = self._instance.values[position]
        users = [(self._is_in[task], self._starts[task]) for task in value.consumers]
        if value.is_output:
            users.append((self._at_home, self._makespan))
        if not self._instance.serial:
            for _, start in users:
                self._model.add(start >= self._ends[value.producer])
        if value.order_only:
            return
        sources = self._at_home if value.producer is None else self._is_in[value.producer]
        for memory in self._instance.usable_memories:
            readers = [Reader(is_in[memory], start) for is_in, start in users if memory in is_in]
            if readers and sources.keys() - {memory}:
                self._add_transfer(position, sources, memory, readers)

    def _add_transfer(self, value: int, sources: Mapping[int, IntVar], memory: int, readers: list[Reader]) -> None:
        instance, model, job = self._instance, self._model, (value, memory)
        known_source = instance.source(value, self._known) if job in self._known_starts else None
        comes_from = {source: self._new_flag(source == known_source) for source in sources if source != memory}
        for reader in readers:
            model.add(sum(comes_from.values()) + sources.get(memory, 0) >= reader.is_there)

        leaves = made = self._ends[instance.values[value].producer]
        if instance.transfers_occupy and not instance.serial:
            known_start = self._ticks(self._known_starts[job]) if job in self._known_starts else self._horizon
            leaves = self._starts[job] = self._new_time(known_start)
            model.add(leaves >= made)
        for source, happens in comes_from.items():
            ticks = self._ticks(instance.links[value][source][memory])
            model.add_implication(happens, sources[source])
            if instance.transfers_occupy:
                self._bookings[HOME].append(Booking(job, ticks, happens))
            for reader in readers if not instance.serial else ():
                model.add(reader.start >= leaves + ticks).only_enforce_if(happens, reader.is_there)

    def _add_resource(self, bookings: list[Booking]) -> None:
        self._model.add(sum(ticks * happens for _, ticks, happens in bookings) <= self._makespan)
        if not self._instance.serial:
            self._model.add_no_overlap(
                self._model.new_optional_fixed_size_interval_var(self._starts[job], ticks, happens, "")
                for job, ticks, happens in bookings
            )

    def _solution(self, solver: cp_model.CpSolver) -> Solution:
        instance = self._instance
        assignment = [next(option for option in flags if solver.value(flags[option])) for flags in self._runs_on]

        def span(job: Job) -> tuple[int, int]:
            if isinstance(job, int):
                return solver.value(self._starts[job]), solver.value(self._ends[job])
            value, destination = job
            start = solver.value(self._starts.get(job, self._ends[instance.values[value].producer]))
            return start, start + self._ticks(instance.links[value][instance.source(value, assignment)][destination])

        order = with_transfers(instance, assignment, instance.tasks)
        if not instance.serial:
            order.sort(key=span)
        return searched(instance, "CP-SAT", assignment, order, "chosen by a search over whole schedules")


def _all_whole(instance: Instance) -> bool:
    tables = [costs.values() for costs in instance.costs] + [value.costs.values() for value in instance.values]
    return all(time == floor(time) for time in chain(*tables))
