"""Runs many kernels in one launch, on PoCL's CPU device.

A launch there takes about 20 µs to wake the threads and put them back to sleep, which is longer than most kernels of a
small model. So a program's kernels are plain functions, and its one entry point, `codegen/batch.cl`, calls them from a
list of steps. Launching a kernel only adds a step to the open batch. The batch is submitted when somebody waits for a
result, or when the next step is in another program.
"""

import threading
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyopencl as cl

from engine.backends.base import now_us
from engine.backends.opencl.codegen.launch import BATCH_KERNEL, Launch
from engine.backends.opencl.devices import Device
from engine.backends.opencl.driver import Driver, Program, driver_error, driver_errors

LINE = 8  # words in a cache line, as in batch.cl
SPARE_LAUNCHES = 4  # so many more in each run are not worth compiling kernels again
GROUPS_PER_WORKER = 4  # PoCL hands a thread several work groups at once. With these to spare, every thread gets one.


@dataclass(frozen=True)
class _Steps:
    """Calls of a program's functions. Each address points to a function's number, item count and arguments."""

    program: Program
    addresses: "array[int]"
    memory: object  # keeps the memory at those addresses alive


@dataclass(eq=False)
class _Batch:
    program: Program
    steps: "array[int]" = field(default_factory=partial(array, "Q"))  # their addresses
    memory: list[object] = field(default_factory=list)
    # These are set when it is submitted.
    words: Sequence[int] = ()  # laid out as batch.cl describes
    event: Any = None
    submitted_us: tuple[float, float] = (0.0, 0.0)

    @cached_property
    def fractions(self) -> list[float]:
        """How much of the finished launch had passed before each step, and after the last."""
        count = len(self.steps)
        # A worker may be interrupted before it reads the clock, so a tick can be later than the next one.
        ticks = np.maximum.accumulate(np.array(self.words[2 + count : 3 + 2 * count], np.uint64))
        return ((ticks - ticks[0]) / max(ticks[-1] - ticks[0], 1)).tolist()


Position = tuple[_Batch, int]  # a step, by its batch and its place there


class BatchDriver(Driver):
    """The device must work in host memory, because steps name their buffers by address."""

    kernels_per_program = 96  # each change of program costs a launch

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._workers = device.handle.max_compute_units
        self._open: _Batch | None = None
        self._running: set[_Batch] = set()  # their memory must outlive their launch
        # The garbage collector may release a block, and so wait for the queue, while its thread holds this lock.
        self._lock = threading.RLock()

    def bind(self, program: Program, launch: Launch, arguments: Sequence[Any]) -> Callable[[], Position]:
        with self._recording:
            if program.entry is None:
                self._load(program)
        values = [np.asarray(item.hostbuf).ctypes.data if isinstance(item, cl.Buffer) else item for item in arguments]
        words = np.array([launch.number, launch.items, *values], np.uint64)
        return partial(self._add, _Steps(program, array("Q", [words.ctypes.data]), (words, arguments)))

    def joined(self, enqueues: Sequence[Any]) -> Sequence[Callable[[], Position]]:
        runs = groupby((enqueue.args[0] for enqueue in enqueues), attrgetter("program"))
        return [
            partial(self._add, _Steps(program, array("Q", (at for steps in run for at in steps.addresses)), enqueues))
            for program, run in runs
        ]

    def flush(self) -> None:
        with self._lock:
            batch, self._open = self._open, None
            if batch:
                self._submit(batch)

    def finish(self) -> None:
        with self._lock:
            if not (self._open or self._running):  # each Permute asks, and only batches go through this queue
                return
            self.flush()
            submitted = list(self._running)
        super().finish()
        self._running.difference_update(submitted)

    def _to_build(self, launches: Sequence[Launch], homes: Mapping[str, object]) -> list[Launch]:
        """A model gets programs of its own if it is mostly new, or if its layers would alternate between others."""
        new, wanted = super()._to_build(launches, homes), super()._to_build(launches, {})
        own = {launch.name: position // self.kernels_per_program for position, launch in enumerate(wanted)}

        def batches(programs: Mapping[str, object]) -> int:
            return sum(1 for _ in groupby(programs.get(launch.name) for launch in launches))

        return wanted if 2 * len(new) >= len(wanted) or batches(homes) > batches(own) + SPARE_LAUNCHES else new

    def host_times(self, first: Position, last: Position, before_us: float, after_us: float) -> tuple[float, float]:
        self.flush()
        return self._host_time(*first), self._host_time(last[0], last[1] + 1)

    def _host_time(self, batch: _Batch, steps_done: int) -> float:
        start, end = super().host_times(batch.event, batch.event, *batch.submitted_us)
        return start + (end - start) * batch.fractions[steps_done]

    def _load(self, program: Program) -> None:
        """PoCL compiles at the first launch. An empty batch makes it do that now, while progress is shown."""
        with driver_errors("preparing the kernels"), self._lock:
            program.entry = cl.Kernel(program.handle, BATCH_KERNEL)
            self._submit(_Batch(program))
        self.finish()
        program.cached.launched(BATCH_KERNEL)

    def _add(self, steps: _Steps) -> Position:
        with self._lock:
            batch = self._open
            if batch is None or batch.program is not steps.program:
                self.flush()
                batch = _Batch(steps.program)
            batch.steps += steps.addresses
            batch.memory.append(steps.memory)
            self._open = batch
            return batch, len(batch.steps) - 1

    def _submit(self, batch: _Batch) -> None:
        count, workers, entry = len(batch.steps), self._workers, batch.program.entry
        # This runs with cold caches, where even one numpy call adds noticeably to a small model's time.
        batch.words = words = array("Q", [count, workers]) + batch.steps
        words.frombytes(bytes(8 * (1 + count + LINE * (1 + count * (1 + workers)))))
        before = now_us()
        try:
            entry.set_arg(0, words.buffer_info()[0].to_bytes(8, "little"))
            batch.event = cl.enqueue_nd_range_kernel(self.queue, entry, (GROUPS_PER_WORKER * workers,), (1,))
        except cl.Error as error:
            raise driver_error("launching kernels", error) from error
        batch.submitted_us = before, now_us()
        self._running.add(batch)
