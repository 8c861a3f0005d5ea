"""Derives the kernel generator's `Target`, and rough `Rates`, from a device's properties."""

import platform
from dataclasses import replace

from engine.backends.base import Rates
from engine.backends.opencl.codegen.language import WIDEST_VECTOR
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.devices import POCL, Device

CACHE_BYTES = (256 << 10, 2 << 20)  # the least and the most that a core's second-level cache is taken to hold


def target_of(device: Device) -> Target:
    handle = device.handle
    if device.kind != "cpu":
        return Target.for_gpu(handle.max_compute_units)
    # A driver that is older than the processor may list wider vectors than its compiler uses, so we prefer the trial's.
    lanes = device.x86_lanes or min(max(handle.native_vector_width_float, 4), WIDEST_VECTOR)
    registers = 32 if lanes == 16 or platform.machine().lower() in ("aarch64", "arm64") else 16
    cache_bytes = min(max(handle.local_mem_size, CACHE_BYTES[0]), CACHE_BYTES[1])  # a CPU's local memory is that cache
    return replace(
        Target.for_cpu(handle.max_compute_units, lanes, registers, cache_bytes),
        batched=bool(device.x86_lanes) and device.shares_host_memory and device.driver.startswith(POCL),
        dots_bytes=device.has_vnni,
    )


def rates_of(device: Device, target: Target) -> Rates:
    units = device.handle.max_compute_units
    if device.kind != "cpu":
        return Rates(gflops=40.0 * units, memory_gbps=50.0, launch_us=15.0, link_gbps=5.0, link_us=60.0)
    launch_us = 1.0 if target.batched else 12.0
    return Rates(gflops=8.75 * target.lanes * units, memory_gbps=30.0, launch_us=launch_us, link_gbps=6.0, link_us=25.0)
