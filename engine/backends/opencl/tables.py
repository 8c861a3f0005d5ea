"""Packed weights on the device, made once and kept for as long as their operands live."""

import threading
import weakref
from collections.abc import Hashable

import numpy as np

from engine.backends.opencl.codegen.launch import KernelTable
from engine.backends.opencl.driver import Driver
from engine.backends.opencl.memory import DeviceBlock
from engine.common.paging import page_out
from engine.errors import RunError
from engine.ir import Array, Operand

# On a CPU, tables between these sizes share slabs of memory.
SMALL_BYTES, LARGE_BYTES = 16 << 10, 4 << 20
SLAB_BYTES, HUGE_PAGE = 32 << 20, 2 << 20
ALIGNMENT = 128  # what OpenCL asks of a buffer


class Tables:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._by_operand: weakref.WeakKeyDictionary[Operand, dict[Hashable, DeviceBlock]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        self._slab: weakref.ref[Array] | None = None
        self._used = 0  # bytes of the slab

    def block(self, table: KernelTable) -> DeviceBlock:
        owner = next((argument for argument in table.arguments if isinstance(argument, Operand)), None)
        if owner is None:
            with self._lock:
                return self._upload(table)
        # A key that held its operand would keep it alive for ever.
        key = (table.make, *(weakref.ref(item) if isinstance(item, Operand) else item for item in table.arguments))
        with self._lock:
            blocks = self._by_operand.setdefault(owner, {})
            if key not in blocks:
                blocks[key] = self._upload(table)
                page_out(owner.data)
            return blocks[key]

    def _upload(self, table: KernelTable) -> DeviceBlock:
        arguments = [_value(item) if isinstance(item, Operand) else item for item in table.arguments]
        value, device = np.asarray(table.make(*arguments)), self._driver.device
        if device.kind != "cpu" or not device.shares_host_memory or value.nbytes < SMALL_BYTES:
            return DeviceBlock.holding(self._driver, value)
        if value.nbytes < LARGE_BYTES:
            return DeviceBlock.holding(self._driver, value, self._in_slab(value.nbytes))
        if value.flags.c_contiguous and value.flags.aligned:  # an embedding's table is then the model's own bytes
            return DeviceBlock(self._driver, value.nbytes, value.reshape(-1).view(np.uint8))
        return DeviceBlock.holding(self._driver, value)

    def _in_slab(self, nbytes: int) -> Array:
        """Bytes beside those of the table before. A slab lives as long as any of its tables.

        numpy asks for huge pages only for a large array. With small ones, weights stream from memory a quarter slower.
        """
        slab = self._slab() if self._slab else None
        if slab is None or self._used + nbytes > slab.size:
            slab = np.empty(SLAB_BYTES + HUGE_PAGE, np.uint8)
            self._slab, self._used = weakref.ref(slab), -slab.ctypes.data % HUGE_PAGE
        start, self._used = self._used, self._used + nbytes + -nbytes % ALIGNMENT
        return slab[start : start + nbytes]


def _value(operand: Operand) -> Array:
    if operand.data is None:
        raise RunError(f"The weights of {operand} are missing. Put the model's data file beside it, and open it again.")
    return operand.data
