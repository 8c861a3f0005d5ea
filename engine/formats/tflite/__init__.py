"""TFLite and Circle files, which share one schema."""

from collections.abc import Sequence
from dataclasses import replace

from engine.errors import ModelError
from engine.formats.tflite import translators  # noqa: F401 (they register themselves)
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import OMITTED, FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.scope import Translation
from engine.formats.tflite.signatures import entry_point, signature_notes
from engine.formats.tflite.site import CUSTOM_TRANSLATORS, TRANSLATORS
from engine.ir import Graph, Node, OperationIndex

BUILTINS = tuple(sorted(TRANSLATORS | CUSTOM_TRANSLATORS))


def read(data: bytes, signature: str | None = None) -> Graph:
    """The graph of this signature, or else the file's first, with the shapes that it declares."""
    model = parse(data)
    number = entry_point(model, signature)
    translation = Translation(model, number)
    graph = translation.graph(number)
    return graph.replace(notes=(*translation.notes, *signature_notes(model, number)), file=data, subgraph=number)


def node_of(operator: Operator, tensors: Sequence[FileTensor]) -> Node | None:
    """One operator in the IR, at its declared shapes. None if it means nothing without the rest of its file."""
    alone, numbers = Subgraph(), {OMITTED: OMITTED}
    for index in operator.inputs + operator.outputs + operator.intermediates:
        if index not in numbers:
            numbers[index] = alone.add(replace(tensors[index], signature=None))
    inputs, outputs, intermediates = (
        tuple(numbers[index] for index in indices)
        for indices in (operator.inputs, operator.outputs, operator.intermediates)
    )
    alone.operators = [replace(operator, inputs=inputs, outputs=outputs, intermediates=intermediates)]
    alone.inputs = tuple(n for n in dict.fromkeys(inputs) if n != OMITTED and alone.tensors[n].data is None)
    try:
        graph = Translation(Model([alone]), 0).graph(0)
    except ModelError:
        return None
    return graph.node(OperationIndex(0)) if 0 in graph.operations else None
