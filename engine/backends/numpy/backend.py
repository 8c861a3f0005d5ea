"""The default backend: host memory, the model's own layout, and BLAS."""

import os
import platform
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from engine.backends.base import DEFAULT, Call, Kernel, Overheads, PeakWorkloads, Rates, Refusal
from engine.backends.host import HostBackend
from engine.backends.numpy import dispatch, units
from engine.backends.numpy.registry import PLAIN, QUANTIZED
from engine.common.progress import Progress
from engine.ir import Node, OperandIndex, Unit

# Raise this when a change makes existing kernels faster or slower. Stored times hold for one version only.
KERNELS_VERSION = 1
MATRIX_SIZE = 1024


def host_processor() -> str:
    """Such as `AMD EPYC, 2 cores`."""
    name = platform.machine()
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), name)
    except OSError:  # not Linux
        name = platform.processor() or name
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"


class NumpyBackend(HostBackend):
    name = DEFAULT
    # Fitted to image and language models on two cores. A unit calls numpy many times and passes over its bytes
    # several times, so both figures are much worse than the hardware's.
    rates = Rates(gflops=100, memory_gbps=3, launch_us=35, link_gbps=10, link_us=2)
    # Bit-exact rescaling is about ten passes over int64, which takes longer than the products themselves.
    overheads = Overheads(requantize_us=30, requantize_ns=7, step_us=60, integer_step_us=900)

    @cached_property
    def identity(self) -> str:
        return f"{host_processor()}, numpy {np.__version__}, kernels v{KERNELS_VERSION}"

    def refusal(self, node: Node) -> Refusal | None:
        return dispatch.refusal(node)

    def has_kernel(self, type: str, quantized: bool) -> bool:
        return type in PLAIN or (quantized and type in QUANTIZED)

    def peak_workloads(self) -> PeakWorkloads:
        return PeakWorkloads(_blas, _copying)

    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        return [units.host_kernel(call) for call in calls]

    def overwritable(self, unit: Unit) -> tuple[OperandIndex, ...]:
        return units.overwritable(unit)


def _blas() -> tuple[Callable[[], object], int]:
    left, right, product = np.ones((3, MATRIX_SIZE, MATRIX_SIZE), np.float32)
    return lambda: np.matmul(left, right, out=product), 2 * MATRIX_SIZE**3


def _copying(nbytes: int) -> Callable[[], object]:
    source, destination = np.ones((2, nbytes // 2), np.uint8)
    return lambda: np.copyto(destination, source)
