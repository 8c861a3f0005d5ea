"""Whole-model latency beside the quicker of onnxruntime and OpenVINO (LiteRT for TFLite files), and peak memory.

python -m benchmarks.speed [MODEL ...] [--backend opencl|numpy] [--data FOLDER ...] [--no-memory]

OpenVINO is not among the project's requirements: `pip install --no-deps openvino`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

import engine
from benchmarks.runtimes import QDQ_SETTINGS, Inputs, Run, litert_run, onnxruntime_run, openvino_run
from benchmarks.suite import DATA, SUITE, ModelGroup, graph_and_inputs, model_bytes, model_of
from engine.backends import Backend
from engine.ir import Array, Graph
from engine.measure.peaks import measure_peak
from engine.ops.work import flops

BURST_SECONDS = 0.15
PAUSE_SECONDS = 0.12  # each runtime's threads spin for a while after a run, which would slow the next contestant
ONE_OPERATION = '<ir_version: 8, opset_import: ["" : 17]> least (float[4] x) => (float[4] y) { y = Relu(x) }'


@dataclass(frozen=True)
class Race:
    name: str
    ms: float
    rival_ms: dict[str, float]
    error: float  # as a fraction of what is allowed
    elsewhere: int  # units that another backend ran
    of_peak: float | None  # the share of the device's peak arithmetic that a float model reaches
    megabytes: tuple[float, float] | None  # ours beyond the driver's fixed cost, and onnxruntime's or LiteRT's

    @property
    def ratio(self) -> float:
        return self.ms / min(self.rival_ms.values())


def rivals_of(graph: Graph, model: bytes, inputs: Inputs) -> list[tuple[str, Run]]:
    """A rival is listed once for each of its settings that may be the quickest."""
    if graph.format != "onnx":
        return [("LiteRT", litert_run(model, inputs))]
    types = {operation.type for operation in graph.operations.values()}
    settings = (None, *QDQ_SETTINGS) if {"QuantizeLinear", "Conv"} <= types else (None,)
    rivals = [("onnxruntime", onnxruntime_run(model, inputs, setting)) for setting in settings]
    if find_spec("openvino"):
        try:
            run = openvino_run(model, inputs)
            run()
            rivals.append(("OpenVINO", run))
        except Exception as refusal:  # its front end's errors have no other base class
            print(f"OpenVINO cannot run it: {str(refusal).strip().splitlines()[-1]}", file=sys.stderr)
    return rivals


def error(ours: list[Array], theirs: list[Array], tolerance: float) -> float:
    """The worst difference, as a fraction of what is allowed: one step, or a share of the largest magnitude."""
    return max(
        np.abs(a.astype(float) - b).max() / (1e-6 + tolerance * np.abs(b).max() if b.dtype.kind == "f" else 1)
        for a, b in zip(ours, theirs, strict=True)
    )


def median_times(contestants: list[Run], rounds: int) -> list[float]:
    """Milliseconds for each, from short bursts in turn, so that all meet the same disturbances."""
    samples: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for run, times in zip(contestants, samples, strict=True):
            time.sleep(PAUSE_SECONDS)
            run()
            end = time.perf_counter() + BURST_SECONDS
            while (start := time.perf_counter()) < end:
                run()
                times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(times) for times in samples]


def peak_megabytes(runtime: str, model: bytes, inputs: Inputs) -> float:
    """The peak resident memory of a new process that opens the file and runs it."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "model"), Path(folder, "inputs.npz")
        paths[0].write_bytes(model)
        np.savez(paths[1], **inputs)
        return process_megabytes(runtime, *paths)


def process_megabytes(*arguments: object, environment: Mapping[str, str] | None = None) -> float:
    """What `benchmarks.runtimes` prints for these arguments."""
    command, root = [sys.executable, "-m", "benchmarks.runtimes", *map(str, arguments)], Path(__file__).parents[1]
    variables = {**os.environ, **(environment or {})}
    return float(subprocess.run(command, cwd=root, env=variables, stdout=subprocess.PIPE, check=True).stdout)


@cache
def driver_megabytes(backend: str) -> float:
    """What a model of one operation takes on this backend beyond what it takes on numpy, once it is compiled."""
    model, inputs = onnx.parser.parse_model(ONE_OPERATION).SerializeToString(), {"x": np.zeros(4, np.float32)}
    _, compiled, on_numpy = (peak_megabytes(runtime, model, inputs) for runtime in (backend, backend, "numpy"))
    return compiled - on_numpy


_peak_gflops: dict[str, float] = {}


def share_of_peak(plan: engine.Plan, backend: Backend, ms: float) -> float:
    """Winograd's method is credited with the operations of a direct convolution, so a share can exceed 1."""
    if backend.name not in _peak_gflops:
        _peak_gflops[backend.name] = measure_peak(backend).gflops
    work = sum(flops(member) for unit in plan.lowered.units.values() for member in unit.members)
    return work / (ms * 1e6) / _peak_gflops[backend.name]


def race(name: str, model: bytes, backend: str, rounds: int, memory: bool) -> Race:
    graph, inputs = graph_and_inputs(name, model)
    plan = engine.compile(graph, backends=["numpy", backend], scheduler=backend)

    def run() -> list[Array]:
        return list(plan.run(inputs).values())

    reference = onnxruntime_run if graph.format == "onnx" else litert_run
    worst = error(run(), reference(model, inputs, reference=True)(), model_of(name).tolerance)
    rivals = rivals_of(graph, model, inputs)
    ms, *theirs = median_times([run, *(rival for _, rival in rivals)], rounds)
    rival_ms: dict[str, float] = {}
    for (rival, _), time_ms in zip(rivals, theirs, strict=True):
        rival_ms[rival] = min(time_ms, rival_ms.get(rival, time_ms))

    placed = [plan.lowered.backends[index] for index in plan.lowered.units]
    own = [device for device in placed if device.name == backend]
    of_peak = share_of_peak(plan, own[0], ms) if own and model_of(name).group is ModelGroup.FLOAT else None
    megabytes = None
    if memory:
        ours = peak_megabytes(backend, model, inputs) - driver_megabytes(backend)
        megabytes = ours, peak_megabytes(rivals[0][0], model, inputs)
    return Race(name, ms, rival_ms, worst, len(placed) - len(own), of_peak, megabytes)


def cells_of(result: Race) -> dict[str, str]:
    cells = {"Model": result.name, "Glassrun, ms": f"{result.ms:.2f}"}
    cells |= {f"{rival}, ms": f"{ms:.2f}" for rival, ms in result.rival_ms.items()}
    cells["Over the quicker"] = f"{result.ratio:.2f}"
    if result.of_peak is not None:
        cells["Of the arithmetic peak"] = f"{result.of_peak:.0%}"
    if result.megabytes:
        ours, theirs = result.megabytes
        cells["Peak memory, MB"] = f"{ours / theirs:.2f} ({ours:.0f} / {theirs:.0f})"
    return cells | {"Error / allowed": f"{result.error:.2f}", "Units elsewhere": str(result.elsewhere)}


def print_group(group: ModelGroup, results: Sequence[Race]) -> None:
    rows = [cells_of(result) for result in results]
    columns = max(map(list, rows), key=len)
    print(f"\n{group}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row.get(column, '') for column in columns)} |")
    if len(results) > 1:
        print(f"\nGeometric mean of {len(results)}: {statistics.geometric_mean(each.ratio for each in results):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SUITE, help=f"files, architectures, or any of {', '.join(SUITE)}")
    parser.add_argument("--backend", default="opencl", choices=("opencl", "numpy"))
    parser.add_argument("--data", type=Path, action="append", default=[DATA], help="another folder of models")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()

    results, problems = [], []
    for name in arguments.models:
        try:
            model = model_bytes(name, *arguments.data)
        except FileNotFoundError as missing:
            problems.append(f"{name} was left out: {missing}.")
            continue
        results.append(race(name, model, arguments.backend, arguments.rounds, arguments.memory))
        print(f"{name}: {results[-1].ratio:.2f}", file=sys.stderr, flush=True)
        if not results[-1].error <= 1:
            problems.append(f"The outputs of {name} differ from the reference's by more than is allowed.")
    for group in ModelGroup:
        if members := [result for result in results if model_of(result.name).group is group]:
            print_group(group, members)
    for backend, gflops in _peak_gflops.items():
        print(f"\nThe arithmetic peak of {backend} is {gflops:.0f} GFLOPS.")
    if arguments.memory:
        print(f"\nOur peak memory leaves out the driver's fixed cost of {driver_megabytes(arguments.backend):.0f} MB.")
    if not find_spec("openvino"):
        print("\nOpenVINO is not installed, so these ratios may flatter Glassrun.")
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
