"""Checks a schedule against its problem. It shares no code with the schedulers or the simulator."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import isclose

from engine.schedule.problem import Problem, Schedule, TaskSlot, Transfer, Transfers


def violations(problem: Problem, schedule: Schedule) -> list[str]:
    """Every rule that the schedule breaks, in words. An empty list means that it is valid."""
    slack = 1e-9 * schedule.makespan
    if misplaced := list(_placement(problem, schedule, slack)):
        return misplaced  # the other rules take for granted that each task has its one slot
    return [*_flow(problem, schedule, slack), *_overlaps(problem, schedule, slack), *_claims(schedule, slack)]


def decision_violations(problem: Problem, decisions: Mapping[str, str]) -> list[str]:
    """The same for an answer that has no times yet: a processor for each task's id, in the order of placing."""
    turns = {task: turn for turn, task in enumerate(decisions)}
    known = {task.id for task in problem.tasks}
    broken = [f"there is no task {task!r}" for task in decisions if task not in known]
    for position, task in enumerate(problem.tasks):
        processor = decisions.get(task.id)
        if processor is None:
            broken.append(f"task {task.id} is on no processor")
        elif not isinstance(processor, str) or processor not in task.costs:
            broken.append(f"task {task.id} is on {processor!r}, but only {', '.join(task.costs)} can run it")
        elif problem.pins.get(position, processor) != processor:
            broken.append(f"task {task.id} is on {processor}, but pinned to {problem.pins[position]}")
    if broken:
        return broken
    late = [edge for edge in problem.edges if turns[edge.target] < turns[edge.source]]
    return [f"task {edge.target} is placed before task {edge.source}, whose result it needs" for edge in late]


def _placement(problem: Problem, schedule: Schedule, slack: float) -> Iterator[str]:
    counts = Counter(slot.task for slot in schedule.slots)
    for position, task in enumerate(problem.tasks):
        if counts[position] != 1:
            yield f"task {task.id} runs {counts[position]} times"
    for slot in schedule.slots:
        task = problem.tasks[slot.task]
        if slot.processor not in task.costs:
            yield f"task {task.id} is on {slot.processor}, which cannot run it"
        elif not isclose(slot.end - slot.start, task.costs[slot.processor], abs_tol=slack):
            yield f"task {task.id} takes {slot.end - slot.start:g}, not its cost of {task.costs[slot.processor]:g}"
        if problem.pins.get(slot.task, slot.processor) != slot.processor:
            yield f"task {task.id} is on {slot.processor}, but pinned to {problem.pins[slot.task]}"


def _flow(problem: Problem, schedule: Schedule, slack: float) -> Iterator[str]:
    """Each value is where it is wanted in time, and is moved there once and only if it has to be."""
    memory = {processor.name: processor.memory for processor in problem.processors}
    home = problem.processors[0].memory
    slots = {slot.task: slot for slot in schedule.slots}
    moves = defaultdict(list)
    for transfer in schedule.transfers:
        moves[transfer.value].append(transfer)

    for position, value in enumerate(problem.values):
        maker = None if value.producer is None else slots[value.producer]
        source, made = (memory[maker.processor], maker.end) if maker else (home, 0.0)
        wants = [(memory[slots[t].processor], slots[t].start, f"task {problem.tasks[t].id}") for t in value.consumers]
        if value.is_output:
            wants.append((home, schedule.makespan, "the end"))
        needed = set() if value.order_only else {place for place, _, _ in wants} - {source}
        destinations = sorted(move.destination for move in moves[position])
        if destinations != sorted(needed):
            yield f"value {value.id} is moved to {destinations}, but wanted in {sorted(needed)}"
        for move in moves[position]:
            cost = value.costs.get((source, move.destination), 0.0)
            if move.source != source or move.start < made - slack:
                yield f"value {value.id} leaves {move.source} before it is there"
            if not isclose(move.end - move.start, cost, abs_tol=slack):
                yield f"value {value.id} takes {move.end - move.start:g} to move, not its cost of {cost:g}"
        arrivals = {move.destination: move.end for move in moves[position]}
        for place, time, who in wants:
            if time < arrivals.get(place, made) - slack:
                yield f"{who} comes before value {value.id} has arrived"


def _overlaps(problem: Problem, schedule: Schedule, slack: float) -> Iterator[str]:
    resource = {processor.name: processor.resource for processor in problem.processors}
    lanes: dict[str, list[TaskSlot | Transfer]] = defaultdict(list)
    for event in schedule.events:
        if isinstance(event, TaskSlot):
            lanes[resource[event.processor]].append(event)
        elif problem.transfers == Transfers.TASK:
            lanes[problem.processors[0].resource].append(event)
    for name, lane in lanes.items():
        for first, second in pairwise(lane):
            if second.start < first.end - slack:
                yield f"{_name(problem, first)} and {_name(problem, second)} overlap on {name}"


def _claims(schedule: Schedule, slack: float) -> Iterator[str]:
    end = max((event.end for event in schedule.events), default=0.0)
    if any(event.start < 0 for event in schedule.events):
        yield "something starts before time zero"
    if not isclose(end, schedule.makespan, abs_tol=slack):
        yield f"the makespan is given as {schedule.makespan:g}, but the last event ends at {end:g}"
    if schedule.lower_bound > end + slack:
        yield f"the lower bound of {schedule.lower_bound:g} is above the makespan"
    if schedule.optimal and schedule.lower_bound < schedule.makespan - slack:
        yield "it is called optimal, but does not reach its lower bound"


def _name(problem: Problem, event: TaskSlot | Transfer) -> str:
    if isinstance(event, TaskSlot):
        return f"task {problem.tasks[event.task].id}"
    return f"the transfer of {problem.values[event.value].id}"
