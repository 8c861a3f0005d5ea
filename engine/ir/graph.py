"""The graph: an immutable value that is verified whenever one is made."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from engine.common.display import Displayed
from engine.errors import PhaseError
from engine.ir.extent import Sizes, Symbol
from engine.ir.operand import Operand, OperandIndex
from engine.ir.operation import Node, Operation, OperationIndex
from engine.ir.order import implicit_order, predecessors, running_order
from engine.ir.verify import verify_use_def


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
    """Operands and operations by index. Indices may have gaps, because passes never renumber what they keep.

    `operations` must be in a valid running order. `running_order` finds one.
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
    copied_from: str = ""  # for a rewritten copy, the digest of the original, whose purge removes what is cached
    file_bytes: int = 0
    # A TFLite file's bytes, which its constants point into, and which of its graphs this is. Vela compiles them.
    file: bytes | None = None
    subgraph: int = 0
    # What a user should know about how it was read: a default shape, missing weights, a repaired quirk.
    notes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # a classifier's classes, if its file names them
    tokenizer: str | None = None  # the text of a tokenizer.json, for a language model that has no folder
    symbols: tuple[Symbol, ...] = ()  # its bounded dimensions
    bounds: Sizes = dataclasses.field(default_factory=dict)  # as the user gave them
    # What a run found for the sizes that depend on data, from which they get their bounds. None leaves them unbounded.
    found_sizes: Sizes | None = dataclasses.field(default_factory=dict)
    # The inputs that stay in place between runs, each with the output that extends it, by name.
    caches: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        verify_use_def(self)

    @cached_property
    def defs(self) -> Mapping[OperandIndex, OperationIndex]:
        """The operation that writes each operand. Model inputs, constants and states have none."""
        return {operand: index for index, operation in self.operations.items() for operand in operation.writes}

    @cached_property
    def uses(self) -> Mapping[OperandIndex, frozenset[OperationIndex]]:
        """The operations that read each operand. Being a model output is not a use."""
        users: dict[OperandIndex, list[OperationIndex]] = {index: [] for index in self.operands}
        for index, operation in self.operations.items():
            for operand in operation.reads:
                users[operand].append(index)
        return {operand: frozenset(readers) for operand, readers in users.items()}

    @cached_property
    def output_set(self) -> frozenset[OperandIndex]:
        return frozenset(self.outputs)

    @cached_property
    def predecessors(self) -> Mapping[OperationIndex, tuple[OperationIndex, ...]]:
        """What must finish before each operation: its inputs' defs, and those of the `implicit_order`."""
        return predecessors(self.operands, self.operations)

    @cached_property
    def implicit_order(self) -> list[tuple[OperationIndex, OperationIndex]]:
        return implicit_order(self.operands, self.operations)

    @cached_property
    def simplified(self) -> dict[bool, Any]:
        """The results of `passes.simplify`. The graph keeps them, so that all its plans share the folded weights."""
        return {}

    def node(self, index: OperationIndex) -> Node:
        return Node.of(self.operations[index], self.operands)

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

    def at(self, sizes: Sizes) -> "Graph":
        """The graph with some of its bounded dimensions fixed. It shares its constants with this one."""
        symbols = (symbol.given(sizes) for symbol in self.symbols if symbol.name not in sizes)
        operands = {index: operand.at(sizes) for index, operand in self.operands.items()}
        return self.replace(operands=operands, symbols=tuple(symbols))

    def with_operations(
        self, operations: Iterable[Operation], operands: Iterable[Operand] = (), **changes: Any
    ) -> "Graph":
        """A copy with these operations, and with `operands` added or replaced. Unused operands are dropped."""
        by_index = {operation.index: operation for operation in operations}
        touched = {*changes.get("inputs", self.inputs), *changes.get("outputs", self.outputs)}
        for operation in by_index.values():
            touched.update(operation.inputs, operation.outputs)
        known = {**self.operands, **{operand.index: operand for operand in operands}}
        kept = {index: operand for index, operand in known.items() if index in touched}
        return self.replace(operands=kept, operations=running_order(kept, by_index), **changes)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}, {self.phase}: {len(self.operations)} operations, {len(self.operands)} operands>"
