"""Packed weights on the device, made once and kept for as long as their operands live."""

import threading
import weakref
from collections.abc import Hashable

import numpy as np

from engine.backends.opencl.codegen.launch import KernelTable
from engine.backends.opencl.driver import Driver
from engine.backends.opencl.memory import DeviceBlock
from engine.errors import RunError
from engine.ir import Array, Operand


class Tables:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._by_operand: weakref.WeakKeyDictionary[Operand, dict[Hashable, DeviceBlock]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def block(self, table: KernelTable) -> DeviceBlock:
        owner = next((argument for argument in table.arguments if isinstance(argument, Operand)), None)
        if owner is None:
            return self._upload(table)
        # A key that held its operand would keep it alive for ever.
        key = (table.make, *(weakref.ref(item) if isinstance(item, Operand) else item for item in table.arguments))
        with self._lock:
            blocks = self._by_operand.setdefault(owner, {})
            if key not in blocks:
                blocks[key] = self._upload(table)
            return blocks[key]

    def _upload(self, table: KernelTable) -> DeviceBlock:
        arguments = [_value(item) if isinstance(item, Operand) else item for item in table.arguments]
        return DeviceBlock.holding(self._driver, np.asarray(table.make(*arguments)))


def _value(operand: Operand) -> Array:
    if operand.data is None:
        raise RunError(f"The weights of {operand} are missing. Put the model's data file beside it, and open it again.")
    return operand.data
