"""Carries a tensor of one model to the other, whose axes may be in another order and whose integers may differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from engine.diffing.steps import Side
from engine.diffing.tally import Energy
from engine.ir import Array, Layout, Operand, Shape

MOST_AXES = 5  # that are tried in every order
CLEARLY_BETTER_DB = 10


@dataclass(eq=False)
class Link:
    """Two tensors that should hold the same values."""

    a: Operand
    b: Operand
    sides: tuple[Side, Side]
    order: Shape | None = None  # A's axes in B's order; None if the elements have the same order in both

    def __post_init__(self) -> None:
        self.order = next(self._orders(), None)

    def real_a(self, value: Array) -> Array:
        return self.sides[0].real(self.a, value)

    def real_b(self, value: Array, shape: Shape) -> Array:
        """B's value as real numbers, arranged as A's value, which has this shape."""
        real = self.sides[1].real(self.b, value)
        if self.order is None:
            return real.reshape(shape)
        return real.reshape([shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    @property
    def same_numbers(self) -> bool:
        """Whether both models store a number in the same way."""
        ours, theirs = self.sides[0].encodings.get(self.a.index), self.sides[1].encodings.get(self.b.index)
        return self.a.dtype == self.b.dtype and ours == theirs

    def to_b(self, value: Array, shape: Shape) -> Array:
        """A's value as B would store it, in this shape."""
        moved = value if self.same_numbers else self.real_a(value)
        moved = np.asarray((moved if self.order is None else moved.transpose(self.order)).reshape(shape), order="C")
        return moved if self.same_numbers else self.sides[1].stored(self.b, moved)

    def to_a(self, value: Array, shape: Shape) -> Array:
        """B's value as A would store it, in this shape."""
        return np.asarray(self.sides[0].stored(self.a, self.real_b(value, shape)), order="C")

    def choose_order(self, ours: Array, theirs: Array) -> None:
        """Where equal extents allow several orders, the values decide."""
        scores = {}
        for order in self._orders():
            self.order = order
            scores[order] = Energy.of(self.real_a(ours), self.real_b(theirs, ours.shape)).db
            if scores[order] > 2 * CLEARLY_BETTER_DB:
                return
        first, best = next(iter(scores), None), max(scores, key=scores.__getitem__, default=None)
        self.order = best if scores and scores[best] > scores[first] + CLEARLY_BETTER_DB else first

    def _orders(self) -> Iterator[Shape | None]:
        """The orders of A's axes that give B's extents, the most likely first. Axes of length 1 do not count."""
        a, b = self.a, self.b
        if a.dynamic or b.dynamic:
            return
        long = [axis for axis, extent in enumerate(a.shape) if extent != 1]
        short = [axis for axis, extent in enumerate(a.shape) if extent == 1]
        orders = list(permutations(long)) if len(long) <= MOST_AXES else [tuple(long)]
        if Layout.PLAIN not in (a.layout, b.layout):
            orders.insert(0, tuple(axis for axis in a.axes(b.layout) if axis in long))
        wanted = [extent for extent in b.shape if extent != 1]
        for order in dict.fromkeys(orders):
            if [a.shape[axis] for axis in order] == wanted:
                yield None if list(order) == long else (*short, *order)


def channel_axis(operand: Operand, value: Array, channels_first: bool) -> int | None:
    if value.ndim < 2:
        return None
    if operand.layout is not Layout.PLAIN and value.ndim == 4:
        return operand.layout.index("C")
    return 1 if channels_first else value.ndim - 1
