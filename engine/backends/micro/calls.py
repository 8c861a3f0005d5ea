"""One operator of a file with its tensors, in the terms that its kernel's rules use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.formats.tflite.custom_options import attributes_of
from engine.formats.tflite.records import OMITTED, FileTensor, Operator

WORD = 4
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
ABSENT = FileTensor("", (0,), np.dtype(np.float32))
# The position of the data among the inputs, where an axis, a shape or a condition comes first.
DATA_POSITIONS = {
    "SPLIT": 1,
    "TRANSPOSE_CONV": 2,
    "SELECT_V2": 1,
    "EMBEDDING_LOOKUP": 1,
    "FILL": 1,
    "ASSIGN_VARIABLE": 1,
}


class KernelBuffers(NamedTuple):
    """What a kernel asks for beyond its record, in bytes and in its own order."""

    scratch: Sequence[int] = ()  # in the head, while it runs
    blocks: Sequence[int] = ()  # in the tail


class Sweep(NamedTuple):
    """How a kernel moves along one axis of an image."""

    extent: int
    kernel: int
    stride: int
    dilation: int
    outputs: int

    @property
    def unread(self) -> int:
        """The values after the last window. It is negative if the windows need padding."""
        return self.extent - (self.outputs - 1) * self.stride - (self.kernel - 1) * self.dilation - 1

    @property
    def total_padding(self) -> int:
        return max(-self.unread, 0)

    @property
    def padding(self) -> int:
        """Before the data."""
        return self.total_padding // 2

    @property
    def inside(self) -> int:
        """How many of all the outputs' taps read the image, and not its padding."""
        taps = 0
        for tap in range(min(self.kernel, 256)):  # a longer kernel is a global pool, whose taps are all alike
            shift = self.padding - tap * self.dilation
            first, last = -(-shift // self.stride), (self.extent - 1 + shift) // self.stride
            taps += max(min(last, self.outputs - 1) - max(first, 0) + 1, 0)
        return taps * self.kernel // min(self.kernel, 256)


@dataclass
class KernelCall:
    """It answers for any file. A missing tensor is empty, and a missing axis has one element."""

    operator: Operator
    tensors: Sequence[FileTensor]

    def input(self, position: int) -> FileTensor:
        inputs = self.operator.inputs
        return self.tensors[inputs[position]] if position < len(inputs) and inputs[position] != OMITTED else ABSENT

    @property
    def x(self) -> FileTensor:
        return self.input(DATA_POSITIONS.get(self.operator.type, 0))

    @property
    def weights(self) -> FileTensor:
        return self.input(2 if self.operator.type == LSTM else 1)  # an LSTM may lack its first gate

    @property
    def output(self) -> FileTensor:
        outputs = self.operator.outputs
        return self.tensors[outputs[0]] if outputs and outputs[0] != OMITTED else ABSENT

    @property
    def operands(self) -> list[FileTensor]:
        return [self.tensors[index] for index in self.operator.inputs + self.operator.outputs if index != OMITTED]

    @property
    def channels(self) -> int:
        return extent(self.x, -1)

    @property
    def filters(self) -> int:
        return extent(self.output, -1)

    @property
    def is_int8(self) -> bool:
        return self.x.dtype == np.int8

    @property
    def is_integer(self) -> bool:
        return self.x.dtype.kind == "i"

    @property
    def per_channel(self) -> bool:
        return self.weights.quantization is not None and len(self.weights.quantization.scale) > 1

    @cached_property
    def down(self) -> Sweep:
        return self._sweep(1, "h", "height")

    @cached_property
    def across(self) -> Sweep:
        return self._sweep(2, "w", "width")

    @property
    def taps(self) -> int:
        return self.down.kernel * self.across.kernel

    @property
    def is_padded(self) -> bool:
        return bool(self.down.padding or self.across.padding)

    @property
    def is_dilated(self) -> bool:
        return self.down.dilation > 1 or self.across.dilation > 1

    @property
    def is_strided(self) -> bool:
        return self.down.stride > 1 or self.across.stride > 1

    def count(self, name: str) -> int:
        """One of a custom operator's options."""
        value = attributes_of(self.operator.custom_options or b"").get(name)
        return max(value, 0) if isinstance(value, int) else 0

    def _sweep(self, axis: int, letter: str, word: str) -> Sweep:
        options = self.operator.options
        return Sweep(
            extent(self.x, axis),
            max(options.get(f"filter_{word}", extent(self.weights, axis)), 1),
            max(options.get(f"stride_{letter}", 1), 1),
            max(options.get(f"dilation_{letter}_factor", 1), 1),
            extent(self.output, axis),
        )


def extent(tensor: FileTensor, axis: int) -> int:
    return max(tensor.shape[axis], 0) if -len(tensor.shape) <= axis < len(tensor.shape) else 1


def elements(tensor: FileTensor) -> int:
    return max(math.prod(tensor.shape), 0)


def stored_bytes(tensor: FileTensor) -> int:
    return elements(tensor) * tensor.dtype.itemsize
