"""How often `diff` names the damaged layer of real models, how good its repairs are, and what it costs.

python -m benchmarks.diffing MODEL... [--repair MODEL.onnx INPUTS]...

Each trial damages one random layer's weights or range. Every second trial also removes all names.
A repair is checked by quantising the model again in onnxruntime, with the list. INPUTS is a folder of .npz files.
"""

import argparse
import time
import timeit
from pathlib import Path
from statistics import median

import numpy as np

import engine
from engine.cli.console import table
from engine.common.collector import collector_paused
from engine.diffing.matching import Matching
from engine.diffing.pairs import find_pairs
from engine.diffing.steps import Side
from engine.diffing.tally import decibels
from engine.examples import architecture_model
from engine.inputs import random_inputs
from engine.ir import Array
from tests.diffing.damage import damaged_onnx, damaged_tflite, residual_onnx
from tests.diffing.quantising import quantised, sqnr_db

TRIALS = 20
OPERATIONS_PER_BLOCK = 5


def trials(model: Path) -> list[str]:
    data, random = model.read_bytes(), np.random.default_rng(0)
    damaged = damaged_onnx if model.suffix == ".onnx" else damaged_tflite
    right, seconds = 0, []
    for trial in range(TRIALS):
        copy, layer = damaged(data, random, nameless=trial % 2 == 1)
        start = time.perf_counter()
        worst = engine.diff(data, copy).worst
        seconds.append(time.perf_counter() - start)
        right += worst is not None and (worst.a, worst.b) == (layer, layer)
    return [model.stem, f"{right} of {TRIALS}", f"{median(seconds):.2f} s"]


def matching_seconds(operations: int) -> float:
    """The blocks of this model have equal shapes, and its copy has no names."""
    data = residual_onnx(operations // OPERATIONS_PER_BLOCK)
    copy, _ = damaged_onnx(data, np.random.default_rng(0), nameless=True)
    a, b = (engine.compile(engine.load(each), ["numpy"]).model for each in (data, copy))
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        with collector_paused():
            find_pairs(Matching(Side(a), Side(b)))
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def repair(name: str, data: bytes, samples: list[dict[str, Array]]) -> list[str]:
    copy = quantised(data, samples)
    plan = engine.compile(engine.load(data), ["numpy"])
    plan.run(samples[0])
    run_seconds = median(timeit.repeat(lambda: [plan.run(sample) for sample in samples], number=1, repeat=7))
    start = time.perf_counter()
    result = engine.diff(data, copy, samples)
    seconds = time.perf_counter() - start
    row = [name, f"{seconds:.1f} s", f"{seconds / run_seconds:.0f}", decibels(result.output_sqnr_db)]
    if result.repair is None:
        return [*row, "0", "", ""]
    repaired = quantised(data, samples, result.exclude)
    # onnxruntime's run gives the SQNR of a whole output. Only `diff` knows the parts of a joined one.
    joined = any(output.parts for output in result.outputs)
    real = engine.diff(data, repaired, samples).output_sqnr_db if joined else sqnr_db(data, repaired, samples)
    return [*row, str(len(result.exclude)), decibels(result.repair.sqnr_db), decibels(real)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--repair", nargs=2, type=Path, action="append", default=[], metavar=("MODEL", "INPUTS"))
    options = parser.parse_args()
    table(("Model", "Right layer", "Median time"), map(trials, options.models))

    resnet = architecture_model("resnet50").SerializeToString()
    rows = [repair("resnet50", resnet, [random_inputs(engine.load(resnet))])]
    for model, folder in options.repair:
        samples = [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]
        rows.append(repair(model.stem, model.read_bytes(), samples))
    table(("Model", "diff", "in runs", "int8", "Nodes listed", "Promised", "Quantised again"), rows)

    small, large = matching_seconds(1_000), matching_seconds(10_000)
    print(f"Matching takes {small:.2f} s for 1,000 operations and {large:.2f} s for 10,000: {large / small:.1f} times.")


if __name__ == "__main__":
    main()
