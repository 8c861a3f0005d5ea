"""A small interpreter for the graphs inside If, Loop, Scan and While."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, cast

import numpy as np

from engine.backends.numpy.registry import Prepared
from engine.backends.workspace import body_layout
from engine.errors import RunError
from engine.ir import Array, Graph, Node, OperandIndex, Role

Prepare = Callable[[Node], Prepared]

# The arena bytes of the control-flow operation that is running. Outside a plan there are none, and bodies use the heap.
_workspace: ContextVar[Array | None] = ContextVar("workspace", default=None)


@contextmanager
def using_workspace(space: Array | None) -> Iterator[None]:
    token = _workspace.set(space)
    try:
        yield
    finally:
        _workspace.reset(token)


class Body:
    """A graph as a function from its inputs to a list of its outputs."""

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
        space = _workspace.get()
        for node, kernel, last_read in self._steps:
            arguments = [values[index] for index in node.operation.inputs]
            results = kernel.run(*arguments) if space is None else self._run_in(space, node, kernel, arguments)
            for index, result in zip(node.operation.outputs, results, strict=False):
                if index is not None:
                    values[index] = result
            for index in last_read:
                del values[index]
        return [_apart_from(space, values[index]) for index in self.graph.outputs]  # the next turn reuses the bytes

    def _run_in(self, space: Array, node: Node, kernel: Prepared, arguments: list[Any]) -> list[Any]:
        """Runs an operation so that each result of a known size lies at its planned place."""
        places = [self._places.get(str(output.index)) if output else None for output in node.outputs]
        homes = [
            place and y and space[place].view(y.dtype).reshape(y.shape)
            for place, y in zip(places, node.outputs, strict=True)
        ]
        if node.operation.attributes and node.operation.bodies:
            with using_workspace(space[self._places.get(str(node.index), slice(0))]):
                results = kernel.run(*arguments)
        else:
            results = kernel.run(*arguments, out=homes[0] if homes and not node.dynamic else None)
        placed = []
        for result, home in zip(results, homes, strict=False):
            fits = isinstance(home, np.ndarray) and np.shape(result) == home.shape
            if fits and result is not home:
                np.copyto(cast(Array, home), result)
            placed.append(home if fits else _apart_from(space, result))
        return placed

    @cached_property
    def _places(self) -> Mapping[str, slice]:
        return body_layout(self.graph).places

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


def _apart_from(space: Array | None, value: Any) -> Any:
    """The value, or each tensor of a sequence, copied if it may be a view of the workspace."""
    if isinstance(value, list):
        return [_apart_from(space, item) for item in value]
    shared = space is not None and isinstance(value, np.ndarray) and np.may_share_memory(value, space)
    return value.copy() if shared else value
