"""A Problem as the schedulers work on it: checked, with pins applied and names turned into list positions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from engine.errors import OptionError
from engine.schedule.problem import Problem, Step, Transfers

HOME = 0  # the default processor, its memory and its resource
TOLERANCE = 1e-9  # times whose ratio is this close to one are equal; the same sum in another order differs by less

Assignment = Sequence[int]  # a processor for each task
Job = int | tuple[int, int]  # a task, or the transfer of (value, destination memory)


@dataclass(frozen=True)
class Solution:
    """What a scheduler returns. It holds no times: the simulator computes them."""

    found_by: str
    assignment: Assignment
    order: Sequence[Job]
    steps: Callable[[], Iterable[Step]]
    lower_bound: float = 0.0  # what the search proved on its way


class Instance:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.names = [processor.name for processor in problem.processors]
        self.memories = list(dict.fromkeys(processor.memory for processor in problem.processors))
        self.resources = list(dict.fromkeys(processor.resource for processor in problem.processors))
        self.memory_of = [self.memories.index(processor.memory) for processor in problem.processors]
        self.resource_of = [self.resources.index(processor.resource) for processor in problem.processors]
        self.transfers_occupy = problem.transfers == Transfers.TASK

        self.tasks = range(len(problem.tasks))
        self.costs = [self._allowed_costs(task) for task in self.tasks]  # task -> processor -> time

        self.values = problem.values
        self.links = [  # value -> source memory -> destination memory -> time
            [[value.costs.get((a, b), 0.0) if a != b else 0.0 for b in self.memories] for a in self.memories]
            for value in self.values
        ]
        self.reads: list[list[int]] = [[] for _ in self.tasks]
        self.writes: list[list[int]] = [[] for _ in self.tasks]
        self.results = [position for position, value in enumerate(self.values) if value.is_output]
        for position, value in enumerate(self.values):
            if value.producer is not None:
                self.writes[value.producer].append(position)
            for consumer in dict.fromkeys(value.consumers):
                if value.producer is not None and value.producer >= consumer:
                    raise OptionError(f"Task {problem.tasks[consumer].id} comes before its input {value.id} is made.")
                self.reads[consumer].append(position)

    def _allowed_costs(self, position: int) -> dict[int, float]:
        task = self.problem.tasks[position]
        costs = {processor: task.costs[name] for processor, name in enumerate(self.names) if name in task.costs}
        if not costs:
            raise OptionError(f"No processor can run task {task.id}. Give it a cost on at least one.")
        pin = self.problem.pins.get(position)
        if pin is None:
            return costs
        if pin not in self.names or pin not in task.costs:
            able = ", ".join(self.names[processor] for processor in costs)
            raise OptionError(f"Task {task.id} is pinned to {pin}, which cannot run it. These can: {able}.")
        return {self.names.index(pin): task.costs[pin]}

    @cached_property
    def usable(self) -> list[int]:
        """The processors that can run some task."""
        return sorted({processor for costs in self.costs for processor in costs})

    @cached_property
    def usable_memories(self) -> list[int]:
        return sorted({HOME} | {self.memory_of[processor] for processor in self.usable})

    @cached_property
    def serial(self) -> bool:
        """True if nothing can overlap, so that the makespan is a plain sum whatever the order."""
        return self.transfers_occupy and all(self.resource_of[processor] == HOME for processor in self.usable)

    @cached_property
    def successors(self) -> list[list[int]]:
        return [
            list(dict.fromkeys(consumer for value in written for consumer in self.values[value].consumers))
            for written in self.writes
        ]

    @cached_property
    def fastest_by_memory(self) -> list[dict[int, int]]:
        """For each task, the fastest processor of each memory that can run it. In a plain sum no other is of use."""
        table = []
        for costs in self.costs:
            row: dict[int, int] = {}
            for processor in sorted(costs, key=costs.__getitem__):
                row.setdefault(self.memory_of[processor], processor)
            table.append(row)
        return table

    def source(self, value: int, assignment: Assignment) -> int:
        """The memory in which a value first appears."""
        producer = self.values[value].producer
        return HOME if producer is None else self.memory_of[assignment[producer]]

    def fastest_assignment(self) -> list[int]:
        return [min(costs, key=costs.__getitem__) for costs in self.costs]


def is_less(time: float, other: float) -> bool:
    """Whether `time` is less than `other` by more than a rounding error."""
    return time < other * (1 - TOLERANCE)
