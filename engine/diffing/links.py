"""Carries a tensor of one model to the other, whose axes may be in another order and whose integers may differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from engine.diffing.steps import Layer, Side
from engine.diffing.tally import Energy, are_comparable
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

    @classmethod
    def between(cls, ours: Layer, theirs: Layer) -> "Link":
        return cls(ours.outputs[0], theirs.outputs[0], (ours.side, theirs.side))

    def reals(self, ours: Any, theirs: Any) -> tuple[Any, Any]:
        """Both values as real numbers in A's arrangement, or as they are if they cannot be compared."""
        if not are_comparable(ours, theirs):
            return ours, theirs
        return self.real_a(ours), self.real_b(theirs, ours.shape)

    def real_a(self, value: Array) -> Array:
        return self.sides[0].real(self.a, value)

    def real_b(self, value: Array, shape: Shape) -> Array:
        """B's value as real numbers, arranged as A's value, which has this shape."""
        return self.in_order_of_a(self.sides[1].real(self.b, value), shape)

    def in_order_of_a(self, value: Array, shape: Shape) -> Array:
        if self.order is None:
            return value.reshape(shape)
        return value.reshape([shape[axis] for axis in self.order]).transpose(np.argsort(self.order))

    def in_order_of_b(self, value: Array, shape: Shape) -> Array:
        return np.asarray((value if self.order is None else value.transpose(self.order)).reshape(shape), order="C")

    @property
    def same_numbers(self) -> bool:
        """Whether both models store a number in the same way."""
        ours, theirs = self.sides[0].encodings.get(self.a.index), self.sides[1].encodings.get(self.b.index)
        return self.a.dtype == self.b.dtype and ours == theirs

    def to_b(self, value: Array, shape: Shape) -> Array:
        """A's value as B would store it, in this shape."""
        if self.same_numbers:
            return self.in_order_of_b(value, shape)
        return self.sides[1].stored(self.b, self.in_order_of_b(self.real_a(value), shape))

    def to_a(self, value: Array, shape: Shape) -> Array:
        """B's value as A would store it, in this shape."""
        if self.same_numbers:
            return np.asarray(self.in_order_of_a(value, shape), order="C")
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
        if Layout.PLAIN not in (a.layout, b.layout) and len(a.shape) == len(b.shape):
            orders.insert(0, tuple(axis for axis in a.axes(b.layout) if axis in long))
        wanted = [extent for extent in b.shape if extent != 1]
        for order in dict.fromkeys(orders):
            if [a.shape[axis] for axis in order] == wanted:
                yield None if list(order) == long else (*short, *order)


def channel_axis(operand: Operand, value: Array, channels_first: bool) -> int | None:
    if value.ndim < 2:
        return None
    if operand.layout is not Layout.PLAIN and value.ndim == len(operand.layout):
        return operand.layout.index("C")
    return 1 if channels_first else value.ndim - 1
