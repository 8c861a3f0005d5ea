"""Builds a Problem from the textbook form: named tasks in any order, and edges with delays."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

from engine.common.order import ready_order
from engine.errors import OptionError
from engine.schedule.problem import Problem, Processor, Task, Value

DelayedEdge = tuple[str, str, float]  # from, to, and the delay if they run on different processors


def textbook_problem(
    processors: Sequence[str], costs: Mapping[str, Mapping[str, float]], edges: Sequence[DelayedEdge]
) -> Problem:
    """Each processor works on its own, with a memory of its own."""
    position = {task: index for index, task in enumerate(_sorted_tasks(list(costs), edges))}
    pairs = list(permutations(processors, 2))
    return Problem(
        tuple(Processor(name, resource=name, memory=name) for name in processors),
        tuple(Task(task, costs[task]) for task in position),
        tuple(
            Value(f"{source} → {target}", position[source], (position[target],), dict.fromkeys(pairs, cost))
            for source, target, cost in edges
        ),
    )


def _sorted_tasks(tasks: list[str], edges: Sequence[DelayedEdge]) -> list[str]:
    """The order given, changed only where an edge demands it."""
    given = {task: index for index, task in enumerate(tasks)}
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(given.values(), ()))
    successors: list[list[int]] = [[] for _ in tasks]
    for source, target, _ in edges:
        successors[given[source]].append(given[target])
        sorter.add(given[target], given[source])
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " → ".join(tasks[index] for index in error.args[1])
        raise OptionError(f"The edges form a cycle: {cycle}. Remove one of them.") from None
    return [tasks[index] for index in ready_order(successors, range(len(tasks)))]
