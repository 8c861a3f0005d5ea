"""Critical Path On a Processor (Topcuoglu, Hariri and Wu, IEEE TPDS 13(3), 2002).

The longest path goes to the one processor that runs it fastest. Every other task goes where it finishes first.
"""

from engine.schedule.instance import HOME, Instance, Solution
from engine.schedule.listing import ListScheduler, list_schedule
from engine.schedule.ranks import by_falling_rank, downward_ranks, upward_ranks


def cpop(instance: Instance) -> Solution:
    ranks = [up + down for up, down in zip(upward_ranks(instance), downward_ranks(instance), strict=True)]
    order = by_falling_rank(instance, ranks)
    path = _critical_path(instance, ranks, order[0]) if order else []
    chosen = min(instance.usable, key=lambda processor: _path_cost(instance, path, processor), default=HOME)
    fixed = {task: chosen for task in path if chosen in instance.costs[task]}
    notes = dict.fromkeys(fixed, f"on the critical path, which {instance.names[chosen]} runs fastest")
    return list_schedule(instance, ListScheduler("cpop", ranks, order, fixed=fixed, notes=notes))


def _critical_path(instance: Instance, ranks: list[float], entry: int) -> list[int]:
    path = [entry]
    while successors := instance.successors[path[-1]]:
        path.append(max(successors, key=lambda task: round(ranks[task], 9)))
    return path


def _path_cost(instance: Instance, path: list[int], processor: int) -> float:
    """The paper's processors can run everything. Here a task that this one cannot run counts at its best elsewhere."""
    return sum(instance.costs[task].get(processor, min(instance.costs[task].values())) for task in path)
