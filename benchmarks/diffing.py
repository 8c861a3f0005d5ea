"""How often `diff` names the damaged layer of real models, and how its time grows.

python -m benchmarks.diffing MODEL...

Each trial damages one random layer's weights or range. Every second trial also removes all names.
"""

import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

import engine
from engine.cli.console import table
from engine.common.collector import collector_paused
from engine.diffing.matching import Matching
from engine.diffing.pairs import find_pairs
from engine.diffing.steps import Side
from tests.diffing.damage import damaged_onnx, damaged_tflite, residual_onnx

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


def main(models: list[Path]) -> None:
    table(("Model", "Right layer", "Median time"), map(trials, models))
    small, large = matching_seconds(1_000), matching_seconds(10_000)
    print(f"Matching takes {small:.2f} s for 1,000 operations and {large:.2f} s for 10,000: {large / small:.1f} times.")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
