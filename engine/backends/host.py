"""Arenas and tensors in host memory."""

from typing import Any

import numpy as np

from engine.backends.base import Backend, Block, Tensor
from engine.errors import RunError
from engine.ir import Array, Layout, Operand

PAGE = 4096


class HostTensor(Tensor):
    """A tensor of fixed shape. `array` has the model's shape; it is C-contiguous if stored in the model's layout."""

    def __init__(self, operand: Operand, array: Array) -> None:
        self.operand = operand
        self.array = array

    def read(self) -> Array:
        return self.array

    def write(self, value: Array) -> None:
        if np.shape(value) != self.array.shape:
            raise RunError(f"{self.operand} was planned as {self.operand.type_text} but came as {np.shape(value)}.")
        np.copyto(self.array, value, casting="same_kind")


class DynamicTensor(Tensor):
    """A tensor outside the arenas, which takes the shape of whatever is written to it."""

    def __init__(self) -> None:
        self.value: Any = None

    def read(self) -> Array:
        return self.value

    def write(self, value: Array) -> None:
        self.value = detached(value)


class BorrowedTensor(DynamicTensor):
    """A model input that is read from the caller's own array, which must not change until the run ends."""

    def write(self, value: Array) -> None:
        self.value = value


class SliceTensor(Tensor):
    """A part of a concatenation, which its kernel writes straight into the whole."""

    def __init__(self, whole: Tensor, axis: int, start: int, extent: int) -> None:
        self._whole = whole
        self._part = (*[slice(None)] * axis, slice(start, start + extent))

    def read(self) -> Array:
        return self._whole.read()[self._part]

    def write(self, value: Array) -> None:
        whole = np.array(self._whole.read())
        whole[self._part] = value
        self._whole.write(whole)


class HostBlock(Block):
    def __init__(self, nbytes: int, layout: Layout | None = None) -> None:
        padded = np.zeros(nbytes + PAGE, np.uint8)
        start = -padded.ctypes.data % PAGE
        self.bytes = padded[start : start + nbytes]
        self.layout = layout

    def tensor(self, operand: Operand, offset: int) -> HostTensor:
        axes = operand.axes(self.layout)
        stored = self.bytes[offset : offset + operand.nbytes].view(operand.dtype)
        in_stored_order = stored.reshape([operand.shape[axis] for axis in axes])
        return HostTensor(operand, in_stored_order.transpose(np.argsort(axes).tolist()))

    def fill(self, offset: int, size: int, byte: int) -> None:
        self.bytes[offset : offset + size] = byte


class HostBackend(Backend):
    def allocate(self, nbytes: int) -> HostBlock:
        return HostBlock(nbytes)


def detached(value: Any) -> Any:
    """Copy a tensor, a sequence of tensors or an empty optional out of the arena."""
    if isinstance(value, list):
        return [detached(item) for item in value]
    return np.array(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def state_tensor(operand: Operand) -> Tensor:
    """A tensor outside the arenas that holds a state's initial value."""
    tensor = DynamicTensor() if operand.dynamic else HostTensor(operand, np.zeros(operand.shape, operand.dtype))
    if operand.data is not None:
        tensor.write(operand.data)
    return tensor
