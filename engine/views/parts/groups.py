"""Keeps a large graph readable by grouping operations and hiding those that only compute constants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from engine.ir import Graph, OperandIndex, OperationIndex
from engine.partition import Partition
from engine.views.parts.colors import NEUTRAL, backend_color

HUGE = 800  # operations; Graphviz takes seconds beyond this, so a larger graph opens in collapsed sections
SECTION = 100
MOST_SECTIONS = 250


@dataclass(frozen=True, eq=False)
class Group:
    """Operations that are drawn inside one frame, or as one node."""

    key: str
    title: str
    color: str
    members: tuple[OperationIndex, ...]
    partition: Partition | None = None  # None for a section of a huge graph


def partition_group(partition: Partition) -> Group:
    name, members = partition.backend.name, tuple(unit.index for unit in partition.units)
    return Group(f"P{partition.id}", f"Partition {partition.id} · {name}", backend_color(name), members, partition)


def section_groups(graph: Graph) -> list[Group]:
    """Splits the execution order into sections, and cuts where the fewest tensors are alive."""
    order = list(graph.operations)
    length, crossing = max(SECTION, len(order) // MOST_SECTIONS), _crossing(graph, order)
    groups: list[Group] = []
    start = 0
    while start < len(order):
        ends = range(start + length, start + length * 2 // 3, -1)
        end = len(order) if start + length >= len(order) else min(ends, key=crossing.__getitem__)
        groups.append(Group(f"S{len(groups)}", f"Section {len(groups)}", NEUTRAL, tuple(order[start:end])))
        start = end
    return groups


def _crossing(graph: Graph, order: Sequence[OperationIndex]) -> list[int]:
    """How many tensors are defined before each position and used at it or later."""
    position = {index: n for n, index in enumerate(order)}
    change: Counter[int] = Counter()
    for operand, producer in graph.defs.items():
        change[position[producer] + 1] += 1
        change[max(map(position.__getitem__, graph.uses[operand]), default=position[producer]) + 1] -= 1
    return list(accumulate(change[n] for n in range(len(order))))


def constant_chains(graph: Graph) -> tuple[set[OperationIndex], set[OperandIndex]]:
    """Returns the operations that read only constants, and all constant operands, including their outputs."""
    constants = {index for index, operand in graph.operands.items() if operand.constant}
    outputs, chains = set(graph.outputs), set()
    for index, operation in graph.operations.items():
        if operation.reads and constants.issuperset(operation.reads) and outputs.isdisjoint(operation.writes):
            chains.add(index)
            constants.update(operation.writes)
    return chains, constants
