"""The least makespan. It starts from `best`, which is often proven already, and otherwise searches with CP-SAT."""

from dataclasses import replace
from time import monotonic

from engine.schedule.best import best
from engine.schedule.bounds import lower_bound
from engine.schedule.instance import Instance, Solution, is_less
from engine.schedule.simulate import simulate

DEFAULT_TIME_LIMIT = 10.0


def optimal(instance: Instance, time_limit: float = DEFAULT_TIME_LIMIT) -> Solution:
    """At the time limit it returns the best schedule so far, with the bound that the search had reached."""
    deadline = monotonic() + time_limit
    solution = best(instance)
    timing = simulate(instance, solution.assignment, solution.order)
    bound = solution.lower_bound or lower_bound(instance)
    if not is_less(bound, timing.makespan) or monotonic() >= deadline:
        return replace(solution, lower_bound=bound)

    from engine.schedule.constraints import ScheduleSearch

    improved, searched_bound = ScheduleSearch(instance, solution, timing).run(deadline - monotonic())
    if improved and simulate(instance, improved.assignment, improved.order).beats(timing):
        solution = improved
    return replace(solution, lower_bound=max(bound, searched_bound))
