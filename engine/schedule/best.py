"""The best of many quick answers, judged by the simulator. Its budget is work, not seconds, so it is repeatable."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations

from engine.schedule.cpop import cpop
from engine.schedule.cut import split
from engine.schedule.delegate import delegate
from engine.schedule.fastest import fastest
from engine.schedule.heft import heft
from engine.schedule.instance import HOME, Instance, Solution
from engine.schedule.listing import arrange
from engine.schedule.manual import single
from engine.schedule.peft import peft
from engine.schedule.simulate import simulate

CUT = "minimum cut"


def best(instance: Instance) -> Solution:
    if instance.serial and len(instance.usable_memories) <= 2:
        return exact_cut(instance)
    return pick(instance, _candidates(instance))


def exact_cut(instance: Instance) -> Solution:
    """The optimum, where nothing overlaps and there are at most two memories."""
    assignment = [min(costs, key=costs.__getitem__) for costs in instance.costs]
    for far in instance.usable_memories[1:]:
        assignment = split(instance, assignment, HOME, far)
    solution = _cut_solution(instance, assignment)
    return replace(solution, lower_bound=simulate(instance, assignment, solution.order).makespan)


def pick(instance: Instance, solutions: Iterable[Solution]) -> Solution:
    """The fastest; on a tie the one with fewer transfers, and then the earlier."""
    timed = ((solution, simulate(instance, solution.assignment, solution.order)) for solution in solutions)
    winner, record = next(timed)
    for solution, timing in timed:
        if timing.beats(record):
            winner, record = solution, timing
    return winner


def _candidates(instance: Instance) -> Iterator[Solution]:
    for processor in instance.usable or [HOME]:
        yield single(instance, processor)
    for scheduler in (heft, peft, cpop, fastest, delegate):
        yield scheduler(instance)
    assignment = [min(costs, key=costs.__getitem__) for costs in instance.costs]
    for near, far in combinations(instance.usable_memories, 2):
        assignment = split(instance, assignment, near, far)
    yield _cut_solution(instance, assignment)


def _cut_solution(instance: Instance, assignment: list[int]) -> Solution:
    return arrange(instance, CUT, assignment, dict.fromkeys(instance.tasks, "on this side of the minimum cut"))
