"""Keeps weights in unnamed temporary files, so that they take memory only while something reads them.

A kernel packs its own copy of a weight, and the original is then needed only to plan again, to verify or to inspect.
The files are our own copies. Mapping the model's file would let a new export change the weights of an open model.
"""

import ctypes
import mmap
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

SMALL_BYTES = 64 << 10  # an array of less is not worth moving
UNPAGED_BYTES = 4 << 20  # so a small model needs no file
FILE_BYTES = 64 << 20  # each file holds a descriptor open, so arrays share them


class _Pages(mmap.mmap):
    """A read-only map of one of our files."""


class Pager:
    """Moves arrays out of memory. A file is deleted with the last of its arrays."""

    def __init__(self) -> None:
        self._offered = 0  # bytes so far
        self._file: IO[bytes] | None = None
        self._pages: _Pages | bytes = b""
        self._used = 0

    def paged(self, array: NDArray[Any]) -> NDArray[Any]:
        """An equal, read-only array. It is the same one if it is small, or if there is no room for a temporary file."""
        if array.nbytes < SMALL_BYTES or array.dtype.hasobject or not array.flags.c_contiguous or _pages_of(array):
            return array
        self._offered += array.nbytes
        if self._offered > UNPAGED_BYTES:
            with suppress(OSError):
                return self._written(array)
        return array

    def _written(self, array: NDArray[Any]) -> NDArray[Any]:
        if self._file is None or self._used + array.nbytes > len(self._pages):
            self.close()
            self._file, self._pages, self._used = tempfile.TemporaryFile(), b"", 0  # noqa: SIM115
            self._file.truncate(max(array.nbytes, FILE_BYTES))
            self._pages = _Pages(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        start = self._file.seek(self._used)
        self._used += array.nbytes + -array.nbytes % mmap.PAGESIZE
        self._file.write(array.reshape(-1).view(np.uint8).data)
        self._file.flush()
        return np.ndarray(array.shape, array.dtype, self._pages, start)

    def close(self) -> None:
        """The arrays stay valid, since a map has a descriptor of its own."""
        file, self._file = self._file, None
        if file:
            with suppress(OSError):  # a write that failed for lack of room fails again here
                file.close()

    __del__ = close


def paged_content(file: IO[bytes]) -> bytes | memoryview:
    """All of a file's bytes, as they are now. Like `Pager.paged`, it leaves them in memory if it must."""
    size = file.seek(0, 2)
    if size > UNPAGED_BYTES:
        with suppress(OSError), tempfile.TemporaryFile() as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy, 1 << 20)
            copy.flush()
            return memoryview(_Pages(copy.fileno(), 0, access=mmap.ACCESS_READ))
    file.seek(0)
    return file.read()


def page_out(array: NDArray[Any] | None) -> None:
    """Gives back the memory that reading this array and its neighbours took. They can be read again at any time."""
    if (pages := _pages_of(array)) and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)


def release_freed_memory() -> None:
    """glibc keeps what a compiler has freed, although large arrays never reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _pages_of(owner: object) -> _Pages | None:
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _Pages) else None
