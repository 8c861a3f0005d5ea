"""Operations that run bodies. Their last `captured` inputs are outer values, which every body takes last too."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from engine.backends.numpy.interpreter import Interpreter
from engine.backends.numpy.registry import operator
from engine.ir import Array, Node, Operand, Shape


def _scratch(node: Node) -> int:
    """A body has no arena, so at worst all its tensors are alive at once, beside a kernel's own few copies."""
    bodies = node.operation.bodies.values()
    sizes = [operand.nbytes for body in bodies for operand in body.operands.values() if not operand.constant]
    return sum(sizes) + 4 * max(sizes, default=0) + 2 * sum(output.nbytes for output in node.outputs if output)


def _divided(inputs: Sequence[Any], captured: int) -> tuple[list[Any], list[Any]]:
    own = len(inputs) - captured
    return list(inputs[:own]), list(inputs[own:])


def _stacked(steps: list[Array], declared: Operand, axis: int = 0) -> Array:
    if steps:
        return np.stack(steps, axis)
    known = [max(extent, 0) for extent in declared.shape if extent >= -1]
    return np.moveaxis(np.empty((0, *known), declared.dtype), 0, axis)


def _declared_outputs(body: Interpreter, skipped: int) -> list[Operand]:
    return [body.graph.operands[index] for index in body.graph.outputs[skipped:]]


@operator("If", any_type=True, scratch=_scratch)
def branch(
    condition: Array, *outer: Any, captured: int = 0, else_branch: Interpreter, then_branch: Interpreter
) -> tuple[Any, ...]:
    return tuple((then_branch if condition.item() else else_branch)(*outer))


@operator("Loop", any_type=True, scratch=_scratch)
def loop(
    trips: Array | None = None, condition: Array | None = None, *inputs: Any, body: Interpreter, captured: int = 0
) -> tuple[Any, ...]:
    carried, outer = _divided(inputs, captured)
    declared = _declared_outputs(body, 1 + len(carried))
    scanned: list[list[Array]] = [[] for _ in declared]
    going = np.array(True) if condition is None else condition
    counter_shape = (1,) if body.graph.operands[body.graph.inputs[0]].shape == (1,) else ()
    for trip in count() if trips is None else range(trips.item()):
        if not going.item():
            break
        going, *results = body(np.full(counter_shape, trip, np.int64), going, *carried, *outer)
        carried = results[: len(carried)]
        for steps, result in zip(scanned, results[len(carried) :], strict=True):
            steps.append(result)
    return *carried, *map(_stacked, scanned, declared)


@operator("Scan", any_type=True, scratch=_scratch)
def scan(
    *inputs: Any,
    body: Interpreter,
    captured: int = 0,
    num_scan_inputs: int,
    scan_input_axes: Shape = (),
    scan_input_directions: Shape = (),
    scan_output_axes: Shape = (),
    scan_output_directions: Shape = (),
) -> tuple[Any, ...]:
    own, outer = _divided(inputs, captured)
    carried, sources = _divided(own, num_scan_inputs)
    declared = _declared_outputs(body, len(carried))
    sources = [np.moveaxis(x, axis, 0) for x, axis in zip(sources, scan_input_axes or [0] * len(sources), strict=True)]
    for position in np.flatnonzero(scan_input_directions):
        sources[position] = sources[position][::-1]

    scanned: list[list[Array]] = [[] for _ in declared]
    for step in range(len(sources[0])):
        results = body(*carried, *[source[step, ...] for source in sources], *outer)
        carried = results[: len(carried)]
        for steps, result in zip(scanned, results[len(carried) :], strict=True):
            steps.append(result)
    for position in np.flatnonzero(scan_output_directions):
        scanned[position].reverse()
    return *carried, *map(_stacked, scanned, declared, scan_output_axes or [0] * len(scanned))


@operator("SequenceMap", any_type=True)
def sequence_map(*inputs: Any, body: Interpreter, captured: int = 0) -> tuple[list[Array], ...]:
    own, outer = _divided(inputs, captured)
    results = [body(*[x[item] if isinstance(x, list) else x for x in own], *outer) for item in range(len(own[0]))]
    return tuple([result[position] for result in results] for position in range(len(body.graph.outputs)))


@operator("tflite.While", any_type=True, scratch=_scratch)
def tflite_while(*carried: Array, body: Interpreter, cond: Interpreter) -> tuple[Array, ...]:
    while cond(*carried)[0].item():
        carried = tuple(body(*carried))
    return carried
