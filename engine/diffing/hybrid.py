"""A model between A and B: each stage runs as in one or as in the other. It answers "what if this layer were exact?"

The tensors that both models have cut them into stages. Each model's side of a stage is a small graph of its own.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.backends.numpy.interpreter import Interpreter
from engine.diffing.encodings import Encoding
from engine.diffing.links import Link
from engine.diffing.pairs import Pair
from engine.diffing.tally import Energy, are_comparable
from engine.ir import Graph, Node, Operand, OperandIndex, OperationIndex
from engine.ops import Kind, traits_of
from engine.ops.work import flops

Place = tuple[int | None, int | None]  # an operation's number in A's file and in B's
NOWHERE: Place = None, None  # of the inputs, and of a stage without operations


class Carried:
    """A link's value in the form of either model. The other form is made when it is first needed."""

    def __init__(self, link: Link, value: Any, from_b: bool = False) -> None:
        self.link, self._value, self._from_b = link, value, from_b
        # An output may have another size in each model, and then has no other form.
        sizes = {operand.size for operand in (link.a, link.b) if not operand.dynamic}
        self._converts = are_comparable(value, value) and sizes <= {value.size}

    @cached_property
    def a(self) -> Any:
        link = self.link
        return link.to_a(self._value, self._shape(link.a)) if self._from_b and self._converts else self._value

    @cached_property
    def b(self) -> Any:
        link = self.link
        return link.to_b(self._value, self._shape(link.b)) if self._converts and not self._from_b else self._value

    @cached_property
    def held(self) -> Any:
        """What B's form keeps of it, in A's form. It is `a` itself if nothing is lost."""
        if self._from_b or not self._converts or self.link.same_numbers:
            return self.a
        kept = self.link.to_a(self.b, self.a.shape)
        return self.a if np.array_equal(kept, self.a) else kept

    @property
    def real(self) -> Any:
        if not self._from_b:
            return self.link.real_a(self._value)
        return self.link.real_b(self._value, self._shape(self.link.a)) if self._converts else self._value

    def _shape(self, operand: Operand) -> tuple[int, ...]:
        return self._value.shape if operand.dynamic else operand.shape


class StageSide(NamedTuple):
    """One model's side of a stage."""

    nodes: list[Node]
    reads: list[Link]
    interpreter: Interpreter
    work_us: float  # a rough guess, which only bounds the number of trials

    def results(self, inputs: Iterable[Any]) -> list[Any]:
        return list(self.interpreter.run(dict(zip(self.interpreter.graph.inputs, inputs, strict=True))).values())


@dataclass(eq=False)
class RepairStage:
    pair: Pair | None  # None for what lies between the last matched tensors and an output
    writes: list[Link]
    a: StageSide
    b: StageSide

    @cached_property
    def reads(self) -> list[Link]:
        return list(dict.fromkeys(self.a.reads + self.b.reads))

    @cached_property
    def place(self) -> Place:
        if self.pair:
            return self.pair.key
        ours, theirs = ([x for x in side.nodes if not traits_of(x.type).quantized] for side in (self.a, self.b))
        if ours and not theirs:
            return ours[-1].operation.file_index, None
        return (None, (theirs or self.b.nodes)[-1].operation.file_index) if self.b.nodes else NOWHERE


class Mix(NamedTuple):
    """Which stages run as in B, and which other tensors are rounded all the same."""

    as_b: Collection[Place]
    rounded: Mapping[tuple[Place, int], Encoding] = {}  # by stage and position among its results


class MixedRun(NamedTuple):
    mix: Mix
    values: dict[Link, Carried]
    work_us: float


class Hybrid:
    def __init__(
        self,
        interpreters: tuple[Interpreter, Interpreter],
        inputs: Sequence[Link],
        pairs: Mapping[Pair, list[Link]],
        outputs: Sequence[Link],
    ) -> None:
        self.inputs = list(inputs)
        self.outputs = [copy(link) for link in outputs]  # an inner stage may write the same tensors
        self.stages: list[RepairStage] = []
        self._interpreters = interpreters
        self._positions = [{index: n for n, index in enumerate(x.graph.operations)} for x in interpreters]
        self._cuts: tuple[dict[OperandIndex, Link], ...] = (
            {x.a.index: x for x in inputs},
            {x.b.index: x for x in inputs},
        )
        for pair in sorted(pairs, key=lambda pair: self._positions[1][pair.b[-1].nodes[-1].index]):
            self._add(pair, pairs[pair])
            for link in pairs[pair]:
                self._cuts[0][link.a.index] = self._cuts[1][link.b.index] = link
        for link in self.outputs:
            self._add(None, [link])

    @np.errstate(all="ignore")
    def run(self, inputs: Sequence[Any], mix: Mix, earlier: MixedRun | None = None) -> MixedRun:
        """`inputs` are in B's form. Stages that the change from an `earlier` run does not reach are not run again."""
        values = {link: Carried(link, value, from_b=True) for link, value in zip(self.inputs, inputs, strict=True)}
        for position, link in enumerate(self.inputs):
            encoding = mix.rounded.get((NOWHERE, position))
            values[link] = earlier.values[link] if earlier else _rounded(values[link], encoding)
        work_us = 0.0
        for stage in self.stages:
            as_b = stage.place in mix.as_b
            unchanged = earlier and as_b == (stage.place in earlier.mix.as_b)
            if earlier and unchanged and all(values[link] is earlier.values[link] for link in stage.reads):
                values.update((link, earlier.values[link]) for link in stage.writes)
                continue
            results = _as_in_b(stage, values) if as_b else _as_in_a(stage, values)
            for position, result in enumerate(results):
                encoding = mix.rounded.get((stage.place, position)) if stage.pair else None
                values[result.link] = _rounded(result, encoding)
            work_us += (stage.b if as_b else stage.a).work_us
        return MixedRun(mix, values, work_us)

    def _add(self, pair: Pair | None, links: list[Link]) -> None:
        ours, theirs = self._region(0, [x.a.index for x in links]), self._region(1, [x.b.index for x in links])
        self.stages.append(RepairStage(pair, links, ours, theirs))

    def _region(self, side: int, results: list[OperandIndex]) -> StageSide:
        """The operations that make these tensors from those of earlier stages."""
        whole, cuts = self._interpreters[side], self._cuts[side]
        graph, waiting = whole.graph, list(results)
        reads: dict[OperandIndex, Link] = {}
        members: set[OperationIndex] = set()
        while waiting:
            index = waiting.pop()
            if index in cuts:
                reads[index] = cuts[index]
            elif index in graph.defs and graph.defs[index] not in members:
                members.add(graph.defs[index])
                waiting += graph.operations[graph.defs[index]].reads
        nodes = [graph.node(index) for index in sorted(members, key=self._positions[side].__getitem__)]
        written = {index for node in nodes for index in node.operation.writes}
        inputs = tuple(index for index in reads if index not in written)
        operands = {index: graph.operands[index] for index in (*inputs, *results)}
        operands |= {operand.index: operand for node in nodes for operand in node.operands}
        operations = {node.index: node.operation for node in nodes}
        part = Graph(operands, operations, inputs, tuple(results), tuple(map(str, results)))
        return StageSide(
            nodes, [reads[index] for index in inputs], Interpreter(part, whole.prepare), sum(map(_work_us, nodes))
        )


def _as_in_a(stage: RepairStage, values: Mapping[Link, Carried]) -> list[Carried]:
    results = stage.a.results(values[link].a for link in stage.a.reads)
    return [Carried(link, result) for link, result in zip(stage.writes, results, strict=True)]


def _as_in_b(stage: RepairStage, values: Mapping[Link, Carried]) -> list[Carried]:
    results = stage.b.results(values[link].b for link in stage.b.reads)
    theirs = [Carried(link, result, from_b=True) for link, result in zip(stage.writes, results, strict=True)]
    if all(values[link].held is values[link].a for link in stage.a.reads):
        return theirs
    # B's integers could not hold what an exact stage gave. That loss is not this stage's, so it is added back.
    on_held = stage.a.results(values[link].held for link in stage.a.reads)
    return list(map(_with_loss_restored, theirs, _as_in_a(stage, values), on_held))


def _with_loss_restored(result: Carried, exact: Carried, on_held: Any) -> Carried:
    link = result.link
    if not are_comparable(exact.a, on_held) or not are_comparable(exact.a, result.b):
        return result
    if exact.real.dtype.kind in "iub":  # an index or a truth value has no small loss
        return result if Energy.of(on_held, result.a).noise else exact
    return Carried(link, link.sides[0].stored(link.a, np.asarray(result.real + (exact.real - link.real_a(on_held)))))


def _rounded(value: Carried, encoding: Encoding | None) -> Carried:
    return Carried(value.link, encoding.rounded(value.a)) if encoding else value


def _work_us(node: Node) -> float:
    elements = sum(operand.size for operand in node.operands if not operand.dynamic)
    traits = traits_of(node.type)
    products = flops(node) if traits.kind is Kind.PRODUCT and not node.dynamic else 0
    in_integers = node.quantized or traits.rescales
    return (30 + elements / 2_000 + products / 100_000) * (3 if in_integers else 1)
