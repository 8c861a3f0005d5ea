"""Arenas and tensors in host memory."""

from typing import Any

import numpy as np

from engine.backends.base import Backend, Block, Tensor
from engine.backends.lengths import Lengths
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

    def write_part(self, value: Array) -> None:
        np.copyto(self.array[tuple(map(slice, value.shape))], value, casting="same_kind")


class BoundedTensor(Tensor):
    """The part that this run uses of a tensor that is stored at its bound."""

    def __init__(self, whole: Tensor, operand: Operand, lengths: Lengths) -> None:
        self.whole, self._operand, self._lengths = whole, operand, lengths

    def read(self) -> Array:
        return self.whole.read()[tuple(map(slice, self._lengths.of(self._operand.shape)))]

    def write(self, value: Array) -> None:
        if np.shape(value) != (shape := self._lengths.of(self._operand.shape)):
            raise RunError(f"{self._operand} was planned as {list(shape)} for this run but came as {np.shape(value)}.")
        self.whole.write_part(value)


class CacheRows(np.ndarray[Any, Any]):
    """A cache's rows so far. `present` is the array that they begin, with room for this run's rows."""

    present: Array | None = None


class CacheTensor(BoundedTensor):
    """A cache, which is the leading part of the tensor that extends it."""

    def read(self) -> Array:
        present = self.whole.read()
        rows = present[tuple(map(slice, self._lengths.of(self._operand.shape)))].view(CacheRows)
        rows.present = present
        return rows


class SizeTensor(Tensor):
    """Integers that follow from the sizes of the bounded dimensions."""

    def __init__(self, operand: Operand, lengths: Lengths) -> None:
        assert operand.data is not None
        self._operand, self._formulas, self._lengths = operand, list(operand.data.flat), lengths

    def read(self) -> Array:
        return np.array(self._lengths.of(self._formulas), self._operand.dtype).reshape(self._operand.shape)

    def write(self, value: Array) -> None:
        raise RunError(f"{self._operand} follows from the inputs' shapes, so nothing can write it.")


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


def extended(past: Array, new: Array, axis: int) -> Array:
    """`past` and then `new`, along an axis. If `past` is a cache, only the new rows are written."""
    if not isinstance(past, CacheRows) or past.present is None:
        return np.concatenate((past, new), axis)
    past.present.swapaxes(0, axis)[past.shape[axis] :] = new.swapaxes(0, axis)
    return past.present


def updatable(tensor: Array, out: Array | None) -> Array:
    """An array with the tensor's elements, to be written to. Nothing is copied if it is a cache, or if it is `out`."""
    if isinstance(tensor, CacheRows) and tensor.present is not None:
        return tensor.present
    if out is None:
        return tensor.copy()
    np.copyto(out, tensor)  # numpy skips a copy onto itself
    return out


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
