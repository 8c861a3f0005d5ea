"""The schedulers by name, and the one way from a Problem to a Schedule."""

from collections.abc import Callable

from engine.common.own import name_of
from engine.errors import OptionError
from engine.schedule.best import best
from engine.schedule.bounds import lower_bound
from engine.schedule.cpop import cpop
from engine.schedule.delegate import delegate
from engine.schedule.fastest import fastest
from engine.schedule.heft import heft
from engine.schedule.instance import Instance, Solution, is_less
from engine.schedule.manual import manual, single
from engine.schedule.onert import onert, onert_profiling
from engine.schedule.optimal import DEFAULT_TIME_LIMIT, optimal
from engine.schedule.own import SchedulerFunction, own_solution
from engine.schedule.peft import peft
from engine.schedule.problem import Problem, Schedule
from engine.schedule.simulate import events, simulate

_SCHEDULERS: dict[str, tuple[Callable[[Instance], Solution], str]] = {
    "best": (best, "The best of the quick schedulers and of every single-backend plan."),
    "optimal": (
        optimal,
        "The least makespan: by a minimum cut where that is exact, else by a search in the time given.",
    ),
    "heft": (heft, "By upward rank, each task where it finishes first."),
    "cpop": (cpop, "The critical path on one backend, the rest where it finishes first."),
    "peft": (peft, "HEFT with an optimistic look at all that follows."),
    "fastest": (fastest, "Each task on its fastest backend, blind to transfers."),
    "delegate": (delegate, "The accelerator takes all that it can, as in TFLite."),
    "onert": (onert, "onert's HEScheduler, with its own cost model."),
    "onert-profiling": (onert_profiling, "onert's profiling mode: work goes to what was never measured."),
    "manual": (manual, "As you wish, falling back where need be: manual:npu;Conv=gpu;3=numpy."),
}

SCHEDULERS = {name: description for name, (_, description) in _SCHEDULERS.items()}


def schedule(
    problem: Problem, scheduler: str | SchedulerFunction = "best", time_limit: float = DEFAULT_TIME_LIMIT
) -> Schedule:
    """Schedule with one of `SCHEDULERS`, with your own function, or with all on a named processor.

    Only `optimal` heeds the seconds given.
    """
    if not time_limit > 0:
        raise OptionError(f"The time limit is {time_limit}. Give a positive number of seconds.")
    instance = Instance(problem)
    name = name_of(scheduler)
    solution = own_solution(instance, scheduler) if callable(scheduler) else _solve(instance, name, time_limit)
    timing = simulate(instance, solution.assignment, solution.order)
    bound = solution.lower_bound
    if is_less(bound, timing.makespan):
        bound = max(bound, lower_bound(instance))
    proven = not is_less(bound, timing.makespan)
    return Schedule(
        name,
        tuple(events(instance, solution, timing)),
        timing.makespan,
        timing.makespan if proven else bound,
        proven,
        solution.found_by,
        solution.steps,
    )


def _solve(instance: Instance, scheduler: str, time_limit: float) -> Solution:
    if scheduler == "optimal":
        return optimal(instance, time_limit)
    if scheduler in _SCHEDULERS:
        return _SCHEDULERS[scheduler][0](instance)
    if scheduler in instance.names:
        return single(instance, instance.names.index(scheduler))
    if scheduler.startswith("manual:"):
        return manual(instance, scheduler.removeprefix("manual:"))
    raise OptionError(
        f"There is no scheduler {scheduler!r}. Choose from {', '.join(SCHEDULERS)}, "
        f"or name one of the backends in use: {', '.join(instance.names)}."
    )
