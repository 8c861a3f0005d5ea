"""Lower bounds: times that no schedule of a problem can beat."""

import numpy as np

from engine.schedule.cut import relaxed_sum
from engine.schedule.instance import HOME, Instance
from engine.schedule.ranks import optimistic_costs

BALANCING_ROUNDS = 24
AWAY_WEIGHTS = (0.05, 0.3, 1.0)


def lower_bound(instance: Instance) -> float:
    if not instance.tasks:
        return 0.0
    if instance.serial:
        return sum_bound(instance)
    return max(path_bound(instance), load_bound(instance), transfer_load_bound(instance))


def sum_bound(instance: Instance) -> float:
    """The bound for a problem in which nothing overlaps. With one or two memories it is the optimum itself."""
    memories = instance.usable_memories
    if len(memories) == 1:
        return sum(min(costs.values()) for costs in instance.costs)
    return max(relaxed_sum(instance, lone) for lone in (memories if len(memories) > 2 else [HOME]))


def path_bound(instance: Instance) -> float:
    """The longest path, each path placed as well as it can be on its own, transfers included."""
    ahead = optimistic_costs(instance)
    bound = 0.0
    for task, costs in enumerate(instance.costs):
        inputs = [
            instance.links[value][HOME] for value in instance.reads[task] if instance.values[value].producer is None
        ]
        totals = []
        for processor, cost in costs.items():
            memory = instance.memory_of[processor]
            ready = max([link[memory] for link in inputs]) if inputs else 0.0
            totals.append(ready + cost + ahead[task][memory])
        bound = max(bound, min(totals))
    return bound


def load_bound(instance: Instance) -> float:
    """The busiest resource works at least as long as any weighted mean of all resources' loads.

    Any weights give a true bound. Shifting weight to the resources that come out busiest gives a tighter one.
    """
    by_processor = np.array(
        [[costs.get(processor, np.inf) for costs in instance.costs] for processor in instance.usable]
    )
    able = np.isfinite(by_processor)
    costs = np.where(able, by_processor, 0.0)
    resources = np.array([instance.resource_of[processor] for processor in instance.usable])
    weights = np.isin(np.arange(len(instance.resources)), resources).astype(float)
    bound = 0.0
    for round_number in range(1, BALANCING_ROUNDS + 1):
        weights /= weights.sum()
        chosen = np.where(able, costs * weights[resources, None], np.inf).argmin(axis=0)
        loads = np.bincount(resources[chosen], costs[chosen, instance.tasks], len(weights))
        bound = max(bound, float(weights @ loads))
        if not loads.any():
            break
        weights *= np.exp(2 * loads / loads.max() / round_number**0.5)
    return bound


def transfer_load_bound(instance: Instance) -> float:
    """The load bound again, with the transfers in the default resource's load. Each set of weights takes a cut."""
    if not instance.transfers_occupy or len(instance.usable_memories) == 1:
        return 0.0
    away = len({instance.resource_of[processor] for processor in instance.usable} - {HOME})
    return max(relaxed_sum(instance, HOME, weight) / (1 + away * weight) for weight in AWAY_WEIGHTS)
