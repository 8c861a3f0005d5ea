"""Bounded dimensions: sizes that differ from run to run, up to a bound.

An `Extent` is an integer whose value is its bound, so that planners and addresses see plain numbers. It also holds its
formula, a polynomial of symbols. `+ - * // %` and `==` work on the formula; `<`, `int()` and text see the bound.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

Sizes = Mapping[str, int]  # of the bounded dimensions, by name


@dataclass(frozen=True)
class Symbol:
    """A bounded dimension. The bound may depend on another symbol: a cache and its new rows share one context."""

    name: str
    number: int  # its place among the model's symbols, by which a kernel finds its size
    low: int
    bound: int
    size: int  # the size at which times are predicted

    @property
    def high(self) -> int:
        return highest(self.bound)

    @property
    def extent(self) -> int:
        return _polynomial({(self,): 1})

    def at(self, sizes: Sizes | None) -> int:
        if sizes is None:
            return self.size
        return sizes[self.name] if self.name in sizes else self.given(sizes).extent

    def given(self, sizes: Sizes) -> "Symbol":
        """Once other symbols have these sizes. If its own size was its bound, it still is."""
        bound = extent_at(self.bound, sizes)
        return replace(self, bound=bound, size=extent_at(bound) if self.size == extent_at(self.bound) else self.size)

    def text(self, name_of: "Naming") -> str:
        return name_of(self)


Naming = Callable[[Symbol], str]


@dataclass(frozen=True)
class Derived:
    """A factor that is no polynomial: `least`, `greatest`, or a quotient or remainder by a fixed, positive divisor."""

    function: str
    left: int
    right: int

    @property
    def low(self) -> int:
        return 0 if self.function == "%" else _ON_NUMBERS[self.function](lowest(self.left), lowest(self.right))

    @property
    def high(self) -> int:
        if self.function == "%":
            return self.right - 1
        return _ON_NUMBERS[self.function](highest(self.left), highest(self.right))

    def at(self, sizes: Sizes | None) -> int:
        return _ON_EXTENTS[self.function](extent_at(self.left, sizes), extent_at(self.right, sizes))

    def text(self, name_of: Naming) -> str:
        left, right = formula(self.left, name_of), formula(self.right, name_of)
        if self.function in ("/", "%"):
            return f"({left if left.isidentifier() else f'({left})'} {self.function} {right})"
        return f"{self.function}({left}, {right})"


Factors = tuple[Symbol | Derived, ...]
Terms = Mapping[Factors, int]  # each product's coefficient; the empty product has the constant


class Extent(int):
    """Made by `Symbol.extent` and by arithmetic, which give a plain int wherever nothing varies."""

    terms: Terms
    low: int
    high: int

    def __new__(cls, terms: Terms, low: int, high: int) -> "Extent":
        # An axis that varies must never pass for one of a single element.
        self = super().__new__(cls, max(high, 2))
        self.terms, self.low, self.high = terms, low, high
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Extent, (self.terms, self.low, self.high)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Extent) and self.terms == other.terms)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    @cached_property
    def symbol(self) -> Symbol | None:
        """The symbol that it is, if it is no more than that."""
        (factors, coefficient), *others = self.terms.items()
        plain = not others and coefficient == 1 and len(factors) == 1
        return factors[0] if plain and isinstance(factors[0], Symbol) else None

    def __add__(self, other: int) -> int:
        if not hasattr(other, "__index__"):
            return NotImplemented
        terms = dict(self.terms)
        for factors, coefficient in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return _polynomial(terms)

    def __mul__(self, other: int) -> int:
        if not hasattr(other, "__index__"):
            return NotImplemented
        terms: dict[Factors, int] = {}
        for ours, a in self.terms.items():
            for theirs, b in _terms(other).items():
                factors = tuple(sorted(ours + theirs, key=lambda factor: factor.text(_by_name)))
                terms[factors] = terms.get(factors, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, divisor: int) -> int:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> int:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        """Raises ArithmeticError for a divisor that varies and leaves a remainder."""
        if isinstance(divisor, Extent):
            return _exact_quotient(self, divisor), 0
        if (divisor := int(divisor)) <= 0:
            raise ArithmeticError(f"a bounded dimension cannot be divided by {divisor}")
        if all(coefficient % divisor == 0 for factors, coefficient in self.terms.items() if factors):
            whole = {factors: coefficient // divisor for factors, coefficient in self.terms.items()}
            return _polynomial(whole), self.terms.get((), 0) % divisor
        if self.low >= 0 and self.high < divisor:
            return 0, self
        return _derived("/", self, divisor), _derived("%", self, divisor)


def lowest(extent: int) -> int:
    return extent.low if isinstance(extent, Extent) else extent


def highest(extent: int) -> int:
    return extent.high if isinstance(extent, Extent) else extent


def least(a: int, b: int) -> int:
    if lowest(b - a) >= 0:
        return a
    return b if lowest(a - b) >= 0 else _derived("least", a, b)


def greatest(a: int, b: int) -> int:
    if lowest(b - a) >= 0:
        return b
    return a if lowest(a - b) >= 0 else _derived("greatest", a, b)


def varying(extents: Iterable[int]) -> bool:
    return Extent in map(type, extents)


def extent_at(extent: int, sizes: Sizes | None = None) -> int:
    """With these sizes in place of their symbols, or else each symbol's own. Symbols that are not named stay."""
    if not isinstance(extent, Extent):
        return extent
    return sum(
        math.prod((factor.at(sizes) for factor in factors), start=coefficient)
        for factors, coefficient in extent.terms.items()
    )


def symbols_in(extent: int) -> set[Symbol]:
    factors = [factor for product in _terms(extent) for factor in product]
    inner = (symbols_in(side) for x in factors if isinstance(x, Derived) for side in (x.left, x.right))
    return {factor for factor in factors if isinstance(factor, Symbol)}.union(*inner)


def _by_name(symbol: Symbol) -> str:
    return symbol.name


def formula(extent: int, name_of: Naming = _by_name) -> str:
    """Such as `past + 2 * seq`. With other names for the symbols it is C, whose `/` rounds sizes down too."""
    parts = []
    for factors, coefficient in _terms(extent).items():
        names = [factor.text(name_of) for factor in factors]
        parts.append(" * ".join(names if coefficient == 1 and names else [str(coefficient), *names]))
    return " + ".join(parts).replace("+ -1 * ", "- ").replace("+ -", "- ")


def same_padding(before: Iterable[int], after: Iterable[int]) -> bool:
    """Whether a reshape leaves each element where it is, given that a tensor is stored at its bound."""
    return _runs(before) == _runs(after)


def _runs(shape: Iterable[int]) -> list[tuple[int, int]]:
    """The elements and the room of each run of axes that has no gap inside. A varying axis starts a new run."""
    runs = [(1, 1)]
    for extent in shape:
        if isinstance(extent, Extent):
            runs.append((1, 1))
        runs[-1] = runs[-1][0] * extent, runs[-1][1] * int(extent)
    return runs


def _terms(value: int) -> Terms:
    return value.terms if isinstance(value, Extent) else {(): int(value)}


def _derived(function: str, left: int, right: int) -> int:
    return _polynomial({(Derived(function, left, right),): 1})


def _polynomial(terms: Terms) -> int:
    """Terms of a higher degree come first, and each degree is in alphabetical order."""
    ordered = sorted(terms, key=lambda factors: (-len(factors), [factor.text(_by_name) for factor in factors]))
    terms = {factors: terms[factors] for factors in ordered if terms[factors]}
    low = high = 0
    for factors, coefficient in terms.items():
        ends = [coefficient]
        for factor in factors:
            ends = [end * limit for end in ends for limit in (factor.low, factor.high)]
        low, high = low + min(ends), high + max(ends)
    return low if low == high else Extent(terms, low, min(high, _shared_high(terms, high)))


def _shared_high(terms: Terms, otherwise: int) -> int:
    """A tighter bound where one symbol's bound depends on another: `past + seq` is at most the context."""

    def limited(factors: Factors, coefficient: int) -> list[Symbol]:
        grows = coefficient > 0 and all(factor.low >= 0 for factor in factors)
        return [factor for factor in factors if grows and isinstance(factor, Symbol) and varying([factor.bound])]

    if not any(limited(*term) for term in terms.items()):
        return otherwise
    total = 0
    for factors, coefficient in terms.items():
        replaced = limited(factors, coefficient)
        others = tuple(factor for factor in factors if factor not in replaced)
        total += math.prod((symbol.bound for symbol in replaced), start=_polynomial({others: coefficient}))
    return highest(total)


def _exact_quotient(dividend: int, divisor: Extent) -> int:
    """Long division of polynomials."""
    (leading, scale), quotient = next(iter(divisor.terms.items())), 0
    while dividend != 0:
        factors, coefficient = next(iter(_terms(dividend).items()))
        rest = list(factors)
        if coefficient % scale or any(rest.count(factor) < leading.count(factor) for factor in leading):
            raise ArithmeticError(f"{formula(divisor)} does not divide {formula(dividend)}")
        for factor in leading:
            rest.remove(factor)
        part = _polynomial({tuple(rest): coefficient // scale})
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


Binary = Callable[[int, int], int]
_ON_NUMBERS: dict[str, Binary] = {"/": operator.floordiv, "least": min, "greatest": max}
_ON_EXTENTS: dict[str, Binary] = {"/": operator.floordiv, "%": operator.mod, "least": least, "greatest": greatest}
