"""Computes the head of TFLite Micro's arena: its buffers, where the runtime puts them, and better offsets.

It covers the file's own tensors and operations, unfused and unaliased, because that is how that runtime runs them.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from engine import memory
from engine.backends.micro.needs import scratch_sizes, tensor_sizes
from engine.formats.tflite.npu import scratch_tensors
from engine.formats.tflite.records import Subgraph, has_side_effects
from engine.memory import Allocation, Arena, Buffer, BufferKind, Memory, MemoryUse

ALIGNMENT = 16
HEAD = Memory("head", ALIGNMENT)


def current_head(subgraph: Subgraph, offsets: Mapping[int, int]) -> Arena:
    """What the runtime does with the file as it is. `offsets` is the file's own plan, by tensor."""
    buffers = _fixed(head_buffers(subgraph, offsets), offsets)
    return Arena(HEAD, buffers, _placed(buffers), "the file's own plan" if offsets else "the runtime's planner")


def best_head(subgraph: Subgraph) -> Arena:
    """The smallest head that a plan in the file can give, with the operators in their present order."""
    buffers = head_buffers(subgraph)
    searched = Arena(HEAD, buffers, memory.allocate(buffers, "best", ALIGNMENT))
    # A file cannot give offsets to scratch buffers, so the runtime may place them worse than the search did.
    best = min(_placed(_fixed(buffers, searched.tensor_offsets)), _placed(buffers), key=lambda each: each.size)
    optimal = searched.allocation.optimal and best.size <= searched.nbytes
    return replace(searched, allocation=replace(best, planner="best", optimal=optimal))


def head_buffers(subgraph: Subgraph, planned: Collection[int] = ()) -> tuple[Buffer, ...]:
    """Tensors by index and then scratch buffers, which is the order that breaks the runtime's ties.

    A state is among them only if the file has `planned` its offset, as Vela does.
    """
    steps = [operator.inputs + operator.outputs for operator in subgraph.operators]
    spans, of_the_npu = memory.lifespans(steps, subgraph.inputs, subgraph.outputs), scratch_tensors(subgraph)
    sizes, buffers = tensor_sizes(subgraph), []
    for index, tensor in enumerate(subgraph.tensors):
        if tensor.variable and index in planned and index in spans:
            sizes[index] = math.prod(tensor.shape) * tensor.dtype.itemsize
    for index, size in sorted(sizes.items()):
        buffer = Buffer(f"%{index}", size, *spans[index], tensor=index, name=subgraph.tensors[index].name)
        if index in of_the_npu:
            buffer = replace(buffer, kind=BufferKind.SCRATCH, usage="the NPU's scratch")
        elif subgraph.tensors[index].variable:
            buffer = replace(buffer, kind=BufferKind.STATE)
        buffers.append(buffer)
    for step, operator in enumerate(subgraph.operators):
        for position, size in enumerate(scratch_sizes(operator, subgraph.tensors)):
            name = f"@{step} scratch {position}"
            buffers.append(Buffer(name, size, step, step + 1, kind=BufferKind.SCRATCH, operation=step))
    return tuple(buffer for buffer in buffers if buffer.size)


def _fixed(buffers: Sequence[Buffer], offsets: Mapping[int, int]) -> tuple[Buffer, ...]:
    return tuple(
        each if each.tensor is None else replace(each, fixed_offset=offsets.get(each.tensor)) for each in buffers
    )


def _placed(buffers: Sequence[Buffer]) -> Allocation:
    """The runtime takes a file's offsets on trust, even where they overlap."""
    return memory.allocate(buffers, "tflite-micro", ALIGNMENT, check_fixed=False)


def leanest_order(subgraph: Subgraph) -> tuple[int, ...]:
    uses, previous = [], list[int]()
    for number, operator in enumerate(subgraph.operators):
        ordered = has_side_effects(operator, subgraph.tensors)
        reads, writes = (tuple(n for n in indices if n >= 0) for indices in (operator.inputs, operator.outputs))
        uses.append(MemoryUse(reads, writes, tuple(previous) if ordered else ()))
        if ordered:
            previous = [number]
    return memory.reorder(uses, tensor_sizes(subgraph), subgraph.outputs).order
