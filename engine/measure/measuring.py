"""Takes repeated samples of warm plans. Only one profiling run is active at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from threading import Lock
from time import sleep
from typing import TypeVar

from filelock import FileLock, Timeout

from engine.backends import Backend
from engine.backends.base import HOST_CORES, Tensor, now_us
from engine.common.home import home
from engine.common.progress import Progress, portion
from engine.inputs import check_inputs
from engine.ir import Array, Operand
from engine.measure.contention import lost_share, usage
from engine.measure.samples import ROUNDS, Burst, Round, Samples
from engine.plan.plan import Plan
from engine.plan.sized import SizedPlan
from engine.runtime.trace import Trace

MOST_RETRIES = 6
RETRY_US = 4_000_000  # retries end after this long, or after as long as the first rounds took if that is longer
PAUSE_S = 0.1  # before a retry, so that the retries of a small model do not all fall within one disturbance
BURST_US = 100_000
FEWEST_SAMPLES, MOST_SAMPLES = 3, 50  # in one burst
PATIENCE_US = 1_000_000  # a burst that has taken this long stops even with fewer samples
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


def sample_plans(
    plans: Mapping[Plan, Mapping[str, Array]],
    doing: str,
    progress: Progress,
    *,
    retries: int = MOST_RETRIES,
    surprising: Callable[[Samples], bool] = lambda samples: False,
) -> list[Samples]:
    """Prepare the plans, warm them up, time each on its inputs, and check its sum against later whole runs.

    A machine's speed drifts, so the plans take turns, in several short rounds. A plan gets further rounds while its
    samples show a disturbance, or while the caller finds them `surprising`.
    """
    for done, plan in enumerate(plans):
        plan.prepare(portion(progress, 0.6 * done / len(plans), 0.6 * (done + 1) / len(plans)))
    warm_ups_us = [_timed_run(plan, inputs) for plan, inputs in plans.items()]
    timer = _Timer(plans, settles=len({plan.session for plan in plans}) > 1, last_run_us=warm_ups_us[-1])
    results, start = [Samples(plan) for plan in plans], now_us()
    for done, samples in enumerate(results * ROUNDS):
        progress(0.6 + 0.3 * done / (ROUNDS * len(plans)), doing)
        samples.rounds.append(timer.round(samples.plan))
    give_up = now_us() + max(RETRY_US, now_us() - start)

    unsettled = results
    for retry in range(retries + 1):
        for samples in unsettled:
            progress(0.9 + 0.1 * retry / (retries + 1), f"{doing} again: the machine seems busy" if retry else doing)
            if retry:
                sleep(PAUSE_S)
                samples.rounds.append(timer.round(samples.plan))
            if len(samples.in_line) >= ROUNDS:
                samples.checks.append(timer.whole_runs(samples.plan))
        unsettled = [samples for samples in unsettled if samples.disturbance or surprising(samples)]
        if now_us() > give_up:
            break
    return results


def timed_runs(plan: Plan, inputs: Mapping[str, Array], count: int) -> Burst:
    """Whole runs of a plan that is already warm."""
    lost = watched(plan)
    return Burst([_timed_run(plan, inputs) for _ in range(count)], lost())


def watched(plan: Plan) -> Callable[[], float]:
    """Returns a function to call after running the plan. It gives the share of time lost to other programs."""
    on_host = all(backend.emulated or backend.resource == HOST_CORES for backend in plan.lowered.backends.values())
    before = usage()
    return lambda: lost_share(before, usage(), on_host=on_host)


@dataclass
class _Timer:
    """Times plans in turn. It remembers the last run's length, to let that plan's threads go to sleep first."""

    inputs: Mapping[Plan, Mapping[str, Array]]
    settles: bool
    last_run_us: float

    def whole_runs(self, plan: Plan) -> Burst:
        """The runs go back to back, as when a model is served. A trace in between would leave the next run cold."""
        settled = now_us() + (min(SETTLE_US, SETTLE_RUNS * self.last_run_us) if self.settles else 0)
        while now_us() < settled:
            _timed_run(plan, self.inputs[plan])
        burst = Burst(*_burst(partial(_timed_run, plan, self.inputs[plan]), plan))
        self.last_run_us = burst.us
        return burst

    def round(self, plan: Plan) -> Round:
        plain = self.whole_runs(plan)
        costs, lost = _burst(lambda: _costs(plan, plan.trace(self.inputs[plan])), plan)
        return Round(plain, Burst([sum(run) for run in costs], lost), costs)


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

    _, *pairs = [(copy(here, there), copy(there, here)) for _ in range(1 + COPIES)]  # the first pair warms up
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _costs(plan: Plan, trace: Trace) -> list[float]:
    """Each operation's own time, and its part of the time in which nothing ran.

    The gaps around a Permute are its own: a queue drains before it and fills after it. The other gaps are launches,
    which delay different kernels in each run, so a backend's kernels share them equally.
    """
    events, units = trace.events, plan.lowered.units
    costs = [max(event.us, 0.0) for event in events]
    launching = [event.operation in units and event.operation not in plan.session.memory.elided for event in events]
    kernels = Counter(event.backend for event in compress(events, launching))
    stalled: dict[str, float] = defaultdict(float)
    busy_until, last_permute = 0.0, None
    for position, event in enumerate(events):
        if event.operation in plan.session.memory.elided:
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


def _burst(take: Callable[[], Sample], plan: Plan) -> tuple[list[Sample], float]:
    """The samples, and the share of their time that was lost to other programs."""
    lost, start = watched(plan), now_us()
    taken = [take()]
    while len(taken) < MOST_SAMPLES and now_us() - start < (BURST_US if len(taken) >= FEWEST_SAMPLES else PATIENCE_US):
        taken.append(take())
    return taken, lost()


def _timed_run(plan: Plan, inputs: Mapping[str, Array]) -> float:
    """A run of this very plan, as in its traces. `Plan.run` might take the plan of one branch."""
    start = now_us()
    if isinstance(plan, SizedPlan):  # its session would plan again, for caches that cross in and out
        plan.run(inputs)
    else:
        checked = check_inputs(plan.model, inputs)
        plan.session.running(checked).attempt(lambda executable: executable.run(checked))
    return now_us() - start


def _lock_home(held: ExitStack) -> bool:
    try:
        home().mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(home() / "profiling.lock").acquire(timeout=POLL_S))
    except Timeout:
        return False
    except OSError:  # a home that cannot be written to: storing the times will say so
        pass
    return True
