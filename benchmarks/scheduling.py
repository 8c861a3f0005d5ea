"""How long `best` takes beside HEFT, and how near it gets to the lower bound, on graphs shaped like networks.

python -m benchmarks.scheduling [--tasks 450 10000]
"""

import argparse
import random
from itertools import permutations
from statistics import median
from time import perf_counter

from rich.console import Console
from rich.table import Table

from engine.schedule import Problem, Processor, Task, Transfers, Value, schedule

MACHINES = [(2, "linear"), (3, "linear"), (2, "parallel"), (3, "parallel")]
SPEEDUPS = {"cpu": 1.0, "gpu": 3.0, "npu": 8.0}


def network(size: int, backends: int, executor: str) -> Problem:
    """A trunk with branches and skips, and one mask that every twentieth task reads."""
    chance = random.Random(size)
    names = list(SPEEDUPS)[:backends]
    tasks = []
    readers: list[set[int]] = [set() for _ in range(size)]
    for position in range(size):
        us = chance.lognormvariate(4, 1.3)
        able = [name for name in names if name == "cpu" or chance.random() < 0.9]
        tasks.append(Task(str(position), {name: 5 + us / SPEEDUPS[name] * chance.uniform(0.5, 2) for name in able}))
        near, far = chance.choice([1, 1, 1, 2, 3]), chance.randint(2, 6)
        for back in [near, far] if chance.random() < 0.3 else [near]:
            if position:
                readers[max(position - back, 0)].add(position)

    def value(producer: int | None, consumers: tuple[int, ...]) -> Value:
        costs = dict.fromkeys(permutations(names, 2), 20 + chance.lognormvariate(3, 1))
        return Value(str(producer), producer, consumers, costs, is_output=not consumers)

    values = [value(None, tuple(range(0, size, 20))), *(value(n, tuple(sorted(readers[n]))) for n in range(size))]
    processors = (Processor(name, name if executor == "parallel" else "cpu", name) for name in names)
    return Problem(tuple(processors), tuple(tasks), tuple(values), Transfers.TASK, executor=executor)


def milliseconds(problem: Problem, scheduler: str, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = perf_counter()
        schedule(problem, scheduler)
        times.append(perf_counter() - start)
    return 1000 * median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[450, 10_000])
    table = Table("tasks", "backends", "executor", "best, ms", "heft, ms", "makespan / heft's", "makespan / bound")
    for size in parser.parse_args().tasks:
        repeats = 7 if size < 2000 else 1
        for backends, executor in MACHINES:
            problem = network(size, backends, executor)
            best, heft = schedule(problem, "best"), schedule(problem, "heft")
            times = (f"{milliseconds(problem, name, repeats):.0f}" for name in ("best", "heft"))
            ratios = (f"{best.makespan / other:.3f}" for other in (heft.makespan, best.lower_bound))
            table.add_row(str(size), str(backends), executor, *times, *ratios)
    Console().print(table)


if __name__ == "__main__":
    main()
