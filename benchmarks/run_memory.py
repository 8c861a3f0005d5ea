"""Does a run stay in its plan? What it really allocates on numpy, beside the arena and the declared scratch.

python -m benchmarks.run_memory [MODEL or example ...] [--data FOLDER]

Allocations are those that tracemalloc sees, which are all of numpy's arrays but not BLAS's own work space.
"""

import argparse
import tracemalloc
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import engine
from benchmarks.allocation import DATA, graphs
from engine.examples import EXAMPLES


def measure(graph: engine.Graph) -> list[str]:
    plan = engine.compile(graph, ["numpy"])
    inputs = engine.random_inputs(graph)
    scratch = plan.prepare().scratch_bytes
    expected = plan.run(inputs)
    plan.reset()
    poisoned = plan.run(inputs, poison=True)
    unchanged = all(np.array_equal(poisoned[name], value, equal_nan=True) for name, value in expected.items())

    tracemalloc.start()
    plan.run(inputs)
    beside_the_arena = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    # The copies of the outputs that the caller gets are made after the last kernel has let go of its scratch.
    outputs = sum(value.nbytes for value in expected.values())
    declared, peak = plan.arena_bytes + max(scratch, outputs), plan.arena_bytes + beside_the_arena
    sizes = (f"{nbytes:,}" for nbytes in (plan.arena_bytes, scratch, outputs, peak))
    return [*sizes, f"{peak / declared:.2f}", "same" if unchanged else "CHANGED"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    named = ((name, engine.example(name) if name in EXAMPLES else engine.load(name)) for name in arguments.models)
    table = Table("model", "arena", "scratch", "outputs", "peak", "peak / declared", "outputs under poison")
    for name, graph in named if arguments.models else graphs(arguments.data):
        try:
            table.add_row(name, *measure(graph))
        except engine.GlassrunError as error:
            table.add_row(name, f"did not run: {error}"[:60])
    Console(width=160).print(table)


if __name__ == "__main__":
    main()
