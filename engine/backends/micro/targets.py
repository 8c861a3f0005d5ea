"""What TFLite Micro is built for: a core, and a library of kernels."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from engine.errors import OptionError

REFERENCE, CMSIS_NN, ESP_NN = "reference", "cmsis-nn", "esp-nn"
LIBRARY_TITLES = {REFERENCE: "the reference kernels", CMSIS_NN: "CMSIS-NN", ESP_NN: "ESP-NN"}


class Simd(Enum):
    """The instructions that CMSIS-NN chooses its code by."""

    NONE = auto()
    DSP = auto()
    HELIUM = auto()


@dataclass(frozen=True)
class Core:
    simd: Simd
    mhz: int  # a usual clock, for when no board gives one
    counted_on: str  # the core whose instruction counts are used for it
    library: str = CMSIS_NN  # its optimised kernels


CORES = {
    "cortex-m0": Core(Simd.NONE, 48, "cortex-m4"),
    "cortex-m0plus": Core(Simd.NONE, 133, "cortex-m4"),
    "cortex-m3": Core(Simd.NONE, 72, "cortex-m4"),
    "cortex-m4": Core(Simd.DSP, 80, "cortex-m4"),
    "cortex-m7": Core(Simd.DSP, 480, "cortex-m4"),
    "cortex-m23": Core(Simd.NONE, 48, "cortex-m4"),
    "cortex-m33": Core(Simd.DSP, 150, "cortex-m4"),
    "cortex-m35p": Core(Simd.DSP, 150, "cortex-m4"),
    "cortex-m52": Core(Simd.HELIUM, 200, "cortex-m55"),
    "cortex-m55": Core(Simd.HELIUM, 400, "cortex-m55"),
    "cortex-m85": Core(Simd.HELIUM, 480, "cortex-m55"),
    "esp32-s3": Core(Simd.HELIUM, 240, "cortex-m55", ESP_NN),
}
HOST_CPU, ANY_CPU = "host", "any"


@dataclass(frozen=True)
class MicroTarget:
    cpu: str  # one of CORES, the 64-bit host, or any of `covered`
    kernels: str = REFERENCE

    @property
    def core(self) -> Core:
        """Where there is no single core, operators are priced on a Cortex-M4."""
        return CORES.get(self.cpu, CORES["cortex-m4"])

    @cached_property
    def covered(self) -> tuple["MicroTarget", ...]:
        """The targets that an answer for this one must hold for. Cores with the same instructions have one arena."""
        if self.cpu != ANY_CPU:
            return (self,)
        optimised = ("cortex-m4", "cortex-m55", "cortex-m3") if self.kernels == CMSIS_NN else ()
        return (*(MicroTarget(cpu, CMSIS_NN) for cpu in optimised), MicroTarget("cortex-m4"), HOST)

    def __str__(self) -> str:
        names = {HOST_CPU: "a 64-bit host", ANY_CPU: "any Cortex-M"}
        return f"{names.get(self.cpu, self.cpu)} with {LIBRARY_TITLES[self.kernels]}"


HOST = MicroTarget(HOST_CPU)
ANY = MicroTarget(ANY_CPU, CMSIS_NN)


def target_of(cpu: str | None = None, kernels: str | None = None) -> MicroTarget:
    """The target that a user names. A core has its optimised kernels by default."""
    name = ANY_CPU if cpu is None else str(cpu).strip().lower().replace("+", "plus")
    if cpu is not None and name not in (*CORES, HOST_CPU):
        raise OptionError(f"There is no core {cpu!r}. Choose from {', '.join([*CORES, HOST_CPU])}.")
    offered = [REFERENCE] if name == HOST_CPU else [MicroTarget(name).core.library, REFERENCE]
    library = offered[0] if kernels is None else str(kernels).strip().lower()
    if library not in offered:
        raise OptionError(f"There are no kernels {kernels!r} for {cpu or 'a Cortex-M'}. Choose {' or '.join(offered)}.")
    return MicroTarget(name, library)
