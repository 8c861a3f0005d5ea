"""Taking samples of time: warm, repeated, and one profiling run at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import compress
from statistics import median
from threading import Lock

from filelock import FileLock, Timeout

from engine.backends import Backend
from engine.backends.base import Tensor, now_us
from engine.home import home
from engine.ir import Array, Operand, OperationIndex
from engine.progress import Progress, portion
from engine.runtime.plan import Plan
from engine.runtime.trace import Trace

WARM_UP_US = 150_000  # long enough for the threads of the backend before to stop spinning
SAMPLING_US = 400_000
FEWEST_SAMPLES, MOST_SAMPLES = 7, 200
PATIENCE_US = 8_000_000  # a plan this slow to sample makes do with fewer
COPIES = 5
POLL_S = 0.1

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


def measure_plan(
    plan: Plan, inputs: Mapping[str, Array], doing: str, progress: Progress
) -> dict[OperationIndex, list[float]]:
    """What each operation cost in each of several runs.

    Timing every operation slows a run down, so plain runs alternate with the traced ones, and the samples are scaled
    until their medians add up to the median plain run.
    """
    executable = plan.prepare(portion(progress, 0.0, 0.6))
    executable.run(inputs)
    start = now_us()
    while now_us() - start < WARM_UP_US:
        executable.run(inputs)
    plain: list[float] = []
    traced: list[list[float]] = []
    start = now_us()
    while (done := _fraction_sampled(len(plain), now_us() - start)) < 1:
        progress(0.6 + 0.4 * done, doing)
        traced.append(_costs(plan, executable.trace(inputs)))
        before = now_us()
        executable.run(inputs)
        plain.append(now_us() - before)
    by_operation = list(zip(*traced, strict=True))
    scale = median(plain) / max(sum(map(median, by_operation)), 1e-9)
    return {index: [us * scale for us in taken] for index, taken in zip(plan.lowered.order, by_operation, strict=True)}


def measure_copies(operand: Operand, host: Backend, device: Backend) -> tuple[list[float], list[float]]:
    """Samples of the operand's Permute to the device, and of its Permute back."""
    here, there = (backend.allocate(operand.nbytes).tensor(operand, 0) for backend in (host, device))

    def copy(source: Tensor, destination: Tensor) -> float:
        start = now_us()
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


def _fraction_sampled(samples: int, spent_us: float) -> float:
    enough = min(samples / FEWEST_SAMPLES, spent_us / SAMPLING_US)
    return max(enough, samples / MOST_SAMPLES, min(samples / 3, spent_us / PATIENCE_US))


def _lock_home(held: ExitStack) -> bool:
    try:
        home().mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(home() / "profiling.lock").acquire(timeout=POLL_S))
    except Timeout:
        return False
    except OSError:  # a home that cannot be written to: storing the times will say so
        pass
    return True
