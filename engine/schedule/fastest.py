"""Each task on the processor that runs it fastest, blind to what the transfers cost."""

from engine.schedule.instance import Instance, Solution
from engine.schedule.listing import arrange


def fastest(instance: Instance) -> Solution:
    notes = dict.fromkeys(instance.tasks, "its own time is least there")
    return arrange(instance, "fastest", instance.fastest_assignment(), notes)
