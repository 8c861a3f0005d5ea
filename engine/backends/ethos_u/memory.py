"""Memory that Vela has laid out. The NPU's commands hold these addresses, so Glassrun only shows them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from engine.backends.ethos_u.running import VelaOutput, vela_version
from engine.formats.tflite.npu import NPU_OPERATOR, scratch_tensors
from engine.formats.tflite.offline_plan import offline_plan
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Subgraph
from engine.ir import Graph

SRAM = "SRAM"
# By the names of the summary's columns.
MEMORIES = {"sram": SRAM, "dram": "DRAM", "on_chip_flash": "on-chip flash", "off_chip_flash": "flash"}
USAGES = {"OpBuffering": "weights copied ahead", "OpCascade": "rows streamed between layers"}


@dataclass(frozen=True)
class FixedBuffer:
    name: str
    tensor: int | None  # its index in the model's file, unless Vela made it
    offset: int
    size: int
    lower: int  # alive in [lower, upper) of Vela's own steps
    upper: int
    usage: str = ""  # what it holds, if that is not a whole tensor


@dataclass(frozen=True)
class FixedMemory:
    source: str  # who laid it out
    used: Mapping[str, int]  # the bytes in each memory, with weights and commands
    buffers: Mapping[str, tuple[FixedBuffer, ...]]  # by memory

    @property
    def arenas(self) -> dict[str, int]:
        """The bytes that tensors take in each memory."""
        return {name: max(each.offset + each.size for each in buffers) for name, buffers in self.buffers.items()}

    @property
    def nbytes(self) -> int:
        return sum(self.arenas.values())

    def place_of(self, tensor: int) -> tuple[str, FixedBuffer] | None:
        """A tensor's memory and buffer. It has none if it is a view, or never leaves the NPU."""
        return self._places.get(tensor)

    @cached_property
    def _places(self) -> dict[int | None, tuple[str, FixedBuffer]]:
        return {buffer.tensor: (name, buffer) for name, buffers in self.buffers.items() for buffer in buffers}


def reported_memory(output: VelaOutput, graph: Subgraph) -> FixedMemory:
    used = {name: round(float(output.summary[f"{key}_memory_used"]) * 1024) for key, name in MEMORIES.items()}
    numbers = {tensor.name: number for number, tensor in enumerate(graph.tensors)}
    moments = {int(row["start_time"]) for row in output.tensors} | {int(row["end_time"]) + 1 for row in output.tensors}
    steps = {moment: step for step, moment in enumerate(sorted(moments))}
    buffers: dict[str, list[FixedBuffer]] = {}
    for row in output.tensors:
        buffer = FixedBuffer(
            row["name"],
            numbers.get(row["name"]) if row["name"] else None,
            int(row["start_address"], 16),
            int(row["size"], 16),
            steps[int(row["start_time"])],
            steps[int(row["end_time"]) + 1],
            USAGES.get(row["usage"], ""),
        )
        buffers.setdefault(row["memory"].upper(), []).append(buffer)
    placed = {name: tuple(buffers[name]) for name in MEMORIES.values() if name in buffers}
    # Vela's summary leaves out the arena of a model that has nothing on the NPU.
    arenas = FixedMemory("", used, placed).arenas
    used = {name: most for name, nbytes in used.items() if (most := max(nbytes, arenas.get(name, 0)))}
    return FixedMemory(vela_version(), used, placed)


def is_compiled(model: Graph) -> bool:
    return any(operation.type == NPU_OPERATOR for operation in model.operations.values())


def file_memory(model: Graph) -> FixedMemory | None:
    """The plan inside a file that Vela wrote. A step is one of the file's operators."""
    if model.file is None or not is_compiled(model):
        return None
    graphs = parse(model.file).subgraphs
    graph, scratch = graphs[model.subgraph], scratch_tensors(graphs[model.subgraph])
    offsets = offline_plan(model.file)[sum(len(each.tensors) for each in graphs[: model.subgraph]) :]
    users: dict[int, list[int]] = {number: [0] for number in graph.inputs}
    for step, operator in enumerate(graph.operators):
        for number in (*operator.inputs, *operator.outputs):
            users.setdefault(number, []).append(step)
    for number in graph.outputs:
        users.setdefault(number, []).append(len(graph.operators) - 1)
    buffers = []
    for number, (tensor, offset) in enumerate(zip(graph.tensors, offsets, strict=False)):
        if offset >= 0 and tensor.data is None and (steps := users.get(number)):
            nbytes, usage = math.prod(tensor.shape) * tensor.dtype.itemsize, "the NPU's scratch" * (number in scratch)
            buffers.append(FixedBuffer(tensor.name, number, offset, nbytes, min(steps), max(steps) + 1, usage))
    if not buffers:
        return None
    used = {"arena": max(each.offset + each.size for each in buffers), "file": len(model.file)}
    return FixedMemory("the file's own plan", used, {"arena": tuple(buffers)})
