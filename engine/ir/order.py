"""Topological order, and the cycle that prevents one."""

import heapq
from collections.abc import Collection, Mapping

from engine.errors import GraphError
from engine.ir.operation import Operation, OperationIndex

Predecessors = Mapping[OperationIndex, Collection[OperationIndex]]

LONGEST_CYCLE_SHOWN = 12


def topological_order(operations: Mapping[OperationIndex, Operation], before: Predecessors) -> list[OperationIndex]:
    """Of the operations that are ready, always take the one that is listed first."""
    listed = list(operations)
    waiting = [len(before[index]) for index in listed]
    followers: dict[OperationIndex, list[int]] = {index: [] for index in listed}
    for position, index in enumerate(listed):
        for earlier in before[index]:
            followers[earlier].append(position)

    ready = [position for position, count in enumerate(waiting) if count == 0]
    order = []
    while ready:
        index = listed[heapq.heappop(ready)]
        order.append(index)
        for follower in followers[index]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                heapq.heappush(ready, follower)

    if len(order) < len(listed):
        cycle = [str(operations[index]) for index in _find_cycle(set(listed) - set(order), before)]
        if len(cycle) > LONGEST_CYCLE_SHOWN:
            cycle[LONGEST_CYCLE_SHOWN:] = [f"({len(cycle) - LONGEST_CYCLE_SHOWN} more)"]
        raise GraphError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of these edges.")
    return order


def _find_cycle(stuck: set[OperationIndex], before: Predecessors) -> list[OperationIndex]:
    # Every stuck operation waits for another, so walking backwards must come round.
    visited: dict[OperationIndex, int] = {}
    index = min(stuck)
    while index not in visited:
        visited[index] = len(visited)
        index = next(earlier for earlier in before[index] if earlier in stuck)
    return [index, *reversed(list(visited)[visited[index] + 1 :])]
