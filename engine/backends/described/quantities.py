"""The quantities of an operation that a chip's manual puts limits on."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from engine.ir import Layout, Node, Operand, Shape
from engine.ops import Kind, traits_of
from engine.ops.traits import Axes


def is_depthwise(node: Node) -> bool:
    """Whether it is a convolution in which each filter reads one channel."""
    if node.type != "Conv" or (weights := node.optional_input(1)) is None:
        return False
    declared = any(origin.type == "DEPTHWISE_CONV_2D" for origin in node.operation.origins[:1])
    return declared or (node.attributes.get("group", 1) != 1 and weights.shape[1:2] == (1,))


def tensors(node: Node) -> list[Operand]:
    """What it reads and writes in a run. Constants are left out, since a chip's compiler can convert them."""
    return [operand for operand in node.operands if not operand.constant]


def _extents(node: Node, operands: Iterable[Operand | None], letter: str) -> list[int]:
    """Of the images among the operands, along the axis N, C, H or W."""
    own = Layout.NHWC if node.attributes.get("channels_last") else Layout.NCHW
    extents = []
    for operand in filter(None, operands):
        layout = own if traits_of(node.type).axes is Axes.IMAGE else operand.layout
        if len(operand.shape) == 4 and not operand.constant and layout is not Layout.PLAIN:
            extents.append(operand.shape[layout.index(letter)])
    return extents


def _image(letter: str, node: Node) -> list[int]:
    return _extents(node, node.operands, letter)


def _growth(letter: str, node: Node) -> list[float]:
    ends = zip(_extents(node, node.inputs[:1], letter), _extents(node, node.outputs[:1], letter), strict=False)
    return [after / before for before, after in ends if before]


def _spatial(node: Node, name: str) -> Shape:
    """An attribute with a number for each axis of the kernel."""
    return node.attributes.get(name) or (1,) * len(_kernel(node))


def _kernel(node: Node) -> Shape:
    traits = traits_of(node.type)
    weights = node.optional_input(traits.weights) if traits.kind is Kind.PRODUCT and traits.axes is Axes.IMAGE else None
    return weights.shape[2:] if weights else node.attributes.get("kernel_shape", ())


def _dilated(node: Node) -> Shape:
    return tuple((taps - 1) * step + 1 for taps, step in zip(_kernel(node), _spatial(node, "dilations"), strict=False))


def _area(kernel: Shape) -> list[int]:
    return [math.prod(kernel)] if kernel else []


def _broadcast_inputs(node: Node) -> list[int]:
    """How many operands are repeated to fit the output. A scalar, a condition and a matrix of weights do not count."""
    shape = node.output().shape
    if node.type in ("MatMul", "tflite.BatchMatMul"):
        left, right = node.input(0), node.input(1)
        operands = [left] if right.constant and len(right.shape) == 2 else [left, right]
        return [sum(operand.shape[:-2] != shape[:-2] for operand in operands)]
    if traits_of(node.type).kind is not Kind.ELEMENTWISE:
        return []
    values = node.inputs[1:] if node.type == "Where" else node.inputs
    return [sum(operand.shape not in ((), (1,), shape) for operand in values if operand)]


def _indices(node: Node) -> list[Operand]:
    return [node.input(1)] if node.type in ("Gather", "GatherElements", "GatherND") else []


def _unbounded_axes(node: Node) -> list[int]:
    is_strided = any(origin.type == "STRIDED_SLICE" for origin in node.operation.origins[:1])
    return [len(node.input().shape) - node.input(1).size] if is_strided else []


# Each gives the values that an operation has. One that has none, as a Relu has no kernel, passes the limit.
QUANTITIES: dict[str, Callable[[Node], Iterable[float]]] = {
    "rank": lambda node: [len(operand.shape) for operand in tensors(node)],
    "dimension": lambda node: [extent for operand in tensors(node) for extent in operand.shape],
    "elements": lambda node: [operand.size for operand in tensors(node)],
    "batch": partial(_image, "N"),
    "height": partial(_image, "H"),
    "width": partial(_image, "W"),
    "channels": partial(_image, "C"),
    "input_channels": lambda node: _extents(node, node.inputs[:1], "C"),
    "output_channels": lambda node: _extents(node, node.outputs[:1], "C"),
    "kernel_height": lambda node: _kernel(node)[-2:-1],
    "kernel_width": lambda node: _kernel(node)[-1:],
    "kernel_area": lambda node: _area(_kernel(node)),
    "dilated_kernel_height": lambda node: _dilated(node)[-2:-1],
    "dilated_kernel_width": lambda node: _dilated(node)[-1:],
    "dilated_kernel_area": lambda node: _area(_dilated(node)),
    "stride_height": lambda node: _spatial(node, "strides")[-2:-1],
    "stride_width": lambda node: _spatial(node, "strides")[-1:],
    "depth_multiplier": lambda node: _growth("C", node) if is_depthwise(node) else [],
    "scale": lambda node: _growth("H", node) + _growth("W", node),
    "inputs": lambda node: [len(list(filter(None, node.inputs)))],
    "index_rank": lambda node: [len(indices.shape) for indices in _indices(node)],
    "index_bits": lambda node: [8 * indices.dtype.itemsize for indices in _indices(node)],
    "broadcast_inputs": _broadcast_inputs,
    "unbounded_axes": _unbounded_axes,
    "weight_bytes": lambda node: [sum(operand.nbytes for operand in node.operands if operand.constant)],
}
