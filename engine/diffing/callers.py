"""Runs B as a program that was written for A would: with the ports that it finds, and with A's conventions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engine.backends.numpy.interpreter import Interpreter, Values
from engine.diffing.links import Link
from engine.diffing.matching import Matching
from engine.diffing.parts import parts_of
from engine.diffing.ports import BY_INTEGERS, LATER, Output, Wiring, same_extents, wirings
from engine.diffing.steps import Layer
from engine.diffing.tally import Energy, are_comparable
from engine.ir import Role

UNRELATED = Energy(0, np.inf, np.inf)


class Callers:
    def __init__(self, matching: Matching, interpreters: tuple[Interpreter, Interpreter], links: Mapping[Layer, Link]):
        """`links` has the link of each matched port of A."""
        self._matching, self._interpreters, self._links = matching, interpreters, links
        self._wirings = wirings(matching)
        self._same_format = matching.a.model.format == matching.b.model.format
        self._parts = {port: parts_of(matching.a.graph, port.outputs[0].index) for port in matching.a.outputs}
        self.outputs = [port for port in matching.a.outputs if port in links]

    def judged(self, port: Layer, ours: Any, theirs: Any, way: str = "") -> Output:
        """An output of A against its match. Both are real numbers in A's arrangement."""
        return Output.of((port.name, self._matching.partner[port].name), ours, theirs, self._parts[port], way)

    def matched(self, ours: Values, theirs: Values, way: str = "") -> Iterator[Output]:
        for port in self.outputs:
            link = self._links[port]
            yield self.judged(port, *link.reals(ours[link.a.index], theirs[link.b.index]), way)

    def others(self, inputs: tuple[Values, Values], outputs: tuple[Values, Values]) -> Iterator[Output]:
        """What callers get, given what both models took and gave through their matched ports."""
        for wiring in self._wirings:
            yield from self._wired(wiring, inputs, outputs)
        graphs = [each.graph for each in self._interpreters]
        if any(operand.role is Role.STATE for graph in graphs for operand in graph.operands.values()):
            ours, theirs = map(_second_run, self._interpreters, inputs)
            yield from self.matched(ours, theirs, LATER)

    def _wired(self, wiring: Wiring, inputs: tuple[Values, Values], outputs: tuple[Values, Values]) -> Iterator[Output]:
        given, results = self._given(wiring, inputs), outputs[1]
        if given is not None and any(Energy.of(inputs[1][index], value).noise for index, value in given.items()):
            results = self._interpreters[1].run(given)
        for x in filter(wiring.ports.__contains__, self._matching.a.outputs):
            y = wiring.ports[x]
            link = self._link(wiring, x)
            ours, theirs = outputs[0][link.a.index], results[link.b.index]
            if given is None or not self._fits(link, ours, theirs):
                yield Output(x.name, y.name, UNRELATED, way=wiring.way)
                continue
            reals = link.reals(ours, theirs)
            if _keeps_integers(wiring, link):
                reals = reals[0], link.real_a(link.in_order_of_a(theirs, ours.shape))
            yield Output.of((x.name, y.name), *reals, self._parts[x], wiring.way)

    def _given(self, wiring: Wiring, inputs: tuple[Values, Values]) -> Values | None:
        """The inputs that this caller gives to B, or None if they do not fit."""
        given: Values = {}
        for port in self._matching.a.inputs:
            link = self._link(wiring, port)
            ours, usual = inputs[0][link.a.index], inputs[1][link.b.index]
            if not self._fits(link, ours, usual):
                return None
            if _keeps_integers(wiring, link):
                given[link.b.index] = link.in_order_of_b(ours, usual.shape)
            elif wiring.ports[port] is self._matching.partner[port] and link.order == self._links[port].order:
                given[link.b.index] = usual
            else:
                given[link.b.index] = link.to_b(ours, usual.shape) if are_comparable(ours, usual) else ours
        return given if len(given) == len(inputs[1]) else None

    def _link(self, wiring: Wiring, port: Layer) -> Link:
        if not self._same_format and wiring.ports[port] is self._matching.partner.get(port):
            return self._links[port]
        link = Link.between(port, wiring.ports[port])
        if self._same_format:
            link.order = None
        return link

    def _fits(self, link: Link, ours: Any, theirs: Any) -> bool:
        if not are_comparable(ours, ours) or not are_comparable(theirs, theirs):
            return link.a.dtype == link.b.dtype
        return same_extents(ours, theirs) if self._same_format else ours.size == theirs.size


def _keeps_integers(wiring: Wiring, link: Link) -> bool:
    return wiring.way == BY_INTEGERS and link.a.dtype == link.b.dtype and not link.same_numbers


@np.errstate(all="ignore")
def _second_run(interpreter: Interpreter, inputs: Values) -> Values:
    """Unlike `run`, a call keeps the states."""
    graph = interpreter.graph
    arguments = [inputs[index] for index in graph.inputs]
    interpreter(*arguments)
    return dict(zip(graph.outputs, interpreter(*arguments), strict=True))
