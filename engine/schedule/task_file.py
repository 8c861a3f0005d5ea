"""Task files in, and schedules out, as JSON. docs/scheduling.md describes both."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from typing import Any

from engine.errors import FileFormatError, OptionError
from engine.schedule.problem import Problem, Schedule
from engine.schedule.textbook import Edge, textbook_problem
from engine.text import decode_text, read_file

VERSION = 1
MOST_PROCESSORS = 64  # each edge has a cost for every pair of them
LARGEST_COST = 1e15


def read_tasks(path: str | PathLike[str]) -> Problem:
    data = read_file(path)
    try:
        return _problem(_parse(data))
    except (FileFormatError, OptionError) as error:
        raise FileFormatError(f"{path}: {error}") from None


def schedule_dict(problem: Problem, schedule: Schedule) -> dict[str, Any]:
    """A schedule as JSON values, with the tasks by start time and the steps in the order of decision."""
    ids = [task.id for task in problem.tasks]
    return {
        "version": VERSION,
        "scheduler": schedule.scheduler,
        "found_by": schedule.found_by,
        "makespan": _plain(schedule.makespan),
        "lower_bound": _plain(schedule.lower_bound),
        "optimal": schedule.optimal,
        "tasks": [
            {"id": ids[slot.task], "processor": slot.processor, "start": _plain(slot.start), "end": _plain(slot.end)}
            for slot in schedule.slots
        ],
        "steps": [
            {**step._asdict(), "task": ids[step.task], "candidates": [option._asdict() for option in step.candidates]}
            for step in schedule.steps
        ],
    }


def _plain(time: float) -> float:
    return int(time) if time == int(time) else time


def _parse(data: bytes) -> Any:
    text = decode_text(data)
    if not text.strip():
        raise FileFormatError("The file is empty.")
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise FileFormatError(
            f"Line {error.lineno}, column {error.colno} is not JSON: {error.msg}, at {text[error.pos :][:20]!r}. "
            "JSON has no comments, and no comma after a last item."
        ) from None
    except (RecursionError, ValueError):
        raise FileFormatError("It is nested too deeply, or holds a number that is too long.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _require_unique((key for key, _ in pairs), "An object has the key")
    return {key.strip(): value for key, value in pairs}


def _problem(data: Any) -> Problem:
    version = data.get("version", VERSION) if isinstance(data, dict) else VERSION
    if version != VERSION:
        raise FileFormatError(f"Its version is {version!r}, and this Glassrun reads {VERSION}. Upgrade Glassrun.")
    _check_keys(data, "The file", ("processors", "tasks"), ("edges", "version"))
    processors = [_name(name, place) for place, name in _items(data, "processors")]
    _require_unique(processors, '"processors" has')
    if not 1 <= len(processors) <= MOST_PROCESSORS:
        raise FileFormatError(f'"processors" has {len(processors)} names. Give from 1 to {MOST_PROCESSORS}.')

    costs: dict[str, dict[str, float]] = {}
    pins = {}
    for place, task in _items(data, "tasks"):
        _check_keys(task, place, ("id", "cost"), ("pin",))
        name = _name(task["id"], f"{place}.id")
        if name in costs:
            raise FileFormatError(f"{place}.id is {name!r}, as an earlier task's is. Give each task its own.")
        costs[name] = _costs(task["cost"], f"{place}.cost", processors)
        if task.get("pin") is not None:
            pins[name] = _known(task["pin"], f"{place}.pin", costs[name], "a processor that can run it")

    problem = textbook_problem(processors, costs, [_edge(edge, place, costs) for place, edge in _items(data, "edges")])
    return replace(problem, pins={n: pins[task.id] for n, task in enumerate(problem.tasks) if task.id in pins})


def _costs(data: Any, place: str, processors: list[str]) -> dict[str, float]:
    if not isinstance(data, dict):
        raise FileFormatError(f'{place} must give a time by processor, such as {{"{processors[0]}": 10}}.')
    costs = {
        _known(name, f"A key of {place}", processors, 'one of the "processors"'): _time(time, f"{place}.{name}")
        for name, time in data.items()
        if time is not None
    }
    if not costs:
        raise FileFormatError(f"{place} is empty, so no processor can run the task. Give it at least one time.")
    return costs


def _edge(data: Any, place: str, tasks: Collection[str]) -> Edge:
    _check_keys(data, place, ("from", "to", "cost"))
    source, target = (_known(data[key], f"{place}.{key}", tasks, "the id of a task") for key in ("from", "to"))
    return source, target, _time(data["cost"], f"{place}.cost")


def _check_keys(data: Any, place: str, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> None:
    """Other keys are the user's own notes, unless one looks like a slip for a key that is absent."""
    if not isinstance(data, dict):
        raise FileFormatError(f"{place} must be an object with the keys {', '.join(required)}.")
    absent = [key for key in (*required, *optional) if key not in data]
    for key in data.keys() - {*required, *optional}:
        if meant := get_close_matches(key.lower(), absent, n=1, cutoff=0.75):
            raise FileFormatError(f"{place} has the key {key!r}. Did you mean {meant[0]!r}?")
    for key in required:
        if key in absent:
            raise FileFormatError(f"{place} lacks the key {key!r}.")


def _items(data: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    items = [] if data.get(key) is None and key == "edges" else data[key]
    if not isinstance(items, list):
        raise FileFormatError(f'"{key}" must be a list.')
    return [(f"{key}[{position}]", item) for position, item in enumerate(items)]


def _name(data: Any, place: str) -> str:
    if type(data) is float and data.is_integer():
        data = int(data)
    if type(data) not in (str, int) or not str(data).strip():
        raise FileFormatError(f"{place} must be a name or a whole number, not {json.dumps(data)[:40]}.")
    return str(data).strip()


def _known(data: Any, place: str, names: Collection[str], what: str) -> str:
    name = _name(data, place)
    if name not in names:
        raise FileFormatError(f"{place} is {name!r}, which is not {what}.")
    return name


def _time(data: Any, place: str) -> float:
    try:
        if type(data) in (int, float, str) and 0 <= float(data) <= LARGEST_COST:
            return float(data)
    except (ValueError, OverflowError):
        pass
    raise FileFormatError(f"{place} must be a number from 0 to {LARGEST_COST:g}, not {json.dumps(data)[:40]}.")


def _require_unique(names: Iterable[str], subject: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise FileFormatError(f"{subject} {name!r} twice. Remove one.")
