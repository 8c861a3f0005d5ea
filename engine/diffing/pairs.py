"""Matched steps, widened so that both sides end at the same tensor, and what differs between the two sides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from engine.diffing.matching import Matching
from engine.diffing.steps import CONVERSION, Layer, plain_type
from engine.diffing.tally import Energy, decibels
from engine.ir import Array, Graph, Node, Operand
from engine.ops import Axes, Kind, traits_of
from engine.ops.window import node_window

FOLDABLE = {"Add", "BatchNormalization", "Div", "Mul", "Sub"}  # with constants, into a product's weights and bias
# These say how a format spells an operation, or are compared as part of its window.
SPELLING = {"channels_last", "rounding", "quantize_input", "transB"}
WINDOW = {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"}
COMMUTATIVE = {"Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "NotEqual", "Or", "SquaredDifference", "Sum", "Xor"}
BIAS_DIFFERS = "bias differs"
MOST_SHOWN = 8  # numbers of a constant


@dataclass(frozen=True, eq=False)
class Pair:
    """Each side is a matched step, then the steps that the other model has fused into it."""

    a: tuple[Layer, ...]
    b: tuple[Layer, ...]
    doubt: str
    rewiring: str = ""  # how the two read other tensors, if they do

    @property
    def key(self) -> tuple[int, int]:
        return self.a[0].lead.operation.file_index, self.b[0].lead.operation.file_index

    @cached_property
    def members(self) -> tuple[list[Node], list[Node]]:
        """Each side's operations. Conversions that only one side has are left out: they were added or removed."""
        ours, theirs = ([node for step in side for node in step.nodes] for side in (self.a, self.b))
        converting = [[node for step in side for node in _conversions(step)] for side in (self.a, self.b)]
        if [node.type for node in converting[0]] == [node.type for node in converting[1]]:
            return ours, theirs
        return [x for x in ours if x not in converting[0]], [y for y in theirs if y not in converting[1]]

    @cached_property
    def weights_db(self) -> float | None:
        """The SQNR of B's weights against A's. None if they cannot be compared, as after folding."""
        ours, theirs = self.a[0].filters(), self.b[0].filters()
        scaled = any(plain_type(step.lead) in FOLDABLE - {"Add", "Sub"} for step in self.a[1:] + self.b[1:])
        if ours is None or theirs is None or ours.size != theirs.size or len(ours) != len(theirs) or scaled:
            return None
        if self.a[0].side.model.format != self.b[0].side.model.format and ours.ndim == 2:
            ours, theirs = np.sort(ours), np.sort(theirs)  # flattening another layout reorders the columns
        return Energy.of(ours, theirs.reshape(ours.shape)).db

    @cached_property
    def changes(self) -> tuple[str, ...]:
        x, y = self.a[0], self.b[0]
        ours, theirs = ("+".join(_operators(side)) for side in (self.a, self.b))
        changes = [] if ours == theirs else [f"{ours} became {theirs}"]
        if self.rewiring:
            changes.append(self.rewiring)
        changes += _result_changes(self.a[-1], self.b[-1])
        changes += _attribute_changes(x.lead, y.lead) if x.family == y.family else ()
        changes += self._weight_changes()
        for p, q in zip(self.a, self.b, strict=False):
            changes += _constant_changes(p, q) if ours == theirs else ()
        return tuple(changes)

    def _weight_changes(self) -> Iterator[str]:
        x, y = self.a[0], self.b[0]
        if x.weights is None or y.weights is None:
            return
        was, now = x.side.stored_as(x.weights).dtype, y.side.stored_as(y.weights).dtype
        if was != now:
            yield f"{was} weights became {now}"
        elif x.weights.size != y.weights.size:
            yield f"weights {list(x.weights.shape)} became {list(y.weights.shape)}"
        elif self.weights_db is not None and self.weights_db < np.inf:
            yield f"weights differ ({decibels(self.weights_db)})"


def find_pairs(matching: Matching) -> list[Pair]:
    pairs, taken = [], set()
    for x, y in matching.pairs:
        if x.nodes and x not in taken:
            ours, theirs = _with_fused(matching, x, y), _with_fused(matching, y, x)
            # A quantiser gives a result the range of the clamp after it, so the two must be judged together.
            p, q = _sole_reader(ours[-1]), _sole_reader(theirs[-1])
            requantized = (ours[-1].encoding is None) != (theirs[-1].encoding is None)
            if requantized and p and q and p.family == "clamp" and matching.partner.get(p) is q:
                ours, theirs = (*ours, p), (*theirs, q)
                taken.add(p)
            pairs.append(Pair(ours, theirs, matching.doubts.get(x, ""), _rewiring(matching, x, y)))
    return pairs


def _rewiring(matching: Matching, x: Layer, y: Layer) -> str:
    if plain_type(x.lead) != plain_type(y.lead):
        return ""
    ours, theirs = _sources(x), _sources(y)
    if len(ours) != len(theirs) or any(layer and layer not in matching.partner for layer, _ in ours + theirs):
        return ""
    ours = [(layer and matching.partner[layer], position) for layer, position in ours]
    if Counter(ours) != Counter(theirs):
        return "it reads other tensors" if [x is None for x, _ in ours] == [y is None for y, _ in theirs] else ""
    return "" if ours == theirs or plain_type(x.lead) in COMMUTATIVE else "its operands are swapped"


def _sources(step: Layer) -> list[tuple[Layer | None, int]]:
    """For each input, the step that makes it and which of its results it is. A constant has no step."""
    sources = []
    for operand in filter(None, step.lead.inputs):
        maker = step.side.makers.get(operand.index)
        while maker and maker is not step and maker.family == CONVERSION and len(maker.outputs) == 1:
            operand = maker.nodes[0].input()
            maker = step.side.makers.get(operand.index)
        results = [result.index for result in maker.outputs] if maker else []
        sources.append((maker, results.index(operand.index) if operand.index in results else 0))
    return sources


def _with_fused(matching: Matching, step: Layer, other: Layer) -> tuple[Layer, ...]:
    """The step, and the unmatched steps after it whose work `other` may do as well."""
    steps = [step]
    activates = "activation" in other.lead.attributes and "activation" not in step.lead.attributes
    while (reader := _sole_reader(steps[-1])) and reader not in matching.partner and reader.minor:
        if reader.family in FOLDABLE and step.kind is Kind.PRODUCT and not _same_constants(step, other):
            steps.append(reader)
            continue
        clamps = reader.family == "clamp" and other.encoding is not None
        if clamps or (activates and reader.computes):
            steps.append(reader)
        break
    return tuple(steps)


def _sole_reader(step: Layer) -> Layer | None:
    return step.after[0] if len(step.after) == 1 and step.after[0].nodes and step.after[0].size == step.size else None


def _conversions(step: Layer) -> list[Node]:
    own = step.lead.operation.file_index
    return [node for node in step.nodes if node.operation.file_index != own]


def _operators(steps: Sequence[Layer]) -> Iterator[str]:
    for step in steps:
        yield plain_type(step.lead)
        if activation := step.lead.attributes.get("activation"):
            yield str(activation)


def _same_constants(x: Layer, y: Layer) -> bool:
    pairs = zip(x.constants, y.constants, strict=False)
    return len(x.constants) == len(y.constants) and all(_equal(p.data, q.data) for p, q in pairs)


def _result_changes(x: Layer, y: Layer) -> Iterator[str]:
    for p, q in zip(x.outputs[:1], y.outputs[:1], strict=False):
        if p.shape != q.shape and (p.size != q.size or p.layout == q.layout):
            yield f"shape {list(p.shape)} became {list(q.shape)}"
        was, now = (x.encoding or p).dtype, (y.encoding or q).dtype
        if was != now:
            yield f"{was} became {now}"
        elif x.encoding and y.encoding and x.encoding != y.encoding:
            yield f"range {range_text(*x.encoding.range)} became {range_text(*y.encoding.range)}"


def range_text(low: float, high: float) -> str:
    return f"[{low:.4g}, {high:.4g}]"


def _attribute_changes(x: Node, y: Node) -> Iterator[str]:
    ours, theirs = _settings(x), _settings(y)
    # Two formats spell an operation with different attributes, so only those that both have are compared.
    alike = x.type == y.type and x.attributes.get("channels_last") == y.attributes.get("channels_last")
    for name in sorted(ours.keys() | theirs.keys() if alike else ours.keys() & theirs.keys()):
        was, now = ours.get(name, "unset"), theirs.get(name, "unset")
        if not _equal(was, now):
            short = not isinstance(was, Graph | np.ndarray) and len(f"{was}{now}") < 60
            yield f"{name} {was} became {now}" if short else f"{name} differs"


def _settings(node: Node) -> dict[str, Any]:
    settings = {name: value for name, value in node.attributes.items() if name not in (*SPELLING, "activation")}
    traits = traits_of(node.type)
    slides = traits.axes is Axes.IMAGE and (traits.kind is Kind.PRODUCT or "kernel_shape" in settings)
    if not slides or node.dynamic or "Transpose" in node.type:
        return settings
    try:
        window = node_window(node)
    except ValueError:
        return settings
    geometry = {"kernel": window.kernel, "strides": window.strides, "dilations": window.dilations}
    others = {name: value for name, value in settings.items() if name not in WINDOW}
    return {"group": 1} | others | geometry | {"padding": window.before + window.after}


def _constant_changes(x: Layer, y: Layer) -> Iterator[str]:
    """The constants other than the weights, where both operations store them in the same way."""
    if x.lead.type != y.lead.type:
        return
    for position, (p, q) in enumerate(zip(x.lead.inputs, y.lead.inputs, strict=False)):
        if p and q and p is not x.weights and p.data is not None and q.data is not None:
            ours, theirs = x.side.real(p, p.data), y.side.real(q, q.data)
            if x.side.stored_as(p).dtype == y.side.stored_as(q).dtype and not _equal(ours, theirs):
                yield _constant_change(x, position, p, ours, theirs)
    if len(x.constants) != len(y.constants) and x.side.model.format == y.side.model.format:
        yield f"{len(x.constants)} constant inputs became {len(y.constants)}"


def _constant_change(step: Layer, position: int, operand: Operand, ours: Array, theirs: Array) -> str:
    if step.kind is Kind.PRODUCT and position == 2 and not traits_of(step.lead.type).quantized:
        return BIAS_DIFFERS
    if max(operand.size, theirs.size) > MOST_SHOWN or ours.dtype.kind not in "iu":
        return f"input {position} differs"
    return f"input {position}, {ours.tolist()}, became {theirs.tolist()}"


def _equal(x: Any, y: Any) -> bool:
    if isinstance(x, Graph) and isinstance(y, Graph):
        return _equal(_contents(x), _contents(y))
    if isinstance(x, tuple) and isinstance(y, tuple):
        return len(x) == len(y) and all(map(_equal, x, y))
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return np.array_equal(x, y) or (x.shape == y.shape and x.tobytes() == y.tobytes())  # NaNs are equal as bytes
    return type(x) is type(y) and (x == y or (x != x and y != y))


def _contents(body: Graph) -> tuple[Any, ...]:
    return tuple(
        (node.type, tuple(sorted(node.attributes.items())), tuple(x.data for x in node.operands if x.constant))
        for node in body.nodes()
    )
