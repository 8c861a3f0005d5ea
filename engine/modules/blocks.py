"""Finds modules in a graph whose file names none.

The operations are put in an order that depends on the structure alone. In that order, a *block* is a stretch that
repeats back to back, or one that forks and joins again, as a residual block does. A *stage* is a stretch of an
image model that works at one resolution.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from engine.formats.module_names import joined
from engine.ir import Graph, Layout, OperationIndex, Shape
from engine.modules.repeats import Repeat, find_repeats
from engine.modules.structure import OperationForm, is_product
from engine.ops import Kind, traits_of

FEWEST_IN_BLOCK = 3  # operations, unless one of them is a product
FEWEST_IN_LAYER = 8  # a shorter block counts only where a single tensor leads to the next, or if there are many
MOST_BRANCHES = 3
MOST_CUTS = 16  # that are compared, among those that are equally narrow
MOST_IN_PLAIN_BLOCK = 20  # a larger block is split into its parts
MOST_IN_LAYER = 200  # a larger block is searched for repeats of its own
ROUNDS = 4  # of searching what lies between the repeats found so far

Positions = tuple[int, int]  # half-open positions in the order


class Stretch(NamedTuple):
    kind: str  # "stage", "block" or "part"; empty for one operation that is in none
    start: int
    stop: int
    inside: Sequence["Stretch"] = ()


class BlockFinder:
    def __init__(self, graph: Graph, forms: Mapping[OperationIndex, OperationForm]) -> None:
        self.graph = graph
        self.order = _structural_order(graph, forms)
        self.forms = [forms[index] for index in self.order]
        numbers: dict[OperationForm, int] = {}
        self.tokens = [numbers.setdefault(form, len(numbers)) for form in self.forms]
        products = [is_product(form) for form in numbers]
        self.products_before = [0, *accumulate(products[token] for token in self.tokens)]
        weights = [sum(map(math.prod, form.weights)) for form in numbers]
        self.weights_before = [0, *accumulate(weights[token] for token in self.tokens)]
        self.crossing = crossing_tensors(graph, self.order, longest=len(self.order) // 2)

    def paths(self, spans: Sequence[Positions], parent: str) -> dict[OperationIndex, str]:
        """A path below `parent`, such as `stage.1/block.0`, for each operation of these spans that is in a module."""
        paths: dict[OperationIndex, str] = {}

        def name(stretches: Sequence[Stretch], parent: str) -> None:
            counts: Counter[str] = Counter()
            for kind, start, stop, inside in stretches:
                if kind:
                    path = joined([parent, f"{kind}.{counts[kind]}"])
                    counts[kind] += 1
                    paths.update(dict.fromkeys(self.order[start:stop], path))
                    name(inside, path)

        name([stretch for span in spans for stretch in self._with_stages(self._with_blocks(*span))], parent)
        return paths

    def _with_blocks(self, start: int, stop: int) -> list[Stretch]:
        """Covers the span with its blocks and the single operations between them."""
        spans = [span for span in self._blocks(start, stop) if span != (start, stop)]
        blocks = [Stretch("block", *span, self._parts(*span)) for span in spans]
        loose = [Stretch("", n, n + 1) for gap in _gaps(spans, start, stop) for n in range(*gap)]
        return sorted(blocks + loose, key=lambda stretch: stretch.start)

    def _parts(self, start: int, stop: int) -> list[Stretch]:
        if stop - start <= MOST_IN_PLAIN_BLOCK:
            return []
        spans = self._blocks(start, stop) if stop - start > MOST_IN_LAYER else self._forks(start, stop)
        return [Stretch("part", *span) for span in spans if span != (start, stop)]

    def _blocks(self, start: int, stop: int) -> list[Positions]:
        blocks: list[Positions] = []
        for _ in range(ROUNDS):
            found = [block for gap in _gaps(blocks, start, stop) for block in self._repeated(*gap)]
            if not found:
                break
            blocks = sorted(blocks + found)
        return sorted(blocks + [block for gap in _gaps(blocks, start, stop) for block in self._forks(*gap)])

    def _repeated(self, start: int, stop: int) -> Iterator[Positions]:
        taken = bytearray(stop - start)
        for first, last, period in find_repeats(self.tokens[start:stop]) if stop - start >= 4 else ():
            if 0 not in taken[first + period - 1 : last : period]:
                continue
            free = start + taken.rfind(1, max(0, first - 2 * period), first) + 1
            cuts = self._cuts(Repeat(start + first, start + last, period), free)
            if cuts and taken.find(1, cuts[0] - start, cuts[-1] - start) < 0:
                taken[cuts[0] - start : cuts[-1] - start] = b"\1" * (cuts[-1] - cuts[0])
                yield from pairwise(cuts)

    def _cuts(self, repeat: Repeat, earliest: int) -> list[int]:
        """A repeat can be cut anywhere in its period. We cut where the fewest tensors cross, best before a fork."""
        start, stop, period = repeat
        if period < FEWEST_IN_BLOCK and (period == 1 or not self._products(start, start + period)):
            return []
        firsts = range(start, min(start + period, stop - 2 * period + 1))
        fewest = min(self.crossing[first + period] for first in firsts)
        narrowest = [first for first in firsts if self.crossing[first + period] == fewest][-MOST_CUTS:]
        choices = [[*self._first_layer((n, n + period), earliest), *range(n, stop + 1, period)] for n in narrowest]
        # Of equal cuts we take the latest, since it is the first layer that tends to differ from the others.
        cuts = max(choices, key=lambda cuts: (len(cuts), self._forks_at(cuts[1]), cuts[-1]))
        # Parallel branches, such as a query, a key and a value, repeat too. Each leaves one more tensor alive.
        steady = period >= FEWEST_IN_LAYER and self.crossing[cuts[-1]] <= self.crossing[cuts[-2]]
        return cuts if steady or fewest <= 1 or len(cuts) > MOST_BRANCHES + 1 else []

    def _first_layer(self, block: Positions, earliest: int) -> list[int]:
        """The start of the block before this one, if there is one with the same weights but not the same operations."""
        start, stop = block
        period, weights = stop - start, self.weights_before[stop] - self.weights_before[start]
        if period < FEWEST_IN_LAYER or not weights:
            return []
        firsts = range(start - period * 3 // 4, max(start - period * 4 // 3, earliest) - 1, -1)
        fitting = [first for first in firsts if self.weights_before[start] - self.weights_before[first] == weights]
        narrow = [first for first in fitting if self.crossing[first] <= self.crossing[start]]
        return sorted(narrow, key=lambda first: not self._forks_at(first))[:1]

    def _forks(self, start: int, stop: int) -> list[Positions]:
        """The stretches between single tensors that hold a product and a fork, each with the activation after it."""
        cuts = [start, *(n for n in range(start + 1, stop) if self.crossing[n] <= 1), stop]
        blocks: list[Positions] = []
        for first, last in pairwise(cuts):
            if last - first >= FEWEST_IN_BLOCK and self._products(first, last):
                blocks.append((first, last))
            elif blocks and blocks[-1][1] == first and not self._forks_at(first) and self._is_activation(first, last):
                blocks[-1] = blocks[-1][0], last
        return blocks

    def _with_stages(self, items: list[Stretch]) -> list[Stretch]:
        """A stage begins with a product or a block, and holds at least two products. One stage alone says nothing."""
        staged, stages = [], 0
        for resolution, group in groupby(items, key=lambda item: self._resolution(item.stop - 1)):
            members = list(group)
            lead = next((n for n, item in enumerate(members) if self._products(item.start, item.stop)), 0)
            start, stop = members[lead].start, members[-1].stop
            if resolution and len(members) - lead > 1 and self._products(start, stop) > 1:
                members[lead:] = [Stretch("stage", start, stop, members[lead:])]
                stages += 1
            staged += members
        return staged if stages > 1 else items

    def _resolution(self, position: int) -> Shape | None:
        writes = self.graph.operations[self.order[position]].writes
        image = self.graph.operands[writes[0]] if writes else None
        if image is None or image.layout is Layout.PLAIN or len(image.shape) != 4:
            return None
        resolution = tuple(image.shape[image.layout.index(axis)] for axis in "HW")
        return None if resolution == (1, 1) else resolution

    def _products(self, start: int, stop: int) -> int:
        return self.products_before[stop] - self.products_before[start]

    def _forks_at(self, position: int) -> bool:
        """Whether the operation before this position has several users."""
        return sum(len(self.graph.uses[x]) for x in self.graph.operations[self.order[position - 1]].writes) > 1

    def _is_activation(self, start: int, stop: int) -> bool:
        return all(traits_of(form.type).kind is Kind.ELEMENTWISE for form in self.forms[start:stop])


def crossing_tensors(graph: Graph, order: Sequence[OperationIndex], longest: int) -> list[int]:
    """How many tensors are defined before each position, the end included, and used at it or later.

    A tensor that several operations use over more than `longest` positions, as they do a mask, is not counted.
    """
    position = {index: n for n, index in enumerate(order)}
    change = [0] * (len(order) + 1)
    defined = [(operand, n + 1) for n, index in enumerate(order) for operand in graph.operations[index].writes]
    for operand, first in (*defined, *((operand, -1) for operand in graph.inputs)):
        users = [position[user] for user in graph.uses[operand] if user in position]
        if first < 0 and users:  # a model input counts from its first use
            first = min(users) + 1
        if users and first <= max(users) and (len(users) == 1 or max(users) - first <= longest):
            change[first] += 1
            change[max(users) + 1] -= 1
    return list(accumulate(change))


def _structural_order(graph: Graph, forms: Mapping[OperationIndex, OperationForm]) -> list[OperationIndex]:
    """Depth first from the outputs, the deepest input first, so that the file's own order does not matter.

    What many layers share, such as a mask, comes before them all. It would otherwise lie inside the first one.
    """
    before = {index: [other for other in graph.predecessors[index] if other in forms] for index in forms}
    depth: dict[OperationIndex, int] = {}
    first_use: dict[OperationIndex, int] = {}
    last_use: dict[OperationIndex, int] = {}
    for index, earlier in before.items():
        depth[index] = here = 1 + max(map(depth.__getitem__, earlier), default=0)
        for other in earlier:
            first_use[other] = min(first_use.get(other, here), here)
            last_use[other] = max(last_use.get(other, here), here)
    far = max(depth.values(), default=0) / 4
    shared = sorted((index for index in last_use if last_use[index] - first_use[index] >= far), key=depth.__getitem__)
    ends = sorted((index for index in forms if index not in last_use), key=lambda index: -depth[index])

    order: dict[OperationIndex, None] = {}
    waiting = [*shared, *ends][::-1]
    while waiting:
        missing = [other for other in before[waiting[-1]] if other not in order]
        if missing:
            waiting += sorted(missing, key=lambda other: -depth[other])[::-1]
        else:
            order[waiting.pop()] = None
    return list(order)


def _gaps(spans: Sequence[Positions], start: int, stop: int) -> list[Positions]:
    edges = [start, *(edge for span in spans for edge in span), stop]
    return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]
