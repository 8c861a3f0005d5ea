"""A small interpreter for the graphs inside If, Loop, Scan and While."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from engine.backends.numpy.registry import Prepared
from engine.errors import RunError
from engine.ir import Graph, Node, OperandIndex, Role

Prepare = Callable[[Node], Prepared]


class Body:
    """A graph as a function from its inputs to a list of its outputs. It uses no arena."""

    def __init__(self, graph: Graph, prepare: Prepare) -> None:
        self.graph = graph
        self._prepare = prepare

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.graph.inputs):
            raise RunError(
                f"The body {self.graph.name!r} takes {len(self.graph.inputs)} inputs but is given {len(inputs)}. "
                "Export the model again."
            )
        values = self._given.copy()
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for node, kernel, last_read in self._steps:
            results = kernel.run(*[values[index] for index in node.operation.inputs])
            for index, result in zip(node.operation.outputs, results, strict=False):
                if index is not None:
                    values[index] = result
            for index in last_read:
                del values[index]
        return [values[index] for index in self.graph.outputs]

    @cached_property
    def _given(self) -> dict[OperandIndex | None, Any]:
        given: dict[OperandIndex | None, Any] = {None: None}
        for index, operand in self.graph.operands.items():
            if operand.role is not Role.TENSOR:
                given[index] = operand.data if operand.constant or operand.data is None else operand.data.copy()
        return given

    @cached_property
    def _steps(self) -> list[tuple[Node, Prepared, list[OperandIndex]]]:
        """Prepared on the first call, because a branch that is never taken may not fit the current shapes."""
        steps = []
        needed_later = set(self.graph.outputs)
        for node in reversed(list(self.graph.nodes())):
            last_read = [index for index in node.operation.reads if index not in needed_later]
            needed_later.update(last_read)
            steps.append((node, self._prepare(node), last_read))
        return steps[::-1]
