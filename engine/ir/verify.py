"""Use-def linking, and the rules that every finished graph obeys."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from engine.errors import GraphError
from engine.ir.operand import Operand, OperandIndex, Role
from engine.ir.operation import Operation, OperationIndex

if TYPE_CHECKING:
    from engine.ir.graph import Graph


def link(
    operands: Mapping[OperandIndex, Operand], operations: Mapping[OperationIndex, Operation]
) -> tuple[dict[OperandIndex, OperationIndex], dict[OperandIndex, frozenset[OperationIndex]]]:
    """Each operand's one def, if it has one, and its set of uses. Being a model output is not a use."""
    defs: dict[OperandIndex, OperationIndex] = {}
    uses: dict[OperandIndex, list[OperationIndex]] = {index: [] for index in operands}
    for operation in operations.values():
        for index in operation.inputs + operation.outputs:
            if index is not None and index not in operands:
                raise GraphError(f"{operation} names the operand {index}, which the graph does not have.")
        for index in operation.reads:
            uses[index].append(operation.index)
        for index in operation.writes:
            if index in defs:
                raise GraphError(
                    f"{operands[index]} is defined twice, by {operations[defs[index]]} and by {operation}. "
                    "Give each its own output."
                )
            defs[index] = operation.index
    return defs, {index: frozenset(users) for index, users in uses.items()}


def verify_operands(graph: "Graph") -> None:
    """Each operand gets its value in exactly one way."""
    for index in graph.inputs + graph.outputs:
        if index not in graph.operands:
            raise GraphError(f"The model lists {index} as an input or output, but has no such operand.")
    if len(graph.outputs) != len(graph.output_names):
        raise GraphError(f"The model has {len(graph.outputs)} outputs but {len(graph.output_names)} names for them.")
    inputs = set(graph.inputs)
    for index, operand in graph.operands.items():
        given = index in inputs or operand.role is not Role.TENSOR
        if given and index in graph.defs:
            kind = "a model input" if index in inputs else f"a {operand.role}"
            raise GraphError(f"{operand} is {kind}, yet {graph.operations[graph.defs[index]]} defines it too.")
        if not given and index not in graph.defs:
            readers = ", ".join(str(graph.operations[user]) for user in sorted(graph.uses[index])[:3])
            raise GraphError(
                f"{operand} is dangling: no operation defines it, and it is neither a model input nor a constant."
                + (f" It is read by {readers}." if readers else "")
            )


def verify_use_def(graph: "Graph") -> None:
    """Operands and operations say the same of each other, in both directions."""
    for kind, linked, listed in (
        (
            "use",
            {(operand, user) for operand, users in graph.uses.items() for user in users},
            {(operand, index) for index, operation in graph.operations.items() for operand in operation.reads},
        ),
        (
            "def",
            set(graph.defs.items()),
            {(operand, index) for index, operation in graph.operations.items() for operand in operation.writes},
        ),
    ):
        if linked != listed:
            operand, operation = min(linked ^ listed)
            raise GraphError(f"{operand} and {operation} disagree on whether there is a {kind} between them.")
