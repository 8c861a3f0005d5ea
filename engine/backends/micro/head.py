"""Computes the head of TFLite Micro's arena: its buffers, where the runtime puts them, and better offsets.

It covers the file's own tensors and operations, unfused and unaliased, because that is how that runtime runs them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from engine import memory
from engine.backends.micro.calls import stored_bytes
from engine.backends.micro.needs import scratch_sizes, tensor_sizes
from engine.backends.micro.targets import HOST, MicroTarget
from engine.formats.tflite.npu import scratch_tensors
from engine.formats.tflite.records import Subgraph, has_side_effects
from engine.memory import Allocation, Arena, Buffer, BufferKind, Memory, MemoryUse

ALIGNMENT = 16
HEAD = Memory("head", ALIGNMENT)
CALLS = [f"{name}_subgraph_index" for name in ("then", "else", "init", "cond", "body")]


def current_head(subgraph: Subgraph, offsets: Mapping[int, int], target: MicroTarget = HOST) -> Arena:
    """What the runtime does with the file as it is. `offsets` is the file's own plan, by tensor."""
    buffers = _fixed(head_buffers(subgraph, offsets, target), offsets)
    return Arena(HEAD, buffers, _placed(buffers), "the file's own plan" if offsets else "the runtime's planner")


def best_head(subgraph: Subgraph, target: MicroTarget = HOST) -> Arena:
    """The smallest head that a plan in the file can give, with the operators in their present order."""
    buffers = head_buffers(subgraph, target=target)
    searched = Arena(HEAD, buffers, memory.allocate(buffers, "best", ALIGNMENT))
    # A file cannot give offsets to scratch buffers, so the runtime may place them worse than the search did.
    best = min(_placed(_fixed(buffers, searched.tensor_offsets)), _placed(buffers), key=lambda each: each.size)
    optimal = searched.allocation.optimal and best.size <= searched.nbytes
    return replace(searched, allocation=replace(best, planner="best", optimal=optimal))


def head_buffers(subgraph: Subgraph, planned: Collection[int] = (), target: MicroTarget = HOST) -> tuple[Buffer, ...]:
    """Tensors by index and then scratch buffers, which is the order that breaks the runtime's ties.

    A state is among them only if the file has `planned` its offset, as Vela does.
    """
    steps = [operator.inputs + operator.outputs for operator in subgraph.operators]
    spans, of_the_npu = memory.lifespans(steps, subgraph.inputs, subgraph.outputs), scratch_tensors(subgraph)
    sizes, buffers = tensor_sizes(subgraph), []
    for index, tensor in enumerate(subgraph.tensors):
        if tensor.variable and index in planned and index in spans:
            sizes[index] = stored_bytes(tensor)
    for index, size in sorted(sizes.items()):
        buffer = Buffer(f"%{index}", size, *spans[index], tensor=index, name=subgraph.tensors[index].name)
        if index in of_the_npu:
            buffer = replace(buffer, kind=BufferKind.SCRATCH, usage="the NPU's scratch")
        elif subgraph.tensors[index].variable:
            buffer = replace(buffer, kind=BufferKind.STATE)
        buffers.append(buffer)
    for step, operator in enumerate(subgraph.operators):
        for position, size in enumerate(scratch_sizes(operator, subgraph.tensors, target)):
            name = f"@{step} scratch {position}"
            buffers.append(Buffer(name, size, step, step + 1, kind=BufferKind.SCRATCH, operation=step))
    return tuple(buffer for buffer in buffers if buffer.size)


def whole_head_bytes(subgraphs: Sequence[Subgraph], main: Arena, target: MicroTarget) -> int:
    """The head with the buffers of the graphs that `main` calls, and with the tensors that no operator writes."""
    own = [main.buffers, *(head_buffers(each, target=target) for each in subgraphs[1:])]
    unwritten = [_unwritten(graph, buffers) for graph, buffers in zip(subgraphs, own, strict=True)]
    if len(subgraphs) == 1 and not unwritten[0]:
        return main.nbytes

    # The runtime counts the steps of a called graph in between those of its caller.
    moments: dict[int, list[int]] = {}

    def walk(number: int, now: int) -> int:
        moments[number] = starts = []
        for operator in subgraphs[number].operators:
            starts.append(now)
            now += 1
            for name in CALLS:
                if 0 < (called := operator.options.get(name, 0)) < len(subgraphs) and called not in moments:
                    now = walk(called, now)
        starts.append(max(now, starts[0] + 1) if starts else now + 1)
        return starts[-1]

    walk(0, 1)
    buffers = []
    for number, graph_buffers in enumerate(own):
        starts = moments.get(number)
        for buffer in (*graph_buffers, *unwritten[number]):
            lower, upper = 0, 1  # all that is never used shares one moment before the first step
            if starts and buffer.upper > 0:
                upper = starts[min(buffer.upper, len(starts) - 1)]
                lower = min(starts[buffer.lower], upper - 1) if buffer.lower >= 0 else 0
            buffers.append(replace(buffer, id=f"{number} {buffer.id}", lower=lower, upper=upper))
    return _placed(sorted(buffers, key=lambda buffer: buffer.tensor is None)).size


def _unwritten(subgraph: Subgraph, known: Sequence[Buffer]) -> list[Buffer]:
    """The runtime gives them bytes too, from before the first step until any last reader."""
    placed = {buffer.tensor for buffer in known}
    ends = {index: step + 1 for step, operator in enumerate(subgraph.operators) for index in operator.inputs}
    return [
        Buffer(f"%{index}", stored_bytes(tensor), -1, ends.get(index, 0), tensor=index)
        for index, tensor in enumerate(subgraph.tensors)
        if index not in placed and tensor.data is None and stored_bytes(tensor)
        if not (tensor.variable or tensor.dtype.hasobject or tensor.unreadable)
    ]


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
