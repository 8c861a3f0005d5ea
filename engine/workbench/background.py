"""One person's background work: jobs that change something, and analyses of the plan on screen."""

from collections.abc import Callable
from typing import Any, TypeVar

from engine.common.progress import Progress
from engine.workbench.jobs import Job
from engine.workbench.keys import Changing, ResultKey

MOST_REMEMBERED = 24
# There is one job of each kind at a time.
PLANNING, MEASURING, INSTALLING, OPENING = "planning", "measuring", "installing", "opening"

Value = TypeVar("Value")


class Background(Changing):
    """Jobs compute changes and `settle` applies them, so a failed or cancelled job changes nothing."""

    def __init__(self) -> None:
        self.error: str | None = None
        self.jobs: dict[str, tuple[Job[Any], Callable[[Any], None]]] = {}
        self.analyses: dict[ResultKey, Job[Any]] = {}
        self._remembered: dict[ResultKey, Any] = {}

    def start(self, kind: str, title: str, work: Callable[[Progress], Value], finish: Callable[[Value], None]) -> None:
        self.cancel(kind)
        self._drop_unfinished_analyses()  # they would slow the job down, and distort its measurements
        self.error = None
        job = Job(title, work)
        self.jobs[kind] = (job, finish)
        job.start()

    def cancel(self, kind: str) -> None:
        if kind in self.jobs:
            self.jobs.pop(kind)[0].cancel()

    def settle(self, wait: float = 0) -> None:
        """Apply the results of finished jobs. Wait up to `wait` seconds for a planning job to finish."""
        others = [kind for kind in self.jobs if kind != PLANNING]
        for kind in (*others, PLANNING):  # planning comes last, since the others start it
            if kind in self.jobs and self.jobs[kind][0].finished(wait if kind == PLANNING else 0):
                job, finish = self.jobs.pop(kind)
                if job.error is None:
                    finish(job.result)
                else:
                    self.error = job.error

    def wait(self) -> None:
        """Returns once every job has finished and been applied."""
        self.settle()
        while self.jobs:
            next(iter(self.jobs.values()))[0].finished(1)
            self.settle()

    def remembered(self, make: Callable[[], Value]) -> Value:
        """The result of `make`. It is called again only if it captures other values, so it must read nothing else."""
        key = ResultKey(make)
        value = self._remembered.pop(key) if key in self._remembered else make()
        self._remembered[key] = value
        if len(self._remembered) > MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return value

    def analysis(self, title: str, work: Callable[[Progress], Value]) -> Job[Value]:
        """Like `remembered`, for slow work. The page starts the job after drawing everything else."""
        key = ResultKey(work)
        if key not in self.analyses:
            if len(self.analyses) >= MOST_REMEMBERED:
                self.analyses.pop(next(iter(self.analyses))).cancel()
            self.analyses[key] = Job(title, work)
        return self.analyses[key]

    def drop_analysis(self, job: Job[Any]) -> None:
        """It starts afresh when it is next asked for."""
        job.cancel()
        self.analyses = {key: other for key, other in self.analyses.items() if other is not job}

    @property
    def cancelled_analyses(self) -> list[ResultKey]:
        return [key for key, job in self.analyses.items() if job.cancelled]

    def retry_analyses(self) -> None:
        """The page starts the cancelled analyses again when it next asks for them."""
        for key in self.cancelled_analyses:
            del self.analyses[key]

    def _clear_results(self) -> None:
        self._drop_unfinished_analyses()
        self.analyses, self._remembered = {}, {}

    def _drop_unfinished_analyses(self) -> None:
        for key in [key for key, job in self.analyses.items() if not job.finished()]:
            self.analyses.pop(key).cancel()
