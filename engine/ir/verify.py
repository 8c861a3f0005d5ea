"""The rules that every finished graph obeys."""

from typing import TYPE_CHECKING

from engine.errors import GraphError
from engine.ir.operand import OperandIndex, Role
from engine.ir.operation import Operation

if TYPE_CHECKING:
    from engine.ir.graph import Graph


def verify_use_def(graph: "Graph") -> None:
    """Walks the operations in order. Each operand must get its value exactly once, and before anything reads it."""
    operands = graph.operands
    for index in graph.inputs + graph.outputs:
        if index not in operands:
            raise GraphError(f"The model lists {index} as an input or output, but has no such operand.")
    if len(graph.outputs) != len(graph.output_names):
        raise GraphError(f"The model has {len(graph.outputs)} outputs but {len(graph.output_names)} names for them.")
    given = [*graph.inputs, *(index for index, operand in operands.items() if operand.role is not Role.TENSOR)]
    defined: dict[OperandIndex, Operation | None] = dict.fromkeys(given)
    for operation in graph.operations.values():
        for index in operation.reads + operation.writes:
            if index not in operands:
                raise GraphError(f"{operation} names the operand {index}, which the graph does not have.")
        for index in operation.reads:
            if index not in defined:
                raise _undefined(graph, index, operation)
        for index in operation.writes:
            if index in defined:
                raise _redefined(graph, index, defined[index], operation)
            defined[index] = operation
    if len(defined) < len(operands):
        raise _undefined(graph, min(operands.keys() - defined), None)
    positions = {index: position for position, index in enumerate(graph.operations)} if graph.implicit_order else {}
    for earlier, later in graph.implicit_order:
        if positions[earlier] > positions[later]:
            raise GraphError(
                f"{later} runs before {earlier}, but they share a state or a size and must keep their order."
            )


def _undefined(graph: "Graph", index: OperandIndex, reader: Operation | None) -> GraphError:
    operand = graph.operands[index]
    if index in graph.defs:
        return GraphError(f"{reader} reads {operand} before {graph.operations[graph.defs[index]]} defines it.")
    return GraphError(
        f"{operand} is dangling: no operation defines it, and it is neither a model input nor a constant."
        + (f" It is read by {reader}." if reader else "")
    )


def _redefined(graph: "Graph", index: OperandIndex, first: Operation | None, second: Operation) -> GraphError:
    operand = graph.operands[index]
    if first:
        return GraphError(f"{operand} is defined twice, by {first} and by {second}. Give each its own output.")
    kind = "a model input" if index in graph.inputs else f"a {operand.role}"
    return GraphError(f"{operand} is {kind}, yet {second} defines it too.")
