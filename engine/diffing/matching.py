"""Finds which step of one model corresponds to which of the other.

1. Inputs and outputs match if both models call them the same.
2. A step matches if it has the same place in the same structure as exactly one other.
3. A step matches if its weights are like those of exactly one other.
4. Matches spread from those to their neighbours, the most likely first, passing over steps that converters insert,
   drop or fuse. An operation's name counts only here, as one hint among several.

Each stage does a bounded amount of work for each step, so the time is linear in the size of the models.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from engine.diffing.steps import Layer, Side
from engine.ir import Array
from engine.ops import Kind

MOST_PASSED = 6  # minor steps between two that count as neighbours
MOST_NEIGHBOURS = 24
MOST_COMPARED = 256  # steps of one shape whose weights are compared each with each
LEAST_WEIGHTS = 8  # fewer numbers than this may be equal by chance
ALIKE = 0.9  # the likeness of weights that differ only by quantisation or folding
TIED = "another operation fits as well"


class Likeness(IntEnum):
    """How well two steps fit, from best to worst."""

    SAME = 0
    OTHER_SIZE = 1
    OTHER_TYPE = 2


class Counterpart(NamedTuple):
    fit: Likeness
    penalty: float
    a: int  # positions among the steps
    b: int


class Matching:
    """`partner` leads from a step of either model to its match. `doubts` says why a match of A's is unsure."""

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.partner: dict[Layer, Layer] = {}
        self.doubts: dict[Layer, str] = {}
        self._candidates: list[Counterpart] = []

        ports = ((a.inputs, b.inputs), (a.outputs, b.outputs))
        for ours, theirs in ports:
            if {step.name for step in ours} == {step.name for step in theirs}:
                self._match_unique(ours, theirs, lambda step: step.name)
        self._match_unique(a.steps, b.steps, (_places(a) | _places(b)).get)
        self._match_unique(a.steps, b.steps, _exact_weights)
        self._match_like_weights()
        self._spread(self.pairs)
        for ours, theirs in ports:
            self._match_in_order(ours, theirs, lambda step: step.size)
            self._match_in_order(ours, theirs, lambda step: "any")
        self._match_in_order(a.steps, b.steps, self._sources)
        for x, y in self.pairs:
            if x.nodes and not self._agreeing(x, y):
                self.doubts.setdefault(x, "none of its neighbours match")

    @property
    def pairs(self) -> list[tuple[Layer, Layer]]:
        return [(step, self.partner[step]) for step in self.a.steps if step in self.partner]

    def _free(self, steps: Iterable[Layer]) -> list[Layer]:
        return [step for step in steps if step not in self.partner]

    def _join(self, x: Layer, y: Layer, doubt: str = "") -> None:
        self.partner[x], self.partner[y] = y, x
        if doubt:
            self.doubts[x] = doubt

    def _groups(
        self, ours: Iterable[Layer], theirs: Iterable[Layer], key: Callable[[Layer], Hashable]
    ) -> list[tuple[list[Layer], list[Layer]]]:
        """The free steps of both models that share each key. The key None leaves a step out."""
        groups: dict[Hashable, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
        for side, steps in enumerate((ours, theirs)):
            for step in self._free(steps):
                groups[key(step)][side].append(step)
        return [group for name, group in groups.items() if name is not None and all(group)]

    def _match_unique(self, ours: Iterable[Layer], theirs: Iterable[Layer], key: Callable[[Layer], Hashable]) -> None:
        for xs, ys in self._groups(ours, theirs, key):
            if len(xs) == len(ys) == 1:
                self._join(xs[0], ys[0])

    def _match_like_weights(self) -> None:
        def shape(step: Layer) -> Hashable:
            sketch = step.sketch if step.kind is Kind.PRODUCT else None
            return None if sketch is None or sketch.shape[1] < 3 else (step.family, step.size, sketch.shape)

        for xs, ys in self._groups(self.a.steps, self.b.steps, shape):
            if max(len(xs), len(ys)) <= MOST_COMPARED:
                alike = likeness(xs, ys) > ALIKE
                alone = alike & (alike.sum(0) == 1) & (alike.sum(1, keepdims=True) == 1)
                for row, column in np.argwhere(alone):
                    self._join(xs[row], ys[column])

    def _match_in_order(self, ours: Sequence[Layer], theirs: Sequence[Layer], key: Callable[[Layer], Hashable]) -> None:
        """The last resort, for steps that nothing tells apart."""
        waiting: dict[Hashable, deque[Layer]] = defaultdict(deque)
        for y in self._free(theirs):
            waiting[key(y)].append(y)
        for x in ours:
            queue = deque() if x in self.partner else waiting[key(x)]
            while queue and queue[0] in self.partner:
                queue.popleft()
            if queue:
                self._join(x, y := queue.popleft(), TIED if queue else "")
                self._spread([(x, y)])

    def _sources(self, step: Layer) -> Hashable:
        """The same for two steps of one family and size that read matching steps."""
        sources = step.before if step.side is self.b else map(self.partner.get, step.before)
        return (step.family, step.size, *sources)

    def _spread(self, seeds: Iterable[tuple[Layer, Layer]]) -> None:
        for x, y in seeds:
            self._propose_around(x, y)
        while self._candidates:
            best = heapq.heappop(self._candidates)
            x, y = self.a.steps[best.a], self.b.steps[best.b]
            # A match made since this one was proposed may have come between it and its reason.
            if x not in self.partner and y not in self.partner and self._agreeing(x, y):
                doubt = self._doubt(best, x, y)
                self._join(x, y, doubt)
                self._propose_around(x, y)

    def _propose_around(self, x: Layer, y: Layer) -> None:
        for direction in ("after", "before"):
            ours, theirs = self._near(x, direction), self._near(y, direction)
            for xs, ys in self._groups(ours, theirs, lambda step: step.family):
                for p, q in product(xs, ys):
                    if p.size == q.size or len(xs) == len(ys) == 1:
                        self._propose(
                            Likeness.SAME if p.size == q.size else Likeness.OTHER_SIZE, p, q, ours[p] + theirs[q]
                        )
            xs, ys = (self._free(getattr(step, direction)[:MOST_NEIGHBOURS]) for step in (x, y))
            if len(xs) == len(ys) == 1 and self._replaces(xs[0], ys[0]):
                self._propose(Likeness.OTHER_TYPE, xs[0], ys[0], 0)

    def _replaces(self, x: Layer, y: Layer) -> bool:
        """Whether two steps do comparable work between the same neighbours."""
        ends = ((x.before, y.before), (x.after, y.after))
        between = all(len(xs) == len(ys) and set(map(self.partner.get, xs)) == set(ys) for xs, ys in ends)
        return between and bool(x.nodes and y.nodes) and x.size == y.size and x.computes == y.computes

    def _propose(self, fit: Likeness, x: Layer, y: Layer, passed: int) -> None:
        score = self._agreeing(x, y) - 0.1 * passed + 2 * _weights_likeness(x, y)
        if x.name and x.name == y.name:
            score += 0.5
        if _families(x.after) == _families(y.after):
            score += 0.3
        if _families(x.before) == _families(y.before):
            score += 0.3
        score += 0.2 * self._same_seats(x, y)
        if x.nodes and x.lead.type == y.lead.type and repr(x.lead.attributes) == repr(y.lead.attributes):
            score += 0.4
        heapq.heappush(self._candidates, Counterpart(fit, -round(score, 2), x.position, y.position))

    def _doubt(self, best: Counterpart, x: Layer, y: Layer) -> str:
        while self._candidates and self._candidates[0] == best:
            heapq.heappop(self._candidates)
        for rival in self._candidates[:1]:
            free = len(self._free([self.a.steps[rival.a], self.b.steps[rival.b]])) == 2
            if free and rival[:2] == best[:2] and (rival.a == best.a or rival.b == best.b):
                return TIED
        if best.fit is not Likeness.SAME:
            return f"only its place fits, and its {'size' if best.fit is Likeness.OTHER_SIZE else 'type'} differs"
        unlike = x.kind is Kind.PRODUCT and x.sketch is not None and _weights_likeness(x, y) < ALIKE / 2
        if unlike and self._agreeing(x, y) < 2:
            return "its weights are unrelated, and only one neighbour fits"
        return ""

    def _near(self, step: Layer, direction: str) -> dict[Layer, int]:
        """The neighbours on one side, each with the number of unmatched minor steps on the way to it."""
        near: dict[Layer, int] = {}
        waiting = deque([(step, 0)])
        while waiting and len(near) < MOST_NEIGHBOURS:
            current, passed = waiting.popleft()
            for other in getattr(current, direction)[:MOST_NEIGHBOURS]:
                if other not in near:
                    near[other] = passed
                    if other.minor and other not in self.partner and passed < MOST_PASSED:
                        waiting.append((other, passed + 1))
        return near

    def _agreeing(self, x: Layer, y: Layer) -> int:
        """How many neighbours of x match neighbours of y."""
        return sum(
            len(self._near(y, direction).keys() & map(self.partner.get, self._near(x, direction)))
            for direction in ("before", "after")
        )

    def _same_seats(self, x: Layer, y: Layer) -> bool:
        """Whether matching steps read the two at the same position among their inputs."""
        readers = ((p, self.partner[p]) for p in x.after[:MOST_NEIGHBOURS] if p in self.partner)
        return any((x, y) in islice(zip(p.before, q.before, strict=False), MOST_NEIGHBOURS) for p, q in readers)


def likeness(xs: Sequence[Layer], ys: Sequence[Layer]) -> Array:
    """For each pair, the mean cosine between their filters. Folding a batch normalisation does not change it."""

    def directions(steps: Sequence[Layer]) -> Iterator[Array]:
        rows = np.array([step.sketch for step in steps]).swapaxes(0, 1)
        lengths = np.linalg.norm(rows, axis=2, keepdims=True)
        yield rows / np.where(lengths, lengths, 1)
        yield (lengths > 0).astype(float)

    with np.errstate(all="ignore"):
        (ours, our_live), (theirs, their_live) = directions(xs), directions(ys)
        return np.abs(ours @ theirs.swapaxes(1, 2)).sum(0) / (our_live @ their_live.swapaxes(1, 2)).sum(0).clip(1)


def _weights_likeness(x: Layer, y: Layer) -> float:
    if x.sketch is None or y.sketch is None or x.sketch.shape != y.sketch.shape:
        return 0
    if x.sketch.shape[1] == 1:  # single numbers have no direction
        return float(np.allclose(x.sketch, y.sketch, rtol=0.02))
    return float(np.nan_to_num(likeness([x], [y])[0, 0]))


def _exact_weights(step: Layer) -> Hashable:
    sketch = step.sketch
    telling = sketch is not None and sketch.size >= LEAST_WEIGHTS and sketch.min() < sketch.max()
    return (step.family, sketch.tobytes()) if sketch is not None and telling else None


def _families(steps: Sequence[Layer]) -> set[str]:
    return {step.family for step in steps[:MOST_NEIGHBOURS]}


def _places(side: Side) -> dict[Layer, Hashable]:
    """For each step, a hash of all that leads to it and all that follows it, without names or weights."""
    above: dict[Layer, int] = {}
    below: dict[Layer, int] = {}
    for step in side.steps:
        above[step] = hash((step.family, step.size, *sorted(above.get(earlier, 0) for earlier in step.before)))
    for step in reversed(side.steps):
        below[step] = hash((above[step], *sorted(below.get(later, 0) for later in step.after)))
    return dict(below)
