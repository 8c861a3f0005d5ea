"""Ordering placed operations so that each backend runs for as long as it can."""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from engine.backends import Backend
from engine.ir import Graph, OperationIndex


def backend_runs(graph: Graph, placement: Mapping[OperationIndex, Backend]) -> list[list[OperationIndex]]:
    """Runs of operations on one backend. Together they are a running order, so no two runs form a cycle."""
    listed = list(graph.operations)
    waiting = {index: len(graph.predecessors[index]) for index in listed}
    followers: dict[OperationIndex, list[int]] = defaultdict(list)
    ready: dict[str, list[int]] = defaultdict(list)  # heaps of positions, by backend
    for position, index in enumerate(listed):
        for earlier in graph.predecessors[index]:
            followers[earlier].append(position)
        if not waiting[index]:
            ready[placement[index].name].append(position)

    runs = []
    while any(ready.values()):
        queue = min(filter(None, ready.values()), key=lambda heap: heap[0])
        run = []
        while queue:
            run.append(listed[heapq.heappop(queue)])
            for position in followers[run[-1]]:
                follower = listed[position]
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready[placement[follower].name], position)
        runs.append(run)
    return runs
