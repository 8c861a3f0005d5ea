"""An Ethos-U together with Vela's answer for one model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from engine.backends.base import Backend, PinOf, Refusal, Variant
from engine.backends.compilation import Compilation
from engine.backends.ethos_u import ACCELERATORS, STRATEGIES, EthosU, SharedMemoryNpu, is_compiled
from engine.backends.ethos_u.report import ask_vela
from engine.common.quantities import counted
from engine.errors import OptionError, UnimplementedError
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.schema import BUILTINS
from engine.ir import Graph, Node, Operation, Unit


class CompiledEthosU(SharedMemoryNpu):
    compilation: Compilation

    def __init__(self, chip: EthosU, report: Compilation) -> None:
        self.chip, self.name = chip, chip.name
        self.compilation, self.device_memory = report, report.memory

    @property
    def identity(self) -> str:
        return f"{self.name}, {self.compilation.version}"

    def refusal(self, node: Node) -> Refusal | None:
        if not node.operation.origins:
            return Refusal("it is not one of the file's operators")
        refused = self.compilation.refused.get(node.operation.origins[0].index)
        return Refusal(refused.reason) if refused else None

    def compiler_us(self, unit: Unit) -> float:
        cycles = sum(self.compilation.cycles.get(origin.index, 0) for origin in unit.operation.origins)
        return cycles / self.compilation.clock_hz * 1e6

    def faster_variants(self) -> Iterator[Variant]:
        if not self.compilation.total_cycles:
            return
        if self.chip.optimise != "Performance":
            condition = "if Vela optimised for performance, which takes more SRAM"
            yield Variant("vela", condition, replace(self.chip, optimise="Performance"))
        family, _, macs = self.name.rpartition("-")
        larger = f"{family}-{2 * int(macs)}"
        if larger in ACCELERATORS:
            yield Variant("chip", f"on an {larger}", replace(self.chip, name=larger))

    def tradeoff_variants(self) -> Iterator[Variant]:
        for strategy in STRATEGIES:
            if strategy != self.chip.optimise:
                yield Variant("vela", f"optimised for {strategy.lower()}", replace(self.chip, optimise=strategy))


class PrecompiledEthosU(SharedMemoryNpu):
    """The NPU of a file that Vela has compiled already. The file does not say how long its commands take."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def identity(self) -> str:
        return f"{self.name}, compiled earlier"

    def refusal(self, node: Node) -> Refusal | None:
        return None if node.type == NPU_OPERATOR else Refusal("Vela left it on the CPU when it compiled this file")

    def require_kernels(self, nodes: Iterable[Node]) -> None:
        if any(nodes):
            raise UnimplementedError(
                "Only an Ethos-U can run the commands in this file. Run the original model instead."
            )


def answering(chip: EthosU, model: Graph, pin_of: PinOf | None) -> Backend:
    """The chip with Vela's answer. Vela is asked again if pins keep some of what it took on the CPU."""

    def asked(ignored: list[str]) -> Backend:
        assert model.file is not None
        if is_compiled(model):
            return PrecompiledEthosU(chip.name)
        return CompiledEthosU(
            chip, ask_vela(model.file, model.copied_from or model.digest, chip, model.subgraph, ignored)
        )

    npu = asked([])
    ignored = _pinned_types(model, npu, pin_of) if pin_of else []
    return asked(ignored) if ignored else npu


def _pinned_types(model: Graph, npu: Backend, pin_of: PinOf) -> list[str]:
    """Vela can leave whole types of operator on the CPU. The pins must name all that it would take of a type."""
    taken: dict[str, list[Operation]] = defaultdict(list)
    for node in model.nodes():
        if not npu.refusal(node):
            taken[node.operation.origins[0].type].append(node.operation)
    types = []
    for type, operations in taken.items():
        pinned = [operation for operation in operations if pin_of(operation) not in (None, npu.name)]
        if not pinned:
            continue
        problem = f"{pinned[0]} cannot be pinned to {pin_of(pinned[0])}"
        if type not in BUILTINS.values():
            raise OptionError(f"{problem}: only the NPU can run its commands. Drop the pin.")
        if len(pinned) < len(operations):
            raise OptionError(
                f"{problem}: Vela can leave only whole types of operator on the CPU, and puts "
                f"{counted(len(operations), type + ' operation')} on {npu.name}. Pin the type {type}, or drop the pin."
            )
        types.append(type)
    return types
