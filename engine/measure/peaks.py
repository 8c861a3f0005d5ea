"""The roof of a roofline: the most arithmetic and memory traffic that a backend's hardware was measured to do."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from engine.backends.base import DEFAULT, Backend, now_us
from engine.common.home import home
from engine.errors import OptionError

if TYPE_CHECKING:
    from engine.backends.opencl.backend import OpenCLBackend

__all__ = ["Peak", "has_peak", "measure_peak", "stored_peak"]

MEMORY_BYTES = 256 << 20
CACHE_BYTES = 4 << 20
MATRIX_SIZE = 1024
MEASURING_US = 300_000

Work = Callable[[], object]


@dataclass(frozen=True)
class Peak:
    gflops: float  # float32; for numpy, that of its BLAS
    memory_gbps: float  # read and written, over more bytes than a cache holds
    cache_gbps: float  # the same over 4 MiB, which is why small operations can beat `memory_gbps`


def has_peak(backend: Backend) -> bool:
    return backend.name in (DEFAULT, "opencl") and not backend.emulated


def measure_peak(backend: Backend) -> Peak:
    """Measure, in about two seconds, and store the result."""
    if not has_peak(backend):
        raise OptionError(f"{backend.name} has no hardware here to measure. Choose numpy or opencl.")
    if backend.name == DEFAULT:
        (arithmetic, operations), copying = _blas(), _host_copying
    else:
        from engine.backends.opencl import peaks

        device = cast("OpenCLBackend", backend)
        (arithmetic, operations), copying = peaks.arithmetic(device), lambda nbytes: peaks.copying(device, nbytes)
    most = min(MEMORY_BYTES, backend.capacity or MEMORY_BYTES)
    peak = Peak(_rate(arithmetic, operations), _rate(copying(most), most), _rate(copying(CACHE_BYTES), CACHE_BYTES))
    with contextlib.suppress(OSError):  # it can be measured again
        _path(backend).parent.mkdir(parents=True, exist_ok=True)
        _path(backend).write_text(json.dumps(asdict(peak)), encoding="utf-8")
    return peak


def stored_peak(backend: Backend) -> Peak | None:
    """What `measure_peak` last found for this backend, if anything."""
    try:
        fields = json.loads(_path(backend).read_text(encoding="utf-8"))
        return Peak(**{name: float(value) for name, value in fields.items()})
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def _path(backend: Backend) -> Path:
    return home() / "peaks" / f"{hashlib.sha256(backend.identity.encode()).hexdigest()[:16]}.json"


def _rate(work: Work, amount: int) -> float:
    """Billions a second, in the quickest of several runs."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < MEASURING_US:
        start = now_us()
        work()
        times.append(now_us() - start)
    return amount / min(times) / 1000


def _blas() -> tuple[Work, int]:
    left, right, product = np.ones((3, MATRIX_SIZE, MATRIX_SIZE), np.float32)
    return lambda: np.matmul(left, right, out=product), 2 * MATRIX_SIZE**3


def _host_copying(nbytes: int) -> Work:
    source, destination = np.ones((2, nbytes // 2), np.uint8)
    return lambda: np.copyto(destination, source)
