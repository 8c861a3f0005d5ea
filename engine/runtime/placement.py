"""A model's units as a scheduling problem, and a schedule as their placement."""

from dataclasses import dataclass
from itertools import permutations

from engine.backends import Backend
from engine.backends.base import HOST_CORES
from engine.ir import Operand, OperationIndex, Role
from engine.runtime.candidates import Candidates
from engine.schedule.problem import Problem, Processor, Schedule, Task, Transfers, Value
from engine.timing import permute_time


@dataclass(frozen=True, eq=False)
class Placement:
    problem: Problem
    schedule: Schedule
    backends: dict[OperationIndex, Backend]  # by unit, in the schedule's order


def scheduling_problem(candidates: Candidates) -> Problem:
    """Task n is the n-th operation of `candidates.units.graph`."""
    graph, options = candidates.units.graph, candidates.options
    position = {index: n for n, index in enumerate(graph.operations)}
    owners = [backend for name, backend in candidates.backends.items() if backend.memory == name]
    model_outputs = set(graph.outputs)

    def value(operand: Operand) -> Value:
        producer = graph.defs.get(operand.index)
        return Value(
            str(operand.index),
            None if producer is None else position[producer],
            tuple(sorted(position[user] for user in graph.uses[operand.index])),
            {(a.name, b.name): permute_time(options.times, operand, a, b).us for a, b in permutations(owners, 2)},
            operand.index in model_outputs,
            operand.nbytes,
        )

    values = [value(operand) for operand in graph.operands.values() if operand.role is Role.TENSOR]
    values += [Value(f"{a} before {b}", position[a], (position[b],), {}) for a, b in graph.state_order]
    overlap = options.executor == "parallel"
    return Problem(
        tuple(Processor(b.name, b.resource if overlap else HOST_CORES, b.memory) for b in candidates.backends.values()),
        tuple(
            Task(str(index), {name: time.us for name, time in candidates.times[index].items()}, operation.type)
            for index, operation in graph.operations.items()
        ),
        tuple(values),
        Transfers.TASK,
        {position[index]: backend for index, backend in candidates.unit_pins.items()},
        options.executor,
    )


def placement_of(candidates: Candidates, problem: Problem, schedule: Schedule) -> Placement:
    units = list(candidates.units.graph.operations)
    return Placement(problem, schedule, {units[s.task]: candidates.backends[s.processor] for s in schedule.slots})


def place(candidates: Candidates) -> Placement:
    from engine.schedule import schedule

    problem, options = scheduling_problem(candidates), candidates.options
    return placement_of(candidates, problem, schedule(problem, options.scheduler, time_limit=options.time_limit))
