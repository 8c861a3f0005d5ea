"""A memory plan for TFLite Micro, written into a copy of the user's file.

It covers the file's own tensors and operations, unfused and unaliased, because that is how that runtime runs them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from engine import memory
from engine.common.limits import GIB, check_limit
from engine.errors import GraphError, ModelError, OptionError
from engine.export.micro_measure import MicroArena, measure_micro
from engine.formats.tflite import read
from engine.formats.tflite.micro_needs import has_side_effects, scratch_sizes, tensor_sizes
from engine.formats.tflite.offline_plan import AT_RUN_TIME, with_offline_plan
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import Subgraph
from engine.ir import Graph, OperandIndex
from engine.memory import Allocation, Buffer, Job
from engine.memory.occupancy import place_in_order
from engine.memory.problem import height, padded
from engine.passes import infer_shapes

__all__ = ["MicroArena", "MicroExport", "export_micro", "measure_micro"]

ALIGNMENT = 16
HEAD_ONLY = (
    "This is the arena's head, with the scratch buffers of the reference kernels. The arena to configure also holds "
    "the runtime's tail, and the scratch buffers of any kernels that are optimised for your chip."
)
NO_BODIES = (
    "The model has loops or branches, whose tensors some versions of TFLite Micro give the main graph's offsets. "
    "So the copy leaves every tensor to the runtime, and the figures count the main graph only."
)
PLACEHOLDERS = (
    "The model was converted with free dimensions, so the shapes that it declares for some tensors are not their real "
    "ones. TFLite Micro takes them as they are, and its outputs may be wrong with or without a plan. Convert the model "
    "with fixed input shapes."
)


@dataclass(frozen=True)
class MicroExport:
    """A buffer is a tensor, `%7`, or a kernel's scratch, `@3 scratch 0`. Step n is the n-th operation to run."""

    data: bytes
    buffers: tuple[Buffer, ...]  # with the operations in the file's order
    greedy: Allocation  # the runtime's own placement of `buffers`, when the file has no plan
    order: tuple[int, ...]  # the original's operations, as the copy runs them
    planned_buffers: tuple[Buffer, ...]  # with the operations in `order`
    allocation: Allocation
    notes: tuple[str, ...]

    @property
    def head_before(self) -> int:
        """Computed, as is `head_after`. `measure_micro` asks the runtime itself."""
        return self.greedy.size

    @property
    def head_after(self) -> int:
        return self.allocation.size


def export_micro(source: Path | bytes, reorder: bool = False) -> MicroExport:
    """With `reorder`, the operations change their order if that makes the arena smaller."""
    data = _tflite_bytes(source)
    graph = read(data)  # this rejects an invalid graph, whose lifespans would be meaningless
    model = parse(data)
    main = model.subgraphs[0]
    notes = (HEAD_ONLY,) if _shapes_hold(graph, main) else (HEAD_ONLY, PLACEHOLDERS)
    order = tuple(range(len(main.operators)))
    buffers = _buffers(main, order)
    greedy = memory.allocate(buffers, "tflite-micro", ALIGNMENT)

    total = sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    if any(map(tensor_sizes, model.subgraphs[1:])):
        copy = with_offline_plan(data, [AT_RUN_TIME] * total, order)
        return MicroExport(copy, buffers, greedy, order, buffers, greedy, (*notes, NO_BODIES))

    planned, allocation = buffers, _best(buffers, greedy)
    if reorder and (other_order := _reordered(main)) != order:
        other_buffers = _buffers(main, other_order)
        other = _best(other_buffers, memory.allocate(other_buffers, "tflite-micro", ALIGNMENT))
        if other.size < allocation.size:
            order, planned, allocation = other_order, other_buffers, other
    check_limit("The arena's size in bytes", allocation.size, 2 * GIB - 1)

    placed = {buffer.id: offset for buffer, offset in zip(planned, allocation.offsets, strict=True)}
    copy = with_offline_plan(data, [placed.get(f"%{index}", AT_RUN_TIME) for index in range(total)], order)
    return MicroExport(copy, buffers, greedy, order, planned, allocation, notes)


def _tflite_bytes(source: Path | bytes) -> bytes:
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {source!s}: {error.strerror}. Check the path.") from error
    if format_of(data) != "tflite":
        raise OptionError("Only a TFLite file can carry a plan for TFLite Micro. Convert the model to .tflite first.")
    return data


def _shapes_hold(graph: Graph, subgraph: Subgraph) -> bool:
    """Whether, for inputs of the declared shapes, every tensor with a free dimension has its declared size."""
    free = {OperandIndex(n): tensor.shape for n, tensor in enumerate(subgraph.tensors) if tensor.signature}
    if not free:
        return True
    try:
        inferred = infer_shapes(graph, {graph.operands[n].name: free[n] for n in graph.inputs if n in free})
    except GraphError:
        return False
    return all(inferred.operands[n].size == math.prod(free[n]) for n in free.keys() & inferred.defs.keys())


def _buffers(subgraph: Subgraph, order: Sequence[int]) -> tuple[Buffer, ...]:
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
    sizes = tensor_sizes(subgraph).items()
    return (*(Buffer(f"%{index}", size, first[index], last[index] + 1) for index, size in sizes), *scratch)


def _best(buffers: Sequence[Buffer], greedy: Allocation) -> Allocation:
    best = _with_scratch_placed(buffers, memory.allocate(buffers, "best", ALIGNMENT))
    return best if best.size <= greedy.size else greedy


def _with_scratch_placed(buffers: Sequence[Buffer], allocation: Allocation) -> Allocation:
    """A plan cannot place scratch buffers. The runtime puts each, largest first, in the first gap that fits."""
    fixed = {n: allocation.offsets[n] for n, buffer in enumerate(buffers) if buffer.id.startswith("%")}
    aligned = padded(buffers, ALIGNMENT)
    offsets = place_in_order(aligned, lambda n: (n not in fixed, -aligned[n].size, -n), fixed=fixed)
    size = height(aligned, offsets)
    optimal = allocation.optimal and size <= allocation.size
    return replace(allocation, offsets=tuple(offsets), size=size, optimal=optimal)


def _reordered(subgraph: Subgraph) -> tuple[int, ...]:
    jobs, previous = [], list[int]()
    for number, operator in enumerate(subgraph.operators):
        ordered = has_side_effects(operator, subgraph.tensors)
        reads, writes = (tuple(n for n in indices if n >= 0) for indices in (operator.inputs, operator.outputs))
        jobs.append(Job(reads, writes, tuple(previous) if ordered else ()))
        previous = [number] if ordered else previous
    return memory.reorder(jobs, tensor_sizes(subgraph), subgraph.outputs).order
