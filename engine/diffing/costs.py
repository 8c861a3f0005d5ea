"""What a plan costs, and each of the file's operations' share of that."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, OperandIndex, OperationIndex
from engine.memory import peak
from engine.plan.gates import fallback_operations

OTHER = -1  # in place of an operation's index: the model's inputs, and the buffers that a device's compiler adds


@dataclass(frozen=True)
class Cost:
    latency_us: float = 0.0
    arena_bytes: int = 0
    flash_bytes: int = 0
    fallbacks: int = 0
    permutes: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(x + y for x, y in zip(vars(self).values(), vars(other).values(), strict=True)))


def total_cost(plan: Blueprint) -> Cost:
    fallbacks, permutes = len(fallback_operations(plan)), len(plan.lowered.permutes)
    flash_bytes = len(plan.compilation.compiled) if plan.compilation else _file_bytes(plan.model)
    return Cost(plan.predicted_us, plan.arena_bytes, flash_bytes, fallbacks, permutes)


def cost_by_operation(plan: Blueprint) -> dict[int, Cost]:
    """A unit's time goes to its lead, and a Permute to its first reader or else to the writer of what it copies.

    An operation's arena bytes are those of its results that are alive at the peak, and its flash is its constants.
    """
    costs: dict[int, Cost] = defaultdict(Cost)
    for index, span in plan.timeline.items():
        costs[_owner(plan, index)] += Cost(latency_us=span.us, permutes=int(index not in plan.lowered.units))
    for number in fallback_operations(plan):
        costs[number] += Cost(fallbacks=1)
    for number, nbytes in _alive_at_peak(plan):
        costs[number] += Cost(arena_bytes=nbytes)
    model = plan.model
    for operand in model.operands.values():
        if operand.constant and model.uses[operand.index]:
            costs[_first_real_reader(model, operand.index)] += Cost(flash_bytes=operand.nbytes)
    return dict(costs)


def _alive_at_peak(plan: Blueprint) -> Iterator[tuple[int, int]]:
    """The writer and the size of each buffer that is alive when its arena is fullest."""
    for arena in plan.memory.arenas:
        for buffer in peak(arena.buffers).buffers:
            yield OTHER if buffer.tensor is None else _writer(plan, OperandIndex(buffer.tensor)), buffer.size


def _owner(plan: Blueprint, index: OperationIndex) -> int:
    units, operation = plan.lowered.units, plan.graph.operations[index]
    if index in units:
        return units[index].lead.operation.file_index
    readers = [reader for reader in plan.graph.uses[operation.writes[0]] if reader in units]
    return _owner(plan, min(readers)) if readers else _writer(plan, operation.reads[0])


def _writer(plan: Blueprint, operand: OperandIndex) -> int:
    return _owner(plan, plan.graph.defs[operand]) if operand in plan.graph.defs else OTHER


def _first_real_reader(model: Graph, constant: OperandIndex) -> int:
    """Passes over the operations that only unpack a constant."""
    node = model.node(min(model.uses[constant]))
    readers = [reader for index in node.operation.writes for reader in model.uses[index]]
    unpacks = readers and all(operand is None or operand.constant for operand in node.inputs)
    return (model.operations[min(readers)] if unpacks else node.operation).file_index


def _file_bytes(model: Graph) -> int:
    """The size of the file, with any weights that are kept outside it."""
    weights = sum(operand.nbytes for operand in model.operands.values() if operand.constant)
    outside = model.format not in ("tflite", "circle") and weights > model.file_bytes
    return model.file_bytes + weights * outside
