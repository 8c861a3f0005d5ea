"""A model's units as a scheduling problem, and a schedule as their placement."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import permutations
from typing import Any

from engine.backends import Backend
from engine.backends.base import HOST_CORES
from engine.compiler.candidates import Candidates
from engine.compiler.partition_limits import whole_partitions
from engine.ir import Graph, Operand, OperandIndex, OperationIndex, Role
from engine.schedule import Problem, Processor, Schedule, Task, Transfers, Value, schedule
from engine.schedule.moves import Moves
from engine.timing import ExecTime, Source, Time, permute_time


@dataclass(frozen=True, eq=False)
class Placement:
    problem: Problem
    schedule: Schedule
    backends: dict[OperationIndex, Backend]  # by unit, in the schedule's order
    units: tuple[OperationIndex, ...]  # what each task stands for
    operands: tuple[OperandIndex, ...]  # the operand of each value; values that only keep an order come after these

    @cached_property
    def tasks(self) -> Mapping[OperationIndex, int]:
        return {index: position for position, index in enumerate(self.units)}

    @cached_property
    def moves(self) -> Moves:
        return Moves(self.problem, self.schedule)


def place(candidates: Candidates) -> Placement:
    problem, options = scheduling_problem(candidates), candidates.options
    scheduler = options.scheduler_named(options.scheduler)
    placement = placement_of(candidates, problem, schedule(problem, scheduler, options.time_limit))
    # A backend with a limit on its partitions gets all of them whole, if the scheduler gives it anything.
    used = {backend.name for backend in placement.backends.values()}
    claims = {index: name for index, name in whole_partitions(candidates).items() if name in used}
    if all(placement.backends[index].name == name for index, name in claims.items()):
        return placement
    held = replace(problem, pins={**problem.pins, **{placement.tasks[index]: name for index, name in claims.items()}})
    return placement_of(candidates, held, schedule(held, scheduler, options.time_limit))


def placed_as(candidates: Candidates, backends: Mapping[OperationIndex, str | None], **proof: Any) -> Placement:
    """A placement that is given already, in the scheduler's name. `proof` holds fields of its `Schedule`."""
    options = candidates.options
    choices = ";".join(f"{index}={backend}" for index, backend in backends.items())
    placement = place(replace(candidates, options=replace(options, scheduler=f"manual:{choices}")))
    return replace(placement, schedule=replace(placement.schedule, scheduler=options.scheduler, replay=tuple, **proof))


def placement_of(candidates: Candidates, problem: Problem, result: Schedule) -> Placement:
    graph = candidates.units.graph
    units = tuple(graph.operations)
    backends = {units[slot.task]: candidates.backends[slot.processor] for slot in result.slots}
    return Placement(problem, result, backends, units, tuple(operand.index for operand in _movable(graph)))


def scheduling_problem(candidates: Candidates) -> Problem:
    """Task n is the n-th operation of `candidates.units.graph`."""
    graph, options = candidates.units.graph, candidates.options
    positions = {index: position for position, index in enumerate(graph.operations)}
    return Problem(
        tuple(
            Processor(name, backend.resource if options.executor.overlaps else HOST_CORES, backend.memory)
            for name, backend in candidates.backends.items()
        ),
        tuple(_task(index, operation.type, candidates.times[index]) for index, operation in graph.operations.items()),
        tuple(_values(candidates, positions)),
        Transfers.TASK,
        {positions[index]: backend for index, backend in candidates.unit_pins.items()},
        options.executor,
        partial(_recorded_permute, options.times),
    )


def _movable(graph: Graph) -> list[Operand]:
    """Constants are loaded where they are used, and states stay on the host: neither ever takes a Permute."""
    return [operand for operand in graph.operands.values() if operand.role is Role.TENSOR]


def _task(index: OperationIndex, type: str, times: Mapping[str, Time]) -> Task:
    unmeasured = frozenset(name for name, time in times.items() if time.source is Source.ESTIMATED)
    return Task(str(index), {name: time.us for name, time in times.items()}, type, unmeasured)


def _values(candidates: Candidates, positions: Mapping[OperationIndex, int]) -> Iterator[Value]:
    graph, times = candidates.units.graph, candidates.options.times
    links = list(permutations(candidates.memories.values(), 2))
    costs: dict[object, dict[tuple[str, str], float]] = {}  # a model has many tensors, but few kinds of them
    for operand in _movable(graph):
        kind = operand.shape, operand.dtype, operand.layout, operand.quantization is None
        if kind not in costs:
            costs[kind] = {(a.name, b.name): permute_time(times, operand, a.owner, b.owner).us for a, b in links}
        producer = graph.defs.get(operand.index)
        yield Value(
            str(operand.index),
            None if producer is None else positions[producer],
            tuple(sorted(positions[user] for user in graph.uses[operand.index])),
            costs[kind],
            operand.index in graph.output_set,
            operand.nbytes,
        )
    for first, then in graph.implicit_order:
        yield Value(f"{first} before {then}", positions[first], (positions[then],), {}, order_only=True)


def _recorded_permute(times: ExecTime, source: str, destination: str, size: int) -> float | None:
    """onert's size is that of the input and the output together."""
    time = times.lookup_permute(source, destination, size // 2)
    return time.us if isinstance(time, Time) else None
