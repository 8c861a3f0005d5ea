"""The shapes that a TFLite file declares, against those that its graph was given."""

from engine.formats.tflite.parse import parse
from engine.ir import Graph, Operand, Shape


def resized_input(model: Graph) -> tuple[Operand, Shape] | None:
    """An input that was given another shape than its file declares, and the declared shape."""
    if model.file is None:
        return None
    tensors = parse(model.file).subgraphs[model.subgraph].tensors
    for index in model.inputs:
        operand, declared = model.operands[index], tensors[index].shape
        if operand.shape != declared and not operand.dynamic:
            return operand, declared
    return None
