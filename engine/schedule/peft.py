"""Predict Earliest Finish Time (Arabnejad and Barbosa, IEEE TPDS 25(3), 2014).

HEFT with a look ahead: to each finish time it adds the least that the rest of the graph can take from there.
"""

from engine.schedule.instance import Instance, Solution
from engine.schedule.listing import ListScheduler, list_schedule
from engine.schedule.ranks import by_falling_rank, optimistic_costs


def peft(instance: Instance) -> Solution:
    table = optimistic_costs(instance)

    def ahead(task: int, processor: int) -> float:
        return table[task][instance.memory_of[processor]]

    def score(task: int, processor: int, finish: float) -> float:
        return finish + ahead(task, processor)

    ranks = [
        sum(ahead(task, processor) for processor in costs) / len(costs) for task, costs in enumerate(instance.costs)
    ]
    return list_schedule(instance, ListScheduler("peft", ranks, by_falling_rank(instance, ranks), score))
