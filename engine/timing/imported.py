"""Backends that are known only from a table of their times."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from engine.backends.base import DEFAULT, HOST_CORES, Backend, Rates, Refusal
from engine.backends.described import EXAMPLES, read_description
from engine.backends.described.emulated import EmulatedBackend
from engine.ir import Node, Unit
from engine.timing.keys import operation_name, timing_key
from engine.timing.names import (
    ETHOS_U_BACKEND,
    FOLDED_ACTIVATIONS,
    ONERT_BACKENDS,
    backend_kind,
    naming_origin,
    onert_name,
    onert_quantized,
    tflite_type,
)
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NEVER_MEASURED, NOT_IMPLEMENTED, NoTime

# These backends compute on the CPU, in host memory. Any other is assumed to have memory and cores of its own.
HOST_BACKENDS = ("cpu", "builtin", "controlflow", "ruy", "xnnpack", "ggml", "onnxruntime", "litert", "tflite-micro")
OWN_BACKENDS = (DEFAULT, "opencl", "reference", "fake")
NOT_PLANNED = ("builtin", "controlflow")  # onert runs only control flow and Permutes there


class ImportedBackend(EmulatedBackend):
    """It runs what its table has a time for. As in onert, what was never measured counts as not supported."""

    # The link is onert's guess for a Permute that it never timed: it reads and writes 400 bytes in a microsecond.
    rates = Rates(gflops=10, memory_gbps=10, launch_us=1, link_gbps=0.2, link_us=0)

    def __init__(self, name: str, times: ExecTime) -> None:
        self.name = name
        self.times = times
        kind, on_host = backend_kind(name), (*HOST_BACKENDS, DEFAULT, "reference")
        self.memory = DEFAULT if kind in (*on_host, ETHOS_U_BACKEND) else name
        self.resource = HOST_CORES if kind in (*on_host, "acl_neon") else name
        # Other runtimes fold activations away, and our own tables time some operations only inside fused units.
        self._fused = set(FOLDED_ACTIVATIONS).union(
            *(key.operation.split("+") for key in times.keys if key.backend == name and "+" in key.operation)
        )

    @property
    def identity(self) -> str:
        return f"imported {self.name}"

    def table(self, given: Any) -> Any:
        return given if given.knows(self.name) else self.times

    def refusal(self, node: Node) -> Refusal | None:
        if backend_kind(self.name) == ETHOS_U_BACKEND:  # Vela may take one QUANTIZE and refuse the next
            key = timing_key(Unit.single(node))
            if not self.times.exact(self.name, key.operation, key.signature, quantized=key.quantized):
                return Refusal("Vela's table does not have it on the NPU")
        series = member_series(self.times, self.name, node)
        is_fused = series is NEVER_MEASURED and operation_name(node) in self._fused
        if isinstance(series, NoTime) and not is_fused:
            return table_refusal(self.name, node, series)
        return self.emulation_refusal(node)


def imported_backends(times: ExecTime) -> dict[str, ImportedBackend]:
    """An emulated backend for each name in the table that is not one of Glassrun's own backends."""
    operating = dict.fromkeys(key.backend for key in times.keys if not key.operation.startswith(PERMUTE_TO))
    foreign = [name for name in operating if name not in OWN_BACKENDS and backend_kind(name) not in NOT_PLANNED]
    snapshot = times.merged() if foreign else times
    foreign.sort(key=lambda name: backend_kind(name) not in ("cpu", DEFAULT))
    return {name: ImportedBackend(name, snapshot) for name in foreign}


def updated_backends(backends: Iterable[Backend], times: ExecTime) -> tuple[Backend, ...]:
    """The backends to use with a new table. Imported ones follow it, and its `npu` replaces the fictional one."""
    imported = imported_backends(times)

    def is_replaced(backend: Backend) -> bool:
        is_fictional = backend.name in EXAMPLES and backend == read_description(EXAMPLES[backend.name])
        return is_fictional or isinstance(backend, ImportedBackend)

    return tuple(imported[each.name] if each.name in imported and is_replaced(each) else each for each in backends)


def name_in_table(times: ExecTime, backend: Backend) -> str:
    """A described chip has the times of its own name, or else of the one backend on a device of that name.

    A board's core has those of its runtime's latest log.
    """
    if backend.places and backend.is_cpu:
        logs = (name for name in reversed(times.backends) if backend_kind(name) == backend.cpu_runtime)
        return next(logs, backend.name)
    if not backend.described or times.has_file_for(backend.name):
        return backend.name
    on_device = [name for name in times.backends if name.partition("@")[2] == backend.name]
    return on_device[0] if len(on_device) == 1 else backend.name


def member_series(times: ExecTime, backend: str, node: Node) -> Series | NoTime:
    """The series of one operation, under any of its names."""
    ours, flags = operation_name(node), [node.quantized]
    if backend_kind(backend) in ONERT_BACKENDS:
        flags.append(onert_quantized(Unit.single(node).signature))
    for quantized, operation in product(flags, series_names(backend, node)):
        series = times.series(backend, operation, quantized=quantized)
        # On our own backends that record is about another of our types: onert's name for Flatten is Reshape.
        is_misread = series is NOT_IMPLEMENTED and operation != ours and backend in OWN_BACKENDS
        if series is not NEVER_MEASURED and not is_misread:
            return series
    return NEVER_MEASURED


def series_names(backend: str, node: Node) -> list[str]:
    """The names under which a backend's table may have the operation, in the order in which they are tried."""
    ours, origin = operation_name(node), naming_origin(node)
    theirs = onert_name(ours, origin)
    # onert's name comes first if it says more than ours: its Square is our Mul, and it has a Mul too.
    operations = [theirs, ours] if origin and backend not in OWN_BACKENDS else [ours, theirs]
    if ours == "tflite.FullyConnected" and backend not in OWN_BACKENDS:  # the manual calls every such layer a Gemm
        operations.append("Gemm")
    if file_type := tflite_type(node):  # as profilers and Netron show it
        operations.append(file_type)
    return operations


def table_refusal(backend: str, node: Node, answer: NoTime) -> Refusal:
    kind = f"quantised {operation_name(node)}" if node.quantized else operation_name(node)
    return Refusal(f"{kind}: {answer}, says the ExecTime table of {backend}", whole_type=answer is NOT_IMPLEMENTED)
