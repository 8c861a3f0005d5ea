"""Operands: the tensors of a graph."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.ir.extent import Extent, Sizes, extent_at, varying

Array = NDArray[Any]
Shape = tuple[int, ...]

UNKNOWN = -1  # a dimension that is known only at run time
UNRANKED: Shape = (-2,)  # the shape of an operand whose rank is known only at run time


class OperandIndex(int):
    """An operand's identity, written %7."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"%{int(self)}"


class Layout(StrEnum):
    """The order of an image's four axes, or a signal's three. Any other tensor is PLAIN, and always row-major."""

    PLAIN = "plain"
    NCHW = "NCHW"
    NHWC = "NHWC"
    NCW = "NCW"
    NWC = "NWC"


class Role(StrEnum):
    TENSOR = "tensor"  # a model input, or what an operation defines
    CONSTANT = "constant"
    STATE = "state"  # outlives a run: operations list it as an input and update it in place
    CACHE = "cache"  # outlives a run: it is the leading part of its one reader's output, which extends it in place
    SIZE = "size"  # a few integers that follow from the bounded dimensions; `data` holds their formulas


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor. `shape` and `layout` are always the model's, however a backend stores it.

    Strings, sequences and values of unknown type have the dtype `object`.
    """

    index: OperandIndex
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    role: Role = Role.TENSOR
    layout: Layout = Layout.PLAIN
    quantization: Quantization | None = None
    # A constant's value (None if its weights are missing), or a state's first value.
    data: Array | None = field(default=None, repr=False)
    # A model input's dimensions as declared, where some are symbolic: ("batch", 3, 224, 224).
    signature: tuple[int | str, ...] | None = None
    # A constant of another graph with the very same `data`. Kernels pack that one, so that both graphs share it.
    twin: "Operand | None" = field(default=None, repr=False)

    @property
    def constant(self) -> bool:
        return self.role is Role.CONSTANT

    @cached_property
    def dynamic(self) -> bool:
        """Whether its size is known only at run time. It then lives outside the arenas."""
        return self.dtype.hasobject or any(extent < 0 for extent in self.shape)

    @cached_property
    def varies(self) -> bool:
        """Whether its shape or its value follows a bounded dimension. It is stored at the bound."""
        return self.role is Role.SIZE or varying(self.shape)

    @cached_property
    def size(self) -> int:
        """The number of elements, at the bound; 0 if dynamic."""
        return 0 if self.dynamic else math.prod(map(int, self.shape))

    @cached_property
    def _at_own_sizes(self) -> "Operand":
        return self.at(None)

    @property
    def exact(self) -> "Operand":
        """The operand at the sizes for which times are predicted."""
        return self._at_own_sizes if self.varies else self

    def at(self, sizes: Sizes | None) -> "Operand":
        """The operand with these sizes for some bounded dimensions."""
        if not self.varies:
            return self
        if self.role is not Role.SIZE:
            return replace(self, shape=tuple(extent_at(extent, sizes) for extent in self.shape))
        assert self.data is not None
        values = [extent_at(value, sizes) for value in self.data.flat]
        if varying(values):
            return replace(self, data=np.array(values, object).reshape(self.shape))
        return replace(self, role=Role.CONSTANT, data=np.array(values, self.dtype).reshape(self.shape))

    @property
    def original(self) -> "Operand":
        """The constant under which its packed forms are kept."""
        return self.twin if self.twin and self.twin.data is self.data else self

    @cached_property
    def packed(self) -> dict[Any, Any]:
        """The forms into which host kernels have rearranged a constant. All plans share them."""
        return {}

    @cached_property
    def exact_in_halves(self) -> bool:
        """Whether it is a constant of floats that would lose nothing as float16."""
        if self.data is None or self.dtype != np.float32:
            return False
        with np.errstate(over="ignore"):  # the first few elements nearly always decide
            return all((x.astype(np.float16) == x).all() for x in (self.data.flat[:64], self.data))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def type_text(self) -> str:
        """Such as `float32[1,?,128]`, or `float32[1,≤512]`. It holds no text from the model."""
        extents = "..." if self.shape == UNRANKED else ",".join(map(_extent_text, self.shape))
        return f"{self.dtype.name}[{extents}]"

    def axes(self, stored_as: Layout | None) -> tuple[int, ...]:
        """Its axes from outermost to innermost in memory, on a backend that stores images as `stored_as`."""
        if stored_as in (None, Layout.PLAIN) or self.layout is Layout.PLAIN:
            return tuple(range(len(self.shape)))
        return tuple(self.layout.index(letter) for letter in str(stored_as) if letter in self.layout)

    def relaid(self, stored_as: Layout | None) -> bool:
        """Whether `stored_as` orders its elements differently from the model."""
        long_axes = [axis for axis in self.axes(stored_as) if self.shape[axis] != 1]
        return long_axes != sorted(long_axes)

    def __str__(self) -> str:
        return f"{self.index} {self.name!r}" if self.name else str(self.index)


def _extent_text(extent: int) -> str:
    if isinstance(extent, Extent):
        return f"≤{extent.high}"
    return "?" if extent < 0 else str(extent)
