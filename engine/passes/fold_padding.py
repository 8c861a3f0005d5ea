"""Fold a Pad with zeros into the convolution that follows it."""

from dataclasses import replace

import numpy as np

from engine.ir import Array, Graph, Node
from engine.passes.editing import Edit, only_user


def fold_padding(graph: Graph) -> Graph:
    edit = Edit(graph)
    for index, operation in graph.operations.items():
        if operation.type != "Pad" or operation.opset is not None:
            continue
        pad = graph.node(index)
        convolution = only_user(graph, pad.output().index)
        widths = _zero_widths(pad)
        if widths is None or convolution is None or not _takes_padding(convolution, pad):
            continue
        channels = -1 if convolution.attributes.get("channels_last") else 1
        if widths[:, [0, channels]].any():
            continue
        pads = np.delete(widths, [0, channels], axis=1).ravel() + convolution.attributes.get("pads", 0)
        attributes = {name: value for name, value in convolution.attributes.items() if name != "auto_pad"}
        folded = replace(
            convolution.operation,
            inputs=(operation.inputs[0], *convolution.operation.inputs[1:]),
            attributes=attributes | {"pads": tuple(pads.tolist())},
            origins=convolution.operation.origins + operation.origins,
        )
        edit.replace(index)
        edit.replace(convolution.index, folded)
    return edit.apply()


def _takes_padding(node: Node, pad: Node) -> bool:
    as_image = node.type == "Conv" and pad.output().index not in node.operation.inputs[1:]
    return as_image and node.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")


def _zero_widths(pad: Node) -> Array | None:
    """How many zeros it puts before and after each axis, as two rows, if that is all it does."""
    rank = len(pad.input().shape)
    if pad.quantized or pad.attributes.get("mode", "constant") != "constant" or rank < 3:
        return None
    if any(operand and (not operand.constant or operand.data is None) for operand in pad.inputs[1:]):
        return None
    widths, value, axes = (operand.data if operand else None for operand in map(pad.optional_input, (1, 2, 3)))
    if widths is None or (widths < 0).any() or (value is not None and value.any()):
        return None
    if widths.size != 2 * (rank if axes is None else axes.size):
        return None
    full = np.zeros((2, rank), np.int64)
    full[:, slice(None) if axes is None else axes] = widths.reshape(2, -1)
    return full
