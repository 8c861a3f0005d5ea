"""Compute now what does not depend on the inputs' values: shape arithmetic, and weights that are only converted."""

import math
from dataclasses import replace

import numpy as np

from engine.common import limits
from engine.ir import UNKNOWN, UNRANKED, Array, Graph, Node, Operand, OperandIndex, Role
from engine.ops import Kind, traits_of
from engine.ops.qlinear import DEQUANTIZE
from engine.passes.editing import Edit, as_constant
from engine.shapes.evaluation import has_kernel, is_pure, try_evaluate
from engine.shapes.facts import Fact
from engine.shapes.sizes import size_facts

HEAVY_ELEMENTS = 1 << 20  # a costly operation with more elements than this is not folded


def fold_constants(graph: Graph, dequantize: bool = True) -> Graph:
    """Without `dequantize`, quantised weights are left as they are."""
    edit = Edit(graph)
    operands = dict(graph.operands)
    budget = limits.FOLDED_BYTES
    for operation in graph.operations.values():
        of_shape = traits_of(operation.type).kind is Kind.SHAPE
        known = all(operands[index].role in (Role.CONSTANT, Role.SIZE) for index in operation.reads)
        if not operation.writes or not (of_shape or known):
            continue
        if operation.type in DEQUANTIZE and not dequantize:
            continue
        node = Node.of(operation, operands)
        if node.varies:
            if folded := _from_sizes(node):
                edit.replace(operation.index)
                operands |= folded
                edit.operands |= folded
            continue
        nbytes = sum(operand.nbytes for operand in node.outputs if operand)
        if nbytes > budget or any(operand and operand.dynamic for operand in node.outputs):
            continue
        values = _from_shape(node) if of_shape else _from_values(node)
        if values is None:
            continue
        budget -= nbytes
        edit.replace(operation.index)
        for operand, value in zip(node.outputs, values, strict=True):
            if operand is not None:
                operands[operand.index] = edit.make_constant(operand, value)
    return edit.apply()


def _from_sizes(node: Node) -> dict[OperandIndex, Operand]:
    """What is computed from bounded dimensions becomes a constant if it can, and else a list of formulas."""
    facts = size_facts(node, [Fact.of(operand) if operand else None for operand in node.inputs]) or ()
    folded = {}
    for operand, fact in zip(node.outputs, facts, strict=False):
        if operand is None or operand.shape != fact.shape:
            return {}
        constant = as_constant(operand, fact.value)
        folded[operand.index] = constant if fact.sizes is None else replace(constant, role=Role.SIZE, data=fact.sizes)
    return folded


def dequantize_weights(graph: Graph) -> Graph:
    """Fold the quantised weights that are still read as floats."""
    conversions = (operation for operation in graph.operations.values() if operation.type in DEQUANTIZE)
    return fold_constants(graph) if any(graph.operands[each.reads[0]].constant for each in conversions) else graph


def _from_shape(node: Node) -> list[Array | None] | None:
    shape = node.input().shape
    extents = shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    if shape == UNRANKED or UNKNOWN in extents or len(node.outputs) != 1:
        return None
    return [np.array(math.prod(extents) if node.type == "Size" else extents).astype(node.output().dtype)]


def _from_values(node: Node) -> list[Array | None] | None:
    heavy = traits_of(node.type).costly and sum(x.size for x in node.operands) > HEAVY_ELEMENTS
    if heavy or not is_pure(node):
        return None
    if any(operand and operand.data is None for operand in node.inputs):
        # With its weights missing a model is still planned as it would be with them.
        return [None] * len(node.outputs) if has_kernel(node) else None
    values = try_evaluate(node, [operand.data if operand else None for operand in node.inputs])
    if values is None:
        return None
    pairs = zip(node.outputs, values, strict=True)
    as_planned = all(operand is None or value is None or value.shape == operand.shape for operand, value in pairs)
    return values if as_planned else None
