"""How urgent each task is: the priorities that list schedulers go by."""

from collections.abc import Sequence

from engine.common.order import ready_order
from engine.schedule.instance import HOME, Instance


def mean_costs(instance: Instance) -> list[float]:
    return [sum(costs.values()) / len(costs) for costs in instance.costs]


def mean_links(instance: Instance) -> list[float]:
    """What each value costs to move, on average over the pairs of memories."""
    pairs = [(a, b) for a in instance.usable_memories for b in instance.usable_memories if a != b]
    return [sum([link[a][b] for a, b in pairs]) / max(len(pairs), 1) for link in instance.links]


def upward_ranks(instance: Instance) -> list[float]:
    """The longest way from each task's start to the end, in mean times."""
    ranks, links = mean_costs(instance), mean_links(instance)
    for task in reversed(instance.tasks):
        ahead = 0.0
        for value in instance.writes[task]:
            for consumer in instance.values[value].consumers:
                ahead = max(ahead, links[value] + ranks[consumer])
        ranks[task] += ahead
    return ranks


def downward_ranks(instance: Instance) -> list[float]:
    """The longest way from the beginning to each task's start, in mean times."""
    costs, links = mean_costs(instance), mean_links(instance)
    ranks = [0.0] * len(costs)
    for task in instance.tasks:
        for value in instance.writes[task]:
            for consumer in instance.values[value].consumers:
                ranks[consumer] = max(ranks[consumer], ranks[task] + costs[task] + links[value])
    return ranks


def optimistic_costs(instance: Instance) -> list[list[float]]:
    """By task and memory: the least time from the task's end to the graph's end, if no resource is ever busy."""
    memories = range(len(instance.memories))
    table = [[0.0] * len(memories) for _ in instance.tasks]
    # By task: (memory, the least time from its start there to the end), once for each processor.
    onward: list[list[tuple[int, float]]] = [[] for _ in instance.tasks]
    for task in reversed(instance.tasks):
        row = table[task]
        for position in instance.writes[task]:
            value = instance.values[position]
            for memory, link in enumerate(instance.links[position]):
                if value.is_output:
                    row[memory] = max(row[memory], link[HOME])
                for consumer in value.consumers:
                    row[memory] = max(row[memory], min([link[there] + time for there, time in onward[consumer]]))
        for processor, cost in instance.costs[task].items():
            memory = instance.memory_of[processor]
            onward[task].append((memory, cost + row[memory]))
    return table


def by_falling_rank(instance: Instance, ranks: Sequence[float]) -> list[int]:
    # Rounded, so that ranks which are equal on paper tie, and the earlier task goes first.
    return ready_order(instance.successors, [-round(rank, 9) for rank in ranks])
