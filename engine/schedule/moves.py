"""What would change if one task ran elsewhere and all the others stayed."""

from collections import Counter
from dataclasses import replace

from engine.schedule.instance import HOME, Instance
from engine.schedule.problem import Problem, Schedule


class Moves:
    def __init__(self, problem: Problem, schedule: Schedule) -> None:
        self._instance = instance = Instance(replace(problem, pins={}))  # a pinned task can be asked about too
        self._assignment = [instance.names.index(slot.processor) for slot in sorted(schedule.slots)]
        # By value: how many readers it has in each memory. Counted once, as a mask can have thousands.
        self._readers = [Counter([HOME] if value.is_output else []) for value in problem.values]
        for task, processor in enumerate(self._assignment):
            for value in instance.reads[task]:
                self._readers[value][instance.memory_of[processor]] += 1

    @property
    def serial(self) -> bool:
        """True if nothing can overlap. Then a change in work is the same change in the makespan."""
        return self._instance.serial

    def transfer_time(self, task: int, processor: str) -> float:
        """The time to transfer the task's inputs and outputs if it ran there, less what other tasks need anyway."""
        instance = self._instance
        memory = instance.memory_of[instance.names.index(processor)]
        now = instance.memory_of[self._assignment[task]]
        total = 0.0
        for value in instance.reads[task]:
            other_readers = self._readers[value][memory]
            if memory == now:
                other_readers -= 1
            if not other_readers:
                total += instance.links[value][instance.source(value, self._assignment)][memory]
        for value in instance.writes[task]:
            total += sum(instance.links[value][memory][destination] for destination in self._readers[value])
        return total

    def work_change(self, task: int, processor: str) -> float:
        """The change in the sum of all times, transfers included. It looks at the task's neighbours only."""
        costs = self._instance.problem.tasks[task].costs
        now = self._instance.names[self._assignment[task]]
        return costs[processor] + self.transfer_time(task, processor) - costs[now] - self.transfer_time(task, now)
