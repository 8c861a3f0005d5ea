"""A blueprint that is ready to run: its arenas are allocated and its kernels compiled."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from threading import Lock

import numpy as np

from engine.backends import Backend
from engine.backends.base import Block, Call, Kernel, Stopwatch, Tensor, now_us
from engine.backends.host import (
    BorrowedTensor,
    BoundedTensor,
    CacheTensor,
    DynamicTensor,
    HostTensor,
    SizeTensor,
    SliceTensor,
    detached,
    state_tensor,
)
from engine.backends.lengths import Lengths
from engine.common import limits
from engine.common.progress import Progress, portion
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.blueprint import Blueprint
from engine.compiler.lowering import Lowered
from engine.errors import InputError, ModelError
from engine.ir import BIND_SIZE, Array, Node, Operand, OperandIndex, OperationIndex, Role, Sizes
from engine.memory import BufferKind
from engine.passes.bound_sizes import bound_symbol
from engine.runtime.executors import Command, parallel, serial
from engine.runtime.trace import Event, Trace
from engine.shapes.bounds import sizes_for

POISON = 0xFF  # a NaN in every float type

# Is called with each tensor right after the operation that defines it, before its bytes are reused.
Observer = Callable[[Operand, Array], None]
# The plans for a model's other input shapes share these, so that a stream may come in pieces of any length.
States = dict[OperandIndex, Tensor]


class Executable:
    """It has one set of arenas, so only one run can use it at a time."""

    def __init__(
        self,
        blueprint: Blueprint,
        memory: MemoryPlan,
        states: States,
        progress: Progress,
        blocks: Mapping[str, Block] | None = None,
    ) -> None:
        """`blocks` are given if the arenas are shared with another plan, by their memories' names."""
        lowered, overlaps = blueprint.lowered, blueprint.options.executor.overlaps
        _require_runnable(lowered, memory)
        self._states = states
        self._lowered, self._memory, self._execute = lowered, memory, parallel if overlaps else serial
        self._turn = Lock()
        self._blocks = blocks or allocate_arenas([(lowered, memory)])
        self._lengths = Lengths(lowered.graph.symbols)
        self._handed_over = set(filter(self._permuted_out, lowered.graph.outputs))
        self._tensors = {index: self._tensor(operand) for index, operand in lowered.graph.operands.items()}
        self._backends = set(lowered.backends.values())
        self._kernels = self._compile(progress)
        self._steps = [self._step(index) for index in lowered.order]
        self._joined_steps = self._steps if overlaps else self._joined()

    @property
    def scratch_bytes(self) -> int:
        """The most that any one kernel declares beside the arenas."""
        return max((kernel.scratch_bytes for kernel in self._kernels.values()), default=0)

    @property
    def found_sizes(self) -> Sizes:
        """The sizes that depend on data, as the last run had them."""
        symbols = (bound_symbol(node) for node in self._lowered.graph.nodes() if node.type == BIND_SIZE)
        return {symbol.name: self._lengths.sizes[symbol.name] for symbol in symbols}

    def run(self, inputs: Mapping[str, Array], sizes: Sizes | None = None) -> dict[str, Array]:
        """`sizes` are those of the bounded dimensions. By default they are read from the inputs' shapes."""
        with self._turn:
            self._write(inputs, sizes)
            self._finish(self._execute, self._joined_steps)
            return self._read()

    def trace(self, inputs: Mapping[str, Array], sizes: Sizes | None = None) -> Trace:
        lowered = self._lowered
        stopwatches: dict[OperationIndex, Stopwatch] = {}

        def launch_timed(index: OperationIndex) -> None:
            if index not in lowered.units:  # waiting for the producer is not the Permute's own time
                for end in lowered.ends(index)[1:]:
                    end.wait()
            stopwatches[index] = self._kernels[index].launch_timed()

        steps = [replace(s, launch=partial(launch_timed, i)) for i, s in zip(lowered.order, self._steps, strict=True)]
        with self._turn:
            self._write(inputs, sizes)
            origin = now_us()
            self._finish(self._execute, steps)
            total = now_us() - origin
            events = tuple(self._event(index, stopwatches[index], origin) for index in lowered.order)
            return Trace(events, total, self._read())

    def inspect(
        self, inputs: Mapping[str, Array], observer: Observer | None, poison: bool, sizes: Sizes | None = None
    ) -> dict[str, Array]:
        """Run one step at a time. With `poison`, every byte that the plan calls dead is overwritten at once."""
        graph = self._lowered.graph
        with self._turn:
            dying = self._poisoned() if poison else {}
            self._write(inputs, sizes)
            for position, (index, step) in enumerate(zip(self._lowered.order, self._steps, strict=True)):
                for overwrite in dying.get(position, ()):
                    overwrite()
                self._finish(serial, [step])
                for written in graph.operations[index].writes:
                    if observer and written != self._lowered.body_arenas.get(index):
                        observer(graph.operands[written], detached(self._tensors[written].read()))
            return self._read()

    def reset(self) -> None:
        with self._turn:
            for index, operand in self._lowered.graph.operands.items():
                if operand.role is Role.STATE:
                    self._tensors[index].write(state_tensor(operand).read())

    def fill_cache(self, past: OperandIndex, byte: int) -> None:
        present = self._lowered.graph.operands[self._lowered.caches[past]]
        block = self._blocks[self._lowered.homes[present.index].name]
        block.fill(self._memory.offsets[present.index], present.nbytes, byte)

    def _poisoned(self) -> dict[int, list[Callable[[], None]]]:
        """Overwrites the arenas. For each step, gives the functions that overwrite the buffers that die before it."""
        dying: dict[int, list[Callable[[], None]]] = defaultdict(list)
        for arena in self._memory.arenas:
            block = self._blocks[arena.memory.name]
            kept = max((at + each.size for each, at in arena.placed() if each.kind is BufferKind.STATE), default=0)
            block.fill(kept, arena.nbytes - kept, POISON)
            for buffer, offset in arena.placed():
                dying[buffer.upper].append(partial(block.fill, offset, buffer.size, POISON))
        return dying

    def _finish(self, execute: Callable[[Sequence[Command]], None], steps: Sequence[Command]) -> None:
        try:
            execute(steps)
        finally:
            for backend in self._backends:
                backend.wait()

    def _write(self, inputs: Mapping[str, Array], sizes: Sizes | None) -> None:
        graph = self._lowered.graph
        if graph.symbols:
            shapes = {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}
            if (sizes := sizes or sizes_for(graph, shapes)) is None:
                raise InputError("The inputs' shapes are outside this plan's bounds. `Plan.run` plans for any others.")
            self._lengths.set(sizes)
        for index in graph.inputs:
            self._tensors[index].write(inputs[graph.operands[index].name])

    def _read(self) -> dict[str, Array]:
        graph = self._lowered.graph
        outputs = zip(graph.output_names, graph.outputs, strict=True)
        return {name: self._output(index) for name, index in outputs}

    def _output(self, index: OperandIndex) -> Array:
        value = self._tensors[index].read()
        return value if index in self._handed_over else detached(value)

    def _tensor(self, operand: Operand) -> Tensor:
        if operand.constant:
            assert operand.data is not None
            return HostTensor(operand, operand.data)
        if operand.role is Role.STATE:
            return self._states.setdefault(operand.index, state_tensor(operand))
        if operand.role is Role.SIZE:
            return SizeTensor(operand, self._lengths)
        if operand.role is Role.CACHE:
            present = self._lowered.graph.operands[self._lowered.caches[operand.index]]
            return CacheTensor(self._tensor(present), operand, self._lengths)
        if operand.dynamic or operand.index in self._handed_over:
            return DynamicTensor()
        if self._only_permuted(operand.index):
            return BorrowedTensor()
        if place := self._memory.slices.get(operand.index):
            return SliceTensor(self._tensor(place.whole), place.axis, place.start, operand.shape[place.axis])
        block, offset = self._blocks[self._lowered.homes[operand.index].name], self._memory.offsets[operand.index]
        if operand.varies:
            at_bound = replace(operand, shape=tuple(map(int, operand.shape)))
            return BoundedTensor(block.tensor(at_bound, offset), operand, self._lengths)
        return block.tensor(operand, offset)

    def _only_permuted(self, index: OperandIndex) -> bool:
        """Whether it is a model input that only Permutes read. They can read the caller's array, which saves a copy."""
        graph, units = self._lowered.graph, self._lowered.units
        return index not in graph.defs and index not in graph.outputs and not any(u in units for u in graph.uses[index])

    def _permuted_out(self, index: OperandIndex) -> bool:
        """Whether it is a model output that a Permute makes. That can make the caller's array, which saves a copy."""
        graph = self._lowered.graph
        is_copy = index in graph.defs and graph.defs[index] not in self._lowered.units
        return is_copy and not graph.uses[index] and graph.outputs.count(index) == 1

    def _compile(self, progress: Progress) -> dict[OperationIndex, Kernel]:
        lowered = self._lowered
        kernels: dict[OperationIndex, Kernel] = {}
        work: dict[Backend, list[OperationIndex]] = defaultdict(list)
        for index, operation in lowered.graph.operations.items():
            if index in self._memory.elided:
                kernels[index] = Kernel(lambda: None)
            elif operation.type == BIND_SIZE:
                kernels[index] = self._binding(lowered.graph.node(index))
            elif index in lowered.units:
                work[lowered.backends[index]].append(index)
            else:
                source, destination = self._tensors[operation.reads[0]], self._tensors[operation.writes[0]]
                kernels[index] = Kernel(partial(source.copy_to, destination))
        total = len(lowered.order)
        for backend, indices in work.items():
            share = portion(progress, len(kernels) / total, (len(kernels) + len(indices)) / total)
            kernels.update(zip(indices, backend.compile(list(map(self._call, indices)), share), strict=True))
        return kernels

    def _binding(self, node: Node) -> Kernel:
        number, symbol, lengths = self._tensors[node.input().index], bound_symbol(node), self._lengths
        return Kernel(lambda: lengths.bind(symbol, number.read().item()))

    def _call(self, index: OperationIndex) -> Call:
        """Lowering may have rewired the unit's inputs to copies; they still match position by position."""
        unit, operation = self._lowered.units[index], self._lowered.graph.operations[index]
        tensors: dict[OperandIndex, Tensor] = {}
        for own, wired in zip(unit.inputs + unit.outputs, operation.inputs + operation.outputs, strict=False):
            if own and wired is not None and not own.constant:
                tensors[own.index] = self._tensors[wired]
        if into := self._memory.slice_of(operation):
            tensors[into.whole.index] = self._tensors[into.whole.index]
        body_arena = self._lowered.body_arenas.get(index)
        lengths = self._lengths if self._lengths.symbols else None
        return Call(unit, tensors, into, None if body_arena is None else self._tensors[body_arena], lengths)

    def _step(self, index: OperationIndex) -> Command:
        lowered = self._lowered
        name = str(lowered.units.get(index) or lowered.graph.operations[index])
        after = tuple(lowered.positions[earlier] for earlier in lowered.graph.predecessors[index])
        return Command(name, lowered.backends[index], self._kernels[index].launch, after)

    def _joined(self) -> list[Command]:
        """Drops the elided steps, and joins each run of one device's kernels, because launching from Python is slow."""
        lowered, steps = self._lowered, []
        active = [index for index in lowered.order if index not in self._memory.elided]
        for backend, group in groupby(
            active, lambda index: lowered.backends[index] if index in lowered.units else None
        ):
            run = list(group)
            own = [self._steps[lowered.positions[index]] for index in run]
            if backend and len(run) > 1 and (kernel := backend.joined([self._kernels[index] for index in run])):
                own = [Command(f"The run of kernels from {own[0].name}", backend, kernel.launch, ())]
            steps += own
        return steps

    def _event(self, index: OperationIndex, stopwatch: Stopwatch, origin: float) -> Event:
        lowered = self._lowered
        backend = lowered.backends[index]
        involved = (backend,) if index in lowered.units else lowered.ends(index)[1:]
        start, end = stopwatch()
        emulated = any(backend.emulated for backend in involved)
        return Event(index, lowered.label(index), backend.name, start - origin, end - origin, emulated)


def allocate_arenas(plans: Sequence[tuple[Lowered, MemoryPlan]]) -> dict[str, Block]:
    """One block in each memory, as large as the largest arena that these plans have there."""
    arenas = sorted(
        ((arena.nbytes, arena.memory.name, lowered) for lowered, memory in plans for arena in memory.arenas),
        key=itemgetter(0),
    )
    largest = {name: (lowered.memories[name].owner, nbytes) for nbytes, name, lowered in arenas}
    return {name: owner.allocate(nbytes) for name, (owner, nbytes) in largest.items()}


def _require_runnable(lowered: Lowered, memory: MemoryPlan) -> None:
    missing = [operand for operand in lowered.graph.operands.values() if operand.constant and operand.data is None]
    if missing:
        raise ModelError(
            f"The model can be planned but not run: the weights of {len(missing)} constants are missing, {missing[0]} "
            "among them. Put its external data files beside it and load it again."
        )
    for backend in set(lowered.backends.values()):
        backend.require_kernels(unit.lead for i, unit in lowered.units.items() if lowered.backends[i] is backend)
    require_room(lowered, memory)


def require_room(lowered: Lowered, memory: MemoryPlan, beside: int = 0) -> None:
    """Raises LimitError if an arena passes the limit, or if this process cannot get them and `beside` bytes more."""
    nbytes = beside
    for arena in memory.arenas:
        limits.check_limit(f"The size of the {arena.memory.name} arena", arena.nbytes, limits.ARENA_BYTES)
        owner = lowered.memories[arena.memory.name].owner
        if owner.emulated or owner.on_host:
            nbytes += arena.nbytes
    try:
        np.empty(nbytes, np.uint8)  # this reserves addresses, and touches no page
    except MemoryError:
        raise limits.out_of_memory(f"A run with {nbytes:,} bytes of tensors") from None
