"""Runs the members of a unit in turn, on arrays or on the tensors of a plan."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends.base import Call, Kernel, Tensor
from engine.backends.host import HostTensor, detached
from engine.backends.numpy import dispatch
from engine.backends.numpy.interpreter import Prepare, using_body_arena
from engine.errors import RunError, UnimplementedError
from engine.ir import UNKNOWN, Array, Extent, Node, Operand, OperandIndex, Role, Unit

# numpy's own buffers for casts and strided operands, index lists and the like.
BOOKKEEPING_BYTES = 256 << 10


class UnitFunction:
    """A unit as a function. Overflow and invalid values give infinities and NaNs quietly, as on any device."""

    def __init__(self, unit: Unit, prepare: Prepare = dispatch.prepare) -> None:
        self._constants: dict[Any, Any] = {x.index: x.data for x in unit.inputs if x and x.constant}
        in_output = members_in_output(unit)
        self._steps = [(member.operation, prepare(member), member in in_output) for member in unit.members]
        between = sum(y.nbytes for node in unit.members[:-1] if node not in in_output for y in node.outputs if y)
        self.scratch_bytes = BOOKKEEPING_BYTES + between + max(kernel.scratch_bytes for _, kernel, _ in self._steps)

    @np.errstate(all="ignore")
    def run(self, inputs: Mapping[OperandIndex, Any], out: Array | None = None) -> Sequence[Any]:
        """The last member's results. They may be `out`, or views of inputs."""
        values = {**self._constants, **inputs}
        results: Sequence[Any] = ()
        for operation, kernel, in_output in self._steps:
            arguments = [None if index is None else values[index] for index in operation.inputs]
            results = kernel.run(*arguments, out=out if in_output else None)
            values.update(zip(operation.outputs, results, strict=False))
        return results

    def reading(self, tensors: Mapping[OperandIndex, Tensor]) -> Callable[[Array | None], Sequence[Any]]:
        """`run` on these tensors. A single operation on a few numbers would spend half its time in that function."""
        (operation, kernel, _), *others = self._steps
        if others:
            return lambda out: self.run({index: tensor.read() for index, tensor in tensors.items()}, out)
        arguments = [self._constants.get(index) for index in operation.inputs]
        present = ((place, index) for place, index in enumerate(operation.inputs) if index is not None)
        variables = [(place, tensors[index].read) for place, index in present if index in tensors]

        @np.errstate(all="ignore")
        def run(out: Array | None) -> Sequence[Any]:
            given = arguments.copy()
            for place, read in variables:
                given[place] = read()
            return kernel.run(*given, out=out)

        return run


def members_in_output(unit: Unit) -> list[Node]:
    """The members that write straight to the unit's output, each over the result of the one before. Last first."""
    chain = [unit.members[-1]]
    readers = Counter(index for member in unit.members for index in member.operation.reads)
    for member in reversed(unit.members[:-1]):
        result, reader = member.outputs[0], chain[-1]
        read_there_alone = result is not None and result in reader.inputs and readers[result.index] == 1
        if read_there_alone and _may_overwrite(reader, result):
            chain.append(member)
    return chain


def overwritable(unit: Unit) -> tuple[OperandIndex, ...]:
    """Inputs that only the first member reads, if it starts the chain of those that write to the output."""
    first, *others = unit.members
    if len(unit.outputs) != 1 or members_in_output(unit)[-1] is not first:
        return ()
    read_later = {index for member in others for index in member.operation.reads}
    candidates = {x.index: x for x in first.inputs if x and not x.constant and x.index not in read_later}
    return tuple(index for index, operand in candidates.items() if _may_overwrite(first, operand))


def _may_overwrite(node: Node, operand: Operand | None) -> bool:
    output = node.outputs[0]
    if operand is None or output is None or len(node.outputs) != 1:
        return False
    return dispatch.works_in_place(node) and (operand.shape, operand.dtype) == (output.shape, output.dtype)


def host_kernel(call: Call, prepare: Prepare = dispatch.prepare) -> Kernel:
    """A kernel that reads and writes a call's tensors, and computes in the output's own bytes where it can."""
    unit = call.unit.with_operands(as_dynamic) if call.unit.varies else call.unit
    program = UnitFunction(unit, prepare)
    sources = {x.index: call.tensors[x.index] for x in unit.inputs if x and not x.constant}
    targets = [call.tensors.get(output.index) if output else None for output in unit.outputs]
    out = _writable(targets[0]) if targets else None

    compute = program.reading(sources)

    def launch() -> None:
        for target, result in zip(targets, compute(out), strict=False):
            if target is not None and (out is None or result is not out):
                target.write(result)

    if call.body_arena:
        return Kernel(using_body_arena(call.body_arena.read())(launch), program.scratch_bytes)
    return Kernel(launch, program.scratch_bytes)


def as_dynamic(operand: Operand) -> Operand:
    """A host kernel learns a bounded dimension from its arrays, as it does any size that only a run can tell."""
    if operand.role is Role.SIZE:
        return replace(operand, role=Role.TENSOR, data=None)
    if operand.varies:
        return replace(operand, shape=tuple(UNKNOWN if isinstance(n, Extent) else n for n in operand.shape))
    return operand


def _writable(tensor: Tensor | None) -> Array | None:
    return tensor.array if isinstance(tensor, HostTensor) and tensor.array.flags.c_contiguous else None


def evaluate(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """The outputs of one operation, given its inputs by position."""
    if len(arrays) != len(node.inputs):
        raise RunError(f"{node} takes {len(node.inputs)} inputs but is given {len(arrays)}.")
    given = {operand.index: array for operand, array in zip(node.inputs, arrays, strict=True) if operand}
    return evaluate_unit(Unit.single(node), given)


def evaluate_unit(unit: Unit, arrays: Mapping[OperandIndex, Any]) -> list[Any]:
    """The outputs of a unit, given its non-constant inputs. They are contiguous, and share no memory with those."""
    for member in unit.members:
        if refused := dispatch.refusal(member):
            raise UnimplementedError(f"numpy cannot run {member}: {refused.reason}.")
    variables = [arrays[x.index] for x in unit.inputs if x and not x.constant]
    return [_unshared(result, variables) for result in UnitFunction(unit).run(arrays)]


def _unshared(result: Any, inputs: list[Any]) -> Any:
    if not isinstance(result, np.ndarray):
        return detached(result)
    shared = any(isinstance(x, list) or np.may_share_memory(result, x) for x in inputs)
    return detached(result) if shared else np.asarray(result, order="C")
