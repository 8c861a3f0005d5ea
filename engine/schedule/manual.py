"""The user assigns processors: one for all tasks, by type, or by task. The most specific possible choice wins."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.errors import OptionError
from engine.schedule.instance import HOME, Instance, Solution
from engine.schedule.listing import arrange


@dataclass(frozen=True)
class Choices:
    """The user's choices. Unlike a pin, a choice falls back if its processor cannot run the task."""

    everything: int = HOME
    by_type: Mapping[str, int] = field(default_factory=dict)
    by_task: Mapping[int, int] = field(default_factory=dict)


def manual(instance: Instance, text: str = "") -> Solution:
    return _grant(instance, "manual", _parse_choices(instance, text))


def single(instance: Instance, processor: int) -> Solution:
    """Puts every task that it can on one processor, and each other task on the first one that can run it."""
    return _grant(instance, instance.names[processor], Choices(processor))


def all_on(instance: Instance, processor: int) -> list[int]:
    """The assignment of `single`."""
    return [processor if processor in costs else next(iter(costs)) for costs in instance.costs]


def _grant(instance: Instance, name: str, choices: Choices) -> Solution:
    assignment, notes = all_on(instance, choices.everything), {}
    for position, (task, costs) in enumerate(zip(instance.problem.tasks, instance.costs, strict=True)):
        by_type = choices.by_type.get(task.type, choices.everything)
        wanted = choices.by_task.get(position, by_type)
        assignment[position] = next(option for option in (wanted, by_type, assignment[position]) if option in costs)
        notes[position] = (
            "asked for" if wanted in costs else f"fell back, because {instance.names[wanted]} is no candidate for it"
        )
    return arrange(instance, name, assignment, notes)


def _parse_choices(instance: Instance, text: str) -> Choices:
    """Read `npu;Conv=gpu;3=cpu`. onert's OP_BACKEND_MAP is the same, with tasks only."""
    positions = {task.id.removeprefix("@"): position for position, task in enumerate(instance.problem.tasks)}
    types = {task.type for task in instance.problem.tasks}
    everything, by_type, by_task = HOME, {}, {}
    for wish in filter(str.strip, re.split("[;,]", text)):
        target, equals, name = (part.strip() for part in wish.rpartition("="))
        if name not in instance.names:
            raise OptionError(f"The wish {wish!r} names no backend in use. Choose from {', '.join(instance.names)}.")
        processor = instance.names.index(name)
        if not equals:
            everything = processor
        elif target.removeprefix("@") in positions:
            by_task[positions[target.removeprefix("@")]] = processor
        elif target in types:
            by_type[target] = processor
        else:
            raise OptionError(
                f"The wish {wish!r} names no task or type that is placed here. "
                "Fused operations go by the index and type of the one that leads them."
            )
    return Choices(everything, by_type, by_task)
