"""Tools that passes use to make a new graph from an old one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from engine.common.paging import Pager
from engine.ir import Array, Graph, Layout, Node, Operand, OperandIndex, Operation, OperationIndex, Origin, Role

Pass = Callable[[Graph], Graph]  # gives back the very same graph if it has nothing to do


class Edit:
    """Changes that are collected while a pass reads a graph, and applied together."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.replaced: dict[OperationIndex, Sequence[Operation]] = {}
        self.operands: dict[OperandIndex, Operand] = {}
        self.aliases: dict[OperandIndex, OperandIndex] = {}
        self._pager = Pager()
        self._operand_indices = count(max(graph.operands, default=-1) + 1)
        # An index that the file gave to an operation, even one that is folded away, is not given to another.
        origins = (origin.index for operation in graph.operations.values() for origin in operation.origins)
        self._operation_indices = count(max((*graph.operations, *origins), default=-1) + 1)

    def replace(self, index: OperationIndex, *operations: Operation) -> None:
        """Replace an operation with these. With none, it is removed."""
        self.replaced[index] = operations

    def alias(self, old: OperandIndex, new: OperandIndex) -> None:
        """Make every reader of `old` read `new` instead."""
        self.aliases[old] = self.resolve(new)

    def resolve(self, index: OperandIndex) -> OperandIndex:
        return self.aliases.get(index, index)

    def operand(self, like: Operand, **changes: Any) -> OperandIndex:
        index = OperandIndex(next(self._operand_indices))
        self.operands[index] = replace(like, index=index, **changes)
        return index

    def tensor(self, name: str, shape: Iterable[int], dtype: Any) -> OperandIndex:
        return self.operand(Operand(OperandIndex(-1), name, tuple(shape), dtype))

    def constant(self, name: str, shape: Iterable[int], dtype: Any, value: Array | None) -> OperandIndex:
        """`value` is None where it would come from weights that are missing."""
        index = self.tensor(name, shape, dtype)
        self.make_constant(self.operands[index], value)
        return index

    def make_constant(self, operand: Operand, value: Array | None) -> Operand:
        """Turns an operand into a constant, under its own index."""
        self.operands[operand.index] = as_constant(operand, None if value is None else self._pager.paged(value))
        return self.operands[operand.index]

    def array(self, name: str, value: Array) -> OperandIndex:
        return self.constant(name, value.shape, value.dtype, value)

    def beside(
        self,
        operation: Operation,
        type: str,
        inputs: Iterable[OperandIndex | None],
        output: OperandIndex,
        **attributes: Any,
    ) -> Operation:
        """A new operation that does part of the work of `operation`."""
        index = OperationIndex(next(self._operation_indices))
        return Operation(index, type, tuple(inputs), (output,), attributes, operation.name, operation.origins)

    def inline(self, operation: Operation, body: Graph, arguments: Sequence[OperandIndex]) -> None:
        """Put a graph in the place of an operation, whose present outputs it defines."""
        renamed = dict(zip(body.inputs, arguments, strict=True))
        copies = []
        for inner, outer in zip(body.outputs, operation.writes, strict=True):
            if inner in body.defs and inner not in renamed:
                renamed[inner] = outer
            else:
                copies.append((inner, outer))
        for index, operand in body.operands.items():
            if index not in renamed:
                renamed[index] = self.operand(operand)
        added = [
            replace(
                _renamed(inner, renamed),
                index=OperationIndex(next(self._operation_indices)) if position else operation.index,
                name=inner.name or operation.name,
                origins=_inlined_origins(operation, inner),
            )
            for position, inner in enumerate(body.operations.values())
        ]
        added += [self.beside(operation, "Identity", [renamed[inner]], outer) for inner, outer in copies]
        self.replace(operation.index, *added)

    def apply(self, **changes: Any) -> Graph:
        """`changes` are to the graph's other fields, such as its inputs."""
        graph = self.graph
        if not (self.replaced or self.operands or self.aliases):
            return graph
        operations = [new for index, old in graph.operations.items() for new in self.replaced.get(index, (old,))]
        if self.aliases:
            operations = [
                operation if self.aliases.keys().isdisjoint(operation.inputs) else _renamed(operation, self.aliases)
                for operation in operations
            ]
        changes.setdefault("outputs", tuple(map(self.resolve, graph.outputs)))
        return graph.with_operations(operations, self.operands.values(), **changes)


def as_constant(operand: Operand, value: Array | None) -> Operand:
    if value is not None:
        value = value.view()
        value.setflags(write=False)
    return replace(operand, role=Role.CONSTANT, data=value, layout=Layout.PLAIN, signature=None)


def only_user(graph: Graph, index: OperandIndex) -> Node | None:
    """The one operation that reads an operand, unless the operand is also a model output."""
    if len(graph.uses[index]) != 1 or index in graph.output_set:
        return None
    return graph.node(next(iter(graph.uses[index])))


def with_bodies(run: Pass, graph: Graph) -> Graph:
    """Run a pass on the bodies inside a graph, and then on the graph."""
    changed = {}
    for index, operation in graph.operations.items():
        bodies = operation.bodies if operation.attributes else {}
        results = {name: with_bodies(run, body) for name, body in bodies.items()}
        if any(results[name] is not body for name, body in bodies.items()):
            changed[index] = replace(operation, attributes={**operation.attributes, **results})
    return run(graph.replace(operations={**graph.operations, **changed}) if changed else graph)


def _inlined_origins(outer: Operation, inner: Operation) -> tuple[Origin, ...]:
    """The file knows only the outer operation by its index. The inner one keeps its module, if it names one."""
    own = next((origin for origin in inner.origins[:1] if origin.scope), None)
    if own is None:
        return outer.origins
    return tuple(replace(origin, scope=own.scope, classes=own.classes, source=own.source) for origin in outer.origins)


def _renamed(operation: Operation, names: Mapping[OperandIndex, OperandIndex]) -> Operation:
    return replace(
        operation,
        inputs=tuple(None if index is None else names.get(index, index) for index in operation.inputs),
        outputs=tuple(None if index is None else names.get(index, index) for index in operation.outputs),
    )
