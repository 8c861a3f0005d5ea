"""What is compared when we look for repeats: the operations that do a run's work, without names or values."""

from collections.abc import Hashable
from typing import NamedTuple

from engine.ir import Graph, Operation, OperationIndex, Shape
from engine.ops import Kind, traits_of

SMALL_CONSTANT = 8  # elements; a constant up to this size is a parameter, such as axes or a scale, and no weights


class OperationForm(NamedTuple):
    """An operation without its names and values."""

    type: str
    activation: Hashable
    inputs: tuple[Shape, ...]
    weights: tuple[Shape, ...]
    outputs: tuple[Shape, ...]


def working_forms(graph: Graph) -> dict[OperationIndex, OperationForm]:
    """The form of each operation that depends on the inputs' values, in the graph's order.

    The others compute constants and shapes. An exporter writes those once, in whichever module first needs them.
    """
    operands = graph.operands
    known = {index for index, operand in operands.items() if operand.constant}
    shared: dict[OperationForm, OperationForm] = {}
    forms = {}
    for index, operation in graph.operations.items():
        traits = traits_of(operation.type)
        if not traits.random and (traits.kind is Kind.SHAPE or known.issuperset(operation.reads)):
            known.update(operation.writes)
            continue
        form = OperationForm(
            operation.type,
            _activation(operation),
            tuple(operands[read].shape for read in operation.reads if read not in known),
            tuple(operands[r].shape for r in operation.reads if r in known and operands[r].size > SMALL_CONSTANT),
            tuple(operands[written].shape for written in operation.writes),
        )
        forms[index] = shared.setdefault(form, form)
    return forms


def _activation(operation: Operation) -> str:
    activation = operation.attributes.get("activation", "")
    return activation if isinstance(activation, str) else ""


def is_product(form: OperationForm) -> bool:
    """Whether it is a convolution or a matrix product. An operator that we do not know counts if it has a matrix."""
    kind = traits_of(form.type).kind
    has_matrix = any(len(shape) > 1 for shape in form.weights)
    return kind in (Kind.PRODUCT, Kind.RECURRENT) or (kind is Kind.OTHER and has_matrix)
