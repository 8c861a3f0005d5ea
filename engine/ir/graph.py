"""The graph: an immutable value that is verified whenever one is made."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from engine.common.display import Displayed
from engine.errors import PhaseError
from engine.ir.operand import Operand, OperandIndex, Role
from engine.ir.operation import Node, Operation, OperationIndex
from engine.ir.order import topological_order
from engine.ir.verify import link, verify_operands, verify_use_def


class Phase(IntEnum):
    """A graph goes through these in one direction."""

    BUILDING = 0
    MODEL = 1
    LOWERED = 2
    LINEARIZED = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Displayed):
    """Operands and operations by index. Indices may have gaps: a pass keeps the identity of what it leaves.

    `operations` iterates in a valid running order: the given one, as far as it is valid.
    """

    operands: Mapping[OperandIndex, Operand]
    operations: Mapping[OperationIndex, Operation]
    inputs: tuple[OperandIndex, ...]
    outputs: tuple[OperandIndex, ...]
    # What the user calls each output. It stays when a pass puts another operand in the output's place.
    output_names: tuple[str, ...]
    name: str = "graph"
    phase: Phase = Phase.MODEL
    format: str = "built"  # or "onnx", "tflite", "circle"
    path: Path | None = None
    digest: str = ""  # SHA-256 of the file
    # What a user should know about how it was read: a default shape, missing weights, a repaired quirk.
    notes: tuple[str, ...] = ()

    defs: Mapping[OperandIndex, OperationIndex] = field(init=False)
    uses: Mapping[OperandIndex, frozenset[OperationIndex]] = field(init=False)

    def __post_init__(self) -> None:
        defs, uses = link(self.operands, self.operations)
        object.__setattr__(self, "defs", defs)
        object.__setattr__(self, "uses", uses)
        verify_operands(self)
        verify_use_def(self)
        order = topological_order(self.operations, self.predecessors)
        object.__setattr__(self, "operations", {index: self.operations[index] for index in order})

    @cached_property
    def predecessors(self) -> Mapping[OperationIndex, tuple[OperationIndex, ...]]:
        """What must finish before each operation: its inputs' defs, and the previous user of a state."""
        before = {
            index: [self.defs[operand] for operand in operation.reads if operand in self.defs]
            for index, operation in self.operations.items()
        }
        for earlier, later in self.state_order:
            before[later].append(earlier)
        return {index: tuple(dict.fromkeys(found)) for index, found in before.items()}

    @cached_property
    def state_order(self) -> tuple[tuple[OperationIndex, OperationIndex], ...]:
        """Pairs that share a state, and so keep the file's order though no tensor flows between them."""
        states = (index for index, operand in self.operands.items() if operand.role is Role.STATE)
        return tuple(pair for state in states for pair in pairwise(sorted(self.uses[state])))

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A place for costly values that follow from this graph alone, so that they last just as long as it does."""
        return {}

    def node(self, index: OperationIndex) -> Node:
        operation = self.operations[index]
        return Node(operation, self._lookup(operation.inputs), self._lookup(operation.outputs))

    def nodes(self) -> Iterator[Node]:
        return map(self.node, self.operations)

    def bodies(self, index: OperationIndex) -> dict[str, "Graph"]:
        return self.operations[index].bodies

    def require(self, *phases: Phase, to: str) -> None:
        if self.phase not in phases:
            wanted = " or ".join(map(str, phases))
            raise PhaseError(f"Cannot {to} a graph in the {self.phase} phase: that needs one in the {wanted} phase.")

    def replace(self, **changes: Any) -> "Graph":
        """A new, verified graph with some fields changed."""
        if changes.get("phase", self.phase) < self.phase:
            raise PhaseError(f"A {self.phase} graph cannot go back to the {changes['phase']} phase.")
        return dataclasses.replace(self, **changes)

    def with_operations(
        self, operations: Iterable[Operation], operands: Iterable[Operand] = (), **changes: Any
    ) -> "Graph":
        """This graph with other operations, `operands` added or replaced, and what nothing touches dropped."""
        by_index = {operation.index: operation for operation in operations}
        touched = {*changes.get("inputs", self.inputs), *changes.get("outputs", self.outputs)}
        for operation in by_index.values():
            touched.update(operation.inputs, operation.outputs)
        known = {**self.operands, **{operand.index: operand for operand in operands}}
        kept = {index: operand for index, operand in known.items() if index in touched}
        return self.replace(operands=kept, operations=by_index, **changes)

    def _lookup(self, indices: tuple[OperandIndex | None, ...]) -> tuple[Operand | None, ...]:
        return tuple(None if index is None else self.operands[index] for index in indices)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}, {self.phase}: {len(self.operations)} operations, {len(self.operands)} operands>"
