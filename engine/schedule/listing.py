"""List scheduling: take the tasks by rank, try each on every processor, and keep one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from engine.schedule.board import Board
from engine.schedule.instance import Assignment, Instance, Job, Solution
from engine.schedule.problem import Candidate, Step
from engine.schedule.ranks import by_falling_rank, upward_ranks
from engine.schedule.simulate import with_transfers


def finish_time(task: int, processor: int, finish: float) -> float:
    return finish


@dataclass(frozen=True)
class Rule:
    """What sets one list scheduler apart from another."""

    name: str
    ranks: Sequence[float]
    order: Sequence[int]
    score: Callable[[int, int, float], float] = finish_time  # the lowest wins; the earlier processor on a tie
    fixed: Mapping[int, int] = field(default_factory=dict)  # the tasks whose processor is decided beforehand
    notes: Mapping[int, str] = field(default_factory=dict)


def list_schedule(instance: Instance, rule: Rule) -> Solution:
    board = Board(instance)
    for task in rule.order:
        if task in rule.fixed:
            board.place(task, rule.fixed[task], board.trial(task, rule.fixed[task]))
            continue
        trials = {processor: board.trial(task, processor) for processor in instance.costs[task]}
        _, choice = min([(rule.score(task, option, trial.finish), option) for option, trial in trials.items()])
        board.place(task, choice, trials[choice])
    assignment = board.assignment
    return Solution(rule.name, assignment, board.finish(), lambda: replay(instance, rule, assignment))


def replay(instance: Instance, rule: Rule, assignment: Assignment) -> Iterator[Step]:
    """Go through the decisions again, this time noting every candidate."""
    board = Board(instance)
    for task in rule.order:
        trials = {processor: board.trial(task, processor) for processor in instance.costs[task]}
        candidates = tuple(
            Candidate(instance.names[processor], trial.start, trial.finish, rule.score(task, processor, trial.finish))
            for processor, trial in trials.items()
        )
        choice = assignment[task]
        note = "pinned" if task in instance.problem.pins else rule.notes.get(task, "")
        yield Step(task, rule.ranks[task], candidates, instance.names[choice], note)
        board.place(task, choice, trials[choice])


def searched(instance: Instance, name: str, assignment: Assignment, order: Sequence[Job], note: str) -> Solution:
    """A search decides everything at once. Its steps go through the tasks in their running order."""

    def steps() -> Iterator[Step]:
        tasks = [job for job in order if isinstance(job, int)]
        rule = Rule(name, upward_ranks(instance), tasks, notes=dict.fromkeys(tasks, note))
        return replay(instance, rule, assignment)

    return Solution(name, assignment, order, steps)


def arrange(instance: Instance, name: str, assignment: Assignment, notes: Mapping[int, str]) -> Solution:
    """Find an order for tasks whose processors are already decided."""

    def rule() -> Rule:
        ranks = upward_ranks(instance)
        # Where order makes no difference to time, the one given stays: it is often kind to memory.
        order = instance.tasks if instance.serial else by_falling_rank(instance, ranks)
        return Rule(name, ranks, order, fixed=dict(enumerate(assignment)), notes=notes)

    if not instance.serial:
        return list_schedule(instance, rule())
    order = with_transfers(instance, assignment, instance.tasks)
    return Solution(name, assignment, order, lambda: replay(instance, rule(), assignment))
