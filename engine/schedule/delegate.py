"""Schedules as TFLite's delegates do: each accelerator in turn takes all that it can, whatever that costs."""

from engine.schedule.instance import HOME, Instance, Solution
from engine.schedule.listing import arrange


def delegate(instance: Instance) -> Solution:
    assignment, notes = [], {}
    for task, costs in enumerate(instance.costs):
        # An accelerator is a processor with a memory of its own.
        accelerators = [processor for processor in costs if instance.memory_of[processor] != HOME]
        assignment.append(next(iter(accelerators or costs)))
        notes[task] = "the first accelerator that can run it" if accelerators else "no accelerator can run it"
    return arrange(instance, "delegate", assignment, notes)
