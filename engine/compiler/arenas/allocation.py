"""Plans one arena for each memory, and gives every tensor of a linearized graph its offset."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from engine.backends.base import BackendMemory
from engine.backends.compilation import DeviceMemory
from engine.compiler.arenas.aliasing import CONCAT, Aliases
from engine.compiler.arenas.lifespans import Precedence, operand_lifespans
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.lowering import Lowered
from engine.compiler.options import Options
from engine.ir import OperandIndex, OperationIndex
from engine.memory import Arena, Buffer, BufferKind, TensorPool, live_bytes, lower_bound
from engine.memory.problem import round_up

CONCAT_ROUNDS = 3


def plan_memory(lowered: Lowered, options: Options, given: DeviceMemory | None = None) -> MemoryPlan:
    """The arenas that are `given`, or else one for each memory. Each records its budget, which is not enforced here."""
    request = _Request(lowered, options)
    if given:
        return MemoryPlan(given.arenas, request.spans, used=given.used)
    homes = dict.fromkeys([lowered.host, *(lowered.homes[index] for index in request.spans)])
    arenas, sharings = zip(*(_smallest_arena(request, home) for home in homes), strict=True)
    views = {index: view for sharing in sharings for index, view in sharing.views.items()}
    inside = {source: held for sharing in sharings for source, held in sharing.inside.items()}
    return MemoryPlan(arenas, request.spans, views, inside)


class _Request:
    """The inputs that all of a plan's arenas share."""

    def __init__(self, lowered: Lowered, options: Options) -> None:
        self.lowered, self.options = lowered, options
        self._precedence = Precedence(lowered, options.executor)
        self.spans = operand_lifespans(lowered, self._precedence)
        self._aliases: dict[object, Aliases] = {}

    def aliases(self, kinds: Collection[str], copying: Collection[OperationIndex] = ()) -> Aliases:
        key = (frozenset(kinds), frozenset(copying))
        if key not in self._aliases:
            self._aliases[key] = Aliases(self.lowered, self._precedence, *key)
        return self._aliases[key]


class _Sharing:
    """One memory's tensors in a TensorPool, with one choice of views."""

    def __init__(self, request: _Request, home: BackendMemory, aliases: Aliases) -> None:
        self._request, self._home = request, home
        lowered = request.lowered
        here = [index for index in request.spans if lowered.homes[index] is home]
        self.views = {index: aliases.views[index] for index in here if index in aliases.views}
        self.inside: dict[OperandIndex, dict[OperandIndex, int]] = {}
        # Caches lie first, in a fixed order. So two plans of a decoder have them at the same offsets.
        self._caches = [index for index in lowered.caches.values() if lowered.homes[index] is home]
        sizes = (round_up(lowered.graph.operands[index].nbytes, home.alignment) for index in self._caches)
        *self._cache_offsets, self._cache_bytes = accumulate(sizes, initial=0)
        self._sources = [index for index in here if index not in self.views and index not in self._caches]
        self._pool = TensorPool()
        # The pool counts in bytes, since an operation in place may change the dtype. An empty tensor needs none.
        for index in self._sources:
            if nbytes := lowered.graph.operands[index].nbytes:
                self._pool.create(str(index), (nbytes,), self._orders(index), dtype=np.uint8)
        for index in self.views:
            source, offset = aliases.locate(index)
            shape = (lowered.graph.operands[index].nbytes,)
            if source not in self._caches:
                self._pool.view(str(index), str(source), shape, self._orders(index), offset=offset)
            self.inside.setdefault(source, {})[index] = offset
        self._buffers = self._pool.buffers()
        self.bound = self._cache_bytes + lower_bound(self._buffers, home.alignment)

    def concatenations(self) -> dict[OperationIndex, str]:
        """The concatenations that are done in place, each with the name of its buffer."""
        return {v.operation: self._pool.source(str(index)) for index, v in self.views.items() if v.kind == CONCAT}

    def alive_above(self, limit: int) -> set[str]:
        """The buffers that are alive at a step where more than `limit` bytes are alive."""
        live = dict(live_bytes(self._buffers, self._home.alignment))
        excesses_before = dict(
            zip(live, accumulate((self._cache_bytes + n > limit for n in live.values()), initial=0), strict=False)
        )
        return {buffer.id for buffer in self._buffers if excesses_before[buffer.upper] > excesses_before[buffer.lower]}

    def arena(self) -> Arena:
        options, home = self._request.options, self._home
        planner = options.planner_named(options.planner)
        allocation = self._pool.finalize(planner, alignment=home.alignment, time_limit=options.time_limit)
        pooled = {buffer.id: buffer for buffer in self._buffers}
        operands, spans = self._request.lowered.graph.operands, self._request.spans
        buffers = [Buffer(str(i), operands[i].nbytes, *spans[i], kind=BufferKind.STATE, tensor=i) for i in self._caches]
        offsets, below = list(self._cache_offsets), self._cache_bytes
        for source in self._sources:
            name = str(source)
            if found := pooled.get(name):
                buffers.append(Buffer(name, found.size, found.lower, found.upper, tensor=source))
                offsets.append(below + self._pool.offset(name))
            else:
                buffers.append(Buffer(name, 0, *spans[source], tensor=source))
                offsets.append(0)
        budget = options.budgets.get(home.name, home.capacity)
        size, bound = below + allocation.size, below + allocation.lower_bound
        allocation = replace(allocation, offsets=tuple(offsets), size=size, lower_bound=bound)
        return Arena(home, tuple(buffers), allocation, budget=budget)

    def _orders(self, index: OperandIndex) -> tuple[int, int]:
        lower, upper = self._request.spans[index]
        return lower, upper - 1


def _smallest_arena(request: _Request, home: BackendMemory) -> tuple[Arena, _Sharing]:
    """Views tie tensors together, which can hinder a planner. So this tries fewer views where they might help."""
    sharings = _sharings(request, home)
    chosen = next(sharings)
    arena = chosen.arena()
    while arena.allocation.excess and (sharing := next(sharings, None)):
        if sharing.bound < arena.nbytes and (other := sharing.arena()).nbytes < arena.nbytes:
            arena, chosen = other, sharing
    return arena, chosen


def _sharings(request: _Request, home: BackendMemory) -> Iterator[_Sharing]:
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


def _harmless_concatenations(request: _Request, home: BackendMemory, sharing: _Sharing, limit: int) -> _Sharing | None:
    """An in-place Concat needs all its bytes from its first part on. One that would raise the peak copies instead."""
    copying: set[OperationIndex] = set()
    for _ in range(CONCAT_ROUNDS):
        if sharing.bound > limit:
            crowded = sharing.alive_above(limit)
            copying |= {operation for operation, buffer in sharing.concatenations().items() if buffer in crowded}
            sharing = _Sharing(request, home, request.aliases(request.options.views, copying))
    return sharing if sharing.bound <= limit and sharing.concatenations() else None
