"""Finds where to cut a model so that it loses the post-processing which an accelerator refuses."""

from collections.abc import Collection

from engine.formats.tflite.editing import EditableModel
from engine.ops import Kind
from engine.rewrites.windows import kind_of

LAYERS = (Kind.PRODUCT, Kind.RECURRENT)  # the network itself, which a cut must keep whole
COPIES = ("QUANTIZE", "RESHAPE")


def postprocessing_cut(model: EditableModel, refused: Collection[int]) -> tuple[int, ...]:
    """The outputs that leave out each refused operator which no layer follows, and all after it. Empty if none."""
    operators, producers = model.operators, model.producers()
    layers = {operator for operator in operators if kind_of(operator, model.tensors) in LAYERS}
    kept: set[int] = set()  # the tensors that a layer or a state needs
    for operator in reversed(operators):
        if operator in layers or not operator.outputs or kept.intersection(operator.outputs):
            kept.update(operator.inputs, operator.outputs)

    lost: set[int] = set()
    ends = list(model.outputs)
    for position, operator in enumerate(operators):
        is_refused = position in refused and not kept.intersection(operator.outputs)
        if operator.outputs and (is_refused or lost.intersection(operator.inputs)):
            lost.update(operator.outputs)
            ends += operator.inputs
    writers = {index: operators[producers[index]] for index in ends if index in producers and index not in lost}
    if not lost or not layers:
        return ()
    # An output that only restates another is left to the caller too.
    return tuple(
        index for index, writer in writers.items() if writer.type not in COPIES or writer.inputs[0] not in writers
    )
