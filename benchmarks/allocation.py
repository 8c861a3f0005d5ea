"""The memory planners: on MiniMalloc's hard problems, on real models, and on many buffers.

python -m benchmarks.allocation [hard] [models] [scale] [--data FOLDER] [--time-limit 30] [--smallest]
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

from rich.console import Console
from rich.table import Table

import engine
from engine.memory import Allocation, Buffer, allocate, read_buffers, violations

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ARCHITECTURES = ("squeezenet", "shufflenet", "resnet50", "inception_v2", "densenet121")


def timed(buffers: Any, planner: str, **options: Any) -> tuple[Allocation, float]:
    start = perf_counter()
    allocation = allocate(buffers, planner, **options)
    seconds = perf_counter() - start
    if broken := violations(buffers, allocation):
        raise SystemExit(f"{planner} is wrong: {broken[0]}")
    return allocation, seconds


def hard(arguments: argparse.Namespace) -> Table:
    table = Table("problem", "buffers", "bound", "tflite-micro", "best", "optimal", "its seconds", "proven")
    table.caption = "Sizes are relative to the capacity."
    for path in sorted((arguments.data / "alloc" / "challenging").glob("*.csv")):
        name, capacity = path.name.split(".")[0], int(path.name.split(".")[1])
        buffers = read_buffers(path)
        enough = None if arguments.smallest else capacity
        found, seconds = timed(buffers, "optimal", capacity=enough, time_limit=arguments.time_limit)
        sizes = (found.lower_bound, timed(buffers, "tflite-micro")[0].size, timed(buffers, "best")[0].size, found.size)
        ratios = (f"{size / capacity:.3f}" for size in sizes)
        table.add_row(name, str(len(buffers)), *ratios, f"{seconds:.1f}", "yes" if found.optimal else "no")
    return table


def graphs(data: Path) -> Iterator[tuple[str, engine.Graph]]:
    for path in sorted(path for path in data.rglob("*") if path.suffix in (".onnx", ".tflite", ".circle")):
        yield path.stem, engine.load(path)
    for name in ARCHITECTURES:
        yield name, engine.example(name)


def models(arguments: argparse.Namespace) -> Table:
    table = Table("model", "buffers", "best, bytes", "over bound", "proven", "ms", "tflite-micro / best", "as run")
    table.caption = "One buffer for each tensor of the unfused graph. The last column is with fusion and views."
    for name, graph in graphs(arguments.data):
        (arena,) = engine.compile(graph, ["numpy"], policy="debug", views=False).memory.arenas
        found, seconds = timed(arena.buffers, "best", alignment=16)
        greedy = timed(arena.buffers, "tflite-micro", alignment=16)[0]
        (as_run,) = engine.compile(graph, ["numpy"]).memory.arenas
        table.add_row(
            name,
            str(len(arena.buffers)),
            f"{found.size:,}",
            f"{max(found.excess, as_run.allocation.excess):.1%}",
            "yes" if found.optimal and as_run.allocation.optimal else "no",
            f"{1000 * seconds:.0f}",
            f"{greedy.size / max(found.size, 1):.2f}",
            f"{as_run.nbytes:,}",
        )
    return table


def synthetic(kind: str, count: int) -> list[Buffer]:
    chance = random.Random(count)
    buffers = []
    for step in range(count):
        if kind == "training" and step % 2:  # kept for the way back
            lower, upper = step // 2, count - step // 2
        elif kind == "crowded":
            lower, upper = step, step + chance.randint(1, count // 4)
        else:
            lower, upper = step, step + 2 + chance.choice([0, 0, 0, 1, 2, chance.randrange(12)])
        buffers.append(Buffer(str(step), 64 * chance.choice([2, 3, 4, 6, 8, 12, 16, 24]) * 7, lower, upper))
    return buffers


def scale(arguments: argparse.Namespace) -> Table:
    table = Table("lifespans", "buffers", "best, s", "best / tflite-micro's time", "over bound", "tflite-micro's")
    for kind in ("inference", "training", "crowded"):
        for count in (1_000, 10_000):
            buffers = synthetic(kind, count)
            (found, seconds), (greedy, greedy_seconds) = timed(buffers, "best"), timed(buffers, "tflite-micro")
            times = (f"{seconds:.2f}", f"{seconds / greedy_seconds:.1f}")
            table.add_row(kind, f"{count:,}", *times, f"{found.excess:.1%}", f"{greedy.excess:.1%}")
    return table


def main() -> None:
    parts = {"hard": hard, "models": models, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--time-limit", type=float, default=30.0)
    parser.add_argument("--smallest", action="store_true", help="search on after a hard problem fits its capacity")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in arguments.parts or parts:
        Console(width=140).print(parts[name](arguments))


if __name__ == "__main__":
    main()
