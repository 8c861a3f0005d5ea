"""Placement as a minimum cut (after Stone, IEEE TSE 3(1), 1977).

When nothing overlaps, the makespan is the sum of the tasks' costs and the transfers'. With two memories that sum is
the capacity of a cut through a network with a node for each task, so a maximum flow finds the least sum exactly.
"""

from collections.abc import Collection, Mapping
from math import frexp, inf, ldexp

import numpy as np

from engine.schedule.instance import HOME, Assignment, Instance

NEAR, FAR = 0, 1  # the two sides of a cut, and the nodes that stand for them
# The solver takes integers. All finite capacities together are scaled to this many bits.
PRECISION_BITS = 50
# Added to each transfer after scaling: more than the rounding and less than any real time, so that it only breaks ties.
TIE_BREAK = 16


class FlowNetwork:
    """Nodes that each end on one side, and costs that depend on the sides."""

    def __init__(self) -> None:
        self._nodes = 2
        # Four numbers an arc: tail, head, the cost if the tail is near and the head far, and whether it is a transfer.
        self._arcs: list[float] = [NEAR, FAR, 0, 0]

    def choice(self, near_cost: float, far_cost: float) -> int:
        """A new node, with what it costs on either side."""
        node = self._new_node()
        self._arcs += (node, FAR, near_cost, 0, NEAR, node, far_cost, 0)
        return node

    def transfer(self, source: int, users: Collection[int], side: int, cost: float) -> None:
        """A cost paid once if any user is on `side` and the source is not."""
        if source == side or not users:
            return
        if len(users) == 1:
            (copy,) = users
        else:
            copy = self._new_node()  # this node is on that side if any user is
            for user in users:
                self._arcs += (copy, user, inf, 0) if side == FAR else (user, copy, inf, 0)
        self._arcs += (source, copy, cost, 1) if side == FAR else (copy, source, cost, 1)

    def solve(self) -> tuple[float, set[int]]:
        """The least total cost, and the nodes on the far side: as few as there can be."""
        from ortools.graph.python import max_flow

        arcs = np.array(self._arcs, float).reshape(-1, 4)
        tails, heads, costs = arcs[:, 0].astype(np.int32), arcs[:, 1].astype(np.int32), arcs[:, 2]
        finite = np.isfinite(costs)
        exponent = PRECISION_BITS - frexp(costs[finite].sum())[1]
        scaled = np.where(finite, np.ldexp(costs, exponent) + TIE_BREAK * arcs[:, 3], ldexp(4, PRECISION_BITS))
        flow = max_flow.SimpleMaxFlow()
        flow.add_arcs_with_capacity(tails, heads, scaled.round().astype(np.int64))
        status = flow.solve(NEAR, FAR)
        assert status == flow.OPTIMAL, status
        is_far = np.zeros(self._nodes, bool)
        is_far[flow.get_sink_side_min_cut()] = True
        return float(costs[~is_far[tails] & is_far[heads]].sum()), set(np.flatnonzero(is_far).tolist())

    def _new_node(self) -> int:
        self._nodes += 1
        return self._nodes - 1


def split(instance: Instance, assignment: Assignment, near: int, far: int) -> list[int]:
    """Divides the tasks of two memories between those two so that the total time is least. Other tasks stay."""
    network = FlowNetwork()
    options = instance.fastest_by_memory
    sides = {near: NEAR, far: FAR}
    # None stands for the caller of the model.
    nodes: dict[int | None, int] = {None: sides[HOME]} if HOME in sides else {}
    for task, processor in enumerate(assignment):
        memory, row, costs = instance.memory_of[processor], options[task], instance.costs[task]
        if memory in sides:
            is_free = near in row and far in row
            nodes[task] = network.choice(costs[row[near]], costs[row[far]]) if is_free else sides[memory]
    for value in range(len(instance.values)):
        _add_value(network, instance, assignment, value, nodes, sides)
    _, far_nodes = network.solve()
    return [
        options[task][far if nodes[task] in far_nodes else near] if task in nodes else processor
        for task, processor in enumerate(assignment)
    ]


def _add_value(
    network: FlowNetwork,
    instance: Instance,
    assignment: Assignment,
    position: int,
    nodes: Mapping[int | None, int],
    sides: Mapping[int, int],
) -> None:
    value, link = instance.values[position], instance.links[position]
    readers = (*value.consumers, None) if value.is_output else value.consumers
    users = {nodes[reader] for reader in readers if reader in nodes}
    near, far = sides
    if value.producer not in nodes:
        source = instance.source(position, assignment)
        network.transfer(NEAR, users, FAR, link[source][far])
        network.transfer(FAR, users, NEAR, link[source][near])
        return
    node = nodes[value.producer]
    network.transfer(node, users, FAR, link[near][far])
    network.transfer(node, users, NEAR, link[far][near])
    for memory in {HOME if r is None else instance.memory_of[assignment[r]] for r in readers if r not in nodes}:
        network.transfer(node, [FAR], FAR, link[near][memory])
        network.transfer(node, [NEAR], NEAR, link[far][memory])


def relaxed_sum(instance: Instance, lone: int, away_weight: float = 1.0) -> float:
    """The least sum if all memories but `lone` were one, with the best times of any. Exact where there are two.

    Tasks on other resources than the default one count `away_weight` times.
    """
    weights = [1.0 if resource == HOME else away_weight for resource in instance.resource_of]
    others = [memory for memory in instance.usable_memories if memory != lone]
    network = FlowNetwork()
    forced = 0.0
    nodes = []
    for costs in instance.costs:
        least = [inf, inf]
        for processor, cost in costs.items():
            side = NEAR if instance.memory_of[processor] == lone else FAR
            least[side] = min(least[side], cost * weights[processor])
        near, far = least
        if inf in (near, far):
            forced += min(near, far)
            nodes.append(NEAR if far == inf else FAR)
        else:
            nodes.append(network.choice(near, far))
    home = NEAR if lone == HOME else FAR
    for value, link in zip(instance.values, instance.links, strict=True):
        source = home if value.producer is None else nodes[value.producer]
        users = {nodes[consumer] for consumer in value.consumers} | ({home} if value.is_output else set())
        network.transfer(source, users, FAR, min([link[lone][other] for other in others]))
        network.transfer(source, users, NEAR, min([link[other][lone] for other in others]))
    return forced + network.solve()[0]
