"""The choices that a plan is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from engine.backends import Backend, resolve_all
from engine.common.own import name_of
from engine.errors import OptionError
from engine.memory.planners import check_planner
from engine.memory.planners.own import PlannerFunction
from engine.schedule.own import SchedulerFunction
from engine.schedule.problem import Executor
from engine.timing import ExecTime, imported_backends
from engine.timing.imported import updated_backends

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
    executor: Executor = Executor.LINEAR
    planner: str = "best"
    pins: Mapping[int | str, str] = field(default_factory=dict)
    policy: str = "fusion"
    views: tuple[str, ...] = VIEWS
    reorder: bool = False
    budgets: Mapping[str, int] = field(default_factory=dict)
    time_limit: float = 10.0
    # The user's own functions. They stay while a built-in one is chosen, so that they can be compared and chosen again.
    own_scheduler: SchedulerFunction | None = None
    own_planner: PlannerFunction | None = None

    def __post_init__(self) -> None:
        check_planner(self.planner_named(self.planner))
        for view in self.views:
            if view not in VIEWS:
                raise OptionError(f"There is no kind of view {view!r}. Choose from {', '.join(VIEWS)}.")
        if not self.time_limit > 0:
            raise OptionError(f"The time limit is {self.time_limit}. Give a positive number of seconds.")

    def scheduler_named(self, name: str) -> str | SchedulerFunction:
        return self.own_scheduler if self.own_scheduler and name == name_of(self.own_scheduler) else name

    def planner_named(self, name: str) -> str | PlannerFunction:
        return self.own_planner if self.own_planner and name == name_of(self.own_planner) else name

    def without_search(self) -> "Options":
        """With `best` in place of the planner `optimal`, which may search for seconds."""
        return replace(self, planner="best") if self.planner == "optimal" else self

    def swapping(self, name: str, new: Backend) -> dict[str, Any]:
        """The changes that put another backend in the place of the one with this name."""
        return {"backends": tuple(new if backend.name == name else backend for backend in self.backends)}

    def changed(self, changes: Mapping[str, Any]) -> "Options":
        """`changes` are arguments of `compile`, in any form that it takes."""
        names = [option.name for option in fields(self)]
        for name in changes:
            if name not in names:
                raise OptionError(f"A plan has no option {name!r}. Choose from {', '.join(names)}.")
        new = dict(changes)
        if "backends" in new:
            known = imported_backends(new.get("times", self.times)) | {b.name: b for b in self.backends}
            new["backends"] = resolve_all(new["backends"], known)
        elif "times" in new:
            new["backends"] = updated_backends(self.backends, new["times"])
        if callable(scheduler := new.get("scheduler")):
            new.update(scheduler=name_of(scheduler), own_scheduler=scheduler)
        if callable(planner := new.get("planner")):
            new.update(planner=name_of(planner), own_planner=planner)
        if "executor" in new:
            if new["executor"] not in EXECUTORS:
                raise OptionError(f"There is no executor {new['executor']!r}. Choose from {', '.join(EXECUTORS)}.")
            new["executor"] = Executor(new["executor"])
        if "pins" in new:
            new["pins"] = {_pin_key(key): backend for key, backend in (new["pins"] or {}).items()}
        if "views" in new:
            new["views"] = VIEWS if new["views"] is True else tuple(new["views"] or ())
        if "budgets" in new:
            new["budgets"] = dict(new["budgets"] or {})
        return replace(self, **new)


def _pin_key(key: int | str) -> int | str:
    """3, "3" and "@3" are the same key."""
    return int(digits) if (digits := str(key).removeprefix("@")).isdecimal() else str(key)
