"""Finds where NaNs and infinities begin in a model, and whether they do harm.

A plan fuses operations and folds constants, which hides the operation that is to blame. So the file's own operations
are evaluated here, one at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from engine.backends.numpy.interpreter import Interpreter, Values
from engine.backends.numpy.registry import Prepared
from engine.inputs.checking import is_floating
from engine.ir import Array, Graph, Node, Operand, OperandIndex, OperationIndex
from engine.ops import Axes, Kind, traits_of
from engine.passes.editing import with_bodies
from engine.passes.expand_functions import expand_functions
from engine.passes.remove_dead_code import remove_dead_code
from engine.passes.upgrade import upgrade
from engine.shapes.evaluation import has_effect, has_kernel, is_random, try_evaluate

NAN, INFINITY = "NaN", "infinity"
TESTS = {NAN: np.isnan, INFINITY: np.isinf}
# Models use these to test for a NaN, to replace it, or to treat it as a missing value.
HANDLE_NAN = {
    *("Where", "IsNaN", "IsInf", "Equal", "tflite.NotEqual", "tflite.SelectRows"),
    *("Imputer", "LabelEncoder", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
}


@dataclass(eq=False)
class NonfiniteSource:
    """An input, a constant or an operation at which NaNs or infinities begin."""

    kind: str  # NAN or INFINITY
    operand: Operand
    operation: OperationIndex | None  # its index in the file; None for an input or a constant
    label: str  # the operation's type in the file, "input" or "constant"
    intended: bool  # an infinity that the file spells out, such as a mask's
    causes: set["NonfiniteSource"] = field(default_factory=set)  # of a NaN: the infinities that its operation read
    spreads: bool = False  # whether a later tensor holds it too
    effect: str = ""  # the first thing that it does to the model's results, if any

    @property
    def harmful(self) -> bool:
        return bool(self.effect) and not self.intended

    def __str__(self) -> str:
        if self.operation is None:
            return f"the {self.label} {self.operand.name or self.operand.index!r}"
        return f"{self.operation} {self.label}"


def unfolded(model: Graph) -> Graph:
    """The file's own operations and tensors, changed only so far that the kernels can run them."""
    return remove_dead_code(with_bodies(expand_functions, with_bodies(upgrade, model)))


def find_sources(model: Graph, inputs: Mapping[str, Array], observed: Values) -> list[NonfiniteSource]:
    """The sources in running order. `observed` holds a run's tensors, for the operations that cannot be repeated."""
    graph = unfolded(model)
    tracer = _Tracer()
    given = {index: inputs[graph.operands[index].name] for index in graph.inputs}
    for index, value in given.items():
        tracer.add_given(graph.operands[index], value, "input")
    for operand in graph.operands.values():
        if operand.constant:
            tracer.add_given(operand, operand.data, "constant")
    Interpreter(graph, lambda node: Prepared(partial(_repeated, node, observed))).run(given, tracer.tap)
    for name, index in zip(graph.output_names, graph.outputs, strict=True):
        for kind in TESTS:
            _note_effect(tracer.held[index, kind], f"reaches the output {name!r}")
    # A constant whose infinity goes nowhere, such as the open end of a Clip, is not worth a mention.
    return [source for source in tracer.sources if source.effect or source.spreads or not source.operand.constant]


def is_repeatable(node: Node) -> bool:
    """Whether numpy can evaluate it again, and get the same results from the same inputs."""
    return has_kernel(node) and not (is_random(node) or has_effect(node))


def positions_of(kind: str, value: Any) -> Array:
    """Where a tensor holds a NaN or an infinity. For a value that can hold neither, a single False."""
    inexact = isinstance(value, np.ndarray) and (is_floating(value.dtype) or value.dtype.kind == "c")
    return np.asarray(inexact and TESTS[kind](value))


def _repeated(node: Node, observed: Values, *arguments: Any) -> Sequence[Any]:
    """The operation's results, computed again or else taken from the run. One that is not known is None."""
    known = all(value is not None for operand, value in zip(node.inputs, arguments, strict=True) if operand)
    results = try_evaluate(node, arguments) if known and is_repeatable(node) else None
    return results or [operand and observed.get(operand.index) for operand in node.outputs]


class _Tracer:
    def __init__(self) -> None:
        self.sources: list[NonfiniteSource] = []
        # The sources of the NaNs, and of the infinities, that each tensor holds.
        self.held: defaultdict[tuple[OperandIndex, str], set[NonfiniteSource]] = defaultdict(set)

    def add_given(self, operand: Operand, value: Any, label: str) -> None:
        for kind in TESTS:
            if positions_of(kind, value).any():
                self._add_source(
                    NonfiniteSource(kind, operand, None, label, intended=kind == INFINITY and operand.constant)
                )

    def tap(self, node: Node, arguments: list[Any], kernel: Callable[..., Sequence[Any]]) -> Sequence[Any]:
        results = kernel(*arguments)
        read = {kind: {s for index in node.operation.reads for s in self.held[index, kind]} for kind in TESTS}
        for kind in TESTS:
            for operand, value in zip(node.outputs, results, strict=False):
                if operand:
                    self._follow(node, operand, value, kind, read, arguments)
        keeps_nan = any(self.held[index, NAN] for index in node.operation.writes)
        if not keeps_nan and not _handles_nan(node):  # as ArgMax or a cast does, with a meaningless result
            _note_effect(read[NAN], "is hidden by {} {}".format(*_in_file(node)))
        if traits_of(node.type).kind in (Kind.PRODUCT, Kind.RECURRENT):  # no model multiplies matrices by a mask
            for source in read[INFINITY]:
                source.intended = False
        return results

    def _follow(
        self,
        node: Node,
        output: Operand,
        value: Any,
        kind: str,
        read: Mapping[str, set[NonfiniteSource]],
        arguments: Sequence[Any],
    ) -> None:
        """Record which sources an output inherits, and whether the operation is a new one."""
        positions = positions_of(kind, value)
        opaque = not isinstance(value, np.ndarray)  # a sequence, or a value that no run showed: it may hold anything
        if not opaque and not positions.any():
            return
        self.held[output.index, kind] |= read[kind]
        for source in read[kind]:
            source.spreads = True
        if opaque or (read[kind] and not _adds_more(node, kind, positions, arguments)):
            return
        intended = kind == INFINITY and not traits_of(node.type).flops  # it computes nothing, so it cannot overflow
        causes = read[INFINITY] if kind == NAN else set()
        self._add_source(NonfiniteSource(kind, output, *_in_file(node), intended, causes))

    def _add_source(self, source: NonfiniteSource) -> None:
        self.sources.append(source)
        self.held[source.operand.index, source.kind].add(source)


def _adds_more(node: Node, kind: str, positions: Array, arguments: Sequence[Any]) -> bool:
    """Whether it makes some of its own besides those that it reads. Only elementwise work lets us tell."""
    traits = traits_of(node.type)
    if traits.kind is not Kind.ELEMENTWISE or traits.axes is not Axes.KEPT or traits.quantized or node.operation.opset:
        return False  # its inputs may not broadcast to its output
    for argument in arguments:
        positions = positions & ~positions_of(kind, argument)
    return bool(positions.any())


def _note_effect(sources: Iterable[NonfiniteSource], effect: str) -> None:
    for source in sources:
        source.effect = source.effect or effect
        _note_effect(source.causes, f"leads to a NaN at {source}")


def _handles_nan(node: Node) -> bool:
    traits = traits_of(node.type)
    selects = traits.moves_data or traits.kind is Kind.SHAPE or node.operation.bodies
    return bool(selects) or node.type.removeprefix("ai.onnx.ml.") in HANDLE_NAN


def _in_file(node: Node) -> tuple[OperationIndex, str]:
    """The index and type of the file's operation that it stands for."""
    origins = node.operation.origins
    return (OperationIndex(origins[0].index), origins[0].type) if origins else (node.index, node.type)
