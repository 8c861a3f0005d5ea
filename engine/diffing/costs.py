"""What a plan costs, and each of the file's operations' share of that."""

from collections import defaultdict
from dataclasses import dataclass

from engine.compiler.blueprint import Blueprint
from engine.diffing.steps import file_index
from engine.ir import Graph, OperandIndex, OperationIndex
from engine.memory import peak
from engine.timing import Source

INPUTS = -1  # in place of an operation's index: the model's inputs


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
    return Cost(plan.predicted_us, plan.arena_bytes, _flash_bytes(plan.model), fallbacks, permutes)


def time_sources(*plans: Blueprint) -> list[Source]:
    present = {span.source for plan in plans for span in plan.timeline.values()}
    return [source for source in Source if source in present]


def fallback_operations(plan: Blueprint) -> dict[int, str]:
    """The file's operations that run on a CPU because the other chosen backends refuse them, each with a reason."""
    reasons = {}
    for index, unit in plan.lowered.units.items():
        support = plan.candidates.units.support[index]
        if support.refusals and all(backend.is_cpu for backend in support.able):
            for member in unit.members:
                backend, refusal = next(iter((plan.candidates.refusals(member.index) or support.refusals).items()))
                reasons[file_index(member.operation)] = f"{backend}: {refusal.reason}"
    return reasons


def cost_by_operation(plan: Blueprint) -> dict[int, Cost]:
    """A unit's time goes to its lead, and a Permute to its first reader or else to the writer of what it copies.

    An operation's arena bytes are those of its results that are alive at the peak, and its flash is its constants.
    """
    costs: dict[int, Cost] = defaultdict(Cost)
    for index, span in plan.timeline.items():
        costs[_owner(plan, index)] += Cost(latency_us=span.us, permutes=int(index not in plan.lowered.units))
    for number in fallback_operations(plan):
        costs[number] += Cost(fallbacks=1)
    for arena in plan.memory.arenas:
        step = peak(arena.problem, arena.allocation.alignment).step if arena.buffers else 0
        for buffer in arena.buffers:
            if buffer.lower <= step < buffer.upper:
                costs[_writer(plan, buffer.source)] += Cost(arena_bytes=buffer.size)
    model = plan.model
    for operand in model.operands.values():
        if operand.constant and model.uses[operand.index]:
            costs[_first_real_reader(model, operand.index)] += Cost(flash_bytes=operand.nbytes)
    return dict(costs)


def _owner(plan: Blueprint, index: OperationIndex) -> int:
    units, operation = plan.lowered.units, plan.graph.operations[index]
    if index in units:
        return file_index(units[index].lead.operation)
    readers = [reader for reader in plan.graph.uses[operation.writes[0]] if reader in units]
    return _owner(plan, min(readers)) if readers else _writer(plan, operation.reads[0])


def _writer(plan: Blueprint, operand: OperandIndex) -> int:
    return _owner(plan, plan.graph.defs[operand]) if operand in plan.graph.defs else INPUTS


def _first_real_reader(model: Graph, constant: OperandIndex) -> int:
    """Passes over the operations that only unpack a constant."""
    node = model.node(min(model.uses[constant]))
    readers = [reader for index in node.operation.writes for reader in model.uses[index]]
    unpacks = readers and all(operand is None or operand.constant for operand in node.inputs)
    return file_index(model.operations[min(readers)] if unpacks else node.operation)


def _flash_bytes(model: Graph) -> int:
    """The size of the file, with any weights that are kept outside it."""
    weights = sum(operand.nbytes for operand in model.operands.values() if operand.constant)
    outside = model.format not in ("tflite", "circle") and weights > model.file_bytes
    return model.file_bytes + weights * outside
