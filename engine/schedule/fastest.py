"""Each task on the processor that runs it fastest, blind to what the transfers cost."""

from engine.schedule.instance import Instance, Solution
from engine.schedule.listing import arrange


def fastest(instance: Instance) -> Solution:
    assignment = [min(costs, key=costs.__getitem__) for costs in instance.costs]
    return arrange(instance, "fastest", assignment, dict.fromkeys(instance.tasks, "its own time is least there"))
