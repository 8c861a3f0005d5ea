"""The parameters of code generation for a device: vector width, registers, work-group size and cache size."""

from dataclasses import dataclass, replace

DEFAULT = "default"


@dataclass(frozen=True)
class Target:
    """A CPU wants few work items, each with long loops over wide vectors. A GPU wants very many small ones."""

    cpu: bool
    lanes: int  # floats in a vector
    accumulators: int  # vectors that a work item can keep in registers
    group: int  # work items in a work group
    threads: int  # the device's compute units
    cached_bytes: int = 0  # the bytes that can stay in a core's own cache while other data streams through it
    batched: bool = False  # whether one launch can run many kernels, as `batch.cl` does
    dots_bytes: bool = False  # whether one instruction adds four products of bytes to each lane (VNNI)
    # What the autotuner varies, besides the group.
    tile: int = 0  # which register tile to take, in order of estimated speed
    patch: int | None = None  # the side of Winograd's patches; 1 for direct convolution, None for the estimate's choice

    @classmethod
    def for_cpu(cls, threads: int, lanes: int = 8, registers: int = 16, cache_bytes: int = 512 << 10) -> "Target":
        """A quarter of the vector registers is left for operands. `cache_bytes` is a core's second-level cache."""
        return cls(True, lanes, registers * 3 // 4, group=1, threads=threads, cached_bytes=cache_bytes * 5 // 16)

    @classmethod
    def for_gpu(cls, threads: int) -> "Target":
        return cls(cpu=False, lanes=4, accumulators=8, group=64, threads=threads)

    def variants(self) -> dict[str, "Target"]:
        """What the autotuner tries, by name."""
        tiles = {DEFAULT: self, "second tile": replace(self, tile=1), "third tile": replace(self, tile=2)}
        if self.cpu:
            sides = {"direct": 1, "Winograd 2x2": 2, "Winograd 4x4": 4}
            return tiles | {name: replace(self, patch=side) for name, side in sides.items()}
        return tiles | {f"groups of {size}": replace(self, group=size) for size in (32, 128, 256)}

    def width(self, extent: int) -> int:
        """The widest vector that fits in `extent` elements."""
        return min(self.lanes, 1 << (max(extent, 1).bit_length() - 1))
