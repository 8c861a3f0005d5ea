"""The backend: generated kernels, bound to a plan's tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, cast

import numpy as np
import pyopencl as cl

from engine.backends.base import (
    HOST_CORES,
    Backend,
    Call,
    Kernel,
    PeakWorkloads,
    Refusal,
    Slice,
    Stopwatch,
    now_us,
)
from engine.backends.host import BoundedTensor
from engine.backends.lengths import Lengths
from engine.backends.opencl import control_flow, kernels, peaks
from engine.backends.opencl.batches import BatchDriver
from engine.backends.opencl.codegen.launch import ErrorFlag, KernelTable, Launch, RunLengths, program_source
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import LAYOUT
from engine.backends.opencl.devices import Device
from engine.backends.opencl.driver import Driver, driver_error, driver_errors
from engine.backends.opencl.hardware import rates_of, target_of
from engine.backends.opencl.memory import DeviceBlock, DeviceTensor, FlagBlock
from engine.backends.opencl.tables import Tables
from engine.common.cache import DEVICE_FACTS, fingerprint
from engine.common.progress import Progress, portion
from engine.ir import Node, Operand, OperandIndex, Sizes, Unit

NAME = "opencl"
# Raise this when a change makes existing kernels faster or slower. Stored times hold for one version only.
KERNELS_VERSION = 3


@dataclass
class DeviceKernel(Kernel):
    """`enqueues` start the unit's kernels, and `blocks` are the memory that they point to."""

    enqueues: Sequence[Callable[[], Any]] = ()
    blocks: Sequence[DeviceBlock] = ()

    def launch_timed(self) -> Stopwatch:
        before = now_us()
        with driver_errors("launching a kernel"):
            events = [enqueue() for enqueue in self.enqueues]
        return partial(self.blocks[0].driver.host_times, events[0], events[-1], before, now_us())


class OpenCLBackend(Backend):
    name = memory = NAME
    layout = LAYOUT
    writes_slices = True

    def __init__(self, device: Device, target: Target | None = None) -> None:
        """`target` replaces the parameters that would be chosen for the device."""
        self.device = device
        self.target = target or target_of(device)
        self.resource = HOST_CORES if device.kind == "cpu" else NAME
        self.joined_patterns = ("attention", "separable") if self.target.cpu else ("attention",)
        self.capacity = device.handle.max_mem_alloc_size
        self.rates = rates_of(device, self.target)
        self.driver = (BatchDriver if self.target.batched else Driver)(device)
        self._tables = Tables(self.driver)
        self._has_doubles = "cl_khr_fp64" in device.handle.extensions

    @property
    def identity(self) -> str:
        device, target = self.device, self.target
        kind, version = "CPU" if target.cpu else "GPU", f"v{KERNELS_VERSION}.{fingerprint(target)[:6]}"
        generator = f"{kind} kernels of {target.lanes} lanes {version}"
        return f"{device.name}, {target.threads} units, {device.driver}, {generator}"

    def refusal(self, node: Node) -> Refusal | None:
        if node.type in control_flow.TYPES:
            return control_flow.refusal(node, self.refusal)
        if kernels.needs_doubles(node) and not self._has_doubles:
            return Refusal("rounding=float, since the device has no double precision")
        return kernels.refusal(node)

    def has_kernel(self, type: str, quantized: bool) -> bool:
        return type in control_flow.TYPES or type in (kernels.QUANTIZED if quantized else kernels.PLAIN)

    def peak_workloads(self) -> PeakWorkloads:
        device = self.driver, self.target
        return PeakWorkloads(partial(peaks.arithmetic, *device), partial(peaks.copying, *device))

    def overwritable(self, unit: Unit) -> tuple[OperandIndex, ...]:
        return () if unit.lead.type in control_flow.TYPES else kernels.overwritable(unit)

    def source(self, unit: Unit) -> str | None:
        return self.call_source(unit, None)

    def call_source(self, unit: Unit, into: Slice | None) -> str | None:
        if unit.lead.type in control_flow.TYPES or any(map(self.refusal, unit.members)):
            return None
        return program_source(self._recipe(unit, into).launches)

    def allocate(self, nbytes: int) -> DeviceBlock:
        return DeviceBlock(self.driver, nbytes)

    def wait(self) -> None:
        self.driver.finish()

    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        plain, recipes = [call for call in calls if call.unit.lead.type not in control_flow.TYPES], []
        for done, call in enumerate(plain):
            progress(0.1 * done / len(plain), "Writing OpenCL kernels")
            recipes.append(self._recipe(call.unit, call.into))
        compiled = iter(self.compile_recipes(plain, recipes, portion(progress, 0.1, 1)))
        return [
            control_flow.host_driven(self, call) if call.unit.lead.type in control_flow.TYPES else next(compiled)
            for call in calls
        ]

    def joined(self, kernels: Sequence[Kernel]) -> Kernel:
        launches: list[Callable[[], Any]] = []
        for on_device, run in groupby(kernels, lambda kernel: isinstance(kernel, DeviceKernel)):
            if on_device:
                launches += self.driver.joined([each for kernel in run for each in cast(DeviceKernel, kernel).enqueues])
            else:
                launches += (kernel.launch for kernel in run)
        return Kernel(partial(_enqueue_all, launches))

    def compile_recipes(
        self, calls: Sequence[Call], recipes: Sequence[kernels.Recipe], progress: Progress
    ) -> list[Kernel]:
        launches = [launch for recipe in recipes for launch in recipe.launches]
        programs = self.driver.build(launches, portion(progress, 0, 0.25))
        # The queue runs kernels one after another, so all can use the same scratch memory.
        scratch = self.allocate(max((recipe.scratch_bytes for recipe in recipes), default=0))
        lengths = self._mirror(calls[0].lengths) if calls and calls[0].lengths else None
        flags = FlagBlock(self.driver, sum(isinstance(each, ErrorFlag) for x in launches for each in x.arguments))
        compiled: list[Kernel] = []
        for done, (call, recipe) in enumerate(zip(calls, recipes, strict=True)):
            progress(0.25 + 0.75 * done / len(calls), f"Preparing OpenCL kernel {done + 1} of {len(calls)}")
            tensors = {operand: scratch.tensor(operand, offset) for operand, offset in recipe.scratch.items()}
            for operand in (*call.unit.inputs, *([call.into.whole] if call.into else call.unit.outputs)):
                if operand and not operand.constant:
                    # Lowering puts a Permute before every tensor from another memory.
                    tensor = call.tensors[operand.index]
                    tensors[operand] = cast(DeviceTensor, tensor.whole if isinstance(tensor, BoundedTensor) else tensor)
            blocks, enqueues = [scratch, flags], []
            for launch in recipe.launches:
                arguments = self._arguments(launch, call, tensors, lengths, flags, blocks)
                enqueues.append(self.driver.bind(programs[launch.name], launch, arguments))
            compiled.append(DeviceKernel(partial(_enqueue_all, enqueues), recipe.scratch_bytes, enqueues, blocks))
        return compiled

    def tuning_record(self, default: kernels.Recipe) -> tuple[str, ...]:
        """The key of the autotuner's choice. Units with the same default kernels share it."""
        return ("tuned", self.identity, *(launch.name for launch in default.launches))

    def _recipe(self, unit: Unit, into: Slice | None) -> kernels.Recipe:
        default = kernels.generate(unit, self.target)
        choice = DEVICE_FACTS.get(self.tuning_record(default)) or b""
        tuned = self.target.variants().get(choice.decode(), self.target)
        return kernels.generate(unit, tuned, into) if into or tuned != self.target else default

    def _mirror(self, lengths: Lengths) -> DeviceBlock:
        """A block that always holds the run's size of each bounded dimension, by its symbol's number."""
        sizes = np.zeros(max(symbol.number for symbol in lengths.symbols) + 1, np.int32)
        block = DeviceBlock.holding(self.driver, sizes)
        names = {symbol.number: symbol.name for symbol in lengths.symbols}

        def update(given: Sizes) -> None:
            for number, name in names.items():
                sizes[number] = given[name]
            block.put(0, sizes)

        update(lengths.sizes)
        lengths.watchers.append(update)
        return block

    def _arguments(
        self,
        launch: Launch,
        call: Call,
        tensors: Mapping[Operand, DeviceTensor],
        lengths: DeviceBlock | None,
        flags: FlagBlock,
        blocks: list[DeviceBlock],
    ) -> list[Any]:
        """The launch's arguments as the driver takes them. The memory that they point to is added to `blocks`."""
        values: list[Any] = []
        for argument in launch.arguments:
            if isinstance(argument, KernelTable):
                blocks.append(self._tables.block(argument))
                values.append(blocks[-1].buffer)
            elif isinstance(argument, RunLengths):
                assert lengths, "a call whose unit varies comes with its lengths"
                blocks.append(lengths)
                values.append(lengths.buffer)
            elif isinstance(argument, ErrorFlag):
                arena = tensors[call.into.whole if call.into else next(filter(None, call.unit.outputs))].block
                arena.error_flags.add(flags)
                values += [flags.buffer, np.uint64(flags.add(f"{call.unit} failed: {argument.message}"))]
            else:
                tensor = tensors[argument]
                blocks.append(tensor.block)
                values += [tensor.block.buffer, np.uint64(tensor.offset // argument.dtype.itemsize)]
        return values


def _enqueue_all(enqueues: Sequence[Callable[[], Any]]) -> None:
    try:
        for enqueue in enqueues:
            enqueue()
    except cl.Error as error:
        raise driver_error("launching a kernel", error) from error
