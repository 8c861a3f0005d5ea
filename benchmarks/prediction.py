"""Predicted latency beside measured, after profiling; and what `best` gains over other schedulers with an NPU.

python -m benchmarks.prediction [MODEL ...] [--data FOLDER]
"""

import argparse
import statistics
import time
from collections.abc import Mapping
from pathlib import Path

import engine
from benchmarks.suite import DATA, graph_and_inputs, model_bytes
from engine.ir import Array, Graph

REAL = ("numpy", "opencl")
WITH_NPU = ("numpy", "npu")
RIVALS = ("onert", "fastest", "delegate")
ERROR_ALLOWED, SLOWDOWN_ALLOWED = 0.15, 0.05
BURST_SECONDS = 0.15
SUITE = (
    *("resnet50", "squeezenet", "shufflenet", "yunet", "ultraface", "hand_landmark", "mobilenet_v2_int8"),
    "onnx/mnist.onnx",
    "tflite/mediapipe_face_detection_short_range.tflite",
    "tflite/mediapipe_selfie_segmentation.tflite",
    "tflite/mlperf_resnet8_f32.tflite",
    "tflite/mlperf_vww_int8.tflite",
    "tflite/mlperf_ad01_int8.tflite",
    "tflite/coral_movenet_single_pose_lightning_ptq.tflite",
    "tflite/coral_deeplabv3_mnv2_dm05_pascal_quant.tflite",
)


def predict_and_measure(graph: Graph, inputs: Mapping[str, Array], rounds: int) -> tuple[str, list[float], float]:
    """A row's cells, each plan's relative error, and how much slower `best` ran than the better single backend."""
    start = time.perf_counter()
    times = engine.profile(graph, REAL, inputs=inputs)
    profiling_s = time.perf_counter() - start
    plans = {name: engine.compile(graph, REAL, times, scheduler=name) for name in (*REAL, "best")}
    # The same plan under two names is measured once, so that noise cannot pass for a difference.
    placements = {name: frozenset(plan.placement.backends.items()) for name, plan in plans.items()}
    distinct = {placements[name]: plan for name, plan in plans.items()}
    by_placement = dict(zip(distinct, steady_ms(list(distinct.values()), inputs, rounds), strict=True))
    measured = {name: by_placement[placements[name]] for name in plans}

    predicted = {name: plan.predicted_us / 1000 for name, plan in plans.items()}
    errors = {placements[name]: abs(predicted[name] / measured[name] - 1) for name in plans}
    ratio = measured["best"] / min(measured[name] for name in REAL)
    same_as = next((name for name in REAL if placements[name] == placements["best"]), None)
    choice = same_as or f"mixed, {len(plans['best'].lowered.permutes)} Permutes"
    pairs = " | ".join(f"{predicted[name]:.2f} / {measured[name]:.2f}" for name in plans)
    return f"{pairs} | {choice} | {ratio:.2f} | {profiling_s:.1f}", list(errors.values()), ratio - 1


def npu_gains(graph: Graph, inputs: Mapping[str, Array]) -> str:
    """All predicted: numpy's times are measured, the NPU's are described."""
    best = engine.compile(graph, WITH_NPU, engine.profile(graph, WITH_NPU, inputs=inputs))
    others = [best.replan(scheduler=name).predicted_us for name in ("numpy", *RIVALS)]
    return " | ".join([f"{best.predicted_us / 1000:.3f}", *(f"{us / best.predicted_us:.2f}" for us in others)])


def steady_ms(plans: list[engine.Plan], inputs: Mapping[str, Array], rounds: int) -> list[float]:
    """The median latency of each plan when it runs again and again. They take turns, to meet the same disturbances."""
    samples: list[list[float]] = [[] for _ in plans]
    for _ in range(rounds):
        for plan, taken in zip(plans, samples, strict=True):
            _burst(plan, inputs)  # while the threads of the plan before still spin
            taken += _burst(plan, inputs)
    return list(map(statistics.median, samples))


def _burst(plan: engine.Plan, inputs: Mapping[str, Array]) -> list[float]:
    taken, end = [], time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < end:
        plan.run(inputs)
        taken.append(1000 * (time.perf_counter() - start))
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SUITE, help="files, or the names that speed.py knows")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of third-party models")
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()

    print("Predicted / measured, in ms.\n")
    print("| Model | numpy | opencl | best | best is | best / better single | Profiling, s |")
    print("|---|--:|--:|--:|---|--:|--:|")
    errors, slowdowns, npu_rows = [], [], []
    for name in arguments.models:
        source = str(arguments.data / name) if (arguments.data / name).is_file() else name
        graph, inputs = graph_and_inputs(name, model_bytes(source, arguments.data))
        cells, model_errors, slowdown = predict_and_measure(graph, inputs, arguments.rounds)
        print(f"| {Path(name).stem} | {cells} |", flush=True)
        errors += model_errors
        slowdowns.append(slowdown)
        if any(node.quantized for node in graph.nodes()):
            npu_rows.append(f"| {Path(name).stem} | {npu_gains(graph, inputs)} |")

    error = statistics.median(errors)
    print(f"\nError of {len(errors)} plans: {error:.1%} at the median, {max(errors):.1%} at the worst.")
    print(f"best against the better single backend: {max(slowdowns):+.1%} at the worst.")
    if npu_rows:
        print("\nWith the described NPU, which runs only quantised models: predicted latency over that of best.\n")
        print(f"| Model | best, ms | numpy alone | {' | '.join(RIVALS)} |\n|---|--:|--:|--:|--:|--:|")
        print("\n".join(npu_rows))
    if error > ERROR_ALLOWED or max(slowdowns) > SLOWDOWN_ALLOWED:
        raise SystemExit(f"The targets are {ERROR_ALLOWED:.0%} at the median and {SLOWDOWN_ALLOWED:+.0%} at the worst.")


if __name__ == "__main__":
    main()
