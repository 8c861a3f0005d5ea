"""A microcontroller's core under TFLite Micro. It runs the file's own operators in their order, in one arena."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from engine.backends.base import Backend, PinOf, Rates, Refusal
from engine.backends.compilation import DeviceMemory
from engine.backends.described.emulated import EmulatedBackend
from engine.backends.micro.boards import BOARDS, Board
from engine.backends.micro.calls import KernelCall
from engine.backends.micro.footprint import code_bytes, doubts, footprint_of, room_note, split_note
from engine.backends.micro.instructions import instructions_of, is_counted
from engine.backends.micro.kernels import known_missing, missing_kernel
from engine.backends.micro.preparing import failure_of, prepared
from engine.backends.micro.targets import CORES, REFERENCE, MicroTarget, target_of
from engine.errors import BackendError, OptionError
from engine.formats.tflite.declared_shapes import resized_input
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Subgraph
from engine.ir import Graph, Node, OperationIndex, Unit
from engine.memory import Arena, Buffer, BufferKind, Memory

RUNTIME, RAM = "TFLite Micro", "RAM"
NAME = re.compile(r"(?P<chip>.+?)(?P<reference>-reference)?(-(?P<mhz>[1-9]\d{0,3})mhz)?")
FIND_A_COPY = "`glassrun fit --ram {budget} --output FILE` searches for a copy that needs less."


class MicroCore(EmulatedBackend):
    """Its name says all: a core or a board, then perhaps `-reference` for those kernels, and a clock as `-168mhz`."""

    places = True
    compiler = RUNTIME
    cpu_runtime = "tflite-micro"
    rates = Rates(gflops=1, memory_gbps=1, launch_us=0, link_gbps=1, link_us=0)  # unused: its times are counted

    def __init__(self, name: str) -> None:
        parts = NAME.fullmatch(name)
        if parts is None or not is_micro(name):
            raise OptionError(f"There is no core or board {name!r}. Choose from {', '.join([*CORES, *BOARDS])}.")
        self.name, self.chip = name, parts["chip"]
        self.board = BOARDS[self.chip].with_room() if self.chip in BOARDS else Board(cpu=self.chip)
        self.target: MicroTarget = target_of(self.board.cpu, REFERENCE if parts["reference"] else None)
        self.mhz = int(parts["mhz"] or self.board.mhz or self.target.core.mhz)

    @property
    def identity(self) -> str:
        return f"{self.target} at {self.mhz} MHz, {RUNTIME}"

    def renamed(self, reference: bool, mhz: int) -> str:
        """The name of this core or board with other kernels or another clock."""
        name = f"{self.chip}-reference" if reference else self.chip
        return name if mhz == MicroCore(self.chip).mhz else f"{name}-{mhz}mhz"

    def refusal(self, node: Node) -> Refusal | None:
        raise BackendError(f"{RUNTIME} runs a whole file. Ask the backend that {self.name}'s `for_model` gives.")

    def for_model(self, graph: Graph, pin_of: PinOf | None = None) -> Backend:
        self.require_model(graph)
        return LoadedCore(self.name, graph)

    def require_model(self, graph: Graph, beside: Iterable[Backend] = ()) -> None:
        for other in beside:
            is_npu, is_host = other.places and not other.is_cpu, other.is_cpu and not other.places
            if other is not self and not (is_npu or is_host):
                raise OptionError(
                    f"A board has one core, and perhaps an Ethos-U, so {other.name} cannot be used together with "
                    f"{self.name}. Choose one of them."
                )
        if graph.file is None or graph.format != "tflite":
            raise OptionError(
                f"{self.name} runs {RUNTIME}, which takes TFLite files, and {graph.name} is not one. "
                "Convert the model to .tflite, or choose another backend."
            )
        if graph.subgraph:
            raise OptionError(f"{RUNTIME} runs only a file's first graph. Plan that signature, or convert this alone.")
        if resized := resized_input(graph):
            operand, declared = resized
            raise OptionError(
                f"{RUNTIME} runs the shapes that the file declares: {list(declared)} for {operand}, not "
                f"{list(operand.shape)}. Plan with that shape, or convert the model again with the new one."
            )


class LoadedCore(MicroCore):
    """The core with one model. Beside an NPU, its arena is that of the file which the NPU's compiler wrote."""

    device_memory: DeviceMemory

    def __init__(self, name: str, graph: Graph, compiled: bytes | None = None) -> None:
        super().__init__(name)
        assert graph.file is not None
        self._graph, model = graph, parse(graph.file)
        main, *bodies = model.subgraphs
        shapes = prepared(graph, main)
        self._calls = [KernelCall(operator, shapes.graph.tensors) for operator in main.operators]
        self._numbers = _file_operators(graph, len(self._calls))

        loaded = parse(compiled) if compiled else replace(model, subgraphs=[shapes.graph, *bodies])
        self.failure = failure_of(known_missing(loaded, self.target), shapes.placeholder)
        self.notes = tuple(doubts(loaded.subgraphs, self.target))
        is_in_step = not compiled and list(self._numbers.values()) == [[n] for n in range(len(self._calls))]
        self._lay_out(loaded.subgraphs, compiled or graph.file, is_in_step)

    def hosting(self, compiled: bytes) -> Backend:
        return LoadedCore(self.name, self._graph, compiled)

    def refusal(self, node: Node) -> Refusal | None:
        if node.type == NPU_OPERATOR:
            return Refusal("these are commands for an Ethos-U")
        for origin in node.operation.origins:
            if missing := missing_kernel(self._calls[origin.index], self.target):
                return Refusal(f"{RUNTIME} has no kernel for {missing}", whole_type=missing == origin.type)
        return None

    def instructions(self, unit: Unit) -> int:
        calls = (self._calls[number] for number in self._numbers[unit.index])
        return sum(instructions_of(call.operator, call.tensors, self.target) for call in calls)

    def is_counted(self, unit: Unit) -> bool:
        """Whether `instructions` covers all of its work."""
        return all(is_counted(self._calls[origin.index], self.target) for origin in unit.operation.origins)

    def _lay_out(self, subgraphs: Sequence[Subgraph], file: bytes, is_in_step: bool) -> None:
        footprint = footprint_of(subgraphs, planned_offsets(file), self.target)
        size, steps = footprint.size, max(len(subgraphs[0].operators), 1)
        buffers = [replace(buffer, fixed_offset=offset) for buffer, offset in footprint.head.placed()]
        if file is not self._graph.file:  # the compiled file numbers its tensors and operators afresh
            named = {operand.name: index for index, operand in self._graph.operands.items() if operand.name}
            buffers = [replace(each, tensor=named.get(each.name), operation=None) for each in buffers]
        tail = Buffer("tail", size.tail, 0, steps, size.total - size.tail, BufferKind.STATE, usage="the tail")
        arena = Arena.laid_out_by(RUNTIME, Memory(RAM), [*buffers, tail], own_steps=not is_in_step)

        used = {RAM: self.board.ram_needed(size)}
        if self.board.splits(size):
            used["second RAM"] = size.second
            self.notes += (split_note(size),)
        types = (operator.type for graph in subgraphs for operator in graph.operators)
        used["flash"] = len(file) + code_bytes(types, self.target)
        if self.board.name:
            self.notes += (room_note(self.board),)
        limits = {RAM: self.board.ram, "flash": self.board.flash}
        capacities = {name: limit for name, limit in limits.items() if limit}
        self.device_memory = DeviceMemory(RUNTIME, (arena,), used, RAM, FIND_A_COPY, capacities=capacities)


def _file_operators(graph: Graph, count: int) -> dict[OperationIndex, list[int]]:
    """The file's operators that each operation stands for. One that only sets up a state goes with the next."""
    numbers: dict[OperationIndex, list[int]] = {}
    done = 0
    for index, operation in graph.operations.items():
        end = max((origin.index + 1 for origin in operation.origins), default=0)
        numbers[index], done = list(range(done, end)), max(done, end)
    if numbers:
        numbers[next(reversed(numbers))] += range(done, count)
    return numbers


def is_micro(name: str) -> bool:
    """Whether it is the name of a `MicroCore`."""
    parts = NAME.fullmatch(name)
    return parts is not None and (parts["chip"] in CORES or parts["chip"] in BOARDS)


def core_among(backends: Iterable[Backend]) -> MicroCore | None:
    return next((backend for backend in backends if isinstance(backend, MicroCore)), None)
