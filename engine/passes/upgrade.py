"""Rewrite the operations of old opsets whose newest form depends on their inputs' types and shapes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Graph, Node, OperandIndex, Operation
from engine.passes.editing import Edit

Upgrade = Callable[[Edit, Node], list[Operation] | None]


def upgrade(graph: Graph) -> Graph:
    edit = Edit(graph)
    for index, operation in graph.operations.items():
        if operation.opset is None or not operation.reads:
            continue
        rewrite = _aligned_broadcast if "broadcast" in operation.attributes else UPGRADES.get(operation.type)
        operations = rewrite(edit, graph.node(index)) if rewrite else None
        if operations:
            edit.replace(index, *operations)
    return edit.apply()


def _newest(node: Node, inputs: list[OperandIndex | None], **attributes: Any) -> Operation:
    return replace(node.operation, inputs=tuple(inputs), attributes=attributes, opset=None)


def _scalar(edit: Edit, node: Node, name: str) -> OperandIndex | None:
    """An attribute as a constant of the input's dtype. These operators took floats only."""
    if name not in node.attributes:
        return None
    dtype = np.float32 if node.input().dtype.hasobject else node.input().dtype
    with np.errstate(all="ignore"):
        return edit.array(f"{node.output().name}/{name}", np.array(node.attributes[name]).astype(dtype))


def _clip(edit: Edit, node: Node) -> list[Operation]:
    return [_newest(node, [node.input().index, _scalar(edit, node, "min"), _scalar(edit, node, "max")])]


def _pad(edit: Edit, node: Node) -> list[Operation]:
    widths = np.array(node.attributes.get("pads", node.attributes.get("paddings", ())), np.int64)
    inputs = [node.input().index, edit.array(f"{node.output().name}/pads", widths), _scalar(edit, node, "value")]
    return [_newest(node, inputs, mode=node.attributes.get("mode", "constant"))]


def _softmax(edit: Edit, node: Node) -> list[Operation]:
    """It used to work on all the axes from `axis` on, flattened into one."""
    source, result, axis = node.input(), node.output(), node.attributes.get("axis", 1)
    if axis == -1:
        return [_newest(node, [source.index], axis=-1)]
    if source.shape != UNRANKED:
        long_axes = [each for each in range(len(source.shape))[axis:] if source.shape[each] != 1]
        if len(long_axes) <= 1:
            return [_newest(node, [source.index], axis=long_axes[0] if long_axes else -1)]

    rows = UNKNOWN if source.dynamic else math.prod(source.shape[:axis])
    columns = UNKNOWN if source.dynamic else math.prod(source.shape[axis:])
    flat = edit.tensor(f"{result.name}/flat", (rows, columns), result.dtype)
    normalised = edit.tensor(f"{result.name}/normalised", (rows, columns), result.dtype)
    rank = UNKNOWN if source.shape == UNRANKED else len(source.shape)
    shape = edit.tensor(f"{result.name}/shape", (rank,), np.dtype(np.int64))
    return [
        edit.beside(node.operation, "Shape", [source.index], shape),
        edit.beside(node.operation, "Flatten", [source.index], flat, axis=axis),
        replace(_newest(node, [flat], axis=-1), outputs=(normalised,)),
        edit.beside(node.operation, "Reshape", [normalised, shape], result.index, allowzero=1),
    ]


def _aligned_broadcast(edit: Edit, node: Node) -> list[Operation] | None:
    """The second input used to line up with the first at `axis`, where now it lines up at the end."""
    first, second = node.input(0), node.input(1)
    if UNRANKED in (first.shape, second.shape):
        return None
    missing = len(first.shape[node.attributes.get("axis", 1) :]) - len(second.shape)
    if missing <= 0:
        return [_newest(node, [first.index, second.index])]
    name = f"{second.name}/aligned"
    axes = edit.array(f"{name}/axes", np.arange(-missing, 0, dtype=np.int64))
    aligned = edit.tensor(name, second.shape + (1,) * missing, second.dtype)
    return [
        edit.beside(node.operation, "Unsqueeze", [second.index, axes], aligned),
        _newest(node, [first.index, aligned]),
    ]


def _group_normalization(edit: Edit, node: Node) -> list[Operation] | None:
    """Its scale and bias used to have one entry a group, and now have one a channel."""
    source = node.input()
    if len(source.shape) < 2 or source.shape[1] == UNKNOWN:
        return None
    inputs: list[OperandIndex | None] = [source.index]
    for parameter in (node.input(1), node.input(2)):
        if parameter.data is None or not parameter.size:
            return None
        inputs.append(edit.array(parameter.name, np.repeat(parameter.data, source.shape[1] // parameter.size)))
    return [replace(node.operation, inputs=tuple(inputs), opset=None)]


UPGRADES: dict[str, Upgrade] = {
    "Clip": _clip,
    "GroupNormalization": _group_normalization,
    "Hardmax": _softmax,
    "LogSoftmax": _softmax,
    "Pad": _pad,
    "PRelu": _aligned_broadcast,
    "Softmax": _softmax,
}
