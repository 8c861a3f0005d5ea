"""Installing conda-forge's PoCL, a driver for the CPU, without root."""

import json
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from engine.backends.opencl import devices
from engine.backends.opencl.disk import driver_folder, driver_library
from engine.backends.opencl.remedies import INSTALL_LINKER, NO_LINKER, linker_is_missing
from engine.common.children import Child
from engine.common.progress import Progress, portion, silent
from engine.errors import BackendError

DOWNLOAD = Path(__file__).with_name("download.py")
SHARED_NAME, PRIVATE_NAME = b"libpocl.so.2\0", b"libpocl.so.g\0"  # the same length, so nothing in a file moves


def install_driver(progress: Progress = silent) -> bool:
    """Put a working PoCL in `driver_folder()`, whole or not at all. Returns False if one was there already.

    This process can use the driver at once.
    """
    if linker_is_missing():
        raise BackendError(f"PoCL was not installed, because {NO_LINKER}. {INSTALL_LINKER}")
    target = driver_folder()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _lock(target, progress):
            is_needed = not _works(target)
            if is_needed:
                _install(target, progress)
    except OSError as error:
        raise BackendError(
            f"PoCL could not be written to {target} ({error}). Make room, or set GLASSRUN_HOME to another folder."
        ) from error
    devices.look_again()
    return is_needed


def _lock(target: Path, progress: Progress) -> AbstractContextManager[object]:
    lock = FileLock(target.with_name(f"{target.name}.lock"))
    while True:
        with suppress(Timeout):
            return lock.acquire(timeout=0.5)
        progress(0, "Waiting for another install of PoCL")


def _works(prefix: Path) -> bool:
    library = driver_library(prefix)
    try:
        return bool(library and devices.trial(devices.INSTALLED, library))
    except BackendError:
        return False


def _install(target: Path, progress: Progress) -> None:
    staging = target.with_name(f"{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # left by a process that was killed
    staging.mkdir()
    try:
        prefix = staging / "new"
        _download(prefix, target, staging / "cache", portion(progress, 0, 0.9))
        progress(0.9, "Trying the new driver")
        _rename_library(prefix)
        library = driver_library(prefix)
        if library is None:
            raise BackendError("The channel's pocl-cpu package holds no PoCL library. Check the channel's address.")
        try:
            devices.trial(devices.INSTALLED, library)
        except BackendError as error:
            raise BackendError(
                f"PoCL was not installed, because it failed a trial launch: {error}. Install an OpenCL driver from "
                "your system's packages, or from the maker of your GPU."
            ) from error
        progress(1, "Finishing")
        if target.exists():
            target.rename(staging / "old")
        prefix.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _download(prefix: Path, target: Path, cache: Path, progress: Progress) -> None:
    with Child([DOWNLOAD, prefix, target, cache]) as child:
        while (reply := child.next_line()).output:
            progress(*json.loads(reply.output))
    if not reply.answered:
        raise BackendError(
            f"PoCL could not be downloaded: {reply.cause}. Nothing was changed. "
            "Check the network and try again. Behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE; to use a mirror "
            "of conda-forge, set GLASSRUN_CHANNEL to its address or folder."
        )


def _rename_library(prefix: Path) -> None:
    """Linux loads one library of each name. Without a new name, this PoCL and the system's would get mixed."""
    shared = prefix / "lib" / "libpocl.so.2"
    if shared.exists():
        for path in (shared.resolve(), *prefix.glob("lib/pocl/*.so")):
            path.write_bytes(path.read_bytes().replace(SHARED_NAME, PRIVATE_NAME))
        shared.rename(shared.with_suffix(".g"))
