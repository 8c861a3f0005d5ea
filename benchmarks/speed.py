"""Whole-model latency beside onnxruntime (ONNX) and LiteRT's default path (TFLite), on the same threads.

python -m benchmarks.speed [MODEL ...] [--backend opencl|numpy] [--data FOLDER]
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

import engine
from engine.examples import architecture_model
from engine.inputs import random_inputs
from engine.ir import Array, Graph

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ARCHITECTURES = ("resnet50", "squeezenet", "inception_v2", "shufflenet")
FILES = {
    "yunet": "onnx/yunet_n_320.onnx",
    "ultraface": "onnx/ultraface_rfb_320.onnx",
    "super_resolution": "onnx/derived/super_resolution_core.onnx",
    "hand_landmark": "tflite/mediapipe_hand_landmark_lite.tflite",
    "mobilenet_v2_int8": "tflite/coral_tf2_mobilenet_v2_1.0_224_ptq.tflite",
}
SUITE = (*ARCHITECTURES, "yunet", "ultraface", "super_resolution", "minilm", "hand_landmark", "mobilenet_v2_int8")
TOKENS = 128
BURST_SECONDS = 0.15
PAUSE_SECONDS = 0.12  # each runtime's threads spin for a while after a run, which would slow the next contestant

Run = Callable[[], list[Array]]


def model_bytes(name: str, data: Path) -> bytes:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()
    if name in FILES or Path(name).suffix:
        return (data / FILES[name] if name in FILES else Path(name)).read_bytes()
    return architecture_model(name, logits=True).SerializeToString()


def graph_and_inputs(name: str, model: bytes) -> tuple[Graph, Mapping[str, Array]]:
    if name != "minilm":
        graph = engine.load(model)
        return graph, random_inputs(graph)
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return engine.load(model, dict.fromkeys(inputs, tokens.shape)), inputs


def onnxruntime_run(model: bytes, inputs: Mapping[str, Array]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    rival = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: rival.run(None, inputs)


def litert_run(model: bytes, inputs: Mapping[str, Array], reference: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    rival = Interpreter(model_content=model, num_threads=THREADS, experimental_op_resolver_type=kernels)
    rival.allocate_tensors()
    sources = [detail["index"] for detail in rival.get_input_details()]
    results = [detail["index"] for detail in rival.get_output_details()]

    def run() -> list[Array]:
        for index, value in zip(sources, inputs.values(), strict=True):
            rival.set_tensor(index, value)
        rival.invoke()
        return [rival.get_tensor(index) for index in results]

    return run


def error(ours: list[Array], theirs: list[Array]) -> float:
    """The worst difference, as a fraction of what is allowed: one step, or 1e-6 plus 1e-4 of the largest magnitude."""
    return max(
        np.abs(a.astype(float) - b).max() / (1e-6 + 1e-4 * np.abs(b).max() if b.dtype.kind == "f" else 1)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SUITE, help=f"files, architectures, or any of {', '.join(SUITE)}")
    parser.add_argument("--backend", default="opencl", choices=("opencl", "numpy"))
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of third-party models")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(f"| Model | {arguments.backend}, ms | Rival | Rival, ms | Ratio | Error / allowed | Units placed elsewhere |")
    print("|---|--:|---|--:|--:|--:|--:|")
    onnx_ratios, wrong = [], []
    for name in arguments.models:
        model = model_bytes(name, arguments.data)
        graph, inputs = graph_and_inputs(name, model)
        plan = engine.compile(graph, backends=["numpy", arguments.backend], scheduler=arguments.backend)
        is_onnx = graph.format == "onnx"
        rival = onnxruntime_run(model, inputs) if is_onnx else litert_run(model, inputs)
        expected = rival()
        if not is_onnx and expected[0].dtype.kind != "f":  # the default path rounds otherwise than the reference
            expected = litert_run(model, inputs, reference=True)()

        def run(plan: engine.Plan = plan, inputs: Mapping[str, Array] = inputs) -> list[Array]:
            return list(plan.run(inputs).values())

        worst = error(run(), expected)
        ours, theirs = median_times([run, rival], arguments.rounds)
        left = sum(plan.lowered.backends[index].name != arguments.backend for index in plan.lowered.units)
        cells = f"{ours:.2f} | {'onnxruntime' if is_onnx else 'LiteRT'} | {theirs:.2f} | {ours / theirs:.2f}"
        print(f"| {name} | {cells} | {worst:.2f} | {left} |", flush=True)
        onnx_ratios += [ours / theirs] if is_onnx else []
        wrong += [] if worst <= 1 else [name]
    if onnx_ratios:
        print(f"\nGeometric mean of the ratios to onnxruntime: {statistics.geometric_mean(onnx_ratios):.2f}")
    if wrong:
        raise SystemExit(f"The outputs of {', '.join(wrong)} differ from the rival's by more than is allowed.")


if __name__ == "__main__":
    main()
