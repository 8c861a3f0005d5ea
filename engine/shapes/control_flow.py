"""Shapes through If, Loop and Scan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Graph, Node
from engine.shapes.facts import NOTHING_KNOWN, Fact

# Infers a body from facts on its inputs, and gives it back with the facts on its outputs.
InferBody = Callable[[Graph, Sequence[Fact]], tuple[Graph, list[Fact]]]
Inferred = tuple[dict[str, Graph], list[Fact]]  # the bodies by attribute name, and the operation's outputs


def either(one: Fact, other: Fact) -> Fact:
    """What is known of a value that may be either of the two."""
    if one.dtype != other.dtype:
        return NOTHING_KNOWN
    if len(one.shape) != len(other.shape) or UNRANKED in (one.shape, other.shape):
        return Fact(UNRANKED, one.dtype)
    return Fact(tuple(a if a == b else UNKNOWN for a, b in zip(one.shape, other.shape, strict=True)), one.dtype)


def _if(node: Node, inputs: Any, infer: InferBody) -> Inferred:
    then_branch, if_true = infer(node.attributes["then_branch"], inputs[1:])
    else_branch, if_false = infer(node.attributes["else_branch"], inputs[1:])
    if inputs[0].value is None:
        outputs = [either(*pair) for pair in zip(if_true, if_false, strict=True)]
    else:
        outputs = if_true if inputs[0].value.item() else if_false
    return {"then_branch": then_branch, "else_branch": else_branch}, outputs


def _loop(node: Node, inputs: Any, infer: InferBody) -> Inferred:
    formal = len(inputs) - node.attributes.get("captured", 0)
    condition = inputs[1] or Fact((), np.dtype(bool))
    # Some exporters declare the counter as a vector of one, and compute with it as such.
    declared = node.attributes["body"]
    counter = Fact((1,) if declared.operands[declared.inputs[0]].shape == (1,) else (), np.dtype(np.int64))
    body, carried, scanned = _settle(node, [counter], [condition, *inputs[2:formal]], inputs[formal:], infer)
    # After zero iterations a scanned output is empty, and its other dimensions are not known.
    return {"body": body}, [*carried[1:], *(Fact(UNRANKED, fact.dtype) for fact in scanned)]


def _scan(node: Node, inputs: Any, infer: InferBody) -> Inferred:
    formal = len(inputs) - node.attributes.get("captured", 0)
    states = formal - node.attributes["num_scan_inputs"]
    scans = inputs[states:formal]
    axes = node.attributes.get("scan_input_axes", (0,) * len(scans))
    slices = [_without_axis(fact, axis) for fact, axis in zip(scans, axes, strict=True)]
    body, carried, scanned = _settle(node, [], inputs[:states], [*slices, *inputs[formal:]], infer)
    turns = UNKNOWN if scans[0].shape == UNRANKED else scans[0].shape[axes[0]]
    axes = node.attributes.get("scan_output_axes", (0,) * len(scanned))
    return {"body": body}, [*carried, *(_with_axis(*pair, turns) for pair in zip(scanned, axes, strict=True))]


def _settle(
    node: Node, before: list[Fact], carried: list[Fact], after: list[Fact], infer: InferBody
) -> tuple[Graph, list[Fact], list[Fact]]:
    """Widen the shapes of the carried values until they hold in every iteration."""
    carried = [Fact(fact.shape, fact.dtype) for fact in carried]
    while True:
        body, results = infer(node.attributes["body"], [*before, *carried, *after])
        widened = [either(*pair) for pair in zip(carried, results[: len(carried)], strict=True)]
        if [(fact.shape, fact.dtype) for fact in widened] == [(fact.shape, fact.dtype) for fact in carried]:
            return body, carried, results[len(carried) :]
        carried = widened


def _without_axis(fact: Fact, axis: int) -> Fact:
    shape = list(fact.shape)
    if fact.shape != UNRANKED:
        del shape[axis]
    return Fact(tuple(shape), fact.dtype)


def _with_axis(fact: Fact, axis: int, extent: int) -> Fact:
    shape = list(fact.shape)
    if fact.shape != UNRANKED:
        shape.insert(axis % (len(shape) + 1), extent)
    return Fact(tuple(shape), fact.dtype)


def _while(node: Node, inputs: Any, infer: InferBody) -> Inferred:
    body, carried, _ = _settle(node, [], inputs, [], infer)
    condition, _ = infer(node.attributes["cond"], carried)
    return {"cond": condition, "body": body}, carried


CONTROL_FLOW: dict[str, Callable[[Node, Any, InferBody], Inferred]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "tflite.While": _while,
}
