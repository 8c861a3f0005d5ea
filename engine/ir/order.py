"""The dependencies between operations, and a topological order of them."""

from collections.abc import Collection, Mapping
from itertools import pairwise

from engine.common.order import ready_order
from engine.errors import GraphError
from engine.ir.extent import Symbol, symbols_in
from engine.ir.operand import Operand, OperandIndex, Role
from engine.ir.operation import BIND_SIZE, Operation, OperationIndex

Operands = Mapping[OperandIndex, Operand]
Operations = Mapping[OperationIndex, Operation]
Predecessors = Mapping[OperationIndex, Collection[OperationIndex]]

LONGEST_CYCLE_SHOWN = 12


def implicit_order(operands: Operands, operations: Operations) -> list[tuple[OperationIndex, OperationIndex]]:
    """Pairs of operations that must keep their order, though no tensor flows between them."""
    return _state_order(operands, operations) + _size_order(operands, operations)


def _size_order(operands: Operands, operations: Operations) -> list[tuple[OperationIndex, OperationIndex]]:
    """A size that depends on data is bound before anything reads a formula of it."""

    def symbols_read(operation: Operation) -> set[Symbol]:
        sizes = (operands[index].data for index in operation.reads if operands[index].role is Role.SIZE)
        return {symbol for data in sizes if data is not None for extent in data.flat for symbol in symbols_in(extent)}

    binders = {index: symbols_read(each) for index, each in operations.items() if each.type == BIND_SIZE}
    return [
        (binder, index)
        for binder, symbols in binders.items()
        for index, operation in operations.items()
        if index != binder and symbols & symbols_read(operation)
    ]


def _state_order(operands: Operands, operations: Operations) -> list[tuple[OperationIndex, OperationIndex]]:
    """Operations that share a state keep the file's order."""
    users: dict[OperandIndex, list[OperationIndex]] = {i: [] for i, x in operands.items() if x.role is Role.STATE}
    for index in sorted(operations) if users else ():
        for state in users.keys() & operations[index].reads:
            users[state].append(index)
    return [pair for indices in users.values() for pair in pairwise(indices)]


def predecessors(operands: Operands, operations: Operations) -> dict[OperationIndex, tuple[OperationIndex, ...]]:
    defs = {operand: index for index, operation in operations.items() for operand in operation.writes}
    before = {index: [defs[x] for x in operation.reads if x in defs] for index, operation in operations.items()}
    for earlier, later in implicit_order(operands, operations):
        before[later].append(earlier)
    return {index: tuple(dict.fromkeys(earlier)) for index, earlier in before.items()}


def running_order(operands: Operands, operations: Operations) -> Operations:
    """The operations in their given order, as far as their dependencies allow it."""
    return {index: operations[index] for index in topological_order(operations, predecessors(operands, operations))}


def topological_order(operations: Operations, before: Predecessors) -> list[OperationIndex]:
    """Of the operations that are ready, always take the one that is listed first."""
    listed = list(operations)
    followers: dict[OperationIndex, list[int]] = {index: [] for index in listed}
    for position, index in enumerate(listed):
        for earlier in before[index]:
            followers[earlier].append(position)
    order = [listed[position] for position in ready_order(list(followers.values()), range(len(listed)))]
    if len(order) < len(listed):
        cycle = [str(operations[index]) for index in _find_cycle(set(listed) - set(order), before)]
        if len(cycle) > LONGEST_CYCLE_SHOWN:
            cycle[LONGEST_CYCLE_SHOWN:] = [f"({len(cycle) - LONGEST_CYCLE_SHOWN} more)"]
        raise GraphError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of these edges.")
    return order


def _find_cycle(stuck: set[OperationIndex], before: Predecessors) -> list[OperationIndex]:
    # Every stuck operation waits for another, so a walk backwards must reach a cycle.
    visited: dict[OperationIndex, int] = {}
    index = min(stuck)
    while index not in visited:
        visited[index] = len(visited)
        index = next(earlier for earlier in before[index] if earlier in stuck)
    return [index, *reversed(list(visited)[visited[index] + 1 :])]
