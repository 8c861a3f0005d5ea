"""For `reorder=True`: the execution order that needs the least memory."""

from collections.abc import Sequence

from engine.compiler.arenas.aliasing import IN_PLACE, RESHAPE, overwritable_inputs, reshaped_input
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.lowering import Lowered
from engine.compiler.options import Options
from engine.ir import OperandIndex, OperationIndex, Role
from engine.memory import MemoryUse, reorder
from engine.memory.problem import round_up


def leanest_order(lowered: Lowered, usual: Sequence[OperationIndex], options: Options) -> Sequence[OperationIndex]:
    """A lower peak need not give smaller arenas, so the arenas of both orders are planned and compared."""

    def cost(order: Sequence[OperationIndex]) -> tuple[int, int]:
        memory = plan_memory(lowered.linearized(order), options)
        return memory.overflow, memory.nbytes

    lowest = _lowest_peak_order(lowered, usual, options)
    return usual if lowest == tuple(usual) else min(usual, lowest, key=cost)


def _lowest_peak_order(
    lowered: Lowered, order: Sequence[OperationIndex], options: Options
) -> tuple[OperationIndex, ...]:
    """The peak is that of all arenas together, with operations one at a time."""
    graph = lowered.graph
    positions = {index: position for position, index in enumerate(order)}
    sources: dict[OperandIndex, OperandIndex] = {}  # the tensor that each reshape's output is a view of

    def stored(operands: Sequence[OperandIndex]) -> tuple[OperandIndex, ...]:
        return tuple(sources.get(operand, operand) for operand in operands)

    jobs = []
    for index in order:
        reads, writes = stored(graph.operations[index].reads), graph.operations[index].writes
        if RESHAPE in options.views and (source := reshaped_input(lowered, index)) is not None:
            sources[writes[0]], writes = sources.get(source, source), ()
        overwrites = stored(overwritable_inputs(lowered, index)) if writes and IN_PLACE in options.views else ()
        jobs.append(
            MemoryUse(reads, writes, tuple(positions[other] for other in graph.predecessors[index]), overwrites)
        )
    sizes = {
        index: round_up(operand.nbytes, lowered.homes[index].alignment)
        for index, operand in graph.operands.items()
        if operand.role is Role.TENSOR
    }
    return tuple(order[position] for position in reorder(jobs, sizes, stored(graph.outputs)).order)
