"""Memory that Vela has laid out. The NPU's commands hold these addresses, so Glassrun only shows them."""

from collections import defaultdict
from dataclasses import replace

from engine.backends.compilation import DeviceMemory
from engine.backends.ethos_u import EthosU, is_compiled
from engine.backends.ethos_u.running import VelaOutput, vela_version
from engine.backends.micro.head import current_head
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Subgraph
from engine.ir import Graph
from engine.memory import Arena, Buffer, BufferKind, Memory

SRAM, ON_CHIP_FLASH = "SRAM", "on-chip flash"
# Vela says this when the weights are in SRAM, and then reports them as on-chip flash.
WEIGHTS_IN_SRAM = "Changing const_mem_area from Sram to OnChipFlash"
# By the names of the summary's columns.
MEMORIES = {"sram": SRAM, "dram": "DRAM", "on_chip_flash": ON_CHIP_FLASH, "off_chip_flash": "flash"}
USAGES = {"OpBuffering": "weights copied ahead", "OpCascade": "rows streamed between layers"}
USE_LESS = "Have Vela use less: optimise for Size (--optimise Size), or limit its SRAM (--arena-cache-size {budget})."
KEEP_IN_FLASH = "That includes the weights. Keep them in flash, with a memory mode such as Shared_Sram."
SHRINK = "Shrink the model, or raise the budget."


def reported_memory(output: VelaOutput, graph: Subgraph, chip: EthosU) -> DeviceMemory:
    """The CPU and the NPU share one SRAM, so a budget for either limits it."""
    source, buffers = vela_version(), _reported_buffers(output, graph)
    arenas = {
        name: Arena.laid_out_by(source, Memory(name), buffers[name], own_steps=True)
        for name in MEMORIES.values()
        if name in buffers
    }
    used = {}
    for column, name in MEMORIES.items():
        nbytes = round(float(output.summary[f"{column}_memory_used"]) * 1024)
        if name in arenas:  # the summary leaves out the arena of a model that has nothing on the NPU
            nbytes = max(nbytes, arenas[name].nbytes)
        if nbytes:
            used[name] = nbytes
    weights_in_sram = WEIGHTS_IN_SRAM in output.log and ON_CHIP_FLASH in used
    if weights_in_sram:
        used[SRAM] = used.get(SRAM, 0) + used.pop(ON_CHIP_FLASH)
    budgeted = SRAM if SRAM in used else next(iter(arenas), SRAM)
    remedy = SHRINK if chip.optimise == "Size" else USE_LESS
    if weights_in_sram:
        remedy = KEEP_IN_FLASH
    return DeviceMemory(source, tuple(arenas.values()), used, budgeted, remedy, chip.arena_cache_size)


def _reported_buffers(output: VelaOutput, graph: Subgraph) -> dict[str, list[Buffer]]:
    """By memory. A step is a moment at which one of them begins or ends."""
    numbers = {tensor.name: number for number, tensor in enumerate(graph.tensors) if tensor.name}
    moments = {int(row["start_time"]) for row in output.tensors} | {int(row["end_time"]) + 1 for row in output.tensors}
    steps = {moment: step for step, moment in enumerate(sorted(moments))}
    buffers = defaultdict(list)
    for position, row in enumerate(output.tensors):
        tensor = numbers.get(row["name"])
        buffer = Buffer(
            f"buffer {position}",
            int(row["size"], 16),
            steps[int(row["start_time"])],
            steps[int(row["end_time"]) + 1],
            fixed_offset=int(row["start_address"], 16),
            kind=BufferKind.SCRATCH if tensor is None else BufferKind.TENSOR,
            tensor=tensor,
            name=row["name"],
            usage=USAGES.get(row["usage"], ""),
        )
        buffers[row["memory"].upper()].append(buffer)
    return buffers


def file_memory(model: Graph) -> DeviceMemory | None:
    """The plan inside a file that Vela wrote, as TFLite Micro follows it. A step is one of the file's operators."""
    if model.file is None or not is_compiled(model):
        return None
    offsets = planned_offsets(model.file, model.subgraph)
    if not offsets:
        return None
    head = current_head(parse(model.file).subgraphs[model.subgraph], offsets)
    buffers = [replace(buffer, fixed_offset=offset) for buffer, offset in head.placed()]
    arena = Arena.laid_out_by(head.source, Memory("arena"), buffers, own_steps=True)
    return DeviceMemory(head.source, (arena,), {"arena": arena.nbytes, "file": len(model.file)}, "arena", USE_LESS)
