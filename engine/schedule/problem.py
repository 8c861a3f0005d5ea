"""The one scheduling problem, and its answer. Nothing here knows about neural networks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple


class Transfers(StrEnum):
    DELAY = "delay"  # as in textbooks: a transfer takes time but occupies nothing
    TASK = "task"  # a Permute: it occupies the first processor's resource, once for each destination memory


class Executor(StrEnum):
    """How a plan's steps are launched."""

    LINEAR = "linear"
    DATAFLOW = "dataflow"
    PARALLEL = "parallel"

    @property
    def overlaps(self) -> bool:
        """Whether each backend has a worker of its own, so that backends on different cores run at once."""
        return self is Executor.PARALLEL

    @property
    def groups_by_backend(self) -> bool:
        """Whether its order keeps each backend running for as long as it can."""
        return self is Executor.LINEAR


@dataclass(frozen=True)
class Processor:
    name: str
    resource: str  # processors with one resource take turns
    memory: str  # processors with one memory need no transfers


@dataclass(frozen=True)
class Task:
    id: str
    costs: Mapping[str, float]  # by processor; one that is absent cannot run the task
    type: str = ""
    unmeasured: frozenset[str] = frozenset()  # the processors whose cost is only a guess


@dataclass(frozen=True)
class Value:
    """Data that tasks pass on. Tasks are named by their position in `Problem.tasks`."""

    id: str
    producer: int | None  # None for an input, which starts in the first processor's memory
    consumers: tuple[int, ...]
    costs: Mapping[tuple[str, str], float]  # by (source, destination) memory; an absent pair is free
    is_output: bool = False  # it must end in the first processor's memory
    nbytes: int = 0
    order_only: bool = False  # it holds no data and never moves: its consumers only wait for its producer


class Edge(NamedTuple):
    """One task needs a value that another makes."""

    source: str  # the tasks' ids
    target: str
    value: Value


# (source processor, destination processor, size) -> the time on record, or None.
PermuteLookup = Callable[[str, str, int], float | None]


@dataclass(frozen=True)
class Problem:
    processors: tuple[Processor, ...]  # the default one first
    tasks: tuple[Task, ...]  # in a topological order
    values: tuple[Value, ...]
    transfers: Transfers = Transfers.DELAY
    pins: Mapping[int, str] = field(default_factory=dict)  # task position -> processor
    # The last two are read by `onert` alone, which has a cost model of its own.
    executor: str = "parallel"
    permute_lookup: PermuteLookup | None = field(default=None, compare=False)

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(
            Edge(self.tasks[value.producer].id, self.tasks[consumer].id, value)
            for value in self.values
            if value.producer is not None
            for consumer in value.consumers
        )

    def transfer_cost(self, value: Value, source: str, destination: str) -> float:
        """The time to move a value from one processor to another. It is 0 if they share a memory."""
        memory = {processor.name: processor.memory for processor in self.processors}
        if memory[source] == memory[destination]:
            return 0.0
        return value.costs.get((memory[source], memory[destination]), 0.0)


class TaskSlot(NamedTuple):
    task: int
    processor: str
    start: float
    end: float


class Transfer(NamedTuple):
    """A value, by its position in `Problem.values`, on its way from one memory to another."""

    value: int
    source: str
    destination: str
    start: float
    end: float


class Candidate(NamedTuple):
    """Where a task could have gone, given the decisions before it."""

    processor: str
    start: float
    finish: float
    score: float  # what the scheduler compares; the finish time, for most


class Step(NamedTuple):
    """One decision of a scheduler."""

    task: int
    rank: float
    candidates: tuple[Candidate, ...]
    choice: str
    note: str = ""  # why, when it is not simply the lowest score


@dataclass(frozen=True)
class Schedule:
    scheduler: str
    events: tuple[TaskSlot | Transfer, ...]  # topological, and each resource works through its own in this order
    makespan: float
    lower_bound: float
    optimal: bool  # proven so
    found_by: str = ""  # the method whose answer this is: `best` and `optimal` have several
    replay: Callable[[], Iterable[Step]] = field(default=tuple, compare=False, repr=False)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The decisions in order. They are computed on first use, since few plans need them."""
        return tuple(self.replay())

    @property
    def slots(self) -> tuple[TaskSlot, ...]:
        """One slot for each task, in a topological order."""
        return tuple(event for event in self.events if isinstance(event, TaskSlot))

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return tuple(event for event in self.events if isinstance(event, Transfer))
