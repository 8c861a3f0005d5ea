"""List scheduling: take the tasks by rank, try each on every processor, and keep one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from engine.schedule.gantt import GanttChart
from engine.schedule.instance import Assignment, Instance, Job, Solution
from engine.schedule.problem import Candidate, Step
from engine.schedule.ranks import by_falling_rank, upward_ranks
from engine.schedule.simulate import with_transfers


def finish_time(task: int, processor: int, finish: float) -> float:
    return finish


@dataclass(frozen=True)
class ListScheduler:
    """What sets one list scheduler apart from another."""

    name: str
    ranks: Sequence[float]
    order: Sequence[int]
    score: Callable[[int, int, float], float] = finish_time  # the lowest wins; the earlier processor on a tie
    fixed: Mapping[int, int] = field(default_factory=dict)  # the tasks whose processor is decided beforehand
    notes: Mapping[int, str] = field(default_factory=dict)


def list_schedule(instance: Instance, rule: ListScheduler) -> Solution:
    chart = GanttChart(instance)
    for task in rule.order:
        if task in rule.fixed:
            chart.place(task, rule.fixed[task], chart.trial(task, rule.fixed[task]))
            continue
        trials = {processor: chart.trial(task, processor) for processor in instance.costs[task]}
        _, choice = min([(rule.score(task, option, trial.finish), option) for option, trial in trials.items()])
        chart.place(task, choice, trials[choice])
    assignment = chart.assignment
    return Solution(rule.name, assignment, chart.finish(), lambda: replay(instance, rule, assignment))


def replay(instance: Instance, rule: ListScheduler, assignment: Assignment) -> Iterator[Step]:
    """Go through the decisions again, this time noting every candidate."""
    chart = GanttChart(instance)
    for task in rule.order:
        trials = {processor: chart.trial(task, processor) for processor in instance.costs[task]}
        candidates = tuple(
            Candidate(instance.names[processor], trial.start, trial.finish, rule.score(task, processor, trial.finish))
            for processor, trial in trials.items()
        )
        choice = assignment[task]
        note = "pinned" if task in instance.problem.pins else rule.notes.get(task, "")
        yield Step(task, rule.ranks[task], candidates, instance.names[choice], note)
        chart.place(task, choice, trials[choice])


def searched(instance: Instance, name: str, assignment: Assignment, order: Sequence[Job], note: str) -> Solution:
    """A search decides everything at once. Its steps go through the tasks in their running order."""

    def steps() -> Iterator[Step]:
        tasks = [job for job in order if isinstance(job, int)]
        rule = ListScheduler(name, upward_ranks(instance), tasks, notes=dict.fromkeys(tasks, note))
        return replay(instance, rule, assignment)

    return Solution(name, assignment, order, steps)


def arrange(instance: Instance, name: str, assignment: Assignment, notes: Mapping[int, str]) -> Solution:
    """Find an order for tasks whose processors are already decided."""

    def rule() -> ListScheduler:
        ranks = upward_ranks(instance)
        # If the order does not affect the time, keep the given one, which often needs less memory.
        order = instance.tasks if instance.serial else by_falling_rank(instance, ranks)
        return ListScheduler(name, ranks, order, fixed=dict(enumerate(assignment)), notes=notes)

    if not instance.serial:
        return list_schedule(instance, rule())
    order = with_transfers(instance, assignment, instance.tasks)
    return Solution(name, assignment, order, lambda: replay(instance, rule(), assignment))
