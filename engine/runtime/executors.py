"""The executors, which launch a plan's steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event, Thread

from engine.backends import Backend
from engine.backends.base import KernelError
from engine.backends.lengths import OutgrownError
from engine.errors import RunError


@dataclass(frozen=True)
class Command:
    name: str
    backend: Backend
    launch: Callable[[], object]
    after: tuple[int, ...]  # the positions of the steps that must finish first

    def failure(self, error: Exception) -> RunError:
        if isinstance(error, OutgrownError):
            return OutgrownError(error.symbol, error.size)
        cause = str(error) or type(error).__name__
        if isinstance(error, KernelError):
            return RunError(f"On {self.backend.name}, {cause}")
        return RunError(f"{self.name} failed on {self.backend.name}: {cause}")


def serial(steps: Sequence[Command]) -> None:
    """The linear and dataflow executors. They differ only in the order, which the blueprint has fixed."""
    for step in steps:
        try:
            step.launch()
        except Exception as error:
            raise step.failure(error) from error


def parallel(steps: Sequence[Command]) -> None:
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
                for event in finished.values():  # wake all workers, so that they see the failure and stop
                    event.set()

    workers = [Thread(target=work, args=(queue,), name=backend.name, daemon=True) for backend, queue in queues.items()]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if failures:
        raise failures[0]
