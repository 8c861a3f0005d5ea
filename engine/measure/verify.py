"""Comparing backends tensor by tensor, to find where they first differ."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from engine.backends import DEFAULT, BackendChoice, resolve_all
from engine.common.progress import Progress, portion, silent
from engine.inputs import random_inputs
from engine.ir import Array, Graph, Operand, OperandIndex, OperationIndex
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.shapes.evaluation import is_random

ABSOLUTE_TOLERANCE = 1e-6
RELATIVE_TOLERANCE = 1e-4  # of the tensor's largest magnitude
HALF_PRECISION_TOLERANCE = 1e-2
QUANTIZED_STEPS = 1


@dataclass(frozen=True)
class Comparison:
    """One tensor, as a backend's plan made it, against the default backend's."""

    backend: str  # whose plan this is
    ran_on: str  # where the operation ran in that plan
    operation: OperationIndex
    label: str
    operand: OperandIndex
    name: str
    error: float  # the largest difference
    allowed: float
    has_nan: bool

    @property
    def problem(self) -> str:
        """Empty if there is none."""
        if self.has_nan:
            return "makes a NaN"
        return f"differs by {self.error:.3g}, where {self.allowed:.3g} is allowed" if self.error > self.allowed else ""


@dataclass(frozen=True)
class Verification:
    comparisons: tuple[Comparison, ...]  # the default backend's own first, then each other's in execution order

    @property
    def first_problem(self) -> Comparison | None:
        return next((comparison for comparison in self.comparisons if comparison.problem), None)

    def __str__(self) -> str:
        if first := self.first_problem:
            return (
                f"{first.operation} {first.label} on {first.ran_on} is the first that goes wrong: it {first.problem}."
            )
        others = [comparison for comparison in self.comparisons if comparison.backend != DEFAULT]
        if not others:
            return f"No tensor holds a NaN. There is nothing from another backend to compare with {DEFAULT}'s."
        names = " or ".join(dict.fromkeys(comparison.backend for comparison in others))
        return f"With all that can be on {names}, all {len(others)} tensors agree with {DEFAULT}, and none holds a NaN."


def verify(
    graph: Graph,
    inputs: Mapping[str, Array] | None = None,
    backends: Iterable[BackendChoice] | None = None,
    progress: Progress = silent,
) -> Verification:
    """Run as much as possible on each backend in turn, and compare every tensor with the default backend's."""
    inputs = random_inputs(graph) if inputs is None else inputs
    chosen = resolve_all([DEFAULT, *(backend for backend in resolve_all(backends) if backend.name != DEFAULT)])
    expected: dict[OperandIndex, Array] = {}
    comparisons: list[Comparison] = []
    for done, backend in enumerate(chosen):
        # One list of backends for every plan, so that all have the same units.
        plan = compile(graph, chosen, scheduler=backend.name).fitting(inputs)
        plan.prepare(portion(progress, done / len(chosen), (done + 1) / len(chosen)))
        comparisons += _compare_run(plan, inputs, backend.name, expected)
    return Verification(tuple(comparisons))


def _compare_run(
    plan: Plan, inputs: Mapping[str, Array], backend: str, expected: dict[OperandIndex, Array]
) -> list[Comparison]:
    """The first run fills `expected`."""
    lowered, comparisons, random_operations = plan.lowered, [], _random_operations(plan.graph)

    def compare(operand: Operand, value: Array) -> None:
        index = plan.graph.defs[operand.index]
        if index not in lowered.units or not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            return
        if index in random_operations and backend != DEFAULT:
            return
        error, allowed = _difference(operand, value, expected.setdefault(operand.index, value))
        where = (backend, lowered.backends[index].name, index, lowered.label(index), operand.index, operand.name)
        comparisons.append(Comparison(*where, error, allowed, bool((value != value).any())))

    plan.run(inputs, observer=compare)
    return comparisons


def _random_operations(graph: Graph) -> set[OperationIndex]:
    """The operations that follow from random numbers, and so differ from run to run on any backend."""
    indices: set[OperationIndex] = set()
    for node in graph.nodes():
        if is_random(node) or not indices.isdisjoint(graph.predecessors[node.index]):
            indices.add(node.index)
    return indices


def _difference(operand: Operand, value: Array, expected: Array) -> tuple[float, float]:
    """The largest difference, and the largest that rounding explains."""
    if value.shape != expected.shape:
        return float("inf"), 0.0
    ours, theirs = value.astype(np.float64), expected.astype(np.float64)
    unequal = ours != theirs  # equal infinities have no difference to take
    error = float(np.abs(ours[unequal] - theirs[unequal]).max(initial=0))
    if value.dtype.kind in "iub":
        return error, QUANTIZED_STEPS if operand.quantization else 0
    relative = RELATIVE_TOLERANCE if value.dtype.itemsize > 2 else HALF_PRECISION_TOLERANCE
    return error, ABSOLUTE_TOLERANCE + relative * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
