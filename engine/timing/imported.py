"""Backends that are known only from a table of their times."""

from typing import Any

from engine.backends.base import DEFAULT, HOST_CORES, Rates, Refusal
from engine.backends.described.emulated import EmulatedBackend
from engine.ir import Node
from engine.timing.keys import operation_name
from engine.timing.names import FOLDED_ACTIVATIONS, ONERT_BACKENDS, onert_name, onert_quantized
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NEVER_MEASURED, NOT_IMPLEMENTED, NoTime

# These backends compute on the CPU, in host memory. Any other is assumed to have memory and cores of its own.
HOST_BACKENDS = ("cpu", "builtin", "controlflow", "ruy", "xnnpack", "ggml", "onnxruntime", "litert", "tflite-micro")
OWN_BACKENDS = (DEFAULT, "opencl", "reference", "fake")


class ImportedBackend(EmulatedBackend):
    """It runs what its table has a time for. As in onert, what was never measured counts as not supported."""

    # The link is onert's guess for a Permute that it never timed: it reads and writes 400 bytes in a microsecond.
    rates = Rates(gflops=10, memory_gbps=10, launch_us=1, link_gbps=0.2, link_us=0)

    def __init__(self, name: str, times: ExecTime) -> None:
        self.name = name
        self.times = times
        kind = name.partition("@")[0]
        self.memory = DEFAULT if kind in HOST_BACKENDS else name
        self.resource = HOST_CORES if kind in (*HOST_BACKENDS, "acl_neon") else name

    @property
    def identity(self) -> str:
        return f"imported {self.name}"

    def table(self, given: Any) -> Any:
        return given if given.knows(self.name) else self.times

    def refusal(self, node: Node) -> Refusal | None:
        series = member_series(self.times, self.name, node)
        is_folded = series is NEVER_MEASURED and node.type in FOLDED_ACTIVATIONS
        if isinstance(series, NoTime) and not is_folded:
            return table_refusal(self.name, node, series)
        return self.emulation_refusal(node)


def imported_backends(times: ExecTime) -> dict[str, ImportedBackend]:
    """An emulated backend for each name in the table that is not one of Glassrun's own backends."""
    operating = dict.fromkeys(key.backend for key in times.keys if not key.operation.startswith(PERMUTE_TO))
    names = [name for name in operating if name not in (*OWN_BACKENDS, "builtin", "controlflow")]
    snapshot = times.merged()
    return {name: ImportedBackend(name, snapshot) for name in sorted(names, key=lambda name: name != "cpu")}


def member_series(times: ExecTime, backend: str, node: Node) -> Series | NoTime:
    """The series of one operation, under our name for it or under onert's."""
    quantized = node.quantized
    series = times.series(backend, operation_name(node), quantized=quantized)
    if series is NEVER_MEASURED:
        series = times.series(backend, onert_name(node), quantized=quantized)
        if series is NOT_IMPLEMENTED and backend in OWN_BACKENDS:
            return NEVER_MEASURED  # that record is about another of our types: onert's name for Flatten is Reshape
    if series is NEVER_MEASURED and quantized and backend in ONERT_BACKENDS and not onert_quantized(node):
        series = times.series(backend, onert_name(node))
    return series


def table_refusal(backend: str, node: Node, answer: NoTime) -> Refusal:
    kind = "quantised " * node.quantized + operation_name(node)
    return Refusal(f"{kind}: {answer}, says the ExecTime table of {backend}", whole_type=answer is NOT_IMPLEMENTED)
