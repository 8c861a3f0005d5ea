"""Measures the highest compute rate and memory bandwidth of a backend's hardware, for the roofline chart."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from engine.backends.base import Backend, now_us
from engine.common.cache import DEVICE_FACTS
from engine.errors import OptionError

MEMORY_BYTES = 256 << 20
CACHE_BYTES = 4 << 20
MEASURING_US = 300_000


@dataclass(frozen=True)
class PeakRates:
    gflops: float  # float32; for numpy, that of its BLAS
    memory_gbps: float  # read and written, over more bytes than a cache holds
    cache_gbps: float  # the same over 4 MiB, which is why small operations can beat `memory_gbps`


def measure_peak(backend: Backend) -> PeakRates:
    """Measure, in about two seconds, and store the result."""
    if not (workloads := backend.peak_workloads()):
        raise OptionError(f"{backend.name} has no hardware here to measure. Choose numpy or opencl.")
    (arithmetic, operations), copying = workloads.arithmetic(), workloads.copying
    most = min(MEMORY_BYTES, backend.capacity or MEMORY_BYTES)
    peak = PeakRates(
        _rate(arithmetic, operations), _rate(copying(most), most), _rate(copying(CACHE_BYTES), CACHE_BYTES)
    )
    DEVICE_FACTS.put(("peak", backend.identity), msgspec.json.encode(peak))
    return peak


def stored_peak(backend: Backend) -> PeakRates | None:
    """What `measure_peak` last found for this backend, if anything."""
    stored = DEVICE_FACTS.get(("peak", backend.identity))
    return None if stored is None else msgspec.json.decode(stored, type=PeakRates)


def _rate(work: Callable[[], object], amount: int) -> float:
    """`amount` in billions a second, from the quickest of several runs."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < MEASURING_US:
        start = now_us()
        work()
        times.append(now_us() - start)
    return amount / min(times) / 1000
