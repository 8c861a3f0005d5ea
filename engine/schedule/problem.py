"""The one scheduling problem, and its answer. Nothing here knows about neural networks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Transfers(StrEnum):
    DELAY = "delay"  # the textbooks': a transfer takes time but occupies nothing
    TASK = "task"  # a Permute: it occupies the first processor's resource, once for each destination memory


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


@dataclass(frozen=True)
class Value:
    """Data that tasks pass on. Tasks are named by their position in `Problem.tasks`."""

    id: str
    producer: int | None  # None for an input, which starts in the first processor's memory
    consumers: tuple[int, ...]
    costs: Mapping[tuple[str, str], float]  # by (source, destination) memory; an absent pair is free
    is_output: bool = False  # it must end in the first processor's memory
    nbytes: int = 0


@dataclass(frozen=True)
class Problem:
    processors: tuple[Processor, ...]  # the default one first
    tasks: tuple[Task, ...]  # in a topological order
    values: tuple[Value, ...]
    transfers: Transfers = Transfers.DELAY
    pins: Mapping[int, str] = field(default_factory=dict)  # task position -> processor
    executor: str = "parallel"


@dataclass(frozen=True)
class Slot:
    task: int
    processor: str
    start: float
    end: float


@dataclass(frozen=True)
class Schedule:
    scheduler: str
    slots: tuple[Slot, ...]  # one a task, in a topological order by start time
    makespan: float
    lower_bound: float
    optimal: bool  # proven so
