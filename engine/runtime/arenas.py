"""One arena a memory: where each tensor of a linearized plan lives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from engine.backends import Backend
from engine.ir import OperandIndex, OperationIndex
from engine.memory.problem import Allocation, Buffer
from engine.runtime.lifespans import Precedence, lifespans
from engine.runtime.lowering import Lowered
from engine.runtime.options import Options


@dataclass(frozen=True)
class Placed:
    """A range of an arena during [lower, upper) of the execution order."""

    operands: Mapping[OperandIndex, int]  # all that share it, its source first, each with its offset inside it
    offset: int
    size: int
    lower: int
    upper: int


@dataclass(frozen=True)
class Arena:
    backend: Backend
    allocation: Allocation
    buffers: tuple[Placed, ...]

    @property
    def nbytes(self) -> int:
        return self.allocation.size


@dataclass(frozen=True, eq=False)
class MemoryPlan:
    arenas: tuple[Arena, ...]
    lifespans: Mapping[OperandIndex, tuple[int, int]]
    elided: frozenset[OperationIndex]  # operations whose output is a view, so that no kernel runs

    @cached_property
    def offsets(self) -> Mapping[OperandIndex, int]:
        """Where each operand starts in its arena."""
        buffers = (buffer for arena in self.arenas for buffer in arena.buffers)
        return {index: buffer.offset + inside for buffer in buffers for index, inside in buffer.operands.items()}


def plan_memory(lowered: Lowered, options: Options) -> MemoryPlan:
    from engine.memory import allocate

    spans = lifespans(lowered, Precedence(lowered, options.executor))
    arenas = []
    for backend in dict.fromkeys([lowered.default, *(lowered.homes[index] for index in spans)]):
        here = [index for index in spans if lowered.homes[index] is backend]
        buffers = [Buffer(str(index), lowered.graph.operands[index].nbytes, *spans[index]) for index in here]
        allocation = allocate(buffers, options.planner, alignment=backend.alignment)
        placed = (
            Placed({index: 0}, offset, buffer.size, buffer.lower, buffer.upper)
            for index, buffer, offset in zip(here, buffers, allocation.offsets, strict=True)
        )
        arenas.append(Arena(backend, allocation, tuple(placed)))
    return MemoryPlan(tuple(arenas), spans, frozenset())


def lowest_peak_order(lowered: Lowered, options: Options) -> list[OperationIndex]:
    """For `reorder=True`: the order of a LOWERED graph's operations that keeps the fewest bytes alive."""
    raise NotImplementedError
