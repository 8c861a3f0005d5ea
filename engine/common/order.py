"""The one topological sort."""

import heapq
from collections.abc import Sequence
from typing import Any


def ready_order(successors: Sequence[Sequence[int]], keys: Sequence[Any]) -> list[int]:
    """Of the positions that are ready, always takes the one with the least key. Those behind a cycle are left out."""
    waiting = [0] * len(keys)
    for later in successors:
        for successor in later:
            waiting[successor] += 1
    ready = sorted((key, position) for position, key in enumerate(keys) if not waiting[position])
    order = []
    while ready:
        _, position = heapq.heappop(ready)
        order.append(position)
        for successor in successors[position]:
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, (keys[successor], successor))
    return order
