"""How quickly plans are made, and how that grows with the graph. The rival is onnxruntime opening the same file.

python -m benchmarks.planning
"""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

from onnx import ValueInfoProto, helper, numpy_helper

import engine
from benchmarks.runtimes import onnxruntime_run
from engine.examples import architecture_model, transformer
from engine.ir import Operand

REPEATS = 3
PINS = 9


def transformer_file(operations: int) -> bytes:
    """An ONNX file of about that many operations, whose layers all read one mask."""
    graph = transformer(operations)

    def name(operand: Operand | None) -> str:
        return f"{operand.name}_{int(operand.index)}" if operand else ""

    def declared(operand: Operand) -> ValueInfoProto:
        return helper.make_tensor_value_info(
            name(operand), helper.np_dtype_to_tensor_dtype(operand.dtype), operand.shape
        )

    nodes = [
        helper.make_node(
            node.type,
            list(map(name, node.inputs)),
            list(map(name, node.outputs)),
            node.operation.name,
            **node.attributes,
        )
        for node in graph.nodes()
    ]
    weights = [numpy_helper.from_array(x.data, name(x)) for x in graph.operands.values() if x.data is not None]
    inputs, outputs = ([declared(graph.operands[index]) for index in side] for side in (graph.inputs, graph.outputs))
    proto = helper.make_graph(nodes, "transformer", inputs, outputs, weights)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=10).SerializeToString()


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def load_and_plan(model: bytes) -> engine.Plan:
    return engine.compile(engine.load(model), ["numpy", "opencl"], engine.ExecTime())


def main() -> None:
    densenet = architecture_model("densenet121").SerializeToString()
    plan = load_and_plan(densenet)
    convolutions = [index for index, unit in plan.lowered.units.items() if unit.lead.type == "Conv"]
    pinned = convolutions[:: len(convolutions) // PINS]
    again = statistics.median(seconds(partial(plan.replan, pins={index: "numpy"})) for index in pinned)
    rival = seconds(partial(onnxruntime_run, densenet, {}))
    print("| Work | Seconds | onnxruntime opens it, s | Ratio | Peak, MB |\n|---|--:|--:|--:|--:|")
    print(f"| DenseNet-121, planned again after a pin | {again:.3f} | {rival:.2f} | {again / rival:.2f} | |")

    load_and_plan(transformer_file(100))  # imports
    figures = []
    for operations in (1000, 10_000):
        model = transformer_file(operations)
        ours = statistics.median(seconds(partial(load_and_plan, model)) for _ in range(REPEATS))
        rival, peak = seconds(partial(onnxruntime_run, model, {})), peak_bytes(partial(load_and_plan, model))
        cells = f"{ours:.2f} | {rival:.2f} | {ours / rival:.2f} | {peak / 1e6:.0f}"
        print(f"| {operations:,} operations, loaded and planned | {cells} |", flush=True)
        figures.append((ours, peak))
    (small_time, small_peak), (large_time, large_peak) = figures
    growth = f"{large_time / small_time:.1f} times the time and {large_peak / small_peak:.1f} times the memory"
    print(f"\nTen times the operations take {growth}.")


if __name__ == "__main__":
    main()
