"""Runs a graph one operation at a time on the host: the body of an If or a Loop, or a model that is examined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from engine.backends.body_arena import body_arena
from engine.backends.host import state_tensor
from engine.backends.numpy.registry import Prepared
from engine.errors import RunError
from engine.ir import Array, Graph, Node, Operand, OperandIndex, Role
from engine.memory import Arena

Prepare = Callable[[Node], Prepared]
Values = dict[OperandIndex, Any]
# Stands between the interpreter and each kernel. It is given the operation, its arguments and the kernel, and returns
# the results. So it may watch or replace either, or not call the kernel at all.
Tap = Callable[[Node, list[Any], Callable[..., Sequence[Any]]], Sequence[Any]]

# The arena bytes of the control-flow operation that is running. Outside a plan there are none, and bodies use the heap.
_body_arena: ContextVar[Array | None] = ContextVar("body arena", default=None)


@contextmanager
def using_body_arena(space: Array | None) -> Iterator[None]:
    token = _body_arena.set(space)
    try:
        yield
    finally:
        _body_arena.reset(token)


def _untapped(node: Node, arguments: list[Any], kernel: Callable[..., Sequence[Any]]) -> Sequence[Any]:
    return kernel(*arguments)


class Interpreter:
    """A graph as a function from its inputs to a list of its outputs. Its states outlive a call, but not a `run`."""

    def __init__(self, graph: Graph, prepare: Prepare) -> None:
        self.graph = graph
        self.prepare = prepare

    def __call__(self, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self.graph.inputs):
            raise RunError(
                f"The body {self.graph.name!r} takes {len(self.graph.inputs)} inputs but is given {len(inputs)}. "
                "Export the model again."
            )
        space = _body_arena.get()
        given = self._states | dict(zip(self.graph.inputs, inputs, strict=True))
        if space is None:
            return self._walk(given, _untapped)
        outputs = self._walk(given, partial(self._run_in, space))
        return [_apart_from(space, output) for output in outputs]  # the next turn reuses the bytes

    @np.errstate(all="ignore")
    def run(self, inputs: Mapping[OperandIndex, Any], tap: Tap = _untapped) -> Values:
        """The outputs of one run that starts from the first values of the states."""
        return dict(zip(self.graph.outputs, self._walk({**_first_states(self.graph), **inputs}, tap), strict=True))

    def _walk(self, given: Values, tap: Tap) -> list[Any]:
        values: dict[Any, Any] = {**self._constants, **given}
        for node, kernel, last_read in self._steps:
            results = tap(node, [values[index] for index in node.operation.inputs], kernel.run)
            for index, result in zip(node.operation.outputs, results, strict=False):
                if index is not None:
                    values[index] = result
            for index in last_read:
                del values[index]
        return [values[index] for index in self.graph.outputs]

    def _run_in(self, space: Array, node: Node, arguments: list[Any], kernel: Callable[..., Any]) -> list[Any]:
        """Runs an operation so that each result of a known size lies at its planned place."""
        homes = [self._home(space, output) for output in node.outputs]
        if node.operation.attributes and node.operation.bodies:
            with using_body_arena(space[self._scratch_places.get(node.index, slice(0))]):
                results = kernel(*arguments)
        else:
            results = kernel(*arguments, out=homes[0] if homes and not node.dynamic else None)
        placed = []
        for result, home in zip(results, homes, strict=False):
            fits = isinstance(home, np.ndarray) and np.shape(result) == home.shape
            if fits and result is not home:
                np.copyto(cast(Array, home), result)
            placed.append(home if fits else _apart_from(space, result))
        return placed

    def _home(self, space: Array, output: Operand | None) -> Array | None:
        if output is None or output.index not in self._arena.tensor_offsets:
            return None
        start = self._arena.tensor_offsets[output.index]
        return space[start : start + output.nbytes].view(output.dtype).reshape(output.shape)

    @cached_property
    def _arena(self) -> Arena:
        return body_arena(self.graph)

    @cached_property
    def _scratch_places(self) -> Mapping[int, slice]:
        """The bytes for the bodies of each operation that has some."""
        placed = self._arena.placed()
        return {each.operation: slice(at, at + each.size) for each, at in placed if each.operation is not None}

    @cached_property
    def _constants(self) -> dict[OperandIndex | None, Any]:
        """An absent input has the index None, and the value None."""
        return {None: None} | {index: x.data for index, x in self.graph.operands.items() if x.constant}

    @cached_property
    def _states(self) -> Values:
        return _first_states(self.graph)

    @cached_property
    def _steps(self) -> list[tuple[Node, Prepared, list[OperandIndex]]]:
        """Prepared on the first call, because a branch that is never taken may not fit the current shapes."""
        steps = []
        needed_later = set(self.graph.outputs)
        for node in reversed(list(self.graph.nodes())):
            last_read = [index for index in node.operation.reads if index not in needed_later]
            needed_later.update(last_read)
            steps.append((node, self.prepare(node), last_read))
        return steps[::-1]


def _first_states(graph: Graph) -> Values:
    return {index: state_tensor(x).read() for index, x in graph.operands.items() if x.role is Role.STATE}


def _apart_from(space: Array | None, value: Any) -> Any:
    """The value, or each tensor of a sequence, copied if it may be a view of the body's arena."""
    if isinstance(value, list):
        return [_apart_from(space, item) for item in value]
    shared = space is not None and isinstance(value, np.ndarray) and np.may_share_memory(value, space)
    return value.copy() if shared else value
