"""Compares the description `litert-gpu` with LiteRT's real GPU delegate: how many operators each puts on the GPU.

    python -m benchmarks.gpu_delegate MODEL.tflite...

It needs a Vulkan driver, but no GPU: Mesa's lavapipe will do. docs/described-backends.md says how to set it up.
"""

import re
import subprocess
import sys
from pathlib import Path

import engine
from engine.formats.tflite.parse import parse

COMPILE = """
import sys
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
CompiledModel.from_file(sys.argv[1], HardwareAccelerator.GPU | HardwareAccelerator.CPU)
"""


def real_fallbacks(path: Path) -> int | None:
    """How many operators the delegate leaves on the CPU. None if LiteRT did not get as far as the delegate."""
    log = subprocess.run([sys.executable, "-c", COMPILE, path], capture_output=True, text=True, timeout=300).stderr
    if "only supports static-sized tensors" in log:
        return len(parse(path.read_bytes()).subgraphs[0].operators)
    if split := re.search(r"(?:the remaining|all) (\d+) operations will run on the CPU", log):
        return int(split[1])
    return 0 if "Initializing WebGPU-based API" in log else None


def described_fallbacks(graph: engine.Graph) -> int:
    plan = engine.compile(graph, ["litert-gpu"])
    on_cpu = (unit for index, unit in plan.lowered.units.items() if plan.lowered.backends[index].name != "litert-gpu")
    return sum(len(unit.operation.origins) for unit in on_cpu)


def main(paths: list[Path]) -> int:
    agreements = []
    print(f"{'model':<50}{'operators':>10}{'on the CPU':>12}{'described':>11}")
    for path in paths:
        graph, real = engine.load(path), real_fallbacks(path)
        described = described_fallbacks(graph)
        print(f"{path.stem:<50}{len(graph.operations):>10}{'not loaded' if real is None else real:>12}{described:>11}")
        agreements += [] if real is None else [real == described]
    print(f"{sum(agreements)} of {len(agreements)} agree.")
    return 0 if agreements and all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
