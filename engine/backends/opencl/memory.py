"""Arenas and tensors in device memory."""

import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from engine.backends.base import Block, KernelError, Tensor
from engine.backends.host import HostBlock
from engine.backends.opencl.codegen.writer import LAYOUT
from engine.backends.opencl.driver import Driver, driver_errors
from engine.errors import BackendError, RunError
from engine.ir import Array, Operand

FEW_CHANNELS = 4


class DeviceBlock(Block):
    """One buffer. Where the device computes in host memory, `host` is that memory and no copy needs the driver."""

    def __init__(self, driver: Driver, nbytes: int, host: Array | None = None) -> None:
        """On a device that computes in host memory, `host` may give the bytes to use."""
        limit = driver.device.handle.max_mem_alloc_size
        if nbytes > limit:
            raise BackendError(
                f"{driver.device.name} allows buffers of {limit:,} bytes, and this plan needs one of {nbytes:,}. "
                "Use smaller input shapes, or leave opencl out of the backends."
            )
        self.driver = driver
        self.host: Array | None = None
        self.error_flags: weakref.WeakSet[FlagBlock] = weakref.WeakSet()  # they are looked at when a result is read
        size, flags = max(nbytes, 1), cl.mem_flags.READ_WRITE
        with driver_errors(f"allocating {nbytes:,} bytes"):
            if driver.device.shares_host_memory:
                self.host = HostBlock(size).bytes if host is None else host
                flags = flags if self.host.flags.writeable else cl.mem_flags.READ_ONLY
                self.buffer = cl.Buffer(driver.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=self.host)
                weakref.finalize(self, _release, driver, self.host)
            else:
                self.buffer = cl.Buffer(driver.context, flags, size)

    @classmethod
    def holding(cls, driver: Driver, value: Array, host: Array | None = None) -> "DeviceBlock":
        block = cls(driver, value.nbytes, host)
        block.put(0, value)
        return block

    def tensor(self, operand: Operand, offset: int) -> "DeviceTensor":
        return DeviceTensor(self, operand, offset)

    def fill(self, offset: int, size: int, byte: int) -> None:
        if self.host is not None:
            self.get(offset, (size,), np.dtype(np.uint8)).fill(byte)
        elif size:
            with driver_errors("filling a buffer"):
                cl.enqueue_fill_buffer(self.driver.queue, self.buffer, np.full(1, byte, np.uint8), offset, size)

    def get(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if self.host is not None:
            self.driver.finish()
            return np.ndarray(shape, dtype, self.host, offset)
        value = np.empty(shape, dtype)
        if value.size:
            with driver_errors("reading a tensor"):
                cl.enqueue_copy(self.driver.queue, value.reshape(-1), self.buffer, src_offset=offset)
        return value

    def put(self, offset: int, value: Array) -> None:
        """Store the value's elements in row-major order."""
        if self.host is not None:
            _copy(self.get(offset, value.shape, value.dtype), value)
        elif value.size:
            with driver_errors("writing a tensor"):
                dense = np.ascontiguousarray(value).reshape(-1)
                cl.enqueue_copy(self.driver.queue, self.buffer, dense, dst_offset=offset)


class FlagBlock(DeviceBlock):
    """The flags that a plan's kernels raise on bad input. One read checks them all."""

    def __init__(self, driver: Driver, count: int) -> None:
        self._lowered = np.zeros(count, np.int32)
        super().__init__(driver, self._lowered.nbytes)
        self.put(0, self._lowered)
        self._messages: list[str] = []

    def add(self, message: str) -> int:
        """The number of a new flag."""
        self._messages.append(message)
        return len(self._messages) - 1

    def raise_first(self) -> None:
        (raised,) = self.get(0, self._lowered.shape, self._lowered.dtype).nonzero()
        if raised.size:
            self.put(0, self._lowered)
            raise KernelError(self._messages[raised[0]])


class DeviceTensor(Tensor):
    def __init__(self, block: DeviceBlock, operand: Operand, offset: int) -> None:
        self.block = block
        self.operand = operand
        self.offset = offset
        self._axes = operand.axes(LAYOUT)
        self._model_axes = tuple(self._axes.index(axis) for axis in range(len(self._axes)))
        self._stored_shape = tuple(operand.shape[axis] for axis in self._axes)
        self._in_order = not operand.relaid(LAYOUT)
        self._view: Array | None = None  # of the host memory that holds it, in the model's order

    def read(self) -> Array:
        value = self._elements()
        if self.block.error_flags:  # iterating over an empty WeakSet takes a microsecond
            for flags in list(self.block.error_flags):
                flags.raise_first()
        return value

    def write(self, value: Array) -> None:
        if np.shape(value) != self.operand.shape:
            raise RunError(f"{self.operand} was planned as {self.operand.type_text} but came as {np.shape(value)}.")
        if self.block.host is not None and self._in_order:
            np.copyto(self._elements(), value, casting="same_kind")
            return
        typed = np.asarray(value).astype(self.operand.dtype, casting="same_kind", copy=False)
        self.block.put(self.offset, typed.transpose(self._axes))

    def write_part(self, value: Array) -> None:
        if self.block.host is not None:
            np.copyto(self._elements()[tuple(map(slice, value.shape))], value, casting="same_kind")
        else:
            padding = [(0, extent - used) for extent, used in zip(self.operand.shape, value.shape, strict=True)]
            self.write(np.pad(value, padding))

    def _elements(self) -> Array:
        """After all kernels launched so far. On a small model, making the view anew would cost more than the copy."""
        if self._view is not None:
            self.block.driver.finish()
            return self._view
        value = self.block.get(self.offset, self._stored_shape, self.operand.dtype).transpose(self._model_axes)
        self._view = None if self.block.host is None else value
        return value


def _copy(destination: Array, source: Array) -> None:
    """numpy runs its inner loop along the destination's last axis, which is slow if that is an image's few channels."""
    if source.ndim > 1 and source.shape[-1] <= FEW_CHANNELS and not source.flags.c_contiguous:
        for channel in range(source.shape[-1]):
            destination[..., channel] = source[..., channel]
    else:
        np.copyto(destination, source)


def _release(driver: Driver, memory: Array) -> None:
    """Keep a dropped block's `memory` alive until no queued kernel can be using it."""
    driver.finish()
