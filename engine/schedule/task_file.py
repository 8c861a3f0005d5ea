"""Reads task files and writes schedules, both as JSON. docs/scheduling.md describes both."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from engine.common.files import read_file
from engine.common.schema import errors_at, parse_json, plain_number, validate
from engine.common.text import decode_text
from engine.errors import FileFormatError
from engine.schedule.problem import Problem, Schedule
from engine.schedule.textbook import textbook_problem

VERSION = 1
MOST_PROCESSORS = 64  # each edge has a cost for every pair of them

Name = Annotated[Annotated[str, Meta(pattern=r"\S")] | int, "a name or a whole number"]
Cost = Annotated[float, Meta(ge=0, le=1e15), "a number from 0 to 1e+15"]
QuotedCost = Annotated[str, Meta(pattern=r"^\s*\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$")]


class _Task(Struct):
    id: Name
    cost: dict[str, Cost | QuotedCost | None]  # by processor
    pin: Name | None = None


class _Edge(Struct):
    source: Name = field(name="from")
    target: Name = field(name="to")
    cost: Cost | QuotedCost


class _TaskFile(Struct):
    processors: list[Name]
    tasks: list[Any]  # tasks and edges are checked one at a time, to find misspelt keys
    edges: list[Any] | None = None
    version: int = VERSION


# Task files are typed by hand, so they may hold notes, and 7.0 for the name 7.
_read = partial(validate, notes=True, strict=False)


def read_tasks(path: str | PathLike[str]) -> Problem:
    data = read_file(path)
    with errors_at(f"{path}: "):
        return _problem(parse_json(decode_text(data), strip_keys=True))


def schedule_dict(problem: Problem, schedule: Schedule) -> dict[str, Any]:
    """A schedule as JSON values, with the tasks by start time and the steps in the order of decision."""
    ids = [task.id for task in problem.tasks]
    return {
        "version": VERSION,
        "scheduler": schedule.scheduler,
        "found_by": schedule.found_by,
        "makespan": plain_number(schedule.makespan),
        "lower_bound": plain_number(schedule.lower_bound),
        "optimal": schedule.optimal,
        "tasks": [
            {
                "id": ids[slot.task],
                "processor": slot.processor,
                "start": plain_number(slot.start),
                "end": plain_number(slot.end),
            }
            for slot in schedule.slots
        ],
        "steps": [
            {**step._asdict(), "task": ids[step.task], "candidates": [option._asdict() for option in step.candidates]}
            for step in schedule.steps
        ],
    }


def _problem(data: Any) -> Problem:
    if isinstance(data, dict) and _read(data.get("version", VERSION), int, "version") != VERSION:
        raise FileFormatError(f"Its version is {data['version']!r}; this Glassrun reads {VERSION}. Upgrade Glassrun.")
    file = _read(data, _TaskFile, "")
    processors = [str(name).strip() for name in file.processors]
    if not 1 <= len(processors) <= MOST_PROCESSORS:
        raise FileFormatError(f'"processors" has {len(processors)} names. Give from 1 to {MOST_PROCESSORS}.')
    if repeated := [name for name in processors if processors.count(name) > 1]:
        raise FileFormatError(f'"processors" has {repeated[0]!r} twice. Remove one.')

    costs: dict[str, dict[str, float]] = {}
    pins, edges = {}, []
    for position, entry in enumerate(file.tasks):
        task = _read(entry, _Task, place := f"tasks[{position}]")
        if (name := str(task.id).strip()) in costs:
            raise FileFormatError(f"{place}.id is {name!r}, as an earlier task's is. Give each task its own.")
        costs[name] = {
            _known(processor, f"A key of {place}.cost", processors, 'one of the "processors"'): _cost(cost, place)
            for processor, cost in task.cost.items()
            if cost is not None
        }
        if not costs[name]:
            raise FileFormatError(f"{place}.cost is empty, so no processor can run the task. Give it a time.")
        if task.pin is not None:
            pins[name] = _known(task.pin, f"{place}.pin", costs[name], "a processor that can run it")
    for position, entry in enumerate(file.edges or ()):
        edge = _read(entry, _Edge, place := f"edges[{position}]")
        source = _known(edge.source, f"{place}.from", costs, "the id of a task")
        edges.append((source, _known(edge.target, f"{place}.to", costs, "the id of a task"), _cost(edge.cost, place)))

    problem = textbook_problem(processors, costs, edges)
    return replace(problem, pins={n: pins[task.id] for n, task in enumerate(problem.tasks) if task.id in pins})


def _cost(cost: float | str, place: str) -> float:
    return _read(float(cost), Cost, f"{place}.cost")


def _known(given: Name, place: str, names: Collection[str], what: str) -> str:
    if (name := str(given).strip()) not in names:
        raise FileFormatError(f"{place} is {name!r}, which is not {what}.")
    return name
