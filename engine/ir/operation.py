"""Operations, in one vocabulary with ONNX's meanings (docs/architecture.md lists the additions)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from engine.errors import GraphError
from engine.ir.operand import Operand, OperandIndex

if TYPE_CHECKING:
    from engine.ir.graph import Graph

PERMUTE = "Permute"
BIND_SIZE = "BindSize"  # gives the value of its first input to the symbol in its second


class OperationIndex(int):
    """An operation's identity, written @3."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"@{int(self)}"


@dataclass(frozen=True)
class Origin:
    """An operation as the model's file has it."""

    index: int
    type: str
    name: str = ""
    # The path of the module that it came from, such as `model/layers.3/mlp`; None if the file does not say.
    scope: str | None = field(default=None, compare=False, repr=False)
    classes: tuple[str, ...] = field(default=(), compare=False, repr=False)  # one for each name in `scope`, or none
    source: str = field(default="", compare=False, repr=False)  # the line of code that made it


@dataclass(frozen=True, eq=False)
class Operation:
    """One step of a graph. None stands for an omitted optional input or output.

    An attribute is a number, a string, an array, a Graph (a body), or a tuple of those.
    """

    index: OperationIndex
    type: str
    inputs: tuple[OperandIndex | None, ...]
    outputs: tuple[OperandIndex | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    # The file's operations that it stands for: its own first, then any that were folded into it.
    origins: tuple[Origin, ...] = ()
    # The ONNX opset that gives it its meaning, where that is not the newest.
    opset: int | None = None

    @cached_property
    def reads(self) -> tuple[OperandIndex, ...]:
        """The inputs that are present, each once."""
        return tuple(dict.fromkeys(index for index in self.inputs if index is not None))

    @cached_property
    def writes(self) -> tuple[OperandIndex, ...]:
        return tuple(index for index in self.outputs if index is not None)

    @property
    def file_index(self) -> int:
        """The number of the file's operation that it stands for."""
        return int(self.origins[0].index if self.origins else self.index)

    @property
    def bodies(self) -> dict[str, "Graph"]:
        """The graphs inside a control-flow operation, by attribute name."""
        from engine.ir.graph import Graph

        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    def __str__(self) -> str:
        return f"{self.index} {self.type}" + (f" {self.name!r}" if self.name else "")


@dataclass(frozen=True, eq=False)
class Node:
    """An operation together with its operands: all that a backend needs to know of it."""

    operation: Operation
    inputs: tuple[Operand | None, ...]
    outputs: tuple[Operand | None, ...]

    @classmethod
    def of(cls, operation: Operation, operands: Mapping[OperandIndex, Operand]) -> "Node":
        inputs = [None if index is None else operands[index] for index in operation.inputs]
        outputs = [None if index is None else operands[index] for index in operation.outputs]
        return cls(operation, tuple(inputs), tuple(outputs))

    @property
    def index(self) -> OperationIndex:
        return self.operation.index

    @property
    def type(self) -> str:
        return self.operation.type

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.operation.attributes

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The inputs and outputs that are present."""
        return tuple(operand for operand in (*self.inputs, *self.outputs) if operand is not None)

    @cached_property
    def quantized(self) -> bool:
        return any(operand.quantization for operand in self.operands)

    @cached_property
    def dynamic(self) -> bool:
        return any(operand.dynamic for operand in self.operands)

    @cached_property
    def varies(self) -> bool:
        return any(operand.varies for operand in self.operands)

    def optional_input(self, position: int) -> Operand | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0) -> Operand:
        return self._required(self.inputs, position, "input")

    def output(self, position: int = 0) -> Operand:
        return self._required(self.outputs, position, "output")

    def _required(self, operands: tuple[Operand | None, ...], position: int, kind: str) -> Operand:
        operand = operands[position] if position < len(operands) else None
        if operand is None:
            raise GraphError(f"{self} lacks its {kind} {position}, which is not optional. Export the model again.")
        return operand

    def __str__(self) -> str:
        return str(self.operation)
