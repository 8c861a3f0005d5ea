"""Puts the axes of convolution filters in ONNX's order, without a copy or a Transpose."""

from collections import defaultdict
from dataclasses import replace

from engine.formats.tflite.records import OMITTED, Subgraph
from engine.ir import Layout, Operand, Shape

FILTERS = 1  # their position among the inputs of every convolution
ORDERS: dict[str, Shape] = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "Convolution2DTransposeBias": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}
# These unpack compressed weights one by one, so their output has the axis order of their input.
UNPACKING = {"DEQUANTIZE", "DENSIFY"}


def with_unpacked_shapes(subgraph: Subgraph) -> Subgraph:
    """Unpacked weights that declare no shape get the shape of the packed ones."""
    tensors = list(subgraph.tensors)
    for operator in subgraph.operators:
        ends = (*operator.inputs, *operator.outputs)
        if operator.type in UNPACKING and len(ends) == 2 and OMITTED not in ends and tensors[ends[1]].shapeless:
            packed, unpacked = (tensors[index] for index in ends)
            tensors[ends[1]] = replace(unpacked, shape=packed.shape, signature=packed.signature)
    return replace(subgraph, tensors=tensors)


def stored_orders(subgraph: Subgraph) -> dict[int, Shape]:
    """The tensors that can be stored in ONNX's order: constants whose users all need the same order."""
    needed: dict[int, set[Shape | None]] = defaultdict(set)
    for index in subgraph.inputs + subgraph.outputs:
        needed[index].add(None)

    def agreed(index: int) -> Shape | None:
        order = next(iter(needed[index])) if len(needed[index]) == 1 else None
        return order if order and len(order) == len(subgraph.tensors[index].shape) else None

    for operator in reversed(subgraph.operators):
        unpacks = operator.type in UNPACKING and len(operator.outputs) == 1
        for position, index in enumerate(operator.inputs):
            own = ORDERS.get(operator.type) if position == FILTERS else None
            needed[index].add(agreed(operator.outputs[0]) if unpacks else own)

    orders = {}
    for index, tensor in enumerate(subgraph.tensors):
        if tensor.data is not None and (order := agreed(index)):
            orders[index] = order
    for operator in subgraph.operators:
        if operator.type in UNPACKING and operator.inputs and operator.inputs[0] in orders:
            orders[operator.outputs[0]] = orders[operator.inputs[0]]
    return orders


def reordered(operand: Operand, order: Shape) -> Operand:
    quantization = operand.quantization
    if quantization and len(quantization.scale) > 1:
        quantization = replace(quantization, axis=order.index(quantization.axis))
    return replace(
        operand,
        shape=tuple(operand.shape[axis] for axis in order),
        data=None if operand.data is None else operand.data.transpose(order),
        quantization=quantization,
        layout=Layout.PLAIN,
    )
