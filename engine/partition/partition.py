"""Partitions: the pieces of a graph that one backend takes whole, with ports where they meet the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from engine.backends import Backend
from engine.backends.base import Call, Tensor
from engine.backends.host import DynamicTensor, detached, state_tensor
from engine.common.progress import silent
from engine.errors import InputError, OptionError, UnimplementedError
from engine.ir import Array, Graph, Operand, OperandIndex, OperationIndex, Role, Shape, Unit
from engine.partition.joining import fused_again
from engine.shapes import infer_shapes


@dataclass(frozen=True, eq=False)
class Partition:
    """Operations that run together on one backend. Its ports are the operands that cross its border.

    Constants are input ports too, but carry their own values: shapes and arrays are given for `fed_ports` only.
    """

    id: int
    backend: Backend
    units: tuple[Unit, ...] = field(repr=False)
    output_ports: tuple[Operand, ...] = field(repr=False)
    reason: str = ""  # why no backend runs it; empty if one does

    @property
    def is_supported(self) -> bool:
        return not self.reason

    @property
    def operations(self) -> tuple[OperationIndex, ...]:
        return tuple(member.index for unit in self.units for member in unit.members)

    @cached_property
    def input_ports(self) -> tuple[Operand, ...]:
        inside = {index for unit in self.units for index in unit.operation.writes}
        read = (operand for unit in self.units for operand in unit.inputs if operand)
        return tuple({operand.index: operand for operand in read if operand.index not in inside}.values())

    @property
    def fed_ports(self) -> tuple[Operand, ...]:
        return tuple(port for port in self.input_ports if port.role is Role.TENSOR)

    def input_port(self, operation: int, offset: int) -> Operand | None:
        """The port behind an operation's input, or None if that input is not one."""
        return self._port(self.input_ports, "inputs", operation, offset)

    def output_port(self, operation: int, offset: int) -> Operand | None:
        return self._port(self.output_ports, "outputs", operation, offset)

    def clone(self) -> "Partition":
        """Another partition with the same id. It can share the operations, since nothing ever changes one."""
        return replace(self)

    def infer_shape(self, shapes: Sequence[Shape] | None = None) -> tuple[Shape, ...]:
        """The shapes of the output ports, given those of the fed ports."""
        graph = self._graph(shapes, to="infer the shapes of")
        return tuple(graph.operands[index].shape for index in graph.outputs)

    def compile(self, shapes: Sequence[Shape] | None = None) -> Callable[..., list[Array]]:
        """A function from the fed ports' arrays to the output ports' arrays, that runs on the backend."""
        graph = self._graph(shapes, to="compile")
        for node in graph.nodes():
            if refusal := self.backend.refusal(node):
                raise UnimplementedError(f"{self.backend.name} cannot run {node} on these shapes: {refusal.reason}.")
        unit_of = {member.index: unit.index for unit in self.units for member in unit.members}
        return _compiled(graph, fused_again(graph, unit_of.__getitem__), self.backend)

    def _port(self, ports: tuple[Operand, ...], side: str, operation: int, offset: int) -> Operand | None:
        members = (member for unit in self.units for member in unit.members if member.index == operation)
        operands = next((getattr(member, side) for member in members), ())
        operand = operands[offset] if 0 <= offset < len(operands) else None
        return operand if operand in ports else None

    def _graph(self, shapes: Sequence[Shape] | None, to: str) -> Graph:
        if not self.is_supported:
            raise UnimplementedError(f"Cannot {to} partition {self.id}, which is unimplemented: {self.reason}")
        nodes = [member for unit in self.units for member in unit.members]
        operands = {operand.index: operand.exact for node in nodes for operand in node.operands}
        if any(operand.role is Role.CACHE for operand in operands.values()):
            raise UnimplementedError(f"Cannot {to} partition {self.id} by itself, since its decoder holds its caches.")
        if shapes is not None and len(shapes) != len(self.fed_ports):
            raise OptionError(f"Partition {self.id} takes {len(self.fed_ports)} shapes, one a fed port.")
        for port in self.fed_ports:
            # Inside a model, names may repeat and dimensions are fixed. A port needs a unique name and free dimensions.
            free = tuple(f"{port.index}.{axis}" for axis in range(len(port.shape)))
            operands[port.index] = replace(port.exact, name=str(port.index), signature=free)
        graph = Graph(
            operands,
            {node.index: node.operation for node in nodes},
            tuple(port.index for port in self.fed_ports),
            tuple(port.index for port in self.output_ports),
            tuple(port.name for port in self.output_ports),
        )
        if shapes is None:
            return graph
        return infer_shapes(graph, {str(index): shape for index, shape in zip(graph.inputs, shapes, strict=True)})


def _compiled(graph: Graph, units: Sequence[Unit], backend: Backend) -> Callable[..., list[Array]]:
    """Outside a plan nothing is reused: each tensor has a block of its own."""

    def own_tensor(operand: Operand) -> Tensor:
        if operand.role is Role.STATE:
            return state_tensor(operand)
        return DynamicTensor() if operand.dynamic else backend.allocate(operand.nbytes).tensor(operand, 0)

    operands = {operand for unit in units for operand in unit.inputs + unit.outputs if operand}
    tensors: Mapping[OperandIndex, Tensor] = {
        operand.index: own_tensor(operand) for operand in operands if not operand.constant
    }
    kernels = backend.compile([Call(unit, tensors) for unit in units], silent)

    def run(*arrays: Array) -> list[Array]:
        ports = [graph.operands[index] for index in graph.inputs]
        if len(arrays) != len(ports) or any(
            not port.dynamic and (np.shape(array), np.asarray(array).dtype) != (port.shape, port.dtype)
            for port, array in zip(ports, arrays, strict=True)
        ):
            raise InputError(f"The partition takes these arrays: {', '.join(port.type_text for port in ports)}.")
        for port, array in zip(ports, arrays, strict=True):
            tensors[port.index].write(array)
        for kernel in kernels:
            kernel.launch()
        return [detached(tensors[index].read()) for index in graph.outputs]

    return run
