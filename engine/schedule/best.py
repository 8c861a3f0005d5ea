"""Picks the fastest of many quick schedules. Its effort is limited in steps, not seconds, so results repeat."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, cycle, islice
from typing import NamedTuple

from engine.schedule.cpop import cpop
from engine.schedule.cut import split
from engine.schedule.delegate import delegate
from engine.schedule.fastest import fastest
from engine.schedule.heft import heft
from engine.schedule.instance import HOME, Assignment, Instance, Solution, is_less
from engine.schedule.listing import arrange, searched
from engine.schedule.manual import all_on
from engine.schedule.onert import onert
from engine.schedule.peft import peft
from engine.schedule.simulate import Timing, adapted, simulate

CUT = "minimum cut"
# Up to this many tasks it also tries the schedulers that seldom win.
THOROUGH_TASKS = 300
# How many tasks, all trials together, are simulated in search of single moves that help.
MOVING_WORK = 6_000
CUT_ROUNDS = 3


class Simulated(NamedTuple):
    solution: Solution
    timing: Timing


def best(instance: Instance) -> Solution:
    if instance.serial and len(instance.usable_memories) <= 2:
        return _exact_cut(instance)
    seldom = [cpop, onert, fastest, delegate] if len(instance.tasks) <= THOROUGH_TASKS else []
    winner = _pick(_simulated(instance, heuristic(instance)) for heuristic in (heft, peft, *seldom))
    for name, assignment in _placements(instance):
        # Finding an order is slow, so skip a placement whose load already rules it out.
        if not is_less(winner.timing.makespan, _busiest_load(instance, assignment)):
            winner = _pick([_simulated(instance, _arranged(instance, name, assignment)), winner])
    return _recut(instance, winner) if instance.serial else _move_tasks(instance, winner)


def _exact_cut(instance: Instance) -> Solution:
    """The optimum, where nothing overlaps and there are at most two memories."""
    assignment = instance.fastest_assignment()
    for far in instance.usable_memories[1:]:
        assignment = split(instance, assignment, HOME, far)
    solution, timing = _simulated(instance, _arranged(instance, CUT, assignment))
    return replace(solution, lower_bound=timing.makespan)


def _placements(instance: Instance) -> Iterator[tuple[str, Assignment]]:
    """Yields a minimum cut between the default memory and each other one, and then each processor alone."""
    alone = {processor: all_on(instance, processor) for processor in instance.usable}
    for far, start in {instance.memory_of[processor]: start for processor, start in alone.items()}.items():
        if far != HOME:
            yield CUT, split(instance, start, HOME, far)
    for processor in reversed(alone):  # the later of two equals wins, and that should be the default one
        yield instance.names[processor], alone[processor]


def _busiest_load(instance: Instance, assignment: Assignment) -> float:
    loads = [0.0] * len(instance.resources)
    for costs, processor in zip(instance.costs, assignment, strict=True):
        loads[instance.resource_of[processor]] += costs[processor]
    return max(loads)


def _recut(instance: Instance, winner: Simulated) -> Solution:
    """Cut afresh between one pair of memories after another, until no pair has anything to gain."""
    pairs = list(combinations(instance.usable_memories, 2))
    fruitless = 0
    for near, far in islice(cycle(pairs), CUT_ROUNDS * len(pairs)):
        rival = _simulated(instance, _arranged(instance, CUT, split(instance, winner.solution.assignment, near, far)))
        if rival.timing.beats(winner.timing):
            winner, fruitless = rival, 0
        fruitless += 1
        if fruitless == len(pairs):
            break
    return winner.solution


def _move_tasks(instance: Instance, winner: Simulated) -> Solution:
    """Move one task at a time to another processor, for as long as that helps and the budget lasts."""
    moves = [(task, processor) for task, costs in enumerate(instance.costs) for processor in costs if len(costs) > 1]
    if not moves or len(instance.tasks) > THOROUGH_TASKS:
        return winner.solution
    name = f"{winner.solution.found_by}, then single moves"
    trials, fruitless = MOVING_WORK // len(instance.tasks), 0
    for task, processor in cycle(moves):
        fruitless += 1
        if not trials or fruitless > len(moves):
            break
        if winner.solution.assignment[task] == processor:
            continue
        trials -= 1
        assignment = list(winner.solution.assignment)
        assignment[task] = processor
        order = adapted(instance, assignment, winner.solution.order)
        rival = _simulated(instance, searched(instance, name, assignment, order, "the best of the placements tried"))
        if rival.timing.beats(winner.timing):
            winner, fruitless = rival, 0
    return winner.solution


def _pick(contest: Iterable[Simulated]) -> Simulated:
    """The fastest; on a tie the one with fewer transfers, and then the earlier."""
    winner, *rivals = contest
    for rival in rivals:
        if rival.timing.beats(winner.timing):
            winner = rival
    return winner


def _simulated(instance: Instance, solution: Solution) -> Simulated:
    return Simulated(solution, simulate(instance, solution.assignment, solution.order))


def _arranged(instance: Instance, name: str, assignment: Assignment) -> Solution:
    note = "on this side of the minimum cut" if name == CUT else f"all that can go to {name} does"
    return arrange(instance, name, assignment, dict.fromkeys(instance.tasks, note))
