"""The whole arena. It follows the runtime's allocations in their order, since their padding depends on that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from engine.backends.micro import host
from engine.backends.micro.calls import ABSENT, WORD, KernelCall, stored_bytes
from engine.backends.micro.head import ALIGNMENT, whole_head_bytes
from engine.backends.micro.needs import RESIZING, kernel_buffers
from engine.backends.micro.tables import figures_of
from engine.backends.micro.targets import HOST, MicroTarget
from engine.formats.tflite.records import FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.variables import handles, variables
from engine.memory import Arena, BufferKind
from engine.memory.problem import round_up

# The sizes of the runtime's own structures on a 32-bit core.
ALLOCATORS, SUBGRAPH, TENSOR, OPERATOR = 116, 8, 12, 32
VARIABLES, VARIABLE = 12, 20
VIEW, QUANTIZATION = 32, 16
REQUESTS, REQUEST = 144, 12  # for scratch buffers; there is always room for twelve more
PLANNING_TENSOR, PLANNING_BUFFER = 24, 40
SECOND_ALLOCATOR = 32  # with the padding that it may cause


class ArenaSize(NamedTuple):
    head: int
    tail: int
    total: int  # the smallest arena. While it starts, the runtime may need more than the head and the tail
    first: int  # the smallest arena if the tail has one of its own

    @property
    def second(self) -> int:
        """The tail's own arena."""
        return round_up(self.tail + SECOND_ALLOCATOR, ALIGNMENT)


class _Tail:
    def __init__(self) -> None:
        self.nbytes = ALLOCATORS

    def take(self, nbytes: int, alignment: int = ALIGNMENT) -> None:
        self.nbytes = round_up(self.nbytes + nbytes, alignment)


def arena_size(subgraphs: Sequence[Subgraph], head: Arena, target: MicroTarget) -> ArenaSize:
    """`head` is the main graph's, for the same target."""
    head_bytes = whole_head_bytes(subgraphs, head, target)
    planned = {buffer.tensor for buffer in head.buffers if buffer.kind is BufferKind.STATE}
    if target == HOST:
        tail = host.tail_bytes(subgraphs) - sum(each.size for each in head.buffers if each.tensor in planned)
        first = max(head_bytes, host.planning_bytes(subgraphs))
        return ArenaSize(head_bytes, tail, round_up(first + tail, ALIGNMENT), first)
    moments = list(_moments(subgraphs, planned, target))
    tail = moments[-1][1]
    moments.append((head_bytes, tail))
    total = max(round_up(front + back, ALIGNMENT) for front, back in moments)
    return ArenaSize(head_bytes, tail, total, round_up(max(front for front, _ in moments), ALIGNMENT))


def tail_bytes(subgraphs: Sequence[Subgraph], target: MicroTarget = HOST) -> int:
    """For several cores, it is the largest."""
    return max(
        host.tail_bytes(subgraphs) if each == HOST else list(_moments(subgraphs, set(), each))[-1][1]
        for each in target.covered
    )


def operator_tail(operator: Operator, tensors: Sequence[FileTensor], target: MicroTarget = HOST) -> int:
    """What one more such operator adds to the tail, without its tensors."""
    call = KernelCall(operator, tensors)

    def on(core: MicroTarget) -> int:
        figures, buffers = figures_of(operator.type, core.kernels), kernel_buffers(call, core)
        aligned = sum(round_up(nbytes, ALIGNMENT) for nbytes in (figures.record, *buffers.blocks))
        return OPERATOR + round_up(figures.options, figures.alignment) + aligned + WORD * len(buffers.scratch)

    return max(host.operator_tail(operator, tensors) if each == HOST else on(each) for each in target.covered)


def tensor_tail(target: MicroTarget = HOST) -> int:
    """What one more tensor adds to the tail, even a constant."""
    return host.TENSOR_BYTES if HOST in target.covered else TENSOR


def _moments(subgraphs: Sequence[Subgraph], planned: set[int | None], target: MicroTarget) -> Iterator[tuple[int, int]]:
    """The bytes in use at the arena's front and at its back, at each moment of the start that may need the most."""
    calls = [KernelCall(operator, graph.tensors) for graph in subgraphs for operator in graph.operators]
    figures = [figures_of(call.operator.type, target.kernels) for call in calls]
    buffers = [kernel_buffers(call, target) for call in calls]
    tensor_count, tail = sum(len(graph.tensors) for graph in subgraphs), _Tail()

    if names := {name for graph in subgraphs for name in handles(graph).values()}:
        tail.take(VARIABLES)
        tail.take(VARIABLE * len(names))
    tail.take(2 * WORD + SUBGRAPH * len(subgraphs) + TENSOR * tensor_count + OPERATOR * len(calls), WORD)
    for kernel in figures:
        tail.take(kernel.options, kernel.alignment)
    for kernel, asked in zip(figures, buffers, strict=True):
        # Where it is not known when a kernel takes its blocks, the earliest moment is the safe one.
        for nbytes in filter(None, (kernel.record, *(() if kernel.checked else asked.blocks))):
            tail.take(nbytes)

    model = Model(list(subgraphs))
    resources = {name: each for graph in subgraphs if handles(graph) for name, each in variables(model, graph).items()}
    for resource in resources.values():
        tail.take(stored_bytes(resource))
    requests = 0
    for call, kernel, asked in zip(calls, figures, buffers, strict=True):
        for nbytes in asked.blocks if kernel.checked else ():
            tail.take(nbytes)
        if call.operator.type in RESIZING or call.operator.type == "BATCH_MATMUL":
            tail.take(WORD * (len(call.output.shape) + 1))  # it copies the output's shape
        yield REQUESTS + REQUEST * requests + sum(map(_view_bytes, _viewed(call, kernel.views))), tail.nbytes
        requests += len(asked.scratch)

    tail.take(WORD * requests, WORD)
    placed = requests + len(planned)
    for number, graph in enumerate(subgraphs):
        for index, tensor in enumerate(graph.tensors):
            if tensor.variable and (number or index not in planned):
                tail.take(stored_bytes(tensor))
            elif tensor.data is None and not (tensor.variable or tensor.dtype.hasobject) and stored_bytes(tensor):
                placed += 1
    records = REQUESTS + REQUEST * requests + WORD * len(subgraphs) + PLANNING_TENSOR * (tensor_count + requests)
    yield round_up(records, ALIGNMENT) + round_up(PLANNING_BUFFER * placed, ALIGNMENT), round_up(tail.nbytes, ALIGNMENT)

    for ports in (subgraphs[0].inputs, subgraphs[0].outputs):
        tail.take(WORD * len(ports))
        tail.take(sum(_view_bytes(subgraphs[0].tensors[index]) for index in ports), WORD)
    yield 0, tail.nbytes


def _viewed(call: KernelCall, views: Sequence[str]) -> Iterator[FileTensor]:
    for name in views:
        if name == "all":
            yield from call.operands
        elif (tensor := call.output if name == "out" else call.input(int(name))) is not ABSENT:
            yield tensor


def _view_bytes(tensor: FileTensor) -> int:
    return VIEW + QUANTIZATION + WORD * len(tensor.quantization.scale) if tensor.quantization else VIEW
