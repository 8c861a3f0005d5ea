"""Says what keeps an arena from being smaller."""

from engine.backends.micro.head import ALIGNMENT
from engine.fitting.verdict import Verdict
from engine.formats.tflite.records import Subgraph
from engine.memory import Buffer, live_bytes
from engine.reasons.wording import listed
from engine.rewrites.regions import part_number
from engine.rewrites.windows import footprint

NEAR_THE_PEAK = 0.95


def floor_of(verdict: Verdict) -> str:
    graph, buffers = verdict.graph, verdict.head.buffers
    start = f"Of the {verdict.arena_bytes:,} bytes, the tail takes {verdict.tail_bytes:,}"
    levels = [(nbytes, step) for step, nbytes in live_bytes(buffers) if step < len(graph.operators)]
    if verdict.planning_bytes >= ALIGNMENT or not levels:  # fewer are only the rounding of the total
        return f"{start}. The rest is what the runtime needs while it plans, which only a smaller graph lowers."

    # Tiles are as large as the rest of the model allows, so the cause is an operator that was left whole.
    near = [(nbytes, step) for nbytes, step in levels if nbytes >= NEAR_THE_PEAK * max(levels)[0]]
    whole = [each for each in near if not any(part_number(graph.tensors[n]) for n in graph.operators[each[1]].outputs)]
    _, step = max(whole or near, key=lambda each: (each[0], -each[1]))
    alive = sorted((each for each in buffers if each.lower <= step < each.upper), key=lambda each: -each.size)
    held = [_described(graph, each) for each in alive[:3]]
    if alive[3:]:
        held.append(f"{sum(each.size for each in alive[3:]):,} bytes more")
    operator = graph.operators[step]
    text = f"{start}. The head is set by operation {step}, {operator.type}, which needs {listed(held)}."

    floats = [n for n in graph.inputs + graph.outputs if graph.tensors[n].dtype.kind == "f"]
    converts = "QUANTIZE" in verdict.operators or "DEQUANTIZE" in verdict.operators
    if converts and any(each.tensor in floats for each in alive):
        return f"{text} With integer inputs and outputs (--integer-io), that float tensor would go."
    if floats and not any(tensor.quantization for tensor in graph.tensors):
        return f"{text} Quantising the model to int8 would make its tensors four times smaller."
    if not whole:
        return f"{text} Smaller tiles would add more tail than they save, or exceed the limit on extra arithmetic."
    reason = "No tiling of it helps within the limit on extra arithmetic"
    if footprint(operator, graph.tensors) is None:
        reason = "Glassrun cannot tile this operation"
    return f"{text} {reason}. A smaller input or fewer channels would lower the head."


def _described(graph: Subgraph, buffer: Buffer) -> str:
    index = buffer.tensor
    if index is None:
        return f"{buffer.size:,} bytes of scratch"
    role = "the input" if index in graph.inputs else "the output" if index in graph.outputs else "a tensor"
    return f"{role} {graph.tensors[index].dtype}{list(graph.tensors[index].shape)} ({buffer.size:,} bytes)"
