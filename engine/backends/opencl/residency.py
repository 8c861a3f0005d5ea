"""Keeps PoCL's compiled kernels in memory.

PoCL loads each kernel as a shared library and holds only the latest 128. A plan with more would unload and load one at
every launch, which can double its time. If we hold a reference too, each load only changes a reference count.
"""

import _ctypes
import contextlib
import os
import weakref
from pathlib import Path


class ResidentLibrary:
    """A reference to the library of a kernel that has just run, if there is one. It never loads anything."""

    def __init__(self, kernel: str) -> None:
        with contextlib.suppress(OSError):
            maps = Path("/proc/self/maps").read_bytes()
            end = maps.find(f"/{kernel}.so\n".encode())
            if end >= 0:
                line = maps[maps.rfind(b"\n", 0, end) + 1 : maps.index(b"\n", end)]
                handle = _ctypes.dlopen(os.fsdecode(line[line.index(b"/") :]), os.RTLD_NOW | os.RTLD_NOLOAD)
                weakref.finalize(self, _ctypes.dlclose, handle).atexit = False
