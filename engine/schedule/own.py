"""Runs a scheduler that the user wrote as a plain function, and checks its answer."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from engine.common.own import name_of
from engine.errors import OptionError
from engine.schedule.instance import Instance, Solution
from engine.schedule.listing import ListScheduler, list_schedule
from engine.schedule.problem import Problem
from engine.schedule.ranks import upward_ranks
from engine.schedule.validator import decision_violations

# It returns a processor's name for each task's id, in the order in which the tasks are to be placed.
SchedulerFunction = Callable[[Problem], Mapping[str, str]]


def own_solution(instance: Instance, function: SchedulerFunction) -> Solution:
    """Each task goes into the earliest gap on its processor, as in HEFT."""
    name, problem = name_of(function), instance.problem
    decisions = function(_with_pins_applied(instance))
    if not isinstance(decisions, Mapping):
        raise OptionError(
            f"The scheduler {name} returned {type(decisions).__name__}. "
            "Return a dict from each task's id to a processor's name."
        )
    if broken := decision_violations(problem, decisions):
        raise OptionError.for_broken_rules(f"The scheduler {name}", broken)
    positions = {task.id: position for position, task in enumerate(problem.tasks)}
    chosen = {positions[task]: instance.names.index(processor) for task, processor in decisions.items()}
    notes = dict.fromkeys(chosen, f"chosen by {name}")
    return list_schedule(instance, ListScheduler(name, upward_ranks(instance), list(chosen), fixed=chosen, notes=notes))


def _with_pins_applied(instance: Instance) -> Problem:
    """A copy that the function may change freely. A pinned task has one cost, so it need not know about pins."""
    problem = instance.problem
    tasks = tuple(
        replace(task, costs={instance.names[processor]: cost for processor, cost in costs.items()})
        for task, costs in zip(problem.tasks, instance.costs, strict=True)
    )
    values = tuple(replace(value, costs=dict(value.costs)) for value in problem.values)
    return replace(problem, tasks=tasks, values=values, pins=dict(problem.pins))
