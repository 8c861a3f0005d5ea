"""The one simulator: an assignment and an order in, times out. Every schedule's makespan comes from here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from engine.schedule.instance import HOME, Assignment, Instance, Job, Solution, is_less
from engine.schedule.problem import TaskSlot, Transfer


class Timing(NamedTuple):
    makespan: float
    transfers: int
    spans: list[tuple[float, float]]  # the start and end of each job, by position in the order

    def beats(self, other: "Timing") -> bool:
        """Faster, or as fast with fewer transfers."""
        if is_less(self.makespan, other.makespan):
            return True
        return not is_less(other.makespan, self.makespan) and self.transfers < other.transfers


def simulate(instance: Instance, assignment: Assignment, order: Sequence[Job]) -> Timing:
    """Each job starts once its inputs are at hand and the jobs before it on its resource have ended."""
    free = [0.0] * len(instance.resources)
    made = [0.0] * len(instance.values)
    arrival: list[dict[int, float]] = [{} for _ in instance.memories]  # of the values that were moved there
    spans = []
    for job in order:
        if isinstance(job, int):
            processor = assignment[job]
            resource, here = instance.resource_of[processor], arrival[instance.memory_of[processor]]
            start = free[resource]
            for value in instance.reads[job]:
                ready = here.get(value, made[value])
                if ready > start:
                    start = ready
            end = free[resource] = start + instance.costs[job][processor]
            for value in instance.writes[job]:
                made[value] = end
        else:
            value, destination = job
            source = instance.source(value, assignment)
            start = max(made[value], free[HOME] if instance.transfers_occupy else 0.0)
            end = arrival[destination][value] = start + instance.links[value][source][destination]
            if instance.transfers_occupy:
                free[HOME] = end
        spans.append((start, end))
    return Timing(max((end for _, end in spans), default=0.0), len(order) - len(instance.tasks), spans)


def with_transfers(instance: Instance, assignment: Assignment, tasks: Iterable[int]) -> list[Job]:
    """The tasks in order, with each transfer just before the first one that needs it and the outputs' at the end."""
    order: dict[Job, None] = {}
    for task in tasks:
        memory = instance.memory_of[assignment[task]]
        for value in instance.reads[task]:
            if instance.source(value, assignment) != memory and not instance.values[value].order_only:
                order.setdefault((value, memory))
        order[task] = None
    for value in instance.results:
        if instance.source(value, assignment) != HOME:
            order.setdefault((value, HOME))
    return list(order)


def adapted(instance: Instance, assignment: Assignment, order: Sequence[Job]) -> list[Job]:
    """Adapts an order to a new assignment: it drops the transfers that are not needed, and adds those that are."""
    needed = with_transfers(instance, assignment, (job for job in order if isinstance(job, int)))
    upcoming, remaining = iter(needed), set(needed)
    result: dict[Job, None] = {}
    for job in order:
        if isinstance(job, int):
            # The task's transfers come first, unless they are listed already.
            result.update(dict.fromkeys(iter(upcoming.__next__, job)))
        if job in remaining:
            result.setdefault(job)
    return list(result | dict.fromkeys(upcoming))


def events(instance: Instance, solution: Solution, timing: Timing) -> Iterator[TaskSlot | Transfer]:
    """The solution's jobs by start time. The sort is stable, so those that take no time stay in a workable order."""
    for (start, end), job in sorted(zip(timing.spans, solution.order, strict=True), key=lambda pair: pair[0]):
        if isinstance(job, int):
            yield TaskSlot(job, instance.names[solution.assignment[job]], start, end)
        else:
            value, destination = job
            source = instance.source(value, solution.assignment)
            yield Transfer(value, instance.memories[source], instance.memories[destination], start, end)
