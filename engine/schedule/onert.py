"""The HEScheduler of onert, the runtime of Samsung's ONE, with its own cost model and its faults.

It counts in whole microseconds, charges a transfer again for every user, and moves the model's inputs and outputs for
free. Its steps show its own scores. As for every scheduler, the times of the result are the simulator's.
"""

from bisect import bisect_right, insort
from collections.abc import Iterator
from itertools import islice, permutations
from math import isqrt

from engine.common.order import ready_order
from engine.schedule.instance import HOME, Instance, Solution
from engine.schedule.problem import Candidate, Executor, Step
from engine.schedule.simulate import with_transfers

HOST = "cpu"  # onert's Permutes run there
BYTES_PER_US = 400  # its guess for a Permute that it never timed
TRANSFER_FINE = 1000  # added to each transfer by the dataflow and parallel executors; twice that within a chain
HOST_FACTOR = 2  # under the parallel executor, work on the host counts this many times
BOOKINGS_SCANNED = 500  # onert looks through all of them for a gap, which is quadratic on a very wide graph


def onert(instance: Instance) -> Solution:
    return _solution(instance, "onert", _HEScheduler(instance, profiling=False).decide())


def onert_profiling(instance: Instance) -> Solution:
    """Sends work to the backends where it was never measured. Once all is measured, it causes Permutes instead."""
    scheduler = _HEScheduler(instance, profiling=True)
    unknown = any(task.unmeasured for task in instance.problem.tasks)
    return _solution(instance, "onert-profiling", scheduler.decide() if unknown else scheduler.deal())


def _solution(instance: Instance, name: str, decisions: Iterator[Step]) -> Solution:
    steps = list(decisions)
    assignment = [instance.names.index(step.choice) for step in sorted(steps)]
    # Under the parallel executor it has planned a start for each task. Otherwise all are zero.
    starts = {step.task: c.start for step in steps for c in step.candidates if c.processor == step.choice}
    tasks = ready_order(instance.successors, [(starts.get(task, 0), task) for task in instance.tasks])
    return Solution(name, assignment, with_transfers(instance, assignment, tasks), lambda: steps)


def _whole(us: float) -> int:
    return int(us + 1e-6)  # truncated, but 1431.9999999 is 1432


class _HEScheduler:
    def __init__(self, instance: Instance, profiling: bool) -> None:
        self._instance = instance
        self._executor = Executor(instance.problem.executor)
        self._host = instance.names.index(HOST) if HOST in instance.names else HOME
        # The default processor stands for onert's `builtin`, which is no candidate, unless it has work of its own.
        able = {name for task in instance.problem.tasks for name in task.costs}
        self._backends = [processor for processor, name in enumerate(instance.names) if name in able]
        self._times = [
            {
                processor: 1 if profiling and instance.names[processor] in task.unmeasured else _whole(cost)
                for processor, cost in costs.items()
            }
            for task, costs in zip(instance.problem.tasks, instance.costs, strict=True)
        ]
        self._ranks = [0] * len(instance.tasks)
        for task in reversed(instance.tasks):
            self._ranks[task] = self._weight(task) + self._longest_ahead(task)
        self._placed: dict[int, tuple[int, int]] = {}  # task -> (processor, finish)
        self._bookings: list[list[tuple[int, int]]] = [[] for _ in instance.names]  # (end, start), sorted

    def decide(self) -> Iterator[Step]:
        for task in self._by_rank():
            follower: int | None = task
            previous = None
            while follower is not None and follower not in self._placed:
                trials = {processor: self._trial(follower, processor) for processor in self._times[follower]}
                choice = min(trials, key=lambda processor: trials[processor][0].score)
                if previous not in (None, choice):
                    break
                self._book(follower, choice, *trials[choice])
                candidates = tuple(candidate for candidate, _ in trials.values())
                note = "" if previous is None else "taken out of turn, as the next link of a chain"
                yield Step(follower, self._ranks[follower], candidates, self._instance.names[choice], note)
                follower, previous = self._next_link(follower), choice

    def deal(self) -> Iterator[Step]:
        turn = 0
        for task in self._by_rank():
            while (processor := self._backends[turn % len(self._backends)]) not in self._times[task]:
                turn += 1
            turn += 1
            yield Step(task, self._ranks[task], (), self._instance.names[processor], "dealt in turn, to time Permutes")

    def _weight(self, task: int) -> int:
        """The mean time multiplied by its deviation, so that a task whose times differ most is placed first."""
        times = self._times[task].values()
        mean = sum(times) // len(times)
        variance = sum((time - mean) ** 2 for time in times) // len(times)
        return mean * isqrt(variance) if variance else mean

    def _longest_ahead(self, task: int) -> int:
        longest = 0
        for position in self._instance.writes[task]:
            value = self._instance.values[position]
            total = sum(self._permute(position, a, b, value.nbytes) for a, b in permutations(self._backends, 2))
            edge = (1 + total) // len(self._backends)
            longest = max([longest, *(edge + self._ranks[user] for user in value.consumers)])
        return longest

    def _permute(self, value: int, source: int, destination: int, size: int) -> int:
        instance = self._instance
        lookup = instance.problem.permute_lookup
        if lookup is None:
            return _whole(instance.links[value][instance.memory_of[source]][instance.memory_of[destination]])
        recorded = lookup(instance.names[source], instance.names[destination], size)
        return size // BYTES_PER_US if recorded is None else _whole(recorded)

    def _by_rank(self) -> list[int]:
        """Ties go to the task that onert's depth-first walk would have ranked first."""
        successors = self._instance.successors
        ranked: dict[int, int] = {}
        stack: list[tuple[int | None, Iterator[int]]] = [(None, iter(self._instance.tasks))]
        while stack:
            task, onward = stack[-1]
            deeper = next((user for user in onward if user not in ranked), None)
            if deeper is not None:
                stack.append((deeper, iter(successors[deeper])))
                continue
            stack.pop()
            if task is not None:
                ranked[task] = len(ranked)
        return ready_order(successors, [(-rank, ranked[task]) for task, rank in enumerate(self._ranks)])

    def _is_link(self, task: int) -> bool:
        inputs = [self._instance.values[value] for value in self._instance.reads[task]]
        produced = sum(value.producer is not None for value in inputs)
        return produced <= 1 and all(len(value.consumers) == 1 for value in inputs)

    def _next_link(self, task: int) -> int | None:
        successors = self._instance.successors[task]
        if len(self._instance.writes[task]) == 1 and successors and self._is_link(successors[0]):
            return successors[0]
        return None

    def _transfers(self, task: int, processor: int) -> Iterator[tuple[int, int | None]]:
        """For each input that a task made: when that task ends, and what the transfer costs if one is needed."""
        for position in self._instance.reads[task]:
            value = self._instance.values[position]
            if value.producer is None:
                continue
            source, finish = self._placed[value.producer]
            if source == processor or value.order_only:
                yield finish, None
                continue
            cost = self._permute(position, source, processor, 2 * value.nbytes)
            if self._executor.overlaps:
                cost *= HOST_FACTOR
            if not self._executor.groups_by_backend:
                cost += TRANSFER_FINE * (2 if self._is_link(task) else 1)
            yield finish, cost

    def _trial(self, task: int, processor: int) -> tuple[Candidate, list[tuple[int, int]]]:
        """The task's score there, and the (end, start) of the transfers that it would book on the host."""
        name, time = self._instance.names[processor], self._times[task][processor]
        inputs = sorted(self._transfers(task, processor), key=lambda transfer: transfer[0])
        if not self._executor.overlaps:
            score = time + sum(cost or 0 for _, cost in inputs)
            return Candidate(name, 0, score, score), []

        host, transfers, ready = self._bookings[self._host], [], 0
        for finish, cost in inputs:
            if cost is not None:
                start = self._slot(self._host, finish, cost)
                finish = start + cost
                transfers.append((finish, start))
                insort(host, transfers[-1])
            ready = max(ready, finish)
        time *= HOST_FACTOR if processor == self._host else 1
        start = self._slot(processor, ready, time)
        for transfer in transfers:
            del host[bisect_right(host, transfer) - 1]
        return Candidate(name, start, start + time, start + time), transfers

    def _slot(self, processor: int, ready: int, duration: int) -> int:
        bookings = self._bookings[processor]
        later = range(bisect_right(bookings, ready, key=lambda booking: booking[0]), len(bookings))
        for position in islice(later, BOOKINGS_SCANNED):
            end, start = bookings[position]
            if start - ready > duration:
                return ready
            ready = end + 1
        return bookings[-1][0] + 1 if later else ready

    def _book(self, task: int, processor: int, candidate: Candidate, transfers: list[tuple[int, int]]) -> None:
        self._placed[task] = processor, int(candidate.finish)
        if self._executor.overlaps:
            for transfer in transfers:
                insort(self._bookings[self._host], transfer)
            insort(self._bookings[processor], (int(candidate.finish), int(candidate.start)))
