"""An arena: buffers, where each lies, and who decided that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from engine.memory.liveness import lower_bound
from engine.memory.problem import Allocation, Buffer, fixed_top

GLASSRUN = "Glassrun"


@dataclass(frozen=True)
class Memory:
    """Where an arena lies."""

    name: str
    alignment: int = 1
    capacity: int | None = None  # the most bytes that its arena may take


@dataclass(frozen=True)
class Arena:
    memory: Memory
    buffers: tuple[Buffer, ...]  # as a planner sees them; `allocation` has their offsets, in the same order
    allocation: Allocation
    source: str = GLASSRUN  # who laid it out, in words that can follow "by"
    budget: int | None = None  # the most that it may take
    own_steps: bool = False  # its lifespans count the steps of its source, which are not the plan's

    @classmethod
    def laid_out_by(cls, source: str, memory: Memory, buffers: Sequence[Buffer], own_steps: bool = False) -> "Arena":
        """The arena of buffers that all have fixed offsets. They are taken as they are, even where they overlap."""
        offsets = tuple(buffer.fixed_offset or 0 for buffer in buffers)
        allocation = Allocation(source, offsets, fixed_top(buffers), lower_bound(buffers), optimal=False)
        return cls(memory, tuple(buffers), allocation, source, own_steps=own_steps)

    @property
    def nbytes(self) -> int:
        return self.allocation.size

    @property
    def overflow(self) -> int:
        """The bytes by which it is over its budget."""
        return 0 if self.budget is None else max(self.nbytes - self.budget, 0)

    @cached_property
    def fixed(self) -> bool:
        """Whether its source fixed every offset. No planner has a choice then, and the lower bound says nothing."""
        return bool(self.buffers) and all(buffer.fixed_offset is not None for buffer in self.buffers)

    def placed(self) -> Iterator[tuple[Buffer, int]]:
        """Each buffer with its offset."""
        return zip(self.buffers, self.allocation.offsets, strict=True)

    @cached_property
    def tensor_offsets(self) -> Mapping[int, int]:
        """The offset of each buffer that holds a tensor, by the tensor's index."""
        return {buffer.tensor: offset for buffer, offset in self.placed() if buffer.tensor is not None}
