"""Operations made by hand, with no reader and no shape inference in the way."""

import numpy as np

from engine.ir import UNRANKED, Node, Operand, OperandIndex, Operation, OperationIndex


def node_of(type, *arrays, opset=None, **attributes):
    """An operation on operands like these arrays, with one output of which nothing is known."""
    inputs = tuple(Operand(OperandIndex(position), "", x.shape, x.dtype) for position, x in enumerate(arrays))
    output = Operand(OperandIndex(len(arrays)), "", UNRANKED, np.dtype(object))
    reads = tuple(operand.index for operand in inputs)
    return Node(Operation(OperationIndex(0), type, reads, (output.index,), attributes, opset=opset), inputs, (output,))
