"""A graph in its building phase, as the model readers fill it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine.errors import PhaseError
from engine.ir.graph import Graph, Phase
from engine.ir.operand import UNRANKED, Operand, OperandIndex
from engine.ir.operation import Operation, OperationIndex
from engine.ir.order import running_order


class Builder:
    """Numbers operands and operations as they are added, in any order. Nothing is checked until `finish`."""

    def __init__(self) -> None:
        self.phase = Phase.BUILDING
        self.operands: dict[OperandIndex, Operand] = {}
        self.operations: dict[OperationIndex, Operation] = {}

    def add_operand(
        self, name: str, shape: Iterable[int] = UNRANKED, dtype: DTypeLike = object, **fields: Any
    ) -> OperandIndex:
        """`fields` are the other fields of `Operand`."""
        self._require_building()
        index = OperandIndex(len(self.operands))
        self.operands[index] = Operand(index, name, tuple(map(int, shape)), np.dtype(dtype), **fields)
        return index

    def add_operation(
        self,
        type: str,
        inputs: Iterable[OperandIndex | None],
        outputs: Iterable[OperandIndex | None],
        attributes: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> OperationIndex:
        """`fields` are the other fields of `Operation`."""
        self._require_building()
        index = OperationIndex(len(self.operations))
        self.operations[index] = Operation(index, type, tuple(inputs), tuple(outputs), attributes or {}, **fields)
        return index

    def finish(
        self,
        inputs: Sequence[OperandIndex],
        outputs: Sequence[OperandIndex],
        output_names: Sequence[str] | None = None,
        **fields: Any,
    ) -> Graph:
        """Fill in use-def and verify. Operands that nothing touches are left out."""
        self._require_building()
        touched: set[OperandIndex | None] = {*inputs, *outputs}
        for operation in self.operations.values():
            touched.update(operation.inputs, operation.outputs)
        operands = {index: operand for index, operand in self.operands.items() if index in touched}
        if output_names is None:
            output_names = [operands[index].name for index in outputs if index in operands]
        graph = Graph(
            operands,
            running_order(operands, self.operations),
            tuple(inputs),
            tuple(outputs),
            tuple(output_names),
            **fields,
        )
        self.phase = Phase.MODEL
        return graph

    def _require_building(self) -> None:
        if self.phase is not Phase.BUILDING:
            raise PhaseError("This graph has left the building phase and cannot change. Start a new builder.")
