"""An open device: its context, its one queue, and the kernels built for it."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from engine.backends.opencl.builds import CachedBuild
from engine.backends.opencl.codegen.index import ceil_div
from engine.backends.opencl.codegen.launch import Launch, kernel_names, program_source
from engine.backends.opencl.devices import Device
from engine.backends.opencl.disk import PROGRAMS, pocl_folder
from engine.backends.opencl.residency import ResidentLibrary
from engine.common.cache import fingerprint
from engine.common.paging import release_freed_memory
from engine.common.progress import Progress
from engine.errors import BackendError

MOST_KERNELS = 1024  # this many kernels stay in memory when no plan uses them


def driver_error(doing: str, error: Exception) -> BackendError:
    return BackendError(
        f"The OpenCL driver failed while {doing}: {str(error)[:2000]}\n"
        "Choose another device with GLASSRUN_DEVICE, or leave opencl out of the backends."
    )


@contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise driver_error(doing, error) from error


@dataclass(eq=False)
class Program:
    handle: cl.Program
    cached: CachedBuild
    kernels: frozenset[str]
    entry: Any = None  # the kernel that runs its batches, once one has been bound


class Driver:
    kernels_per_program = 32  # larger programs build faster in total, but report progress less often

    def __init__(self, device: Device) -> None:
        self.device = device
        with driver_errors("opening the device"):
            self.context = cl.Context([device.handle])
            self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        # Trained weights often decay to numbers below 1e-38, which a CPU multiplies slowly unless they count as 0.
        self._options = ["-cl-std=CL1.2", "-w", "-cl-denorms-are-zero", _division_option(device)]
        self._programs: dict[str, Program] = {}  # by the name of each kernel in them, the latest used last
        self._resident: weakref.WeakValueDictionary[str, ResidentLibrary] = weakref.WeakValueDictionary()
        self._building, self._recording = threading.Lock(), threading.Lock()
        self._clock_offset_us = 0.0

    def flush(self) -> None:
        """Submit any launches that are held back to `queue`. Only `BatchDriver` holds any back."""

    def finish(self) -> None:
        try:
            self.queue.finish()
        except cl.Error as error:
            raise driver_error("running kernels", error) from error

    def bind(self, program: Program, launch: Launch, arguments: Sequence[Any]) -> Callable[[], Any]:
        """A function that enqueues a built kernel with these arguments, which the caller must keep alive."""
        with driver_errors(f"preparing the kernel {launch.name}"):
            kernel = cl.Kernel(program.handle, launch.name)
            for position, argument in enumerate(arguments):
                kernel.set_arg(position, argument)
            largest = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.handle)
            group = min(launch.group, largest)
            size = ceil_div(launch.items, group) * group
            enqueue = partial(cl.enqueue_nd_range_kernel, self.queue, kernel, (size,), (group,))
            # Some drivers compile at the first launch. An empty one makes them do it now, while progress is shown.
            kernel.set_arg(len(arguments), np.int32(0))
            enqueue().wait()
            kernel.set_arg(len(arguments), np.int32(launch.items))
        with self._recording:
            program.cached.launched(launch.name)
        # The function holds the kernel's library, which therefore stays loaded for as long as the function lives.
        resident = self._resident.get(launch.name) or ResidentLibrary(launch.name)
        vars(enqueue)["resident"] = self._resident[launch.name] = resident
        return enqueue

    def joined(self, enqueues: Sequence[Callable[[], Any]]) -> Sequence[Callable[[], Any]]:
        """Merge functions that `bind` returned into as few as possible."""
        return enqueues

    def build(self, launches: Sequence[Launch], progress: Progress) -> Mapping[str, Program]:
        """The program of each kernel, by name.

        Drivers cache whole programs, so a kernel seen before is taken from the same program as before.
        """
        distinct = {launch.name: launch for launch in launches}
        with self._building, driver_errors("building kernels"):
            with suppress(OSError):  # it may have been deleted, and PoCL does not make it again
                pocl_folder().mkdir(parents=True, exist_ok=True)
            earlier = {name: _earlier_program(distinct[name]) for name in distinct if name not in self._programs}
            new = self._to_build(
                launches, self._programs | {name: source for name, source in earlier.items() if source}
            )
            for start in range(0, len(new), self.kernels_per_program):
                progress(start / len(distinct), f"Building {len(new)} OpenCL kernels")
                together = new[start : start + self.kernels_per_program]
                source = program_source(together)
                self._build(source)
                _remember_program(source, together)
            for done, (name, earlier_source) in enumerate(earlier.items()):
                if earlier_source and name not in self._programs:
                    progress(max(len(new), done) / len(distinct), "Loading OpenCL programs")
                    self._build(earlier_source)
            programs = _fewest_programs({name: self._programs.pop(name) for name in distinct})
            self._programs = dict([*self._programs.items(), *programs.items()][-MOST_KERNELS:])
        return programs

    def _to_build(self, launches: Sequence[Launch], homes: Mapping[str, object]) -> list[Launch]:
        """Which kernels to build. `homes` tells, by name, which earlier program has each of those that are not new."""
        return list({launch.name: launch for launch in launches if launch.name not in homes}.values())

    def _build(self, source: str) -> None:
        # pyopencl adds its own folder to the options.
        cached = CachedBuild(source, self._options, cl.__file__, self.device.name, self.device.handle.platform.version)
        with warnings.catch_warnings(), cached.building():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            handle = cl.Program(self.context, source + cached.marker).build(self._options, None, str(cached.binaries))
        release_freed_memory()
        program = Program(handle, cached, frozenset(kernel_names(source)))
        self._programs.update(dict.fromkeys(program.kernels, program))

    def host_times(self, first: Any, last: Any, before_us: float, after_us: float) -> tuple[float, float]:
        """When events began and ended on the host's clock, given that `first` was enqueued between two host times.

        The offset between the clocks moves only when it must, so that one run's events keep their order.
        """
        with driver_errors("timing a kernel"):
            last.wait()
            queued, start, end = first.profile.queued / 1000, first.profile.start / 1000, last.profile.end / 1000
        offset = self._clock_offset_us
        if not before_us <= queued + offset <= after_us:
            offset = self._clock_offset_us = before_us - queued
        return start + offset, end + offset


def _division_option(device: Device) -> str:
    """Quantisation needs correctly rounded division. Where the device has none, the kernels correct its results."""
    is_exact = device.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return "-cl-fp32-correctly-rounded-divide-sqrt" if is_exact else "-DINEXACT_DIVISION"


def _fewest_programs(programs: dict[str, Program]) -> dict[str, Program]:
    """Take each kernel from the program that holds the most of the others."""
    held = {program: program.kernels & programs.keys() for program in dict.fromkeys(programs.values())}
    return {name: program for program in sorted(held, key=lambda program: len(held[program])) for name in held[program]}


def _earlier_program(launch: Launch) -> str | None:
    name = PROGRAMS.get(("program of", launch.name))
    source = (PROGRAMS.get(("source", name)) or b"").decode()
    return source if launch.source in source else None


def _remember_program(source: str, launches: Sequence[Launch]) -> None:
    name = fingerprint(source).encode()
    PROGRAMS.put(("source", name), source.encode())
    for launch in launches:
        PROGRAMS.put(("program of", launch.name), name)
