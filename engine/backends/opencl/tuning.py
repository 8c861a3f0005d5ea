"""The autotuner: it times a few variants of a kernel on the device, and remembers which was quickest.

It runs only when asked to, since each variant must be compiled. Without it, a rough count of cycles chooses.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.backends.base import Call, Kernel, now_us
from engine.backends.lengths import Lengths
from engine.backends.opencl import kernels
from engine.backends.opencl.backend import OpenCLBackend
from engine.backends.opencl.codegen.target import DEFAULT, Target
from engine.common.cache import DEVICE_FACTS
from engine.common.progress import Progress, silent
from engine.ir import Symbol, Unit

ROUNDS = 15
WORTHWHILE = 0.95  # a variant that wins by less may only have been lucky


@dataclass(frozen=True)
class Tuned:
    unit: Unit
    variant: str
    default_us: float
    best_us: float


def tune(
    backend: OpenCLBackend, units: Sequence[Unit], seconds: float, progress: Progress, symbols: Sequence[Symbol] = ()
) -> list[Tuned]:
    """Tune the units in the order given until time is up. Plans that are compiled afterwards use the choices.

    `symbols` are the bounded dimensions of the units' graph. Each is tried at its own size.
    """
    deadline, results, seen = now_us() + 1e6 * seconds, [], set()
    for done, unit in enumerate(units):
        if now_us() > deadline:
            break
        progress(done / len(units), f"Tuning {unit.index} {unit.label}")
        recipes = _distinct_recipes(unit, backend.target)
        record = backend.tuning_record(recipes[DEFAULT])
        if len(recipes) == 1 or record in seen:
            continue
        seen.add(record)
        call = replace(_trial_call(backend, unit), lengths=Lengths(symbols) if symbols else None)
        compiled = backend.compile_recipes([call] * len(recipes), list(recipes.values()), silent)
        times = dict(zip(recipes, _times(compiled), strict=True))
        best = min(times, key=lambda name: times[name] * (WORTHWHILE if name == DEFAULT else 1))
        DEVICE_FACTS.put(record, best.encode())
        results.append(Tuned(unit, best, times[DEFAULT], times[best]))
    return results


def _distinct_recipes(unit: Unit, target: Target) -> dict[str, kernels.Recipe]:
    by_kernels: dict[object, tuple[str, kernels.Recipe]] = {}
    for name, variant in target.variants().items():
        recipe = kernels.generate(unit, variant)
        by_kernels.setdefault(tuple((launch.name, launch.group) for launch in recipe.launches), (name, recipe))
    return dict(by_kernels.values())


def _trial_call(backend: OpenCLBackend, unit: Unit) -> Call:
    """The unit with tensors of its own, all zeros."""
    tensors = [operand for operand in (*unit.inputs, *unit.outputs) if operand and not operand.constant]
    offsets, size = kernels.place_in_turn(tensors)
    block = backend.allocate(size)
    block.fill(0, size, 0)
    return Call(unit, {operand.index: block.tensor(operand, offset) for operand, offset in offsets.items()})


def _times(compiled: Sequence[Kernel]) -> list[float]:
    """Each kernel's median time. The kernels take turns, so that noise affects all alike."""
    rounds = [[kernel.launch_timed() for kernel in compiled] for _ in range(ROUNDS)]
    spans = [[stopwatch() for stopwatch in column] for column in zip(*rounds, strict=True)]
    return [statistics.median(end - start for start, end in column) for column in spans]
