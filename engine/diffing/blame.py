"""Runs both models, and measures two errors at each matched operation.

The *error so far* compares the two models as they run. The *own error* comes from another run of B, in which each
matched result is measured and then replaced by A's, so that every operation gets A's inputs. Where B's integers
cannot hold those inputs exactly, A also runs again on what they do hold. A bad range is then charged only to the
operation that writes it, and not to those that read it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from engine.backends.numpy.interpreter import Values
from engine.diffing.callers import Callers
from engine.diffing.hybrid import Hybrid
from engine.diffing.links import Link, channel_axis
from engine.diffing.matching import Matching
from engine.diffing.pairs import Pair
from engine.diffing.ports import Output
from engine.diffing.running import has_stale_biases, interpreter, on_results
from engine.diffing.steps import Layer
from engine.diffing.tally import Energy, Tally, are_comparable
from engine.errors import InputError
from engine.ir import Array, Node, OperandIndex
from engine.ops import Kind
from engine.shapes.evaluation import is_random

UNRELATED_DB, SAME_VALUES_DB = 10, 20


@dataclass
class Tallies:
    """The sums over all inputs so far."""

    operations: dict[tuple[int, int], Tally] = field(default_factory=lambda: defaultdict(Tally))
    outputs: dict[tuple[str, str, str], Output] = field(default_factory=dict)  # by both names, and the way
    inputs: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    samples: int = 0

    def add_output(self, output: Output) -> None:
        key = output.a, output.b, output.way
        self.outputs[key] = self.outputs[key] + output if key in self.outputs else output


def input_links(matching: Matching) -> list[Link]:
    """Raises InputError if the models cannot be given the same inputs."""
    a, b = matching.a, matching.b
    links = [Link.between(x, matching.partner[x]) for x in a.inputs if x in matching.partner]
    if len(links) == len(a.inputs) == len(b.inputs) and all(map(_can_share, links)):
        return links
    ours, theirs = (", ".join(step.outputs[0].type_text for step in side.inputs) or "none" for side in (a, b))
    raise InputError(f"The inputs cannot be matched: A takes {ours}, and B takes {theirs}.")


def _can_share(link: Link) -> bool:
    a, b = link.a, link.b
    if a.dynamic or b.dynamic:
        return a.shape == b.shape and a.dtype == b.dtype
    return sorted(n for n in a.shape if n != 1) == sorted(n for n in b.shape if n != 1)


class Experiment:
    """The runs of two matched models, for one set of input shapes."""

    def __init__(self, matching: Matching, pairs: list[Pair]) -> None:
        self.matching, self.inputs = matching, input_links(matching)
        self._a, self._b = interpreter(matching.a.graph), interpreter(matching.b.graph)
        self._mended_a, self._mended_b = (
            interpreter(x.graph, mend_biases=True) if has_stale_biases(x.graph) else x for x in (self._a, self._b)
        )
        self._pair_of = {
            Link(p, q, (matching.a, matching.b)): pair
            for pair in pairs
            for p, q in zip(pair.a[-1].outputs, pair.b[-1].outputs, strict=False)
        }
        self._by_a = {link.a.index: link for link in self._pair_of}
        self._by_b = {link.b.index: link for link in self._pair_of}
        self._unchecked = set(self._pair_of)  # links whose order of axes no values have confirmed yet
        self._relaid = matching.a.model.format != matching.b.model.format or any(x.order for x in self.inputs)
        self._reordered: set[Layer] = set()  # steps of B whose elements have an order that no Link describes
        self._joins = {pair.a[0].lead.index: pair for pair in pairs if pair.b[-1].encoding and pair.a[0].joins}

    @cached_property
    def outputs(self) -> list[Link]:
        """The links of the matched outputs. Ask only after a run, which settles the order of their axes."""
        links = []
        for port in filter(self.matching.partner.__contains__, self.matching.a.outputs):
            link = Link.between(port, self.matching.partner[port])
            known = self._by_b.get(link.b.index)
            links.append(known if known and known.a is link.a else link)
        return links

    @cached_property
    def callers(self) -> Callers:
        a = self.matching.a
        ports = filter(self.matching.partner.__contains__, a.inputs + a.outputs)
        return Callers(self.matching, (self._a, self._b), dict(zip(ports, self.inputs + self.outputs, strict=True)))

    @cached_property
    def hybrid(self) -> Hybrid:
        links = defaultdict(list)
        for link, pair in self._pair_of.items():
            if link not in self._unchecked and pair.b[0] not in self._reordered:
                links[pair].append(link)
        return Hybrid((self._a, self._b), self.inputs, links, self.outputs)

    def add(self, totals: Tallies, ours: Values, theirs: Values) -> tuple[Values, list[Output]]:
        """Runs the models on one sample, which is given as each stores it. Gives A's outputs, and B's against them."""
        values: Values = {}
        outputs = self._run_a(totals, ours, values)
        held = dict(ours)
        for link in self.inputs:
            x, y = ours[link.a.index], theirs[link.b.index]
            if are_comparable(x, y) and not link.same_numbers:
                held[link.a.index] = link.to_a(y, x.shape)
                encoding = self.matching.b.encodings.get(link.b.index)
                totals.inputs[link.b.name].add_own(link.real_a(x), link.real_b(y, x.shape), None, encoding)
        self._add_own_errors(totals, theirs, values, self._expected(held, values))
        results = self._add_errors_so_far(totals, theirs, values)
        matched = list(self.callers.matched(outputs, results))
        for output in (*matched, *self.callers.others((ours, theirs), (outputs, results))):
            totals.add_output(output)
        totals.samples += 1
        return outputs, matched

    def _run_a(self, totals: Tallies, inputs: Values, values: Values) -> Values:
        """Puts the matched results in `values`."""

        def tap(node: Node, arguments: list[Any], kernel: Callable[..., Sequence[Any]]) -> Sequence[Any]:
            if pair := self._joins.get(node.index):
                given = ((x, value) for x, value in zip(node.inputs, arguments, strict=True) if x)
                reals = {x.name or str(x.index): self.matching.a.real(x, value) for x, value in given}
                totals.operations[pair.key].add_operands(reals)
            results = kernel(*arguments)
            values.update((i, x) for i, x in zip(node.operation.outputs, results, strict=False) if i in self._by_a)
            return results

        return self._a.run(inputs, tap)

    def _expected(self, inputs: Values, values: Values) -> Values:
        """What each of A's operations gives on the inputs that B's is about to get."""
        if all(link.same_numbers for link in (*self.inputs, *self._pair_of)) and self._mended_a is self._a:
            return values
        expected: Values = {}

        def tap(index: OperandIndex, result: Any) -> Any:
            link = self._by_a.get(index)
            if link is None:
                return result
            value = values[index]
            expected[index] = value if self._is_random(link) else result
            if link.same_numbers or not are_comparable(value, value) or link.b.dynamic or value.size != link.b.size:
                return value
            return link.to_a(link.to_b(value, link.b.shape), value.shape)

        self._mended_a.run(inputs, on_results(tap))
        return expected

    def _add_own_errors(self, totals: Tallies, inputs: Values, values: Values, expected: Values) -> None:
        def tap(index: OperandIndex, result: Any) -> Any:
            link = self._by_b.get(index)
            if link is None or not self._lines_up(link, expected[link.a.index], result):
                return result
            pair, wanted, value = self._pair_of[link], expected[link.a.index], values[link.a.index]
            if not are_comparable(value, result):
                return result
            given = link.to_b(value, result.shape)
            first = link.a is pair.a[-1].outputs[0]
            channels_first = pair.a[0].family == "convolution" and not pair.a[0].lead.attributes.get("channels_last")
            totals.operations[pair.key].add_own(
                link.real_a(wanted),
                link.real_b(given if self._is_random(link) else result, wanted.shape),
                channel_axis(link.a, wanted, channels_first) if first else None,
                pair.b[-1].encoding if first else None,
            )
            return given

        self._mended_b.run(inputs, on_results(tap))

    def _add_errors_so_far(self, totals: Tallies, inputs: Values, values: Values) -> Values:
        def tap(index: OperandIndex, result: Any) -> Any:
            link = self._by_b.get(index)
            if link is None or link in self._unchecked or self._pair_of[link].b[0] in self._reordered:
                return result
            value, tally = values[link.a.index], totals.operations[self._pair_of[link].key]
            if not are_comparable(value, result):  # the size depends on the data, and has gone another way
                tally.so_far += Energy.of(value, result)
                return result
            if self._is_random(link):  # both models draw the same numbers
                result = link.to_b(value, result.shape)
            x, y = link.real_a(value), link.real_b(result, value.shape)
            tally.so_far += Energy.of(x, y)
            tally.histograms.add(x, y)
            return result

        return self._b.run(inputs, on_results(tap))

    def _is_random(self, link: Link) -> bool:
        return is_random(self._pair_of[link].a[0].lead)

    def _lines_up(self, link: Link, ours: Any, theirs: Any) -> bool:
        """Whether the two can be compared element by element. The first values settle the order of their axes."""
        step = self._pair_of[link].b[0]
        if not are_comparable(ours, theirs):
            return False
        if link in self._unchecked:
            self._unchecked.remove(link)
            self._relaid |= link.order is not None
            if self._relaid and step.kind is not Kind.PRODUCT:
                link.choose_order(ours, theirs)
                may_reorder = not step.computes or not self._reordered.isdisjoint(step.before)
                if may_reorder and _same_but_for_order(link.real_a(ours), link.real_b(theirs, ours.shape)):
                    self._reordered.add(step)  # such as an image that was flattened from another layout
        return step not in self._reordered


def _same_but_for_order(ours: Array, theirs: Array) -> bool:
    if Energy.of(ours, theirs).db > UNRELATED_DB:
        return False
    return Energy.of(np.sort(ours, axis=None), np.sort(theirs, axis=None)).db > SAME_VALUES_DB
