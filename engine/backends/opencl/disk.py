"""Where the backend's files are: its caches, and the driver that Glassrun installs."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from engine.common.cache import DiskCache
from engine.common.home import home

PROGRAMS = DiskCache("opencl", 128 << 20)  # sources, records of builds, and pyopencl's binaries
POCL_FILES = DiskCache("pocl", 512 << 20)  # PoCL writes these itself, so `CachedBuild` keeps their checksums
LIBRARIES = ("lib/libpocl.so", "lib/libpocl.dylib", "Library/bin/pocl.dll")  # in a conda prefix


def driver_folder() -> Path:
    """Where `devices --install` puts PoCL. It is not a cache, and homes can share one."""
    return Path(os.environ.get("GLASSRUN_DRIVERS") or home() / "drivers").expanduser().absolute() / "pocl"


def driver_library(prefix: Path) -> Path | None:
    return next((prefix / name for name in LIBRARIES if (prefix / name).exists()), None)


@cache
def pocl_folder() -> Path:
    """Where PoCL keeps what it compiles. It needs a writable folder, and uses one for the life of the process."""
    path = POCL_FILES.folder()
    if not os.access(path, os.W_OK):
        path = Path(tempfile.mkdtemp(prefix="glassrun-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path
