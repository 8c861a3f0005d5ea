"""Judges each tensor of a dump: is a difference rounding, inherited, or a fault of its own?

The model runs once by itself, and once with each dumped tensor in place of its own. In the second run a layer reads
what it read on the device, so a difference is its own. Where the dump has gaps, the same holds for a span of layers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np

from engine.backends.numpy.interpreter import Values
from engine.diffing.dumps import Dumped
from engine.diffing.encodings import Encoding
from engine.diffing.nonfinite import NAN, positions_of, unfolded
from engine.diffing.running import interpreter, on_results
from engine.diffing.tally import Energy, are_comparable, json_db
from engine.diffing.verify import allowed_difference
from engine.inputs.checking import is_floating, model_inputs
from engine.ir import Array, Graph, Node, Operand, OperandIndex
from engine.ops import traits_of
from engine.shapes.evaluation import is_pure

LONGEST_NAME = 40  # converters join the names of all the layers that they fuse
FLOAT16_MAX = 65504
MASK = 5e3  # larger values that agree exactly, as those of an attention mask do, must not widen the tolerance
# How another runtime's rounding is imitated in the tensors that the dump lacks.
JITTERED_RUNS = 3
JITTERED_SHARE = 0.1  # of the integers move by one step
JITTER_ULPS = 8
MARGIN = 2  # times the largest difference that the imitation makes


class Accord(StrEnum):
    EQUAL = "equal"
    ROUNDING = "rounding"
    INHERITED = "inherited"  # its layers are right for what they were given, but an earlier fault shows in it
    FAULT = "fault"


@dataclass(frozen=True)
class DumpedTensor:
    operand: Operand
    file: str
    span: Mapping[int, str]  # the file's operations since the dumped tensors before it; none for an input
    accord: Accord
    own: Energy  # against this computer's result from the device's earlier tensors, in real numbers
    so_far: Energy  # against this computer's own run
    difference: float  # the largest behind `own`, as the tensor is stored
    allowed: float  # the largest that rounding explains
    is_output: bool
    has_nan: bool

    @property
    def place(self) -> str:
        labels = list(self.span.values())
        if len(labels) > 1:
            return f"{labels[0]} to {labels[-1]} ({len(labels):,} operations)"
        return labels[0] if labels else f"the input {self.operand.name!r}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "index": int(self.operand.index),
            "name": self.operand.name,
            "file": self.file,
            "operations": list(self.span),
            "verdict": str(self.accord),
            "own_sqnr_db": json_db(self.own.db),
            "sqnr_db": json_db(self.so_far.db),
            "largest_difference": self.difference if np.isfinite(self.difference) else None,
            "allowed_difference": self.allowed,
        }


class Replay:
    """The runs of one model beside its dump."""

    def __init__(
        self,
        model: Graph,
        dump: Mapping[OperandIndex, Dumped],
        encodings: Mapping[OperandIndex, Encoding],
        inputs: Mapping[str, Array],
    ) -> None:
        self.graph = unfolded(model)
        self._dump, self._encodings, self._interpreter = dump, encodings, interpreter(self.graph)
        self._inputs = {operand.index: inputs[operand.name] for operand in model_inputs(model)}
        self.fixed = _from_constants(self.graph)
        self.theirs: Values = {}
        self._own = self._run(as_device=True)

    def judged(self, with_inputs: bool) -> Iterator[DumpedTensor]:
        alone = self._run(as_device=False)
        spans = {index: self._span(index) for index in self._own if with_inputs or index not in self._inputs}
        jitter = self._jitter() if any(len(nodes) > 1 for nodes, _ in spans.values()) else {}
        spoilt: set[OperandIndex] = set()
        for index, (nodes, sources) in spans.items():
            operand, ours, theirs = self.graph.operands[index], self._own[index], self.theirs[index]
            difference, drift = Energy.of(ours, theirs).largest, Energy.of(alone[index], theirs).largest
            allowed = self._allowed(nodes, operand) + MARGIN * jitter.get(index, 0)
            if difference > allowed:
                accord = Accord.FAULT
            elif drift > allowed and not spoilt.isdisjoint(sources):
                accord = Accord.INHERITED
            else:
                accord = Accord.ROUNDING if drift or difference else Accord.EQUAL
            if accord is Accord.FAULT or not spoilt.isdisjoint(sources):
                spoilt.add(index)
            real = self._encodings[index].real if index in self._encodings else np.asarray
            yield DumpedTensor(
                operand,
                self._dump[index].file,
                dict(sorted((node.operation.file_index, _label(node)) for node in nodes)),
                accord,
                own=Energy.of(real(ours), real(theirs)),
                so_far=Energy.of(real(alone[index]), real(theirs)),
                difference=difference,
                allowed=allowed,
                is_output=index in self.graph.outputs,
                has_nan=bool(positions_of(NAN, theirs).any()),
            )

    def _run(self, as_device: bool, between: Callable[[OperandIndex, Any], Any] | None = None) -> Values:
        """Our values of the dumped tensors. `as_device`, later operations read the device's in their place."""
        ours: Values = {}

        def see(index: OperandIndex, value: Any) -> Any:
            if index in self.fixed and index not in self.graph.outputs:
                return value
            if index not in self._dump or not are_comparable(value, value):
                return between(index, value) if between and index in self.graph.defs else value
            ours[index] = value
            if index not in self.theirs:
                self.theirs[index] = self._dump[index].like(
                    self.graph.operands[index], value, self._encodings.get(index)
                )
            return self.theirs[index] if as_device else value

        self._interpreter.run({index: see(index, value) for index, value in self._inputs.items()}, on_results(see))
        return ours

    def _span(self, index: OperandIndex) -> tuple[list[Node], set[OperandIndex]]:
        """The operations between the tensor and the dumped ones before it, its writer first; and those tensors."""
        nodes: dict[int, Node] = {}
        sources, waiting = set[OperandIndex](), [index]
        while waiting:
            if (writer := self.graph.defs.get(waiting.pop())) is not None and writer not in nodes:
                nodes[writer] = self.graph.node(writer)
                reads = nodes[writer].operation.reads
                sources.update(read for read in reads if read in self.theirs)
                waiting += (read for read in reads if read not in self.theirs and read not in self.fixed)
        return list(nodes.values()), sources

    def _allowed(self, span: Sequence[Node], operand: Operand) -> float:
        """What the rounding of the last operation explains. A dump in half precision has rounded once more."""
        ours, content = self._own[operand.index], self._dump[operand.index].content
        if is_floating(ours.dtype):
            ours = ours[(np.abs(ours) < MASK) | (ours != self.theirs[operand.index])]
        if isinstance(content, np.ndarray) and content.dtype == np.float16 and is_floating(ours.dtype):
            ours = ours.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)
        return allowed_difference(span[0] if span else None, operand, ours)

    def _jitter(self) -> dict[OperandIndex, float]:
        """How far each dumped tensor moves if the tensors in the gaps are rounded otherwise."""
        random, largest = np.random.default_rng(0), dict.fromkeys(self._own, 0.0)

        def jittered(index: OperandIndex, value: Any) -> Any:
            return _jittered(self.graph.node(self.graph.defs[index]), self.graph.operands[index], value, random)

        for _ in range(JITTERED_RUNS):
            for index, value in self._run(as_device=True, between=jittered).items():
                moved = Energy.of(self._own[index], value).largest
                largest[index] = max(largest[index], moved if np.isfinite(moved) else 0)
        return largest


def _from_constants(graph: Graph) -> set[OperandIndex]:
    """The constants, and what follows from them alone. An operation that unpacks weights is no layer."""
    fixed = {index for index, operand in graph.operands.items() if operand.constant}
    for node in graph.nodes():
        if fixed.issuperset(node.operation.reads) and is_pure(node):
            fixed.update(node.operation.writes)
    return fixed


def _jittered(node: Node, operand: Operand, value: Any, random: np.random.Generator) -> Any:
    if not are_comparable(value, value) or traits_of(node.type).moves_data:
        return value
    if is_floating(value.dtype):
        scale = JITTER_ULPS * float(ml_dtypes.finfo(value.dtype).eps)
        moved = (value * random.uniform(1 - scale, 1 + scale, value.shape)).astype(value.dtype)
        return np.where(np.isfinite(moved) & (value != np.rint(value)), moved, value)  # whole numbers may be counts
    if value.dtype.kind not in "iu" or not allowed_difference(node, operand, value):
        return value
    limits = np.iinfo(value.dtype)
    chosen = (random.random(value.shape) < JITTERED_SHARE) & (limits.min < value) & (value < limits.max)
    return np.where(chosen, value + random.choice([-1, 1], value.shape), value).astype(value.dtype)


def short_name(operand: Operand) -> str:
    return f"{operand.index} {_shortened(operand.name)!r}" if operand.name else str(operand.index)


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[:LONGEST_NAME] + "…"


def _label(node: Node) -> str:
    origin = next(iter(node.operation.origins), None)
    name = f" {_shortened(origin.name)!r}" if origin and origin.name else ""
    return f"@{node.operation.file_index} {origin.type if origin else node.type}{name}"
