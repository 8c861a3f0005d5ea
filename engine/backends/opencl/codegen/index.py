"""Integer expressions that know their range and simplify themselves.

Kernels address tensors by coordinates. Because the arithmetic is symbolic, a chain of reshapes and transposes collapses
into one address, and the generator can see when the lanes of a vector lie side by side in memory.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from engine.ir.extent import Extent, formula, lowest, varying


@dataclass(frozen=True)
class Atom:
    """A C expression that cannot be taken apart, with its least and greatest value."""

    text: str
    low: int = field(compare=False)
    high: int = field(compare=False)
    remainder_of: "tuple[Index, int] | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Index:
    """A sum of atoms, each with a coefficient, and a constant. Divide it only if it is not negative."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @classmethod
    def of(cls, text: str, low: int, high: int) -> "Index":
        return cls(constant=low) if low == high else cls(((Atom(text, low, high), 1),))

    @property
    def low(self) -> int:
        return self.constant + sum(factor * (atom.low if factor > 0 else atom.high) for atom, factor in self.terms)

    @property
    def high(self) -> int:
        return self.constant + sum(factor * (atom.high if factor > 0 else atom.low) for atom, factor in self.terms)

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, Extent):
            other = length(other)
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + int(other))
        if not (self.terms and other.terms):
            return Index(self.terms or other.terms, self.constant + other.constant)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return _sum(factors, self.constant + other.constant)

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __mul__(self, scale: int) -> "Index":
        scale = int(scale)
        return _sum({atom: factor * scale for atom, factor in self.terms}, self.constant * scale)

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> "tuple[Index, Index]":
        divisor = int(divisor)
        whole, rest = self._split(divisor)
        if rest.low < 0:
            whole, rest = ZERO, self
        elif rest.high < divisor:
            return whole, rest
        for common in sorted({math.gcd(factor, divisor) for _, factor in rest.terms} - {1, divisor}, reverse=True):
            coarse, fine = rest._split(common)
            if fine.low >= 0 and fine.high < common:
                quotient, remainder = divmod(coarse, divisor // common)
                return whole + quotient, remainder * common + fine
        quotient = Index.of(f"({rest.grouped} / {divisor})", max(rest.low, 0) // divisor, rest.high // divisor)
        atom = Atom(f"({rest.grouped} % {divisor})", 0, divisor - 1, (rest, divisor))
        return whole + quotient, Index(((atom, 1),))

    def _split(self, divisor: int) -> "tuple[Index, Index]":
        """`whole` and `rest` such that this is whole * divisor + rest."""
        whole = {atom: factor // divisor for atom, factor in self.terms if factor % divisor == 0}
        rest = {atom: factor for atom, factor in self.terms if factor % divisor}
        return _sum(whole, self.constant // divisor), _sum(rest, self.constant % divisor)

    def at_most(self, limit: int) -> "Index":
        if self.high <= limit:
            return self
        return Index.of(f"least({self}, {limit})", min(self.low, limit), limit)

    def within(self, extent: int) -> list[str]:
        """The C conditions, if any are needed, under which it lies in [0, extent)."""
        lower = [f"{self} >= 0"] if self.low < 0 else []
        return lower + ([f"{self} < {length(extent)}"] if self.high >= lowest(extent) else [])

    @property
    def grouped(self) -> str:
        """Its text, safe to use as an operand."""
        single = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return str(self) if single or not self.terms else f"({self})"

    def __str__(self) -> str:
        parts = [atom.text if factor == 1 else f"{factor} * {atom.text}" for atom, factor in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")


ZERO = Index()

Point = tuple[Index, ...]  # an element's coordinates, in the model's order of axes
Lanes = tuple[Point, ...]  # the elements that one vector holds


def _sum(factors: Mapping[Atom, int], constant: int) -> Index:
    terms = [(atom, factor) for atom, factor in factors.items() if factor]
    return Index(tuple(sorted(terms, key=lambda term: (-abs(term[1]), term[0].text))), constant)


def length(extent: int) -> Index:
    """An extent as it is in the current run. The writer declares the variables that this names."""
    if not isinstance(extent, Extent):
        return Index(constant=int(extent))
    text = formula(extent, lambda symbol: f"length{symbol.number}")
    return Index.of(text if text.isidentifier() else f"({text})", extent.low, extent.high)


def ravel(point: Sequence[Index], extents: Sequence[int]) -> Index:
    """The row-major position of an element, in a tensor that is stored at its bound."""
    position = ZERO
    for coordinate, extent in zip(point, extents, strict=True):
        position = position * extent + coordinate
    while (simpler := _rejoin(position)) is not None:
        position = simpler
    return position


def _rejoin(index: Index) -> Index | None:
    """Replace one `n * (a / n) + a % n` in the index by `a`. Returns None if there is none."""
    factors = dict(index.terms)
    for atom, factor in index.terms:
        if atom.remainder_of:
            dividend, divisor = atom.remainder_of
            multiple = dividend // divisor * (divisor * factor)
            if all(factors.get(part) == expected for part, expected in multiple.terms):
                return index - multiple - Index(((atom, factor),)) + dividend * factor
    return None


def unravel(position: Index, extents: Sequence[int]) -> Point:
    """The coordinates of the element at a row-major position."""
    point = [ZERO] * len(extents)
    long_axes = [axis for axis, extent in enumerate(extents) if extent > 1]
    for axis in reversed(long_axes[1:]):
        position, point[axis] = divmod(position, extents[axis])
    if long_axes:
        point[long_axes[0]] = position
    return tuple(point)


def ravel_in_run(point: Sequence[Index], extents: Sequence[int]) -> Index:
    """Like `ravel`, but it counts only the elements that the current run has."""
    position = ZERO
    for coordinate, extent in zip(point, extents, strict=True):
        if isinstance(extent, Extent) and position != ZERO:
            position = Index.of(f"({position.grouped} * {length(extent)})", 0, position.high * int(extent))
        else:
            position *= extent
        position += coordinate
    return position


def unravel_in_run(position: Index, extents: Sequence[int]) -> Point:
    """The inverse of `ravel_in_run`."""
    if not varying(extents[1:]):
        return unravel(position, extents)
    *outer, last = extents
    if all(extent == 1 for extent in outer):
        return (*[ZERO] * len(outer), position)
    if isinstance(last, Extent):
        quotient = Index.of(f"({position.grouped} / {length(last)})", 0, math.prod(map(int, outer)) - 1)
        remainder = Index.of(f"({position.grouped} % {length(last)})", 0, int(last) - 1)
    else:
        quotient, remainder = divmod(position, last)
    return (*unravel_in_run(quotient, outer), remainder)


def replaced(point: Point, axes: Sequence[int], coordinates: Sequence[Index]) -> Point:
    """The point with other coordinates along some axes."""
    changes = dict(zip(axes, coordinates, strict=True))
    return tuple(changes.get(axis, coordinate) for axis, coordinate in enumerate(point))


def shifted(lanes: Lanes, axis: int, amount: int) -> Lanes:
    return tuple(replaced(point, [axis], [point[axis] + amount]) for point in lanes)


def broadcast(point: Point, shape: Sequence[int]) -> Point:
    """The element of a tensor of `shape` that broadcasts to `point`."""
    trailing = ((ZERO,) * len(shape) + point)[len(point) :]
    return tuple(ZERO if extent == 1 else coordinate for coordinate, extent in zip(trailing, shape, strict=True))


def ceil_div(amount: int, divisor: int) -> int:
    return (amount + divisor - 1) // divisor
