"""Describes the OpenCL devices, for the command line and the app."""

from collections.abc import Iterable

from engine.backends.choose import Availability
from engine.backends.opencl import Device, list_devices
from engine.errors import BackendError


def device_lines(backends: Iterable[Availability]) -> list[tuple[Device, str]]:
    """One line for each device. It omits a failure's cause if `backends` or an earlier line already gives it."""
    try:
        devices = list_devices()
    except BackendError:  # `backends` says why there are none
        return []
    said = " ".join(backend.detail for backend in backends if not backend.usable)
    lines = []
    for device in devices:
        line = str(device)
        if device.problem:
            line += " failed a trial launch" + ("" if device.problem in said else f": {device.problem}")
            said += line
        lines.append((device, line))
    return lines
