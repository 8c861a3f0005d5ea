"""Finding the OpenCL devices, and telling which of them work."""

import contextlib
import os
import re
import shutil
import sys
import threading
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from engine.backends.opencl.disk import driver_folder, driver_library, pocl_folder
from engine.backends.opencl.remedies import NO_LINKER, OLD_COMPILER, linker_is_missing, no_device
from engine.common.cache import DEVICE_FACTS
from engine.common.children import Arguments, ask
from engine.errors import BackendError

TRIAL = Path(__file__).with_name("trial.py")
TRIAL_SECONDS = 120
REPORT = re.compile(r"(?:shared|separate) (?:0|4|8|16)(?: vnni)?\b")  # what `trial.py` prints
KINDS = ("gpu", "accelerator", "cpu")  # in order of preference
POCL = "Portable Computing Language"
INSTALLED = (-1, 0)  # the place of the installed driver's device: its platform comes after the system's

_loading = threading.Lock()


@dataclass(frozen=True)
class Device:
    number: int
    name: str
    kind: str  # one of KINDS
    driver: str
    problem: str | None = None  # why it cannot be used
    shares_host_memory: bool = False
    place: tuple[int, int] = field(default=(0, 0), repr=False)  # the platform's index, and the device's within it
    handle: Any = field(default=None, repr=False, compare=False)
    library: Path | None = field(default=None, repr=False)  # the driver, if Glassrun installed it
    same_cores_as: int | None = field(default=None, repr=False)  # an earlier device's number
    x86_lanes: int = field(default=0, repr=False)  # floats in a vector, if its compiler makes x86-64 code
    has_vnni: bool = field(default=False, repr=False)  # AVX-512's dot products of bytes

    def __str__(self) -> str:
        twin = "" if self.same_cores_as is None else f"; the same cores as {self.same_cores_as}"
        return f"{self.number}: {self.name} ({self.kind}, {self.driver}{twin})"


def list_devices() -> list[Device]:
    """Every device that a driver lists, with its trial's result. Raises BackendError if there is no driver at all."""
    return [_tried(device) for device in _listed()]


def choose_device(choice: str | int | None = None) -> Device:
    """The best working device among those that `choice` names: a number, a kind, or part of a name."""
    devices = _listed()
    wanted = str(os.environ.get("GLASSRUN_DEVICE", "") if choice is None else choice).strip()
    matching = [device for device in devices if _matches(device, wanted.lower())]
    if not matching:
        listing = "; ".join(map(str, devices))
        raise BackendError(f"No OpenCL device matches {wanted!r}. Set GLASSRUN_DEVICE to one of these: {listing}.")
    failed: dict[str, list[Device]] = {}
    for device in map(_tried, sorted(matching, key=_preference)):
        if device.problem is None:
            return device
        failed.setdefault(device.problem, []).append(device)
    reason = " ".join(
        f"Device {' and device '.join(map(str, group))} failed a trial launch: {problem}."
        for problem, group in failed.items()
    )
    if len(matching) < len(devices) and has_working_device():
        raise BackendError(f"{reason} Install a newer driver for it, or choose another device with GLASSRUN_DEVICE.")
    raise no_device(reason, names_linker=NO_LINKER in failed)


def has_working_device() -> bool:
    try:
        return any(_tried(device).problem is None for device in sorted(_listed(), key=_preference))
    except BackendError:
        return False


def look_again() -> None:
    """Clear the cached devices and trials, after a driver has been installed."""
    _listed.cache_clear()
    _tried.cache_clear()


def _preference(device: Device) -> tuple[int, bool, list[int]]:
    """A sort key. GPUs come first. Among CPU drivers the newest PoCL does, since the kernels are tuned for it."""
    is_pocl = device.kind == "cpu" and device.driver.startswith(POCL)
    version = re.findall(r"\d+", device.driver)[:2] if is_pocl else []
    return KINDS.index(device.kind), not is_pocl, [-int(part) for part in version]


def _matches(device: Device, wanted: str) -> bool:
    if wanted.isdecimal():
        return wanted == str(device.number)
    if wanted in KINDS:
        return wanted == device.kind
    return wanted in f"{device.name} {device.driver}".lower()


def _pocl_settings() -> dict[str, str]:
    """PoCL reads these from the environment, once. The user's own take precedence."""
    settings = {"POCL_CACHE_DIR": str(pocl_folder())}
    if hasattr(os, "sched_getaffinity"):
        cores = os.sched_getaffinity(0)
        settings["POCL_MAX_PTHREAD_COUNT"] = str(len(cores))  # it would count cores that this process may not use
        # Its threads sleep between kernels, and often wake on the same core unless thread n is pinned to core n.
        if cores == set(range(len(cores))) and "POCL_MAX_PTHREAD_COUNT" not in os.environ:
            settings["POCL_AFFINITY"] = "1"
    return {name: value for name, value in settings.items() if name not in os.environ}


@cache
def _listed() -> tuple[Device, ...]:
    with _loading:
        settings = _pocl_settings()
        os.environ.update(settings)
        try:
            return _ask_drivers()
        finally:  # child processes must not inherit them: they may have another home, and other cores
            for name in settings:
                del os.environ[name]


def _ask_drivers() -> tuple[Device, ...]:
    try:
        import pyopencl as cl

        from engine.backends.opencl.trial import load_platform, system_platforms
    except (ImportError, OSError) as error:
        raise BackendError(f"pyopencl cannot be loaded ({error}). Install it with `pip install pyopencl`.") from error
    platforms: list[tuple[int, Any, Path | None]] = [(n, each, None) for n, each in enumerate(system_platforms())]
    reason = "The installed OpenCL drivers list no device." if platforms else "No OpenCL driver is installed."
    if library := driver_library(driver_folder()):
        try:
            platforms.append((INSTALLED[0], load_platform(str(library)), library))
        except OSError as error:
            reason = f"The PoCL that Glassrun installed cannot be loaded ({error})."
    kinds = {cl.device_type.GPU: "gpu", cl.device_type.CPU: "cpu"}
    devices: list[Device] = []
    for platform_position, platform, library in platforms:
        with contextlib.suppress(cl.Error):  # a driver without hardware raises an error instead of listing no devices
            for position, handle in enumerate(platform.get_devices()):
                kind = next((name for bit, name in kinds.items() if handle.type & bit), "accelerator")
                driver = f"{platform.name.strip()} {handle.driver_version.strip()}"
                twin = next((other.number for other in devices if other.kind == kind == "cpu"), None)
                device = Device(len(devices), handle.name.strip(), kind, driver, handle=handle, same_cores_as=twin)
                devices.append(replace(device, place=(platform_position, position), library=library))
    if not devices:
        raise no_device(reason)
    return tuple(devices)


@cache
def _tried(device: Device) -> Device:
    """The device with its trial's result. Only a success is kept on disk, so a repair takes effect at once."""
    # PoCL links each kernel with the system's linker, and aborts if that has gone.
    key = ("trial", device, device.handle.platform.version, sys.prefix, shutil.which("ld"))
    result = DEVICE_FACTS.get(key)
    if result is None:
        try:
            result = trial(device.place, device.library).encode()
        except BackendError as error:
            lacks_linker = device.driver.startswith(POCL) and linker_is_missing()
            return replace(device, problem=NO_LINKER if lacks_linker else str(error))
        DEVICE_FACTS.put(key, result)
    memory, lanes, *features = result.decode().split()
    return replace(device, shares_host_memory=memory == "shared", x86_lanes=int(lanes), has_vnni="vnni" in features)


def trial(place: tuple[int, int], library: Path | None) -> str:
    """The trial's REPORT. Raises BackendError if the device does not work."""
    arguments: Arguments = [TRIAL, *map(str, place), *([library] if library else [])]
    environment = {**_pocl_settings(), "POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"}
    reply = ask(arguments, time_limit=TRIAL_SECONDS, environment=environment)
    if not reply.answered:
        raise BackendError(OLD_COMPILER if "unknown target CPU" in reply.complaints else reply.cause)
    report = REPORT.search(reply.output.decode(errors="replace"))
    return report[0] if report else "separate 0"
