"""The `opencl` backend: kernels generated for each operation's shapes, on any OpenCL 1.2 device."""

import threading
from functools import cache

from engine.backends.base import Backend
from engine.backends.opencl.devices import Device, choose_device, list_devices  # noqa: F401
from engine.backends.opencl.kernels import PLAIN, QUANTIZED

OPERATORS = frozenset({*PLAIN, *QUANTIZED, "If", "Loop"})  # the types that have a kernel

_opening = threading.Lock()


def open_backend(device: str | int | None = None) -> Backend:
    """The backend on the best working device, or on the one that `device` or GLASSRUN_DEVICE names.

    A name is a number from `list_devices`, `gpu`, `cpu`, or part of the device's or driver's name.
    Raises BackendError, with the reason and the remedy, if no such device works.
    """
    with _opening:
        return _backend(choose_device(device))


@cache
def _backend(device: Device) -> Backend:
    """One backend for each device, so that all plans share its programs and packed weights."""
    from engine.backends.opencl.backend import OpenCLBackend

    return OpenCLBackend(device)
