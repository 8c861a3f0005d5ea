"""The shapes that TFLite Micro works with. It has no shape inference: most kernels trust what the file declares."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from engine.backends.micro.needs import RESIZING
from engine.formats.tflite.editing import free_axes
from engine.formats.tflite.records import Subgraph
from engine.ir import Graph, OperandIndex

FIX_THE_SHAPES = "Convert the model with fixed input shapes"


class RuntimeShapes(NamedTuple):
    graph: Subgraph  # once the kernels that can do so have resized their outputs
    known: bool = True  # whether every tensor's real shape is known
    placeholder: str = ""  # says which declared shape is not the real one, if one is not


def prepared(inferred: Graph, main: Subgraph) -> RuntimeShapes:
    """`inferred` is `main` in the IR, with the shapes that follow from its inputs' declared ones."""
    if placeholder := placeholder_input(main):
        return RuntimeShapes(main, placeholder=placeholder)
    tensors, known = list(main.tensors), True
    for number, operator in enumerate(main.operators):
        for index in inferred.defs.keys() & operator.outputs:
            tensor, real = tensors[index], inferred.operands[OperandIndex(index)].shape
            if min(real, default=0) < 0:  # inference cannot tell, so only a fixed declared shape can be trusted
                known = known and not tensor.signature
            elif operator.type in RESIZING or (operator.type == "RESHAPE" and -1 in tensor.shape):
                tensors[index] = replace(tensor, shape=real)
            elif math.prod(real) != math.prod(tensor.shape):
                where = f"the declared shape {list(tensor.shape)} of operation {number}, {operator.type},"
                return RuntimeShapes(main, placeholder=f"{where} is a placeholder for {list(real)}")
    return RuntimeShapes(replace(main, tensors=tensors), known)


def placeholder_input(main: Subgraph) -> str:
    """Says which input is declared as an image of one pixel, if one is."""
    for position, index in enumerate(main.inputs):
        tensor = main.tensors[index]
        if sum(tensor.shape[axis] == 1 for axis in free_axes(tensor) - {0}) > 1:
            return f"the declared shape {list(tensor.shape)} of input {position} is a placeholder"
    return ""


def failure_of(missing: Sequence[str], placeholder: str) -> str:
    """Why the runtime cannot run a model with these missing kernels and this placeholder, if it cannot."""
    if missing:
        return f"it has no kernel for {', '.join(missing)}"
    return f"{placeholder}, and the runtime does not infer shapes. {FIX_THE_SHAPES}" if placeholder else ""
