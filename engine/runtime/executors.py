"""The executors: three ways to launch a plan's steps."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event, Thread

from engine.backends import Backend
from engine.errors import RunError


@dataclass(frozen=True)
class Step:
    name: str
    backend: Backend
    launch: Callable[[], object]
    after: tuple[int, ...]  # the positions of the steps that must finish first

    def failure(self, error: Exception) -> RunError:
        cause = str(error) or type(error).__name__
        if isinstance(error, RunError) and cause.startswith("@"):  # the kernel has named its operation
            return RunError(f"On {self.backend.name}, {cause}")
        return RunError(f"{self.name} failed on {self.backend.name}: {cause}")


def linear(steps: Sequence[Step]) -> None:
    for step in steps:
        try:
            step.launch()
        except Exception as error:
            raise step.failure(error) from error


def dataflow(steps: Sequence[Step]) -> None:
    """A step is ready when no producer is left. The plan lists steps by rank, so a position is a priority."""
    waiting = [len(step.after) for step in steps]
    followers = _followers(steps)
    ready = [position for position, count in enumerate(waiting) if not count]
    while ready:
        position = heapq.heappop(ready)
        linear([steps[position]])
        for follower in followers[position]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)


def parallel(steps: Sequence[Step]) -> None:
    """Each backend's worker takes its steps in the plan's order, which the arenas rely on."""
    queues: dict[Backend, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        queues[step.backend].append(position)
    finished = {p: Event() for step in steps for p in step.after if steps[p].backend is not step.backend}
    failures: list[Exception] = []

    def work(queue: list[int]) -> None:
        for position in queue:
            step = steps[position]
            for earlier in step.after:
                if earlier in finished:
                    finished[earlier].wait()
            if failures:
                return
            try:
                step.launch()
                if position in finished:
                    step.backend.wait()
                    finished[position].set()
            except Exception as error:
                failures.append(step.failure(error))
                failures[-1].__cause__ = error
                for event in finished.values():  # wake everybody, to see the failure and stop
                    event.set()

    workers = [Thread(target=work, args=(queue,), name=backend.name, daemon=True) for backend, queue in queues.items()]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if failures:
        raise failures[0]


def _followers(steps: Sequence[Step]) -> list[list[int]]:
    followers: list[list[int]] = [[] for _ in steps]
    for position, step in enumerate(steps):
        for earlier in step.after:
            followers[earlier].append(position)
    return followers


EXECUTE = {"linear": linear, "dataflow": dataflow, "parallel": parallel}
