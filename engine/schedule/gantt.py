"""The Gantt chart that a list scheduler fills in, one task at a time."""

from bisect import bisect_left
from math import inf
from typing import NamedTuple

from engine.schedule.instance import HOME, Instance, Job

# A search for an idle stretch gives up after this many, which keeps scheduling linear on very wide graphs.
GAPS_TRIED = 32


class Timeline:
    """The sorted gaps in which a resource is idle. The last gap has no end."""

    def __init__(self) -> None:
        self._starts = [0.0]
        self._ends = [inf]

    def earliest(self, ready: float, duration: float) -> float:
        last = len(self._ends) - 1
        if not last or self._ends[last - 1] < ready + duration:  # the usual case: no earlier gap lasts long enough
            return ready if ready > self._starts[last] else self._starts[last]
        first = bisect_left(self._ends, ready + duration)
        for gap in range(first, min(first + GAPS_TRIED, last)):
            start = max(ready, self._starts[gap])
            if start + duration <= self._ends[gap]:
                return start
        return max(ready, self._starts[last])

    def book(self, start: float, end: float) -> None:
        gap = bisect_left(self._ends, end)
        opened = self._starts[gap]
        if end < self._ends[gap]:
            self._starts[gap] = end
        else:
            del self._starts[gap], self._ends[gap]
        if opened < start:
            self._starts.insert(gap, opened)
            self._ends.insert(gap, start)


class TrialBooking(NamedTuple):
    """What placing a task on a processor would book."""

    start: float
    finish: float
    transfers: list[tuple[int, float, float]]  # value, start, end


class GanttChart:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.assignment = [HOME] * len(instance.tasks)
        self._timelines = [Timeline() for _ in instance.resources]
        self._booked: list[tuple[float, float, Job]] = []
        self._arrival: list[dict[int, float]] = [{} for _ in instance.memories]  # memory -> value -> time
        self._arrival[HOME] = {
            position: 0.0 for position, value in enumerate(instance.values) if value.producer is None
        }

    def trial(self, task: int, processor: int) -> TrialBooking:
        """The earliest that the task fits there, in an idle stretch if there is one. Its inputs must be placed."""
        instance = self.instance
        memory = instance.memory_of[processor]
        here = self._arrival[memory]
        ready = 0.0
        missing = []
        for value in instance.reads[task]:
            if value not in here:
                missing.append(value)
            elif here[value] > ready:
                ready = here[value]
        transfers = self._fetch(missing, memory) if missing else []
        for _, _, end in transfers:
            if end > ready:
                ready = end
        cost = instance.costs[task][processor]
        start = self._timelines[instance.resource_of[processor]].earliest(ready, cost)
        return TrialBooking(start, start + cost, transfers)

    def place(self, task: int, processor: int, trial: TrialBooking) -> None:
        memory = self.instance.memory_of[processor]
        if trial.transfers:
            self._book_transfers(trial.transfers, memory)
        self.assignment[task] = processor
        self._timelines[self.instance.resource_of[processor]].book(trial.start, trial.finish)
        self._booked.append((trial.start, trial.finish, task))
        for value in self.instance.writes[task]:
            everywhere = self.instance.values[value].order_only
            for arrival in self._arrival if everywhere else [self._arrival[memory]]:
                arrival[value] = trial.finish

    def finish(self) -> list[Job]:
        """Copy the outputs to the default memory, and return all jobs by start time."""
        away = [value for value in self.instance.results if value not in self._arrival[HOME]]
        self._book_transfers(self._fetch(away, HOME), HOME)
        return [job for _, _, job in sorted(self._booked, key=lambda booking: booking[:2])]

    def _fetch(self, values: list[int], destination: int) -> list[tuple[int, float, float]]:
        instance = self.instance
        waiting = []
        for value in values:
            source = instance.source(value, self.assignment)
            waiting.append((self._arrival[source][value], value, instance.links[value][source][destination]))
        transfers = []
        end = 0.0
        for start, value, cost in sorted(waiting):
            if instance.transfers_occupy:
                start = self._timelines[HOME].earliest(max(start, end), cost)
            end = start + cost
            transfers.append((value, start, end))
        return transfers

    def _book_transfers(self, transfers: list[tuple[int, float, float]], destination: int) -> None:
        for value, start, end in transfers:
            if self.instance.transfers_occupy:
                self._timelines[HOME].book(start, end)
            self._booked.append((start, end, (value, destination)))
            self._arrival[destination][value] = end
