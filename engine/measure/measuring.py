"""Taking samples of time: warm, repeated, and one profiling run at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress
from statistics import median
from threading import Lock
from typing import TypeVar

from filelock import FileLock, Timeout

from engine.backends import Backend
from engine.backends.base import Tensor, now_us
from engine.common.home import home
from engine.common.progress import Progress, portion
from engine.ir import Array, Operand, OperationIndex
from engine.plan.plan import Plan
from engine.runtime.trace import Trace

# A machine's speed drifts, so plans that will be compared take turns, in several short rounds.
ROUNDS = 3
BURST_US = 100_000
FEWEST_SAMPLES, MOST_SAMPLES = 3, 50  # in one burst
PATIENCE_US = 1_000_000  # a burst this long makes do with fewer
# A BLAS's threads spin for about this long after their last work. A plan of a few microseconds never woke them.
SETTLE_US, SETTLE_RUNS = 150_000, 300
COPIES = 7
POLL_S = 0.1

Sample = TypeVar("Sample")

_this_process = Lock()


@contextmanager
def profiling_turn(progress: Progress) -> Iterator[None]:
    """Wait until no other thread or process is profiling. Raising from `progress` gives up the wait."""
    with ExitStack() as held:
        while not _this_process.acquire(timeout=POLL_S):
            progress(0.0, "Waiting for another profiling run")
        held.callback(_this_process.release)
        while not _lock_home(held):
            progress(0.0, "Waiting for another profiling run")
        yield


@dataclass
class Samples:
    """Of one plan. Timing every operation slows a run down, so there are plain runs beside the traced ones."""

    plan: Plan
    latencies: list[list[float]] = field(default_factory=list)  # of the plain runs, by round
    traces: list[list[float]] = field(default_factory=list)  # each operation's cost, by run

    @property
    def latency_us(self) -> float:
        return median(chain.from_iterable(self.latencies))

    def by_operation(self) -> dict[OperationIndex, list[float]]:
        """The costs, scaled so that their medians add up to the median plain run."""
        costs = list(zip(*self.traces, strict=True))
        scale = self.latency_us / max(sum(map(median, costs)), 1e-9)
        return {i: [us * scale for us in taken] for i, taken in zip(self.plan.lowered.order, costs, strict=True)}


def sample_plans(plans: Sequence[Plan], inputs: Mapping[str, Array], doing: str, progress: Progress) -> list[Samples]:
    """Prepare the plans, warm them up, and time them in turns."""
    for done, plan in enumerate(plans):
        plan.prepare(portion(progress, 0.6 * done / len(plans), 0.6 * (done + 1) / len(plans)))
    last_run_us = [_timed_run(plan, inputs) for plan in plans][-1]
    results = [Samples(plan) for plan in plans]
    for done, samples in enumerate(results * ROUNDS):
        progress(0.6 + 0.4 * done / (ROUNDS * len(plans)), doing)
        settled = now_us() + (min(SETTLE_US, SETTLE_RUNS * last_run_us) if len(plans) > 1 else 0)
        while now_us() < settled:
            _timed_run(samples.plan, inputs)
        # Plain runs go back to back, as a model is served: a trace in between would leave the next one cold.
        samples.latencies.append(_burst(partial(_timed_run, samples.plan, inputs)))
        samples.traces += _burst(partial(_traced_run, samples.plan, inputs))
        last_run_us = median(samples.latencies[-1])
    return results


def measure_copies(operand: Operand, host: Backend, device: Backend) -> tuple[list[float], list[float]]:
    """Samples of the operand's Permute to the device, and of its Permute back."""
    block = device.allocate(operand.nbytes)
    here, there = host.allocate(operand.nbytes).tensor(operand, 0), block.tensor(operand, 0)

    def copy(source: Tensor, destination: Tensor) -> float:
        start = now_us()
        block.fill(0, 1, 0)  # in a run there is always some queued work to wait for
        source.copy_to(destination)
        device.wait()
        return now_us() - start

    _, *pairs = [(copy(here, there), copy(there, here)) for _ in range(1 + COPIES)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _costs(plan: Plan, trace: Trace) -> list[float]:
    """Each operation's own time, and its part of the time in which nothing ran.

    The gaps around a Permute are its own: a queue drains before it and fills after it. The other gaps are launches,
    which stall now this kernel and now that one, so a backend's kernels share them equally.
    """
    events, units = trace.events, plan.lowered.units
    costs = [max(event.us, 0.0) for event in events]
    launching = [event.operation in units and event.operation not in plan.memory.elided for event in events]
    kernels = Counter(event.backend for event in compress(events, launching))
    stalled: dict[str, float] = defaultdict(float)
    busy_until, last_permute = 0.0, None
    for position, event in enumerate(events):
        if event.operation in plan.memory.elided:
            continue
        gap = max(event.start_us - busy_until, 0.0)
        busy_until = max(busy_until, event.end_us)
        payer = last_permute if launching[position] else position
        if payer is None:
            stalled[event.backend] += gap
        else:
            costs[payer] += gap
        last_permute = None if launching[position] else position
    for position, event in compress(enumerate(events), launching):
        costs[position] += stalled[event.backend] / kernels[event.backend]
    return costs


def _burst(take: Callable[[], Sample]) -> list[Sample]:
    start = now_us()
    taken = [take()]
    while len(taken) < MOST_SAMPLES and now_us() - start < (BURST_US if len(taken) >= FEWEST_SAMPLES else PATIENCE_US):
        taken.append(take())
    return taken


def _timed_run(plan: Plan, inputs: Mapping[str, Array]) -> float:
    start = now_us()
    plan.run(inputs)
    return now_us() - start


def _traced_run(plan: Plan, inputs: Mapping[str, Array]) -> list[float]:
    return _costs(plan, plan.trace(inputs))


def _lock_home(held: ExitStack) -> bool:
    try:
        home().mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(home() / "profiling.lock").acquire(timeout=POLL_S))
    except Timeout:
        return False
    except OSError:  # a home that cannot be written to: storing the times will say so
        pass
    return True
