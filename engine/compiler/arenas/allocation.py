"""Plans one arena for each memory, and gives every tensor of a linearized graph its offset."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from engine.backends.base import Backend, Memory, Slice
from engine.compiler.arenas.aliasing import CONCAT, IN_PLACE, Aliases, View
from engine.compiler.arenas.lifespans import Precedence, lifespans
from engine.compiler.lowering import Lowered
from engine.compiler.options import Options
from engine.ir import OperandIndex, Operation, OperationIndex
from engine.memory import Allocation, Buffer, TensorPool, live_bytes, lower_bound

CONCAT_ROUNDS = 3


@dataclass(frozen=True)
class PlacedBuffer:
    """A range of an arena during [lower, upper) of the execution order."""

    operands: Mapping[OperandIndex, int]  # all that share it, its source first, each with its offset inside it
    offset: int
    size: int
    lower: int
    upper: int

    @property
    def source(self) -> OperandIndex:
        return next(iter(self.operands))


@dataclass(frozen=True)
class Arena:
    memory: Memory
    allocation: Allocation
    buffers: tuple[PlacedBuffer, ...]
    views: Mapping[OperandIndex, View]
    budget: int | None  # the most that it may take

    @property
    def backend(self) -> Backend:
        return self.memory.owner

    @property
    def nbytes(self) -> int:
        return self.allocation.size

    @property
    def overflow(self) -> int:
        """The bytes by which it is over its budget."""
        return 0 if self.budget is None else max(self.nbytes - self.budget, 0)

    @cached_property
    def problem(self) -> tuple[Buffer, ...]:
        """Its buffers as a planner sees them, each named after its source, such as `%7`."""
        return tuple(Buffer(str(placed.source), placed.size, placed.lower, placed.upper) for placed in self.buffers)


@dataclass(frozen=True, eq=False)
class MemoryPlan:
    arenas: tuple[Arena, ...]
    lifespans: Mapping[OperandIndex, tuple[int, int]]  # each operand's own lifespan, even if it shares a buffer

    @property
    def nbytes(self) -> int:
        return sum(arena.nbytes for arena in self.arenas)

    @property
    def overflow(self) -> int:
        return sum(arena.overflow for arena in self.arenas)

    @cached_property
    def elided(self) -> frozenset[OperationIndex]:
        """The reshapes and concatenations that run no kernel, because their outputs are views."""
        views = (view for arena in self.arenas for view in arena.views.values())
        return frozenset(view.operation for view in views if view.kind != IN_PLACE)

    @cached_property
    def slices(self) -> Mapping[OperandIndex, Slice]:
        """The operands whose kernels write them as slices of a concatenation."""
        return {index: view.slice for arena in self.arenas for index, view in arena.views.items() if view.slice}

    def slice_of(self, operation: Operation) -> Slice | None:
        """Where the operation's output goes, if that is a slice of a concatenation."""
        return next((self.slices[output] for output in operation.writes if output in self.slices), None)

    @cached_property
    def offsets(self) -> Mapping[OperandIndex, int]:
        """Where each operand starts in its arena."""
        buffers = (buffer for arena in self.arenas for buffer in arena.buffers)
        return {index: buffer.offset + inside for buffer in buffers for index, inside in buffer.operands.items()}


def plan_memory(lowered: Lowered, options: Options) -> MemoryPlan:
    """Each arena records its budget, but this function does not enforce it."""
    request = _Request(lowered, options)
    homes = dict.fromkeys([lowered.host, *(lowered.homes[index] for index in request.spans)])
    return MemoryPlan(tuple(_smallest_arena(request, home) for home in homes), request.spans)


class _Request:
    """The inputs that all of a plan's arenas share."""

    def __init__(self, lowered: Lowered, options: Options) -> None:
        self.lowered, self.options = lowered, options
        self._precedence = Precedence(lowered, options.executor)
        self.spans = lifespans(lowered, self._precedence)
        self._aliases: dict[object, Aliases] = {}

    def aliases(self, kinds: Collection[str], copying: Collection[OperationIndex] = ()) -> Aliases:
        key = (frozenset(kinds), frozenset(copying))
        if key not in self._aliases:
            self._aliases[key] = Aliases(self.lowered, self._precedence, *key)
        return self._aliases[key]


class _Sharing:
    """One memory's tensors in a TensorPool, with one choice of views."""

    def __init__(self, request: _Request, home: Memory, aliases: Aliases) -> None:
        self._request, self._home, self._aliases = request, home, aliases
        lowered = request.lowered
        here = [index for index in request.spans if lowered.homes[index] is home]
        self.views = {index: aliases.views[index] for index in here if index in aliases.views}
        self._members = {index: {index: 0} for index in here if index not in self.views}
        self._pool = TensorPool()
        # The pool counts in bytes, since an operation in place may change the dtype. An empty tensor needs none.
        for index in self._members:
            if nbytes := lowered.graph.operands[index].nbytes:
                self._pool.create(str(index), (nbytes,), self._orders(index), dtype=np.uint8)
        for index in self.views:
            source, offset = aliases.locate(index)
            shape = (lowered.graph.operands[index].nbytes,)
            self._pool.view(str(index), str(source), shape, self._orders(index), offset=offset)
            self._members[source][index] = offset
        self._buffers = self._pool.buffers()
        self.bound = lower_bound(self._buffers, home.alignment)

    def concatenations(self) -> dict[OperationIndex, str]:
        """The concatenations that are done in place, each with the name of its buffer."""
        return {v.operation: self._pool.source(str(index)) for index, v in self.views.items() if v.kind == CONCAT}

    def alive_above(self, limit: int) -> set[str]:
        """The buffers that are alive at a step where more than `limit` bytes are alive."""
        live = dict(live_bytes(self._buffers, self._home.alignment))
        excesses_before = dict(zip(live, accumulate((n > limit for n in live.values()), initial=0), strict=False))
        return {buffer.id for buffer in self._buffers if excesses_before[buffer.upper] > excesses_before[buffer.lower]}

    def arena(self) -> Arena:
        options, home = self._request.options, self._home
        allocation = self._pool.finalize(options.planner, alignment=home.alignment, time_limit=options.time_limit)
        planned = {buffer.id: buffer for buffer in self._buffers}
        placed = [
            PlacedBuffer(members, self._pool.offset(buffer.id), buffer.size, buffer.lower, buffer.upper)
            if (buffer := planned.get(str(source)))
            else PlacedBuffer(members, 0, 0, *self._request.spans[source])
            for source, members in self._members.items()
        ]
        allocation = replace(allocation, offsets=tuple(buffer.offset for buffer in placed))
        return Arena(home, allocation, tuple(placed), self.views, options.budgets.get(home.name, home.capacity))

    def _orders(self, index: OperandIndex) -> tuple[int, int]:
        lower, upper = self._request.spans[index]
        return lower, upper - 1


def _smallest_arena(request: _Request, home: Memory) -> Arena:
    """Views tie tensors together, which can hinder a planner. So this tries fewer views where they might help."""
    sharings = _sharings(request, home)
    arena = next(sharings).arena()
    while arena.allocation.excess and (sharing := next(sharings, None)):
        if sharing.bound < arena.nbytes:
            arena = min(arena, sharing.arena(), key=lambda arena: arena.nbytes)
    return arena


def _sharings(request: _Request, home: Memory) -> Iterator[_Sharing]:
    """Choices with fewer and fewer views. Their lower bounds therefore never fall."""
    kinds = set(request.options.views)
    sharing = _Sharing(request, home, request.aliases(kinds))
    if sharing.concatenations():
        without = _Sharing(request, home, request.aliases(kinds - {CONCAT}))
        if harmless := _harmless_concatenations(request, home, sharing, without.bound):
            yield harmless
        sharing = without
    yield sharing
    if sharing.views:
        yield _Sharing(request, home, request.aliases(()))


def _harmless_concatenations(request: _Request, home: Memory, sharing: _Sharing, limit: int) -> _Sharing | None:
    """An in-place Concat needs all its bytes from its first part on. One that would raise the peak copies instead."""
    copying: set[OperationIndex] = set()
    for _ in range(CONCAT_ROUNDS):
        if sharing.bound > limit:
            crowded = sharing.alive_above(limit)
            copying |= {operation for operation, buffer in sharing.concatenations().items() if buffer in crowded}
            sharing = _Sharing(request, home, request.aliases(request.options.views, copying))
    return sharing if sharing.bound <= limit and sharing.concatenations() else None
