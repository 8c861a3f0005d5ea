"""From a model's file to its first result on OpenCL, in a new process: with empty caches, and then with full ones.

python -m benchmarks.startup [MODEL ...] [--data FOLDER] [--against CHECKOUT]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.suite import DATA, model_bytes

FIRST_RESULT = """
import sys, engine
graph = engine.load(sys.argv[1])
engine.compile(graph, backends=["numpy", "opencl"], scheduler="opencl").run(engine.random_inputs(graph))
"""


def seconds_to_first_result(checkout: Path, model: Path, home: Path) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
    environment["GLASSRUN_HOME"] = str(home)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_RESULT, model], cwd=checkout, env=environment, check=True)
    return time.perf_counter() - start


def cold_and_warm(checkout: Path, model: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as home:
        return seconds_to_first_result(checkout, model, Path(home)), seconds_to_first_result(
            checkout, model, Path(home)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50"], help="as for benchmarks.speed")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of third-party models")
    parser.add_argument(
        "--against", type=Path, help="another checkout of Glassrun, which is timed in turn with this one"
    )
    arguments = parser.parse_args()
    checkouts = [Path(__file__).parent.parent] + ([arguments.against] if arguments.against else [])

    print("| Model | Checkout | Empty caches, s | Full caches, s |\n|---|---|--:|--:|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            model.write_bytes(model_bytes(name, arguments.data))
            rounds = [[cold_and_warm(checkout, model) for checkout in checkouts] for _ in range(3)]
        for checkout, (cold, warm) in zip(checkouts, np.median(rounds, axis=0), strict=True):
            print(f"| {name} | {checkout.name} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
