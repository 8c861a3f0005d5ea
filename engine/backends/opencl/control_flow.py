"""If and Loop. The host reads each condition, and the device runs the bodies, one kernel for each operation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from engine.backends.base import Backend, Call, Kernel, Refusal, Slice, Stopwatch, Tensor
from engine.backends.body_arena import body_arena
from engine.backends.opencl.kernels import place_in_turn
from engine.backends.opencl.memory import DeviceTensor
from engine.common.progress import silent
from engine.ir import Graph, Node, Operand, OperandIndex, Operation, OperationIndex, Role, Unit

TYPES = ("If", "Loop")
BRANCHES = ("then_branch", "else_branch")
COUNTER, CONDITION, CARRIED = range(3)  # the places of a loop's inputs, and of its body's
SOURCE = OperandIndex(-2)  # a copy's two ends may have the same index, each in its own graph

Held = tuple[Operand, Tensor | None]  # a constant has no tensor


def refusal(node: Node, inner: Callable[[Node], Refusal | None]) -> Refusal | None:
    """`inner` judges the operations in its bodies."""
    if node.dynamic or node.varies or any(operand.role is Role.STATE for operand in node.operands):
        return Refusal("a state, or a shape that differs from run to run")
    bodies = node.operation.bodies
    if node.operation.opset is not None or bodies.keys() != ({*BRANCHES} if node.type == "If" else {"body"}):
        return Refusal("other bodies than the newest opset has")
    for name, body in bodies.items():
        if not _fits(node, body):
            return Refusal(f"its {name} has other inputs or outputs than it has")
        for member in (*_nodes(node, body), *(_copy(x, x) for x in _ports(body, body.inputs + body.outputs))):
            if refused := inner(member):
                return Refusal(f"its {name} holds {member.type}: {refused.reason}")
    return None


def _fits(node: Node, body: Graph) -> bool:
    """Kernels test no bounds, so each tensor that is copied must have the type of its copy."""

    def types(operands: Sequence[Operand | None]) -> list[object]:
        return [operand and (operand.shape, operand.dtype, operand.quantization) for operand in operands]

    taken, given = _ports(body, body.inputs), _ports(body, body.outputs)
    if node.type == "If":
        return node.input().size == 1 and (types(taken), types(given)) == (types(node.inputs[1:]), types(node.outputs))
    scalars = [*filter(None, node.inputs[:CARRIED]), *taken[:CARRIED], *given[:1]]
    carried = types(node.inputs[CARRIED : len(node.inputs) - node.attributes.get("captured", 0)])
    same = types(taken[CARRIED:]) == types(node.inputs[CARRIED:]) and types(given[1:]) == types(node.outputs) == carried
    return same and len(taken) >= CARRIED and bool(given) and all(scalar.size == 1 for scalar in scalars)


def _ports(body: Graph, indices: Sequence[OperandIndex]) -> list[Operand]:
    return [body.operands[index] for index in indices]


def _operands(node: Node, body: Graph) -> Mapping[OperandIndex, Operand]:
    """The body's operands. A constant that it captures stays one, so that kernels can pack it."""
    operands, count = dict(body.operands), node.attributes.get("captured", 0)
    for index, outer in zip(body.inputs[::-1][:count], node.inputs[::-1], strict=False):
        if outer and outer.constant:
            operands[index] = replace(outer, index=index, twin=outer.original)
    return operands


def _nodes(node: Node, body: Graph) -> list[Node]:
    operands = _operands(node, body)
    return [Node.of(operation, operands) for operation in body.operations.values()]


def _copy(source: Operand, destination: Operand) -> Node:
    operation = Operation(OperationIndex(0), "Identity", (SOURCE,), (destination.index,))
    source = replace(source, index=SOURCE, quantization=None, twin=source.original)
    return Node(operation, (source,), (replace(destination, quantization=None),))


def _copying(sources: Sequence[Held], destinations: Sequence[Held], into: Slice | None = None) -> Iterator[Call]:
    for (source, held), (destination, place) in zip(sources, destinations, strict=True):
        if place is not None:
            tensors = {into.whole.index if into else destination.index: place} | ({SOURCE: held} if held else {})
            yield Call(Unit.single(_copy(source, destination)), tensors, into)


class _Body:
    """A body's calls. What it computes lies in the body arena, and its inputs in a block of their own."""

    def __init__(self, backend: Backend, call: Call, graph: Graph) -> None:
        operands, arena = _operands(call.unit.lead, graph), body_arena(graph)
        variables = _allocated(backend, [operands[index] for index in graph.inputs if not operands[index].constant])
        tensors = {operand.index: tensor for operand, tensor in variables if tensor}
        inner_arenas: dict[int | None, Tensor] = {}
        for buffer, offset in arena.placed():
            space = cast(DeviceTensor, call.body_arena)
            if buffer.tensor is None:
                inner_arenas[buffer.operation] = space.block.tensor(space.operand, space.offset + offset)
            else:
                operand = operands[OperandIndex(buffer.tensor)]
                tensors[operand.index] = space.block.tensor(operand, space.offset + offset)
        nodes = (Node.of(operation, operands) for operation in graph.operations.values())
        self.calls = [Call(Unit.single(node), tensors, None, inner_arenas.get(node.index)) for node in nodes]
        self.inputs: list[Held] = [(operands[index], tensors.get(index)) for index in graph.inputs]
        self.outputs: list[Held] = [(operands[index], tensors.get(index)) for index in graph.outputs]
        self.nbytes = sum(operand.nbytes for operand, _ in variables)


def _allocated(backend: Backend, operands: Sequence[Operand]) -> list[Held]:
    offsets, nbytes = place_in_turn(operands)
    block = backend.allocate(nbytes)
    return [(operand, block.tensor(operand, offsets[operand])) for operand in operands]


@dataclass
class _Driven(Kernel):
    """A kernel that the host drives. Its time is the host's, from an idle device to an idle device."""

    wait: Callable[[], None] = field(kw_only=True)

    def launch_timed(self) -> Stopwatch:
        def finished() -> None:
            self.launch()
            self.wait()

        self.wait()
        return Kernel(finished).launch_timed()


def host_driven(backend: Backend, call: Call) -> Kernel:
    node = call.unit.lead
    inputs: list[Held | None] = [(x, call.tensors.get(x.index)) if x else None for x in node.inputs]
    outputs: list[Held] = [(y, call.tensors[(call.into.whole if call.into else y).index]) for y in node.outputs if y]
    launch, nbytes = (_branch if node.type == "If" else _loop)(backend, call, inputs, outputs)
    return _Driven(launch, nbytes, wait=backend.wait)


Driving = tuple[Callable[[], object], int]  # what launches it, and the bytes that it takes beside the arena


def _branch(backend: Backend, call: Call, inputs: list[Held | None], outputs: list[Held]) -> Driving:
    condition, *outer = filter(None, inputs)
    bodies = [_Body(backend, call, call.unit.lead.attributes[name]) for name in BRANCHES]
    if_true, if_false = _compiled(
        backend, *([*_copying(outer, x.inputs), *x.calls, *_copying(x.outputs, outputs, call.into)] for x in bodies)
    )
    return lambda: if_true() if _value(condition) else if_false(), sum(body.nbytes for body in bodies)


def _loop(backend: Backend, call: Call, inputs: list[Held | None], outputs: list[Held]) -> Driving:
    graph = call.unit.lead.attributes["body"]
    body, trips, first_condition = _Body(backend, call, graph), inputs[COUNTER], inputs[CONDITION]
    # A turn's results wait here, since they may be its own inputs in another order.
    results = _allocated(backend, [operand for operand, _ in outputs])
    given, carried = list(filter(None, inputs[CARRIED:])), body.inputs[CARRIED:][: len(outputs)]
    begin, turn, end = _compiled(
        backend,
        list(_copying(given, body.inputs[CARRIED:])),
        [*body.calls, *_copying(body.outputs[1:], results), *_copying(results, carried)],
        list(_copying(carried, outputs, call.into)),
    )
    # Each read or write waits for the device, so a plain `for` loop does neither.
    counts = graph.uses[graph.inputs[COUNTER]] or graph.inputs[COUNTER] in graph.output_set
    may_stop = graph.outputs[0] != graph.inputs[CONDITION]
    _set(body.inputs[CONDITION], True)

    def launch() -> None:
        begin()
        done, most, going = 0, _value(trips) if trips else np.inf, not first_condition or _value(first_condition)
        while going and done < most:
            if counts:
                _set(body.inputs[COUNTER], done)
            turn()
            done += 1
            going = not may_stop or _value(body.outputs[0])
        end()

    return launch, 2 * body.nbytes


class _Run:
    """Kernels that are launched in turn. It keeps them alive, since they own the memory that the launches name."""

    def __init__(self, backend: Backend, kernels: Sequence[Kernel]) -> None:
        self._kernels, self._joined = kernels, backend.joined(kernels)

    def launch(self) -> None:
        for kernel in [self._joined] if self._joined else self._kernels:
            kernel.launch()


def _compiled(backend: Backend, *runs: Sequence[Call]) -> Iterator[Callable[[], object]]:
    """For each run of calls, a function that launches them. All share a program."""
    kernels = iter(backend.compile([call for run in runs for call in run], silent))
    for run in runs:
        yield _Run(backend, [next(kernels) for _ in run]).launch


def _value(scalar: Held) -> int:
    operand, tensor = scalar
    return int(np.asarray(tensor.read() if tensor else operand.data).item())


def _set(scalar: Held, value: int) -> None:
    operand, tensor = scalar
    assert tensor is not None
    tensor.write(np.full(operand.shape, value, operand.dtype))
