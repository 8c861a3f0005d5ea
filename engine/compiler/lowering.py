"""Lowering gives each operation and operand a place, and inserts a Permute where a tensor changes memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from engine.backends import DEFAULT, Backend
from engine.backends.base import BackendMemory
from engine.backends.body_arena import body_bytes
from engine.ir import PERMUTE, Graph, Layout, Operand, OperandIndex, Operation, OperationIndex, Phase, Role, Unit
from engine.ops.caches import extensions
from engine.partition.units import Units


class Location(NamedTuple):
    """Where something is computed or kept."""

    backend: str
    layout: Layout


@dataclass(frozen=True, eq=False)
class Lowered:
    """A graph of units and Permutes, with the place of each operation and operand."""

    graph: Graph
    units: Mapping[OperationIndex, Unit]  # every operation but the Permutes
    backends: Mapping[OperationIndex, Backend]  # Permutes run on the default backend
    homes: Mapping[OperandIndex, BackendMemory]  # the memory that holds each operand
    host: BackendMemory
    # The extra, last output of a control-flow operation, which holds the tensors of its bodies while it runs.
    body_arenas: Mapping[OperationIndex, OperandIndex]

    @property
    def default(self) -> Backend:
        return self.host.owner

    @cached_property
    def order(self) -> tuple[OperationIndex, ...]:
        self.graph.require(Phase.LINEARIZED, to="take the execution order of")
        return tuple(self.graph.operations)

    @cached_property
    def positions(self) -> Mapping[OperationIndex, int]:
        return {index: position for position, index in enumerate(self.order)}

    @cached_property
    def permutes(self) -> tuple[OperationIndex, ...]:
        return tuple(index for index in self.graph.operations if index not in self.units)

    @cached_property
    def memories(self) -> Mapping[str, BackendMemory]:
        """Those that hold an operand, and the host's."""
        return {memory.name: memory for memory in (self.host, *self.homes.values())}

    @cached_property
    def caches(self) -> Mapping[OperandIndex, OperandIndex]:
        """For each cache that stays in place, the output that extends it. That one has the buffer."""
        if not self.graph.caches:
            return {}
        pairs = (pair for unit in self.units.values() for member in unit.members for pair in extensions(member))
        kept = {past.name: (past.index, present.index) for past, present in pairs if past.role is Role.CACHE}
        return dict(kept[name] for name in self.graph.caches if name in kept)

    def label(self, index: OperationIndex) -> str:
        return self.units[index].label if index in self.units else PERMUTE

    def ends(self, permute: OperationIndex) -> tuple[Operand, Backend, Backend]:
        """The operand that a Permute copies, and the owners of the memories that it copies from and to."""
        node = self.graph.node(permute)
        return node.input(), self.homes[node.input().index].owner, self.homes[node.output().index].owner

    def operation_location(self, index: OperationIndex) -> Location:
        operands = self.graph.node(index).operands
        image = next((operand for operand in operands if operand.layout is not Layout.PLAIN), None)
        backend = self.backends[index]
        return Location(backend.name, stored_layout(image, backend) if image else Layout.PLAIN)

    def def_location(self, index: OperandIndex) -> Location:
        home = self.homes[index]
        return Location(home.name, stored_layout(self.graph.operands[index], home))

    def use_locations(self, index: OperandIndex) -> frozenset[Location]:
        """A Permute reads its input where that is, and a model output is used on the default backend."""
        users = [self.backends[user] if user in self.units else self.homes[index] for user in self.graph.uses[index]]
        if index in self.graph.outputs:
            users.append(self.host)
        return frozenset(Location(user.name, stored_layout(self.graph.operands[index], user)) for user in users)

    def linearized(self, order: Iterable[OperationIndex]) -> "Lowered":
        self.graph.require(Phase.LOWERED, to="linearize")
        operations = {index: self.graph.operations[index] for index in order}
        return replace(self, graph=self.graph.replace(operations=operations, phase=Phase.LINEARIZED))


def stored_layout(operand: Operand, place: Backend | BackendMemory) -> Layout:
    if operand.layout is Layout.PLAIN:
        return Layout.PLAIN
    return Layout("".join(operand.layout[axis] for axis in operand.axes(place.layout)))


def lower(
    units: Units, placement: Mapping[OperationIndex, Backend], memories: Mapping[str, BackendMemory], model: Graph
) -> Lowered:
    """New indices start after all that `model` and the passes have used."""
    units.graph.require(Phase.MODEL, to="lower")
    graph, host = units.graph, memories[DEFAULT]
    earlier = (model, units.source)
    copies = _Copies(graph, _fresh([g.operands for g in earlier]), _fresh([g.operations for g in earlier]))
    for index, operand in graph.operands.items():
        if index in graph.defs:
            copies.homes[index] = memories[placement[graph.defs[index]].memory]
        elif operand.role is Role.TENSOR:
            copies.homes[index] = host

    body_arenas = {}
    for operation in graph.operations.values():
        memory = memories[placement[operation.index].memory]
        inputs = tuple(None if operand is None else copies.on(memory, operand) for operand in operation.inputs)
        if operation.attributes and (nbytes := body_bytes(operation)):
            body_arenas[operation.index] = copies.body_arena(memory, operation, nbytes)
            operation = replace(operation, outputs=(*operation.outputs, body_arenas[operation.index]))
        copies.operations.append(operation if inputs == operation.inputs else replace(operation, inputs=inputs))
    outputs = tuple(copies.on(host, operand) for operand in graph.outputs)

    lowered = graph.with_operations(copies.operations, copies.operands, outputs=outputs, phase=Phase.LOWERED)
    runs_on = {index: placement.get(index, host.owner) for index in lowered.operations}
    return Lowered(lowered, units.by_index, runs_on, copies.homes, host, body_arenas)


def _fresh(taken: Sequence[Iterable[int]]) -> Iterator[int]:
    return count(max(max(indices, default=-1) for indices in taken) + 1)


class _Copies:
    """Gives each operand in the memory that asks for it. It makes at most one copy for each memory."""

    def __init__(self, graph: Graph, operand_indices: Iterator[int], operation_indices: Iterator[int]) -> None:
        self.homes: dict[OperandIndex, BackendMemory] = {}
        self.operands: list[Operand] = []
        self.operations: list[Operation] = []
        self._graph = graph
        self._operand_indices = operand_indices
        self._operation_indices = operation_indices
        self._made: dict[tuple[OperandIndex, str], OperandIndex] = {}

    def on(self, memory: BackendMemory, index: OperandIndex) -> OperandIndex:
        # Constants and states have no def: they belong to their first user.
        home = self.homes.setdefault(index, memory)
        operand = self._graph.operands[index]
        if home is memory or operand.role in (Role.STATE, Role.SIZE):
            return index
        if (index, memory.name) not in self._made:
            self._made[index, memory.name] = self._copy(operand, home, memory)
        return self._made[index, memory.name]

    def body_arena(self, memory: BackendMemory, operation: Operation, nbytes: int) -> OperandIndex:
        index = OperandIndex(next(self._operand_indices))
        self.operands.append(Operand(index, f"body tensors of {operation.index}", (nbytes,), np.dtype(np.uint8)))
        self.homes[index] = memory
        return index

    def _copy(self, operand: Operand, source: BackendMemory, destination: BackendMemory) -> OperandIndex:
        copy = replace(operand, index=OperandIndex(next(self._operand_indices)))
        self.operands.append(copy)
        self.homes[copy.index] = destination
        if not operand.constant:  # a backend loads its constants once, in its own layout
            before, after = stored_layout(operand, source), stored_layout(operand, destination)
            relays = operand.relaid(before) != operand.relaid(after)
            self.operations.append(
                Operation(
                    OperationIndex(next(self._operation_indices)),
                    PERMUTE,
                    (operand.index,),
                    (copy.index,),
                    {"kind": f"{before}→{after}" if relays else "copy"},
                    f"{source.name}→{destination.name}",
                )
            )
        return copy.index
