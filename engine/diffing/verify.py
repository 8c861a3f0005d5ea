"""Checks a model for NaNs and infinities, and each backend's operations against the default backend's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.backends import DEFAULT, BackendChoice, resolve_all
from engine.backends.numpy import evaluate_unit
from engine.backends.numpy.interpreter import Values
from engine.common.progress import Progress, portion, silent
from engine.common.quantities import counted
from engine.diffing.nonfinite import INFINITY, NAN, NonfiniteSource, find_sources, is_repeatable, positions_of
from engine.diffing.tally import Energy
from engine.inputs import check_inputs, random_inputs
from engine.inputs.checking import model_inputs
from engine.ir import Array, Graph, Node, Operand, OperandIndex, OperationIndex
from engine.ops import traits_of
from engine.ops.qlinear import rounds
from engine.passes import at_planned_sizes, simplify
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.shapes.evaluation import is_random

ABSOLUTE_TOLERANCE = 1e-6
RELATIVE_TOLERANCE = 1e-4  # of the tensor's largest magnitude
HALF_PRECISION_TOLERANCE = 1e-2
QUANTIZED_STEPS = 1
WITH_ARTICLE = {NAN: "a NaN", INFINITY: "an infinity"}


@dataclass(frozen=True)
class TensorCheck:
    """One tensor as a backend's plan made it, or the place where a harmful NaN or infinity begins."""

    backend: str  # whose plan this is
    ran_on: str  # where the operation ran in that plan
    operation: OperationIndex | None  # None if an input or a constant is to blame
    label: str
    operand: OperandIndex
    name: str
    error: float  # the largest difference from what the default backend makes of the same inputs
    allowed: float
    has_nan: bool
    drift: float = 0.0  # the largest difference from the default backend's own run, so earlier errors count too
    emulated: bool = False  # host kernels stood in for `ran_on`
    fault: str = ""  # a problem other than too large a difference

    @property
    def problem(self) -> str:
        """Empty if there is none."""
        too_large = f"differs by {self.error:.3g}, where {self.allowed:.3g} is allowed"
        return self.fault or (too_large if self.error > self.allowed else "")

    @property
    def tests_backend(self) -> bool:
        """Whether another backend than the default one really computed the tensor."""
        return self.ran_on == self.backend != DEFAULT and not self.emulated

    @property
    def subject(self) -> str:
        if self.operation is None:
            return f"The {self.label} {self.name or self.operand!r}"
        return f"{self.operation} {self.label}"


@dataclass(frozen=True)
class Verification:
    # Where harmful NaNs and infinities begin; then the default backend's tensors, and each other's, in execution order.
    comparisons: tuple[TensorCheck, ...]
    notes: tuple[str, ...] = ()  # sentences on what is not a problem, but is worth knowing
    has_nan: bool = False  # whether any of the model's tensors holds one, even harmlessly

    @property
    def first_problem(self) -> TensorCheck | None:
        return next((comparison for comparison in self.comparisons if comparison.problem), None)

    def __str__(self) -> str:
        return " ".join([self.blame or self._all_clear(), *self.notes])

    @property
    def blame(self) -> str:
        """Sentences on where the problems begin. Empty if there are none."""
        problems = [comparison for comparison in self.comparisons if comparison.problem]
        sentences = [f"{first.subject} {first.problem}." for first in problems[:1] if first.operation is None]
        if first := next((problem for problem in problems if problem.operation is not None), None):
            sentences.append(f"{first.subject} on {first.ran_on} is the first that goes wrong: it {first.problem}.")
        return " After it, ".join(sentences)

    def _all_clear(self) -> str:
        tested = [comparison for comparison in self.comparisons if comparison.tests_backend]
        if not tested:
            nans = "No output holds a NaN." if self.has_nan else "No tensor holds a NaN."
            return f"{nans} There is nothing from another backend to compare with {DEFAULT}'s."
        names = " and ".join(dict.fromkeys(comparison.backend for comparison in tested))
        nans = "no output holds a NaN" if self.has_nan else "none holds a NaN"
        return f"On {names}, all tensors agree with {DEFAULT} ({len(tested)} compared), and {nans}."


def verify(
    graph: Graph,
    inputs: Mapping[str, Array] | None = None,
    backends: Iterable[BackendChoice] | None = None,
    progress: Progress = silent,
) -> Verification:
    """Trace NaNs and infinities. Then run as much as possible on each backend, and compare every tensor."""
    inputs = check_inputs(graph, random_inputs(graph) if inputs is None else inputs)
    chosen = resolve_all([DEFAULT, *(backend for backend in resolve_all(backends) if backend.name != DEFAULT)])
    comparisons: list[TensorCheck] = []
    notes: list[str] = []
    for done, backend in enumerate(chosen):
        # One list of backends for every plan, so that all have the same units.
        plan = compile(graph, chosen, scheduler=backend.name).branch(inputs).fitting(inputs)
        plan.prepare(portion(progress, done / len(chosen), (done + 1) / len(chosen)))
        values = _observe(plan, inputs)
        if backend.name == DEFAULT:
            baseline, sources = values, find_sources(at_planned_sizes(plan.model), inputs, values)
            comparisons += [_source_problem(source, plan) for source in sources if source.harmful]
            has_nan = any(source.kind == NAN for source in sources)
            notes += _harmless_notes(sources)
        compared = list(_compare_run(plan, backend.name, values, baseline, has_nan))
        comparisons += compared
        if backend.emulated:
            notes.append(f"Host kernels stand in for {backend.name}, so its own arithmetic is not checked.")
        elif note := _drift_note(plan, compared):
            notes.append(note)
    return Verification(tuple(comparisons), tuple(notes), has_nan)


def _observe(plan: Plan, inputs: Mapping[str, Array]) -> Values:
    """The inputs and every unit's outputs in one run. A Permute's copy is left out, so a wrong one shows later."""
    values: dict[OperandIndex, Any] = {operand.index: inputs[operand.name] for operand in model_inputs(plan.model)}

    def keep(operand: Operand, value: Array) -> None:
        if plan.graph.defs[operand.index] in plan.lowered.units:
            values[operand.index] = value

    plan.run(inputs, observer=keep)
    return values


def _source_problem(source: NonfiniteSource, plan: Plan) -> TensorCheck:
    fault = f"{'holds' if source.operation is None else 'makes'} {WITH_ARTICLE[source.kind]}"
    if source.kind == INFINITY and source.operation is not None:  # not every infinity is a problem, so say why
        fault += f", which {source.effect}"
    ran_on = next((plan.lowered.backends[i].name for i in plan.lowered.units if i == source.operation), DEFAULT)
    where = (DEFAULT, ran_on, source.operation, source.label, source.operand.index, source.operand.name)
    return TensorCheck(*where, error=0.0, allowed=0.0, has_nan=source.kind == NAN, fault=fault)


def _harmless_notes(sources: Sequence[NonfiniteSource]) -> Iterator[str]:
    for kind in (NAN, INFINITY):
        if harmless := [source for source in sources if source.kind == kind and not source.harmful]:
            first = next((source for source in harmless if source.effect), harmless[0])
            others = f" Others begin in {counted(len(harmless) - 1, 'more place')}." if harmless[1:] else ""
            effect = first.effect or "does not reach the outputs"
            yield f"There is {WITH_ARTICLE[kind]} that begins at {first}, and {effect}.{others}"


def _drift_note(plan: Plan, comparisons: Sequence[TensorCheck]) -> str | None:
    graph = simplify(plan.model)[-1].graph
    names = dict(zip(graph.outputs, graph.output_names, strict=True))
    drifting = [tensor for tensor in comparisons if tensor.operand in names and tensor.drift > tensor.allowed]
    if not drifting or any(tensor.problem for tensor in comparisons):
        return None
    worst = max(drifting, key=lambda tensor: tensor.drift)
    return (
        "Each operation was judged on the inputs that it got. From end to end, rounding differences grow on "
        f"{worst.backend}: the output {names[worst.operand]!r} differs by {worst.drift:.3g}."
    )


def _compare_run(
    plan: Plan, backend: str, values: Values, baseline: Values, model_has_nan: bool
) -> Iterator[TensorCheck]:
    """Judge each unit on the inputs that it got in this run, so that it is not blamed for an earlier difference."""
    lowered, random_operations = plan.lowered, _random_operations(plan.graph)
    for index in lowered.order:
        unit, ran_on = lowered.units.get(index), lowered.backends[index]
        if unit is None or (index in random_operations and backend != DEFAULT):
            continue
        if backend != DEFAULT and all(map(is_repeatable, unit.members)):
            references = evaluate_unit(unit.exact, values)
        else:  # only the backend under test must match the other run; any other just passes differences on
            run = baseline if ran_on.name == backend else values
            references = [run[operand.index] if operand else None for operand in unit.outputs]
        for operand, reference in zip(unit.outputs, references, strict=False):
            value = values[operand.index] if operand else None
            if not operand or not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
                continue
            has_nan = bool(positions_of(NAN, value).any())
            # On the default backend, a NaN that the file's own operations do not make comes from folding.
            new_nan = has_nan and not (model_has_nan and positions_of(NAN, reference).any())
            yield TensorCheck(
                *(backend, ran_on.name, index, unit.label, operand.index, operand.name),
                error=Energy.of(reference, value).largest,
                allowed=allowed_difference(next(filter(rounds, unit.members), unit.members[-1]), operand, reference),
                has_nan=has_nan,
                drift=Energy.of(baseline[operand.index], value).largest,
                emulated=ran_on.emulated,
                fault="makes a NaN" if new_nan else "",
            )


def _random_operations(graph: Graph) -> set[OperationIndex]:
    """The operations that follow from random numbers, and so differ from run to run on any backend."""
    indices: set[OperationIndex] = set()
    for node in graph.nodes():
        if is_random(node) or not indices.isdisjoint(graph.predecessors[node.index]):
            indices.add(node.index)
    return indices


def allowed_difference(writer: Node | None, operand: Operand, reference: Array) -> float:
    """The largest difference that rounding explains. An input has no writer."""
    if reference.dtype.kind in "iub":
        # Wider results of quantised operators are exact sums.
        rounded = writer and traits_of(writer.type).quantized and reference.dtype.itemsize <= 2
        return QUANTIZED_STEPS if operand.quantization or rounded else 0
    magnitudes = np.abs(reference).astype(np.float64)
    relative = RELATIVE_TOLERANCE if reference.dtype.itemsize > 2 else HALF_PRECISION_TOLERANCE
    return ABSOLUTE_TOLERANCE + relative * float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
