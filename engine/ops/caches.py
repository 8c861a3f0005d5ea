"""The operators that extend a KV cache, so that an output can lie in the bytes of an input."""

from engine.ir import Node, Operand

SCATTERS = ("TensorScatter", "tflite.DynamicUpdateSlice")  # these update a cache of a fixed size
# For each type, the positions of an input that may be a cache, and of the output that extends it.
EXTENDS = {
    "Concat": ((0, 0),),
    "TensorScatter": ((0, 0),),
    "tflite.DynamicUpdateSlice": ((0, 0),),
    "Attention": ((4, 1), (5, 2)),
    "com.microsoft.GroupQueryAttention": ((3, 1), (4, 2)),
    "com.microsoft.MultiHeadAttention": ((6, 1), (7, 2)),
}


def extensions(node: Node) -> list[tuple[Operand, Operand]]:
    """Each input that the operation extends or updates, with the output that holds the result."""
    pairs = [
        (node.optional_input(read), node.outputs[written])
        for read, written in EXTENDS.get(node.type, ())
        if written < len(node.outputs)
    ]
    return [(past, present) for past, present in pairs if past and present]
