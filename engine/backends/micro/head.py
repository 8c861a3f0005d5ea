"""Computes the head of TFLite Micro's arena: its buffers, where the runtime puts them, and better offsets.

It covers the file's own tensors and operations, unfused and unaliased, because that is how that runtime runs them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from engine import memory
from engine.backends.micro.needs import RESIZING, STOCK_CUSTOM, scratch_sizes, tensor_sizes
from engine.common.limits import check_limit
from engine.formats.tflite.records import Model, Subgraph, has_side_effects
from engine.ir import Graph, OperandIndex
from engine.memory import Allocation, Buffer, MemoryUse
from engine.memory.occupancy import place_in_order
from engine.memory.problem import LARGEST, height, padded

ALIGNMENT = 16


@dataclass(frozen=True)
class HeadPlan:
    order: tuple[int, ...]  # the file's operations, as they run
    buffers: tuple[Buffer, ...]
    allocation: Allocation

    @property
    def offsets(self) -> dict[str, int]:
        return {buffer.id: offset for buffer, offset in zip(self.buffers, self.allocation.offsets, strict=True)}


def foreign_types(model: Model) -> list[str]:
    """The custom operations whose kernels do not come with the runtime."""
    custom = {operator.type for subgraph in model.subgraphs for operator in subgraph.operators if operator.custom}
    return sorted(custom - STOCK_CUSTOM)


def places_states(subgraph: Subgraph, offsets: list[int]) -> bool:
    return any(tensor.variable and offset >= 0 for tensor, offset in zip(subgraph.tensors, offsets, strict=False))


def as_prepared(subgraph: Subgraph, inferred: Graph) -> Subgraph | None:
    """The subgraph with the shapes that the runtime works with, once its kernels have resized their outputs.

    None if some kernel would compute more or fewer values than its output has room for.
    """
    tensors = list(subgraph.tensors)
    for operator in subgraph.operators:
        for index in inferred.defs.keys() & operator.outputs:
            tensor, shape = tensors[index], inferred.operands[OperandIndex(index)].shape
            if min(shape, default=0) < 0:  # inference cannot tell, so only a fixed declared shape can be trusted
                if tensor.signature:
                    return None
            elif operator.type in RESIZING:
                tensors[index] = replace(tensor, shape=shape)
            elif math.prod(shape) != math.prod(tensor.shape):
                return None
    return replace(subgraph, tensors=tensors)


def current_plan(subgraph: Subgraph, offline: Sequence[int]) -> HeadPlan:
    """What the runtime does with the file as it is. `offline` holds the offsets of its own plan, if it has one."""
    order = tuple(range(len(subgraph.operators)))
    buffers = head_buffers(subgraph, order)
    return HeadPlan(order, buffers, _placed(buffers, {f"%{n}": at for n, at in enumerate(offline) if at >= 0}))


def best_plan(subgraph: Subgraph, reorder: bool) -> HeadPlan:
    """With `reorder`, the operations change their order if that makes the head smaller."""
    given = tuple(range(len(subgraph.operators)))
    orders = dict.fromkeys([given, leanest_order(subgraph)] if reorder else [given])
    return min((_best_in_order(subgraph, order) for order in orders), key=lambda plan: plan.allocation.size)


def _best_in_order(subgraph: Subgraph, order: tuple[int, ...]) -> HeadPlan:
    buffers = head_buffers(subgraph, order)
    searched = HeadPlan(order, buffers, memory.allocate(buffers, "best", ALIGNMENT))
    # A file cannot give offsets to scratch buffers, so the runtime may place them worse than the search did.
    placed = _placed(buffers, {name: offset for name, offset in searched.offsets.items() if name.startswith("%")})
    best = min(placed, _placed(buffers, {}), key=lambda allocation: allocation.size)
    optimal = searched.allocation.optimal and best.size <= searched.allocation.size
    return HeadPlan(order, buffers, replace(best, planner="best", optimal=optimal))


def head_buffers(subgraph: Subgraph, order: Sequence[int]) -> tuple[Buffer, ...]:
    """Tensors by index and then scratch buffers, which is the order that breaks the runtime's ties."""
    first, last = dict.fromkeys(subgraph.inputs, 0), dict.fromkeys(subgraph.inputs, 0)
    scratch = []
    for step, number in enumerate(order):
        operator = subgraph.operators[number]
        for index in operator.inputs + operator.outputs:
            first.setdefault(index, step)
            last[index] = step
        for position, size in enumerate(scratch_sizes(operator, subgraph.tensors)):
            scratch.append(Buffer(f"@{number} scratch {position}", size, step, step + 1))
    last.update(dict.fromkeys(subgraph.outputs, max(len(order) - 1, 0)))
    tensors = [Buffer(f"%{n}", size, first[n], last[n] + 1) for n, size in tensor_sizes(subgraph).items()]
    return tuple(buffer for buffer in tensors + scratch if buffer.size)


def _placed(buffers: Sequence[Buffer], offline: Mapping[str, int]) -> Allocation:
    """The runtime's planner: first the buffers with offline offsets, then the largest first, in the lowest gap."""
    aligned = padded(buffers, ALIGNMENT)
    check_limit("The sum of the buffers' sizes", sum(buffer.size for buffer in aligned), LARGEST // 2)
    fixed = {n: offline[buffer.id] for n, buffer in enumerate(buffers) if buffer.id in offline}
    offsets = place_in_order(aligned, lambda n: (n not in fixed, -aligned[n].size, -n), fixed=fixed)
    size, bound = height(aligned, offsets), memory.lower_bound(aligned)
    return Allocation("tflite-micro", tuple(offsets), size, bound, size == bound, ALIGNMENT)


def leanest_order(subgraph: Subgraph) -> tuple[int, ...]:
    jobs, previous = [], list[int]()
    for number, operator in enumerate(subgraph.operators):
        ordered = has_side_effects(operator, subgraph.tensors)
        reads, writes = (tuple(n for n in indices if n >= 0) for indices in (operator.inputs, operator.outputs))
        jobs.append(MemoryUse(reads, writes, tuple(previous) if ordered else ()))
        previous = [number] if ordered else previous
    return memory.reorder(jobs, tensor_sizes(subgraph), subgraph.outputs).order
