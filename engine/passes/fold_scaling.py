"""Fold batch normalisation, bias and other per-channel arithmetic into the convolution before it.

Where there is no convolution to take it, a batch normalisation and what follows become one Mul and one Add.
"""

from dataclasses import dataclass, replace

import numpy as np

from engine.common.paging import page_out
from engine.ir import Array, Graph, Node, Operand, OperandIndex, OperationIndex
from engine.passes.editing import Edit, only_user

NORMALIZATION = "BatchNormalization"


@dataclass(frozen=True)
class Affine:
    """x * scale + shift, with one pair for each channel."""

    scale: Array
    shift: Array

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


@dataclass(frozen=True)
class Chain:
    """Operations in a row, and the affine map that those after a convolution amount to."""

    nodes: tuple[Node, ...]
    affine: Affine

    @property
    def has_weights(self) -> bool:
        return all(x.data is not None for node in self.nodes for x in node.operands if x.constant)


def fold_scaling(graph: Graph) -> Graph:
    edit = Edit(graph)
    folded: set[OperationIndex] = set()
    for index, operation in graph.operations.items():
        if operation.type not in ("Conv", "ConvTranspose", NORMALIZATION) or index in folded:
            continue
        with np.errstate(all="ignore"):
            chain = _chain_from(graph, graph.node(index))
            if chain is None or (len(chain.nodes) == 1 and operation.type != NORMALIZATION):
                continue
            for node in chain.nodes[1:]:
                folded.add(node.index)
                edit.replace(node.index)
            (_into_mul_add if operation.type == NORMALIZATION else _into_convolution)(edit, chain)
    return edit.apply()


def _chain_from(graph: Graph, first: Node) -> Chain | None:
    result = first.output()
    if first.quantized or "activation" in first.attributes or result.dtype.kind != "f" or len(result.shape) < 2:
        return None
    axis = len(result.shape) - 1 if first.attributes.get("channels_last") else 1
    channels = result.shape[axis]
    if channels < 1 or not all(operand is None or operand.constant for operand in first.inputs[1:]):
        return None
    if first.type == NORMALIZATION:
        affine = _normalization(first, axis, channels)
    else:
        bias = first.optional_input(2)
        shift = _per_channel(bias, 1, 0, channels) if bias else np.zeros(channels)
        affine = None if shift is None else Affine(np.ones(channels), shift)
    if affine is None:
        return None

    nodes = [first]
    while (user := only_user(graph, nodes[-1].output().index)) and (step := _step(user, nodes[-1].output(), axis)):
        combined = affine.then(step)
        if not np.isfinite(np.array([combined.scale, combined.shift]).astype(result.dtype)).all():
            break
        nodes.append(user)
        affine = combined
    return Chain(tuple(nodes), affine)


def _step(node: Node, source: Operand, axis: int) -> Affine | None:
    """What the node does to `source`, if that is to scale and shift its channels."""
    channels = source.shape[axis]
    if node.quantized or node.operation.opset is not None or "activation" in node.attributes:
        return None
    if node.type == NORMALIZATION and node.inputs[0] is source:
        return _normalization(node, axis, channels)
    if node.type not in ("Add", "Sub", "Mul", "Div") or len(node.inputs) != 2:
        return None
    source_first = node.inputs[0] is source
    value = _per_channel(node.input(1 if source_first else 0), len(source.shape), axis, channels)
    if value is None:
        return None
    ones, zeros = np.ones(channels), np.zeros(channels)
    if node.type == "Add":
        return Affine(ones, value)
    if node.type == "Mul":
        return Affine(value, zeros)
    if node.type == "Sub":
        return Affine(ones, -value) if source_first else Affine(-ones, value)
    return Affine(1 / value, zeros) if source_first else None


def _normalization(node: Node, axis: int, channels: int) -> Affine | None:
    inference = len(node.outputs) == 1 and not node.attributes.get("training_mode") and node.operation.opset is None
    if not inference or axis != 1:
        return None
    scale, shift, mean, variance = (_per_channel(node.input(position), 1, 0, channels) for position in (1, 2, 3, 4))
    if scale is None or shift is None or mean is None or variance is None:
        return None
    scale = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return Affine(scale, shift - mean * scale)


def _per_channel(operand: Operand, rank: int, axis: int, channels: int) -> Array | None:
    """A constant's value for each channel, if broadcasting it to `rank` axes varies along `axis` alone."""
    shape = (1,) * (rank - len(operand.shape)) + operand.shape
    if not operand.constant or len(shape) > rank or shape[axis] not in (1, channels) or operand.size != shape[axis]:
        return None
    if operand.data is None:
        return np.ones(channels)  # stands in for missing weights, so that the plan is the same; the result is dropped
    return np.broadcast_to(operand.data.astype(np.float64).ravel(), channels)


def _into_convolution(edit: Edit, chain: Chain) -> None:
    first, scale = chain.nodes[0], chain.affine.scale
    weights, dtype = first.input(1), first.output().dtype
    weights_index = weights.index
    if not chain.has_weights:
        weights_index = edit.constant(weights.name, weights.shape, dtype, None)
    elif weights.data is not None and (scale != 1).any():
        weights_index = edit.array(weights.name, _scaled(first, weights.data, scale))
        page_out(weights.data)
    bias = _constant(edit, chain, "bias", chain.affine.shift, scale.shape)
    folded = replace(
        first.operation,
        inputs=(first.input().index, weights_index, bias),
        outputs=chain.nodes[-1].operation.outputs,
        origins=tuple(origin for node in chain.nodes for origin in node.operation.origins),
    )
    edit.replace(first.index, folded)


def _scaled(convolution: Node, weights: Array, scale: Array) -> Array:
    scale = scale.astype(np.promote_types(weights.dtype, np.float32))
    if convolution.type == "ConvTranspose":  # its weights are [inputs, outputs of a group, ...]
        groups = convolution.attributes.get("group", 1)
        scale = np.repeat(scale.reshape(groups, -1), len(weights) // groups, axis=0)
    scale = scale.reshape(scale.shape + (1,) * (weights.ndim - scale.ndim))
    return (weights * scale).astype(weights.dtype, copy=False)


def _into_mul_add(edit: Edit, chain: Chain) -> None:
    first, last = chain.nodes[0], chain.nodes[-1]
    result = last.output()
    shape = (result.shape[1], *[1] * (len(result.shape) - 2))
    scaled = edit.operand(result, name=f"{result.name}/scaled")
    multiply = replace(
        first.operation,
        type="Mul",
        inputs=(first.input().index, _constant(edit, chain, "scale", chain.affine.scale, shape)),
        outputs=(scaled,),
        attributes={},
        origins=tuple(origin for node in chain.nodes for origin in node.operation.origins),
    )
    shift = _constant(edit, chain, "shift", chain.affine.shift, shape)
    edit.replace(first.index, multiply, edit.beside(last.operation, "Add", [scaled, shift], result.index))


def _constant(edit: Edit, chain: Chain, name: str, value: Array, shape: tuple[int, ...]) -> OperandIndex:
    result = chain.nodes[-1].output()
    data = value.astype(result.dtype).reshape(shape) if chain.has_weights else None
    return edit.constant(f"{result.name}/{name}", shape, result.dtype, data)
