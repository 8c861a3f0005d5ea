"""A plan's arenas, and where in them each operand lies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from engine.backends.base import Slice
from engine.compiler.arenas.aliasing import IN_PLACE, TensorView
from engine.ir import OperandIndex, Operation, OperationIndex
from engine.memory import Arena, Buffer


@dataclass(frozen=True, eq=False)
class MemoryPlan:
    arenas: tuple[Arena, ...]
    lifespans: Mapping[OperandIndex, tuple[int, int]]  # each operand's own lifespan, even if it shares a buffer
    views: Mapping[OperandIndex, TensorView] = field(default_factory=dict)
    # For each tensor that has views: those views, each with its offset inside the tensor.
    inside: Mapping[OperandIndex, Mapping[OperandIndex, int]] = field(default_factory=dict)
    # All the bytes in each memory, with weights and commands, where the arenas' source tells them.
    used: Mapping[str, int] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(arena.nbytes for arena in self.arenas)

    @property
    def overflow(self) -> int:
        return sum(arena.overflow for arena in self.arenas)

    @property
    def fixed(self) -> bool:
        """Whether the arenas' source fixed every offset, so that planners, views and orders change nothing."""
        return all(arena.fixed for arena in self.arenas)

    @property
    def source(self) -> str:
        return " and ".join(dict.fromkeys(arena.source for arena in self.arenas))

    @property
    def largest_first(self) -> dict[str, Arena]:
        """The arenas by their memories' names."""
        return {arena.memory.name: arena for arena in sorted(self.arenas, key=lambda arena: -arena.nbytes)}

    @cached_property
    def elided(self) -> frozenset[OperationIndex]:
        """The reshapes and concatenations that run no kernel, because their outputs are views."""
        return frozenset(view.operation for view in self.views.values() if view.kind != IN_PLACE)

    @cached_property
    def slices(self) -> Mapping[OperandIndex, Slice]:
        """The operands whose kernels write them as slices of a concatenation."""
        return {index: view.slice for index, view in self.views.items() if view.slice}

    def slice_of(self, operation: Operation) -> Slice | None:
        """Where the operation's output goes, if that is a slice of a concatenation."""
        return next((self.slices[output] for output in operation.writes if output in self.slices), None)

    def operands_in(self, buffer: Buffer) -> dict[OperandIndex, int]:
        """The buffer's tensor and then its views, each with its offset inside the buffer."""
        if buffer.tensor is None:
            return {}
        source = OperandIndex(buffer.tensor)
        return {source: 0, **self.inside.get(source, {})}

    def offsets_in(self, arena: Arena) -> dict[OperandIndex, int]:
        return {
            index: offset + inside
            for buffer, offset in arena.placed()
            for index, inside in self.operands_in(buffer).items()
        }

    @cached_property
    def offsets(self) -> Mapping[OperandIndex, int]:
        """Where each operand starts in its arena."""
        return {index: offset for arena in self.arenas for index, offset in self.offsets_in(arena).items()}

    @cached_property
    def holders(self) -> Mapping[OperandIndex, tuple[Arena, Buffer]]:
        """The arena and the buffer that hold each operand."""
        held = ((arena, buffer) for arena in self.arenas for buffer in arena.buffers)
        return {index: (arena, buffer) for arena, buffer in held for index in self.operands_in(buffer)}
