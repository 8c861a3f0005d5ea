"""The choices that a plan is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.backends import Backend
from engine.errors import OptionError
from engine.timing import ExecTime

EXECUTORS = {
    "linear": "one thread, in a fixed order that keeps each backend running for as long as it can",
    "dataflow": "one thread, taking the ready operation with the longest path ahead; Permutes go first",
    "parallel": "one worker a backend, so that different backends overlap",
}
VIEWS = ("reshape", "in-place", "concat")


@dataclass(frozen=True)
class Options:
    """The arguments of `compile`, resolved."""

    backends: tuple[Backend, ...]
    times: ExecTime
    scheduler: str = "best"
    executor: str = "linear"
    planner: str = "best"
    pins: Mapping[int | str, str] = field(default_factory=dict)
    policy: str = "fusion"
    views: tuple[str, ...] = VIEWS
    reorder: bool = False
    budgets: Mapping[str, int] = field(default_factory=dict)
    time_limit: float = 10.0

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise OptionError(f"There is no executor {self.executor!r}. Choose from {', '.join(EXECUTORS)}.")
        for view in self.views:
            if view not in VIEWS:
                raise OptionError(f"There is no kind of view {view!r}. Choose from {', '.join(VIEWS)}.")
        if not self.time_limit > 0:
            raise OptionError(f"The time limit is {self.time_limit}. Give a positive number of seconds.")
