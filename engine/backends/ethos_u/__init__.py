"""Arm's Ethos-U NPUs as a user chooses them. Vela, Arm's compiler, says what one does with a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from engine.backends.base import Backend, PinOf, Rates, Refusal
from engine.backends.described.emulated import EmulatedBackend
from engine.backends.ethos_u.ini import SECTIONS, mismatch, plain, respelt, sections
from engine.common.schema import validate
from engine.errors import BackendError, FileFormatError, OptionError
from engine.formats.tflite.declared_shapes import resized_input
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.ir import Graph, Node

_MACS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
ACCELERATORS = tuple(f"ethos-{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes)
STRATEGIES = ("Performance", "Size")
CONFIG_FILE = "board.ini"
# The sections of its own .ini file that Vela takes if none is named, by family.
VELA_DEFAULTS = {
    "u55": {"system_config": "Ethos_U55_High_End_Embedded", "memory_mode": "Shared_Sram"},
    "u65": {"system_config": "Ethos_U65_Client_Server", "memory_mode": "Dedicated_Sram_384KB"},
    "u85": {"system_config": "Ethos_U85_SYS_DRAM_Mid", "memory_mode": "Dedicated_Sram_384KB"},
}


class SharedMemoryNpu(EmulatedBackend):
    """It works in the CPU's memory, so it needs no Permutes, and its own compiler decides what it runs."""

    resource = "ethos-u"
    places = True
    compiler = "Vela"
    cpu_runtime = "tflite-micro"
    rates = Rates(gflops=1, memory_gbps=1, launch_us=0, link_gbps=1, link_us=0)  # unused: Vela gives every time


@dataclass(frozen=True)
class EthosU(SharedMemoryNpu):
    """The settings have the names of Vela's own options. None leaves the choice to Vela."""

    name: str
    system_config: str | None = None
    memory_mode: str | None = None
    optimise: str = "Performance"
    arena_cache_size: int | None = None
    config: str | None = None  # the text of the user's own .ini file
    time_limit: float = 120.0  # in seconds
    force_symmetric_int_weights: bool = False
    cpu_tensor_alignment: int | None = None

    def __post_init__(self) -> None:
        if self.name not in ACCELERATORS:
            raise OptionError(f"Vela knows no accelerator {self.name!r}. Choose from {', '.join(ACCELERATORS)}.")
        if self.optimise not in STRATEGIES:
            raise OptionError(f"Vela cannot optimise for {self.optimise!r}. Choose from {', '.join(STRATEGIES)}.")
        size = self.arena_cache_size
        if size is not None and (not isinstance(size, Integral) or size < 0):
            raise OptionError(f"The arena cache size is {size!r}. Give a whole number of bytes.")
        alignment = self.cpu_tensor_alignment
        if alignment is not None and alignment not in [2**power for power in range(4, 17)]:
            raise OptionError(f"The CPU's tensor alignment is {alignment!r}. Give a power of two from 16 to 65536.")
        if not 0 < self.time_limit <= 86_400:
            raise OptionError(
                f"Vela's time limit is {self.time_limit}. Give a positive number of seconds, up to a day."
            )
        for setting in SECTIONS:
            self._section(setting)
        plain(self.config or "")  # a bad value is refused now, and not when Vela runs

    @property
    def identity(self) -> str:
        return f"{self.name}, answered by Vela"

    def refusal(self, node: Node) -> Refusal | None:
        raise BackendError(f"Vela answers for a whole model. Ask the backend that {self.name}'s `for_model` gives.")

    def for_model(self, graph: Graph, pin_of: PinOf | None = None) -> Backend:
        from engine.backends.ethos_u.backend import answering

        self.require_model(graph)
        self._require_usable_mode()
        return answering(self, graph, pin_of)

    def require_model(self, graph: Graph, beside: Iterable[Backend] = ()) -> None:
        for other in beside:
            if other is not self and not other.is_cpu:
                raise OptionError(
                    f"Vela splits a model between one Ethos-U and the CPU, so {other.name} cannot be used together "
                    f"with {self.name}. Choose one of them."
                )
        if graph.file is None or graph.format != "tflite":
            raise OptionError(
                f"{self.name} is answered by Vela, which compiles TFLite files, and {graph.name} is not one. "
                "Convert the model to a quantised .tflite, or choose another backend."
            )
        if not is_compiled(graph) and (resized := resized_input(graph)):
            operand, declared = resized
            raise OptionError(
                f"Vela compiles the shapes that the file declares: {list(declared)} for {operand}, not "
                f"{list(operand.shape)}. Plan with that shape, or convert the model again with the new one."
            )

    def choices(self, setting: str) -> list[str]:
        """The system configurations or the memory modes that the .ini file defines."""
        return sections(self.config, setting)

    def usable_modes(self) -> list[str]:
        """The memory modes for which its system configuration has the memories."""
        system = self.in_effect("system_config")
        return [mode for mode in self.choices("memory_mode") if not mismatch(self.config, system, mode)]

    def in_effect(self, setting: str) -> str:
        """The system configuration or the memory mode that Vela uses."""
        return self._section(setting) or VELA_DEFAULTS[self.name.split("-")[1]][setting]

    def with_usable_mode(self) -> "EthosU":
        """It has another memory mode only if it must, and then the common one if it can."""
        usable = self.usable_modes()
        if not usable or self.in_effect("memory_mode") in usable:
            return self
        return replace(self, memory_mode="Shared_Sram" if "Shared_Sram" in usable else usable[0])

    def arguments(self) -> list[str]:
        """Vela's options. They expect the text of `config` in CONFIG_FILE."""
        options = {
            "accelerator-config": self.name,
            "config": None if self.config is None else f"./{CONFIG_FILE}",
            "system-config": self._section("system_config"),
            "memory-mode": self._section("memory_mode"),
            "optimise": self.optimise,
            "arena-cache-size": self.arena_cache_size,
            "cpu-tensor-alignment": self.cpu_tensor_alignment,
        }
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        if self.force_symmetric_int_weights:
            arguments.append("--force-symmetric-int-weights")
        return arguments

    def _require_usable_mode(self) -> None:
        if cause := mismatch(self.config, *map(self.in_effect, SECTIONS)):
            usable = self.usable_modes()
            remedy = f"Choose the memory mode {' or '.join(usable)}" if usable else "Correct the .ini file"
            raise BackendError(f"The memory mode {cause}. {remedy}, or choose another system configuration.")

    def _section(self, setting: str) -> str | None:
        """Vela has no defaults for a user's file, so its only section of a kind is taken."""
        name = getattr(self, setting)
        if name is None and self.config is None:
            return None
        choices, what = self.choices(setting), setting.replace("_", " ")
        if not choices:
            raise FileFormatError(f"The .ini file has no [{SECTIONS[setting]}NAME] section. Vela needs one.")
        if name is None and len(choices) == 1:
            return choices[0]
        if name not in choices:
            problem = f"There is no {what} {name!r}" if name else f"The .ini file needs a {what} to be named"
            raise OptionError(f"{problem}. Choose from {', '.join(choices)}.")
        return str(name)


def stored_chip(settings: Any) -> EthosU:
    """The chip of a saved plan or a set-up, from its JSON."""
    if isinstance(settings, dict) and isinstance(settings.get("config"), str):
        settings = settings | {"config": respelt(settings["config"])}
    return validate(settings, EthosU)


def is_compiled(model: Graph) -> bool:
    """Whether Vela has compiled the model's file already."""
    return any(operation.type == NPU_OPERATOR for operation in model.operations.values())


def ethos_among(backends: Iterable[Backend]) -> EthosU | None:
    return next((backend for backend in backends if isinstance(backend, EthosU)), None)
