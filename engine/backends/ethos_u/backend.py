"""An Ethos-U together with Vela's answer for one model."""

from collections.abc import Collection, Iterable

from engine.backends.base import Backend, Refusal
from engine.backends.ethos_u import EthosU, SharedMemoryNpu
from engine.backends.ethos_u.memory import is_compiled
from engine.backends.ethos_u.report import Report, ask_vela
from engine.errors import OptionError, UnimplementedError
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.parse import parse
from engine.ir import Graph, Node, Operand, Shape, Unit


class CompiledEthosU(SharedMemoryNpu):
    def __init__(self, chip: EthosU, report: Report) -> None:
        self.chip, self.report, self.name = chip, report, chip.name

    @property
    def identity(self) -> str:
        return f"{self.name}, {self.report.version}"

    def refusal(self, node: Node) -> Refusal | None:
        if not node.operation.origins:
            return Refusal("it is not one of the file's operators")
        refused = self.report.refused.get(node.operation.origins[0].index)
        return Refusal(refused.reason) if refused else None

    def compiler_us(self, unit: Unit) -> float:
        cycles = sum(self.report.cycles.get(origin.index, 0) for origin in unit.operation.origins)
        return cycles / self.report.clock_hz * 1e6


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


def for_model(backend: Backend, model: Graph, ignored: Collection[str] = ()) -> Backend:
    """The backend as it answers for this model. Only an Ethos-U's answers depend on the whole model."""
    if not isinstance(backend, EthosU):
        return backend
    if is_compiled(model):
        return PrecompiledEthosU(backend.name)
    data, digest = vela_input(model, backend.name), model.copied_from or model.digest
    return CompiledEthosU(backend, ask_vela(data, digest, backend, model.subgraph, ignored))


def vela_input(model: Graph, chip: str) -> bytes:
    if model.file is None or model.format != "tflite":
        raise OptionError(
            f"{chip} is answered by Vela, which compiles TFLite files, and {model.name} is not one. "
            "Convert the model to a quantised .tflite, or choose another backend."
        )
    if resized := resized_input(model):
        operand, declared = resized
        raise OptionError(
            f"Vela compiles the shapes that the file declares: {list(declared)} for {operand}, not "
            f"{list(operand.shape)}. Plan with that shape, or convert the model again with the new one."
        )
    return model.file


def resized_input(model: Graph) -> tuple[Operand, Shape] | None:
    """An input that was given another shape than its TFLite file declares, and the declared shape."""
    tensors = parse(model.file).subgraphs[model.subgraph].tensors if model.file else []
    inputs = ((model.operands[index], tensors[index].shape) for index in model.inputs if tensors)
    return next(((each, shape) for each, shape in inputs if each.shape != shape and not each.dynamic), None)
