"""Runs a plan to record its times, and to capture each tensor before its bytes are reused."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engine.common.progress import Progress, portion
from engine.inputs import Inputs
from engine.ir import Array, Operand, OperandIndex
from engine.measure.measuring import profiling_turn, watched
from engine.measure.samples import MOST_WAITING, Burst
from engine.plan.plan import Plan
from engine.plan.sized import SizedPlan
from engine.runtime.trace import Trace
from engine.views.parts.spread import spread_of, with_spread

KEPT_BYTES = 128 << 20
TIMED_RUNS = 5
LONG_RUN_US = 1e6  # timing stops once the runs have taken this long together


@dataclass(frozen=True)
class Statistics:
    """The first four cover the finite values only. A quantised tensor is dequantised first."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    zeros: int
    nans: int
    infinities: int
    count: int


@dataclass(frozen=True, eq=False)
class Run:
    plan: Plan
    trace: Trace  # the median of a few warm runs
    notes: tuple[str, ...]  # where the inputs came from
    statistics: Mapping[OperandIndex, Statistics]  # of every numeric tensor
    values: Mapping[OperandIndex, Array]  # as many as fit in KEPT_BYTES, and the one that was asked for
    timed: Burst  # all those warm runs

    @property
    def latency(self) -> str:
        return with_spread(self.trace.total_us, spread_of(self.timed.runs_us))

    @property
    def busy(self) -> bool:
        return self.timed.waiting > MOST_WAITING

    @property
    def emulated(self) -> bool:
        return any(event.emulated for event in self.trace.events)


def observed_run(plan: Plan, inputs: Inputs, wanted: OperandIndex | None, progress: Progress) -> Run:
    """If the inputs do not have the planned shapes, `Run.plan` is a new plan for their shapes."""
    plan = plan if plan.model.caches else plan.fitting(inputs.arrays)
    # It has a separate session, whose arenas and kernels are freed on return.
    working = SizedPlan(plan) if plan.model.caches else Plan(plan)
    statistics: dict[OperandIndex, Statistics] = {}
    values: dict[OperandIndex, Array] = {}
    room = KEPT_BYTES

    def observe(operand: Operand, value: Array) -> None:
        nonlocal room
        progress(0.6 + 0.2 * len(statistics) / len(plan.graph.operands), "Capturing tensors")
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc":  # real numbers only
            statistics[operand.index] = statistics_of(operand, value)
            if value.nbytes <= room or operand.index == wanted:
                values[operand.index] = value
                room -= value.nbytes

    working.prepare(portion(progress, 0, 0.6))
    for operand in map(plan.graph.operands.__getitem__, plan.graph.inputs):
        observe(operand, inputs.arrays[operand.name])
    working.run(inputs.arrays, observer=observe)
    trace, timed = _median_trace(working, inputs, portion(progress, 0.8, 1))
    return Run(plan, trace, inputs.notes, statistics, values, timed)


def _median_trace(plan: Plan, inputs: Inputs, progress: Progress) -> tuple[Trace, Burst]:
    traces: list[Trace] = []
    with profiling_turn(progress):
        lost = watched(plan)
        while len(traces) < TIMED_RUNS and sum(trace.total_us for trace in traces) < LONG_RUN_US:
            progress(len(traces) / TIMED_RUNS, "Timing")
            plan.reset()
            traces.append(plan.trace(inputs.arrays))
        timed = Burst([trace.total_us for trace in traces], lost())
    return sorted(traces, key=lambda trace: trace.total_us)[(len(traces) - 1) // 2], timed


def real_values(operand: Operand, value: Array) -> Array:
    real = value.astype(np.float64)
    if quantization := operand.quantization:
        along = [-1 if axis == quantization.axis else 1 for axis in range(value.ndim)]
        return (real - np.reshape(quantization.zero_point, along)) * np.reshape(quantization.scale, along)
    return real


def statistics_of(operand: Operand, value: Array) -> Statistics:
    real = real_values(operand, value)
    finite = real[np.isfinite(real)]
    zeros, nans, infinities = (int(np.count_nonzero(mask)) for mask in (real == 0, np.isnan(real), np.isinf(real)))
    with np.errstate(over="ignore", invalid="ignore"):
        low, high, mean, deviation = (
            float(measure(finite)) if finite.size else np.nan for measure in (np.min, np.max, np.mean, np.std)
        )
    return Statistics(low, high, mean, deviation, zeros, nans, infinities, real.size)
