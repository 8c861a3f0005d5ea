"""nntrainer's OptimizedV1: a stack of blocks, in which a dead block is reused only by a buffer of exactly its size."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush

from sortedcontainers import SortedList

from engine.memory.problem import Buffer


def v1(buffers: Sequence[Buffer]) -> list[int]:
    offsets = [0] * len(buffers)
    stack: list[tuple[int, int]] = []  # (offset, size) of each block
    in_use: list[tuple[int, int, int]] = []  # a heap of (end of life, offset, size)
    expired: defaultdict[int, SortedList] = defaultdict(SortedList)  # offsets by size
    for position in sorted(range(len(buffers)), key=lambda i: (buffers[i].lower, buffers[i].upper)):
        buffer = buffers[position]
        while in_use and in_use[0][0] <= buffer.lower:
            _, offset, size = heappop(in_use)
            expired[size].add(offset)
        while stack and stack[-1][0] in expired[stack[-1][1]]:
            offset, size = stack.pop()
            expired[size].remove(offset)
        if expired[buffer.size]:
            offsets[position] = expired[buffer.size].pop()
        else:
            offsets[position] = sum(stack[-1]) if stack else 0
            stack.append((offsets[position], buffer.size))
        heappush(in_use, (buffer.upper, offsets[position], buffer.size))
    return offsets
