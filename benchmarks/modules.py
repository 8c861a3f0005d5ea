"""How the time to find a model's modules grows with the graph, with names and without.

python -m benchmarks.modules
"""

import statistics
import sys
from dataclasses import replace
from functools import partial

from benchmarks.planning import seconds
from engine.examples import transformer
from engine.ir import Graph
from engine.modules import module_tree

SMALL, LARGE = 10_000, 100_000
MOST_RATIO = 12
REPEATS = 5


def without_names(graph: Graph) -> Graph:
    operations = {
        index: replace(operation, origins=tuple(replace(origin, scope=None) for origin in operation.origins))
        for index, operation in graph.operations.items()
    }
    return graph.replace(operations=operations)


def tree_seconds(graph: Graph) -> float:
    """On a new copy, since a graph's paths are found only once. Planning has worked out use-def by then."""
    copy = graph.replace()
    _ = copy.uses, copy.predecessors
    return seconds(partial(module_tree, copy))


def main() -> int:
    named = [transformer(operations, tokens=4, width=8) for operations in (SMALL, LARGE)]
    worst = 0.0
    for title, graphs in (("with names", named), ("without names", list(map(without_names, named)))):
        rounds = [[tree_seconds(graph) for graph in graphs] for _ in range(REPEATS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        sizes = [len(graph.operations) for graph in graphs]
        print(f"{title}: {sizes[0]:,} operations {small:.3f} s, {sizes[1]:,} {large:.3f} s, ratio {large / small:.1f}")
        worst = max(worst, large / small)
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
