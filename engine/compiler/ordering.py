"""The order in which each executor takes a lowered graph's operations."""

from collections.abc import Iterable, Mapping, Sequence

from engine.compiler.arenas.reordering import leanest_order
from engine.compiler.lowering import Lowered
from engine.compiler.options import Options
from engine.compiler.placement import Placement
from engine.ir import Graph, OperationIndex
from engine.ir.order import topological_order
from engine.partition.grouping import backend_runs
from engine.schedule import TaskSlot
from engine.timing import Time


def execution_order(
    lowered: Lowered, units: Graph, placement: Placement, times: Mapping[OperationIndex, Time], options: Options
) -> Sequence[OperationIndex]:
    """Only this function decides the order. The arenas, the timeline and the executors all follow it."""
    executor = options.executor
    if any(backend.places and backend.is_cpu for backend in options.backends):  # its runtime follows the file
        return _with_permutes(lowered, [list(units.operations)])
    if executor.overlaps and len({backend.resource for backend in lowered.backends.values()}) > 1:
        order = _as_scheduled(lowered, placement)
    elif executor.overlaps or executor.groups_by_backend:
        order = _with_permutes(lowered, backend_runs(units, placement.backends))
    else:
        order = _by_rank(lowered, times)
    return leanest_order(lowered, order, options) if options.reorder else order


def _as_scheduled(lowered: Lowered, placement: Placement) -> list[OperationIndex]:
    """When work overlaps, the order affects the latency. So the scheduler's own order is kept, with its Permutes."""
    ends = {index: lowered.ends(index) for index in lowered.permutes}
    permutes = {(operand.index, destination.memory): index for index, (operand, _, destination) in ends.items()}
    return [
        placement.units[event.task]
        if isinstance(event, TaskSlot)
        else permutes[placement.operands[event.value], event.destination]
        for event in placement.schedule.events
    ]


def _with_permutes(lowered: Lowered, runs: Iterable[list[OperationIndex]]) -> list[OperationIndex]:
    """Puts each Permute before the first run that needs it, so that no run is interrupted. Outputs' come last."""
    order: dict[OperationIndex, None] = {}
    for run in runs:
        needed = (before for index in run for before in lowered.graph.predecessors[index])
        order.update(dict.fromkeys(index for index in needed if index not in lowered.units))
        order.update(dict.fromkeys(run))
    order.update(dict.fromkeys(lowered.permutes))
    return list(order)


def _by_rank(lowered: Lowered, times: Mapping[OperationIndex, Time]) -> list[OperationIndex]:
    graph = lowered.graph
    ahead = dict.fromkeys(graph.operations, 0.0)  # the longest path from each operation's start to the end
    for index in reversed(ahead):
        ahead[index] += times[index].us
        for earlier in graph.predecessors[index]:
            ahead[earlier] = max(ahead[earlier], ahead[index])
    by_priority = sorted(graph.operations, key=lambda index: (index in lowered.units, -ahead[index]))
    return topological_order({index: graph.operations[index] for index in by_priority}, graph.predecessors)
