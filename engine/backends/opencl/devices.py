"""Finding the OpenCL devices, and telling which of them work."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from engine.backends.opencl.disk import digest, pocl_folder, recall, remember
from engine.errors import BackendError

TRIAL = Path(__file__).with_name("trial.py")
TRIAL_SECONDS = 120
KINDS = ("gpu", "accelerator", "cpu")  # in order of preference
REMEDY = (
    "Install your GPU's OpenCL driver, or one for the CPU: on x86-64 Linux `pip install 'pyopencl[pocl]'` and the "
    "system linker (`apt install binutils`), elsewhere `apt install pocl-opencl-icd` or its equivalent."
)

_loading = threading.Lock()


@dataclass(frozen=True)
class Device:
    number: int
    name: str
    kind: str  # one of KINDS
    driver: str
    problem: str | None = None  # why it cannot be used
    shares_host_memory: bool = False
    place: tuple[int, int] = field(default=(0, 0), repr=False)  # the platform's position, and its own in that
    handle: Any = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.number}: {self.name} ({self.kind}, {self.driver})"


def list_devices() -> list[Device]:
    """Every device that a driver lists, each tried. Raises BackendError if there is no driver at all."""
    return [_tried(device) for device in _listed()]


def choose_device(choice: str | int | None = None) -> Device:
    """The best working device among those that `choice` names: a number, a kind, or part of a name."""
    devices = _listed()
    wanted = str(os.environ.get("GLASSRUN_DEVICE", "") if choice is None else choice).strip()
    matching = [device for device in devices if _matches(device, wanted.lower())]
    if not matching:
        listing = "; ".join(map(str, devices))
        raise BackendError(f"No OpenCL device matches {wanted!r}. Set GLASSRUN_DEVICE to one of these: {listing}.")
    problems = []
    for device in map(_tried, sorted(matching, key=lambda device: KINDS.index(device.kind))):
        if device.problem is None:
            return device
        problems.append(f"Device {device} failed a trial launch: {device.problem}.")
    raise BackendError(f"{' '.join(problems)} {REMEDY}")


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
        finally:  # a child process may have another home, and other cores
            for name in settings:
                del os.environ[name]


def _ask_drivers() -> tuple[Device, ...]:
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        raise BackendError(f"pyopencl cannot be loaded ({error}). {REMEDY}") from error
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise BackendError(f"No OpenCL driver is installed. {REMEDY}") from error
    kinds = {cl.device_type.GPU: "gpu", cl.device_type.CPU: "cpu"}
    devices: list[Device] = []
    for platform_position, platform in enumerate(platforms):
        with contextlib.suppress(cl.Error):  # how a driver without hardware says that it has no devices
            for position, handle in enumerate(platform.get_devices()):
                kind = next((name for bit, name in kinds.items() if handle.type & bit), "accelerator")
                driver = f"{platform.name.strip()} {handle.driver_version.strip()}"
                place = (platform_position, position)
                devices.append(Device(len(devices), handle.name.strip(), kind, driver, place=place, handle=handle))
    if not devices:
        raise BackendError(f"The installed OpenCL drivers list no device. {REMEDY}")
    return tuple(devices)


@cache
def _tried(device: Device) -> Device:
    """The device with its trial's result. Only a success is kept on disk, so a repair takes effect at once."""
    # PoCL links each kernel with the system's linker, and aborts if that has gone.
    record = "trials/" + digest(device, device.handle.platform.version, sys.prefix, shutil.which("ld"))
    result = recall(record)
    if result not in ("shared", "separate"):
        try:
            result = _trial(device)
        except BackendError as error:
            return replace(device, problem=str(error))
        remember(record, result)
    return replace(device, shares_host_memory=result == "shared")


def _trial(device: Device) -> str:
    command = [sys.executable, "-P", str(TRIAL), *map(str, device.place)]
    environment = {**os.environ, **_pocl_settings(), "POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"}
    try:
        child = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BackendError(f"it did not finish within {TRIAL_SECONDS} s") from None
    except OSError as error:
        raise BackendError(f"it could not be started ({error})") from error
    if child.returncode:
        complaint = " ".join(child.stderr.split())[-400:].rstrip(".")
        raise BackendError(f"{complaint or 'the driver said nothing'} (exit status {child.returncode})")
    return "shared" if "shared" in child.stdout.split() else "separate"
