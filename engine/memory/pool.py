"""The TensorPool: ask for tensors and say when each is used, then plan one arena for them all."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from engine.common import limits
from engine.errors import PoolError
from engine.memory.lifespan import Lifespan
from engine.memory.planners import TIME_LIMIT, allocate
from engine.memory.planners.own import PlannerFunction
from engine.memory.problem import Allocation, Buffer


@dataclass(eq=False)
class _Source:
    """Bytes, and every tensor that lives in them. The first owns them; the others are its views."""

    lifespan: Lifespan
    orders: list[int]
    tensors: list["_Entry"] = field(default_factory=list)
    memory: NDArray[np.uint8] | None = None

    @property
    def owner(self) -> "_Entry":
        return self.tensors[0]

    @property
    def managed(self) -> bool:
        return self.lifespan != Lifespan.UNMANAGED


@dataclass(eq=False)
class _Entry:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: _Source
    offset: int  # in elements from the start of the source

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


class TensorPool:
    """Tensors by name. Each is a *source*, with a lifespan and execution orders, or a *view* of one.

    An execution order is a step at which a tensor is used; its source lives from the first to the last.
    Offsets of views count elements. Every call checks all its arguments before it changes anything.
    """

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._allocation: Allocation | None = None
        self._offsets: dict[str, int] = {}
        self._allocated = False

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def create(
        self,
        name: str,
        shape: Sequence[int],
        orders: Iterable[int],
        lifespan: Lifespan = Lifespan.FORWARD_FUNC,
        dtype: DTypeLike = np.float32,
    ) -> None:
        """Ask for a new source. It has no memory until `allocate`."""
        self._check_new(name, shape)
        self._add(_Entry(name, tuple(shape), np.dtype(dtype), _Source(Lifespan(lifespan), list(orders)), 0))

    def placeholder(self, name: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> None:
        """Name a tensor whose memory comes from outside, through `fill_placeholder`."""
        self.create(name, shape, (), Lifespan.UNMANAGED, dtype)

    def view(
        self,
        name: str,
        reference: str,
        shape: Sequence[int],
        orders: Iterable[int],
        lifespan: Lifespan = Lifespan.FORWARD_FUNC,
        offset: int = 0,
    ) -> None:
        """Name a part of `reference`, of its dtype, and extend the source that they now share."""
        self._check_new(name, shape)
        referred = self._entry(reference)
        _check_inside(name, math.prod(shape), referred, offset)
        self._grow(referred.source, orders, lifespan)
        self._add(_Entry(name, tuple(shape), referred.dtype, referred.source, referred.offset + offset))

    def extend(self, name: str, orders: Iterable[int], lifespan: Lifespan = Lifespan.FORWARD_FUNC) -> None:
        """Add uses to a tensor's source. An unmanaged source records them, and stays unmanaged."""
        self._grow(self._entry(name).source, orders, lifespan)

    def request_or_extend(
        self,
        name: str,
        shape: Sequence[int],
        orders: Iterable[int],
        lifespan: Lifespan = Lifespan.FORWARD_FUNC,
        dtype: DTypeLike = np.float32,
    ) -> None:
        """Create the tensor, or extend it if it exists. Several users can share one this way, in any order."""
        if lifespan == Lifespan.UNMANAGED:
            raise PoolError(f"{name!r} cannot be shared with an unmanaged lifespan. Make it a placeholder instead.")
        if name not in self:
            self.create(name, shape, orders, lifespan, dtype)
            return
        entry = self._entry(name)
        if (entry.shape, entry.dtype) != (tuple(shape), np.dtype(dtype)):
            raise PoolError(
                f"{name!r} is {entry.dtype} {entry.shape}, but was asked for again as {np.dtype(dtype)} {tuple(shape)}."
            )
        self.extend(name, orders, lifespan)

    def reidentify_source(self, name: str, new_source: str, offset: int = 0) -> None:
        """Move the source of `name`, with all its views, into `new_source`, which takes over its uses."""
        old, referred = self._entry(name).source, self._entry(new_source)
        if old is referred.source:
            raise PoolError(f"{name!r} and {new_source!r} already share the source {old.owner.name!r}.")
        if old.owner.dtype != referred.dtype:
            raise PoolError(f"{name!r} is {old.owner.dtype}, and cannot move into {new_source!r} ({referred.dtype}).")
        _check_inside(old.owner.name, old.owner.length, referred, offset)
        self._grow(referred.source, old.orders, old.lifespan)
        for entry in old.tensors:
            entry.source = referred.source
            entry.offset += referred.offset + offset
        referred.source.tensors += old.tensors

    def fill_placeholder(self, name: str, array: NDArray[Any] | None) -> None:
        """Point a placeholder and its views at the array's own memory, with no copy; None releases it."""
        source = self._entry(name).source
        owner = source.owner
        if source.managed:
            raise PoolError(f"{name!r} is managed by the pool. Only a placeholder can be filled.")
        if array is not None and (array.dtype != owner.dtype or array.size < owner.length):
            raise PoolError(
                f"{owner.name!r} needs {owner.length} elements of {owner.dtype}, "
                f"but the array has {array.size} of {array.dtype}."
            )
        if array is not None and not array.flags.c_contiguous:
            raise PoolError(f"The array for {owner.name!r} is not contiguous. Pass it through np.ascontiguousarray.")
        source.memory = None if array is None else array.reshape(-1).view(np.uint8)

    def buffers(self, first: int = 0, last: int | None = None) -> tuple[Buffer, ...]:
        """The managed sources used in the steps `first` to `last`, both included, as a planner sees them."""
        sources = [entry.source for entry in self._entries.values() if entry is entry.source.owner]
        if last is None:
            last = max((max(source.orders, default=first) for source in sources), default=first)
        lives = ((source.owner, _steps_alive(source, first, last)) for source in sources if source.managed)
        return tuple(Buffer(owner.name, owner.nbytes, steps.start, steps.stop) for owner, steps in lives if steps)

    def finalize(
        self,
        planner: str | PlannerFunction = "best",
        first: int = 0,
        last: int | None = None,
        alignment: int = 64,
        time_limit: float = TIME_LIMIT,
    ) -> Allocation:
        """Plan `buffers(first, last)`. Any later request discards the plan."""
        self._check_unallocated()
        buffers = self.buffers(first, last)
        self._allocation = allocate(buffers, planner, alignment, time_limit=time_limit)
        self._offsets = {buffer.id: offset for buffer, offset in zip(buffers, self._allocation.offsets, strict=True)}
        return self._allocation

    def allocate(self) -> None:
        """Take one zeroed block of host memory, and bind every planned tensor to its place in it."""
        self._check_unallocated()
        limits.check_limit("The pool's size in bytes", self.allocation.size, limits.ARENA_BYTES)
        arena = np.zeros(self.allocation.size, np.uint8)
        for name, offset in self._offsets.items():
            self._entries[name].source.memory = arena[offset:]
        self._allocated = True

    def deallocate(self) -> None:
        """Release the block. The plan stays."""
        for name in self._offsets:
            self._entries[name].source.memory = None
        self._allocated = False

    @property
    def is_allocated(self) -> bool:
        return self._allocated

    @property
    def allocation(self) -> Allocation:
        """The plan, with the arena's `size` and `lower_bound`."""
        if self._allocation is None:
            raise PoolError("The pool has no plan for its tensors as they now are. Call finalize first.")
        return self._allocation

    def tensor(self, name: str) -> NDArray[Any]:
        entry = self._entry(name)
        if entry.source.memory is None:
            remedy = "Plan its steps and call allocate" if entry.source.managed else "Call fill_placeholder"
            raise PoolError(f"{name!r} has no memory. {remedy} first.")
        start = entry.offset * entry.dtype.itemsize
        return entry.source.memory[start : start + entry.nbytes].view(entry.dtype).reshape(entry.shape)

    def offset(self, name: str) -> int:
        """Where the tensor starts in the arena, in bytes."""
        entry = self._entry(name)
        if self._allocation is None or entry.source.owner.name not in self._offsets:
            raise PoolError(f"{name!r} is not in the plan. Only managed tensors used in the finalized steps are.")
        return self._offsets[entry.source.owner.name] + entry.offset * entry.dtype.itemsize

    def source(self, name: str) -> str:
        """The tensor that owns its bytes: itself, unless it is a view."""
        return self._entry(name).source.owner.name

    def execution_orders(self, name: str) -> tuple[int, ...]:
        """The uses of the tensor's source, in the order that they were added."""
        return tuple(self._entry(name).source.orders)

    def lifespan(self, name: str) -> Lifespan:
        return self._entry(name).source.lifespan

    def _entry(self, name: str) -> _Entry:
        if name not in self._entries:
            raise PoolError(f"The pool has no tensor called {name!r}. Create it first.")
        return self._entries[name]

    def _check_unallocated(self) -> None:
        if self._allocated:
            raise PoolError("The pool is allocated. Call deallocate first.")

    def _check_new(self, name: str, shape: Sequence[int]) -> None:
        self._check_unallocated()
        if not name:
            raise PoolError("A tensor's name cannot be empty.")
        if name in self._entries:
            raise PoolError(f"The pool already has a tensor called {name!r}. To add uses to it, call extend.")
        if any(extent <= 0 for extent in shape):
            raise PoolError(f"{name!r} has the shape {tuple(shape)}, but every extent must be positive.")

    def _add(self, entry: _Entry) -> None:
        self._entries[entry.name] = entry
        entry.source.tensors.append(entry)
        self._allocation = None

    def _grow(self, source: _Source, orders: Iterable[int], lifespan: Lifespan) -> None:
        self._check_unallocated()
        if source.managed and lifespan == Lifespan.UNMANAGED:
            raise PoolError(f"{source.owner.name!r} is managed by the pool, and cannot be given an unmanaged lifespan.")
        added = list(orders)
        if source.managed:
            source.lifespan |= lifespan
        source.orders += added
        self._allocation = None


def _check_inside(name: str, length: int, referred: _Entry, offset: int) -> None:
    start, owner = referred.offset + offset, referred.source.owner
    if offset < 0 or start + length > owner.length:
        raise PoolError(
            f"{name!r} would take the elements [{start}, {start + length}) of {owner.name!r}, "
            f"which has {owner.length}." + (" An offset cannot be negative." if offset < 0 else "")
        )


def _steps_alive(source: _Source, first: int, last: int) -> range:
    if not source.orders:
        return range(0)
    if source.lifespan.long_term:
        return range(first, last + 1)
    # Its value must survive the steps between two uses, even if one of those uses is outside the window.
    return range(max(min(source.orders), first), min(max(source.orders), last) + 1)
