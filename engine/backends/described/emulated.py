"""Emulates absent hardware: host kernels compute the outputs, in an arena with that hardware's layout."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from engine.backends.base import Backend, Call, Kernel, Refusal
from engine.backends.host import HostBlock
from engine.common.progress import Progress
from engine.ir import Node, Role


class EmulatedBackend(Backend):
    emulated = True

    def emulation_refusal(self, node: Node) -> Refusal | None:
        if not self.is_cpu and node.dynamic:
            return Refusal(f"{self.name} needs shapes that are known before the run")
        return None

    def allocate(self, nbytes: int) -> HostBlock:
        return HostBlock(nbytes, self.layout)

    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        return [Kernel(partial(_run_on_host, call)) for call in calls]


def _run_on_host(call: Call) -> None:
    from engine.backends.numpy import evaluate_unit
    from engine.backends.numpy.units import as_dynamic

    arrays = {}
    unit = call.unit.with_operands(as_dynamic) if call.unit.varies else call.unit
    for operand in call.unit.inputs:
        if operand is not None and not operand.constant:
            value = call.tensors[operand.index].read()
            # A state is updated in place, so the kernel must get the same array, not a copy.
            keep = operand.role is Role.STATE or operand.dynamic
            arrays[operand.index] = value if keep else np.asarray(value, order="C")
    for operand, result in zip(call.unit.outputs, evaluate_unit(unit, arrays), strict=False):
        if operand is not None:
            call.tensors[operand.index].write(result)
