"""Mistakes that the schemas' rules let through, and that would otherwise surface in a kernel or an arena."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.errors import GraphError
from engine.ir import UNKNOWN, Graph, Node
from engine.ops import traits_of
from engine.ops.window import node_window
from engine.shapes.facts import Fact

POSITIVE = ("strides", "dilations", "kernel_shape", "group", "blocksize", "num_outputs")


def check_attributes(node: Node) -> None:
    """Some of ONNX's rules divide by these attributes without checking them."""
    for name in POSITIVE:
        value = node.attributes.get(name, 1)
        if min(value if isinstance(value, tuple) else (value,), default=1) < 1:
            raise ValueError(f"{name} is {value}, but must be positive")


def check_resized(before: Graph, after: Graph) -> None:
    """The TFLite reader chooses the padding or the rounding of some operations for the image size in the file."""
    for node in before.nodes() if before.format in ("tflite", "circle") else ():
        if node.type == "ConvTranspose" or (node.type == "Resize" and node.attributes["mode"] == "nearest"):
            old, new = node.input().shape[1:-1], after.node(node.index).input().shape[1:-1]
            if old != new:
                raise GraphError(f"{node} is fixed to an image of {list(old)}, not {list(new)}. Convert it again.")


def _reshape(node: Node, inputs: Any, output: Fact) -> None:
    if inputs[0].static and output.static and inputs[0].size != output.size:
        raise ValueError(f"{inputs[0].size:,} elements cannot take the shape {list(output.shape)}")


def _window(node: Node, inputs: Any, output: Fact) -> None:
    """The schema's division rounds towards zero, which finds room for one window where there is none."""
    if output.static and inputs[0].static and inputs[0].size and not (output.size and all(node_window(node).output)):
        raise ValueError("its window is larger than its input")


def _convolution(node: Node, inputs: Any, output: Fact) -> None:
    image, weights = inputs[0], inputs[traits_of(node.type).weights]
    if len(image.shape) < 3 or not weights.static:
        return
    channels = image.shape[-1 if node.attributes.get("channels_last") else 1]
    group = node.attributes.get("group", 1)
    wanted = weights.shape[0] if node.type == "ConvTranspose" else weights.shape[1] * group
    if channels not in (UNKNOWN, wanted):
        raise ValueError(f"its weights are for {wanted} input channels, not {channels}")
    if node.attributes.get("kernel_shape", weights.shape[2:]) != weights.shape[2:]:
        raise ValueError(f"its kernel_shape {list(node.attributes['kernel_shape'])} is not that of its weights")
    _window(node, inputs, output)


def _gather(node: Node, inputs: Any, output: Fact) -> None:
    """A table of positions is often all that limits the length of a sequence."""
    shape, indices = inputs[0].shape, inputs[1].value
    if indices is None or not indices.size or not inputs[0].static:
        return
    if node.type == "GatherND":
        extents = np.array(shape[node.attributes.get("batch_dims", 0) :][: indices.shape[-1]])
    else:
        extents = np.array(shape[node.attributes.get("axis", 0)])
    outside = (indices >= extents) | (indices < -extents)
    if outside.any():
        raise ValueError(f"its index {indices[outside][0]} lies outside its input")


CHECKS: dict[str, Callable[[Node, Any, Fact], None]] = {
    "AveragePool": _window,
    "Conv": _convolution,
    "ConvInteger": _convolution,
    "ConvTranspose": _convolution,
    "Gather": _gather,
    "GatherElements": _gather,
    "GatherND": _gather,
    "MaxPool": _window,
    "QLinearConv": _convolution,
    "Reshape": _reshape,
}
