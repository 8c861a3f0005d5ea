"""The shapes of work that suit a kind of device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A CPU wants few work items, each with long loops over wide vectors. A GPU wants very many small ones."""

    cpu: bool
    lanes: int  # floats in a vector
    accumulators: int  # vectors that a work item can keep in registers
    group: int  # work items in a work group
    threads: int  # the device's compute units

    @classmethod
    def for_cpu(cls, threads: int) -> "Target":
        return cls(cpu=True, lanes=8, accumulators=12, group=1, threads=threads)

    @classmethod
    def for_gpu(cls, threads: int, largest_group: int) -> "Target":
        return cls(cpu=False, lanes=4, accumulators=8, group=min(64, largest_group), threads=threads)

    def width(self, extent: int) -> int:
        """The widest vector that fits in `extent` elements."""
        return min(self.lanes, 1 << (max(extent, 1).bit_length() - 1))
