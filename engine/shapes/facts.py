"""What inference knows of a value, and the registry of our own shape rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Array, Extent, Node, Operand, Role, Shape, varying


@dataclass(frozen=True, eq=False)
class Fact:
    shape: Shape
    dtype: np.dtype[Any]
    value: Array | None = None
    # The type of a sequence or an optional, in ONNX's encoding.
    container: bytes | None = None
    # The formulas of its elements, if it has no fixed value but follows from the bounded dimensions.
    sizes: Array | None = None

    @classmethod
    def of(cls, operand: Operand) -> "Fact":
        if operand.role is Role.SIZE:
            return cls(operand.shape, operand.dtype, sizes=operand.data)
        return cls(operand.shape, operand.dtype, operand.data if operand.constant else None)

    @property
    def known(self) -> Array | None:
        return self.sizes if self.value is None else self.value

    @property
    def varies(self) -> bool:
        return self.sizes is not None or varying(self.shape)

    @property
    def unbounded(self) -> "Fact":
        """With its bounded dimensions unknown."""
        if not self.varies:
            return self
        return Fact(tuple(UNKNOWN if isinstance(n, Extent) else n for n in self.shape), self.dtype)

    @property
    def static(self) -> bool:
        return min(self.shape, default=0) >= 0

    @property
    def untyped(self) -> bool:
        return self.shape == UNRANKED and self.dtype.hasobject and self.container is None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


NOTHING_KNOWN = Fact(UNRANKED, np.dtype(object))

Facts = list[Fact | None]  # by input position, with None for an omitted input
Rule = Callable[[Node, Any], Sequence[Shape | Fact] | None]
AnyRule = TypeVar("AnyRule", bound=Rule)

# What a rule or a pass may raise when it meets a malformed operation.
MISFITS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)

RULES: dict[str, Rule] = {}


def shape_rule(*types: str) -> Callable[[AnyRule], AnyRule]:
    """Register `rule(node, facts)`, which gives each output's Fact, or only its shape if it keeps its declared dtype.

    It is called when the ranks of all inputs are known, and raises ValueError if they do not fit. By giving None
    it leaves the operation to ONNX's schema.
    """

    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        known = set(extents) - {1, UNKNOWN}
        if len(known) > 1:
            raise ValueError("their shapes cannot be broadcast together")
        result.append(known.pop() if known else min(extents))
    return tuple(result)
