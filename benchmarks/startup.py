"""From a model's file to its first result on OpenCL, in a new process: with empty caches, and then with full ones.

python -m benchmarks.startup [MODEL ...] [--data FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import DATA, model_bytes

FIRST_RESULT = """
import sys, engine
graph = engine.load(sys.argv[1])
engine.compile(graph, backends=["numpy", "opencl"], scheduler="opencl").run(engine.random_inputs(graph))
"""


def seconds_to_first_result(model: Path, home: Path) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", FIRST_RESULT, model], env=environment | {"GLASSRUN_HOME": str(home)}, check=True
    )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50"], help="as for benchmarks.speed")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of third-party models")
    arguments = parser.parse_args()

    print("| Model | Empty caches, s | Full caches, s |\n|---|--:|--:|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            model, home = Path(folder, "model"), Path(folder, "home")
            model.write_bytes(model_bytes(name, arguments.data))
            cold = seconds_to_first_result(model, home)
            warm = sorted(seconds_to_first_result(model, home) for _ in range(3))[1]
        print(f"| {name} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
