"""Predicts times by simulating a lowered graph under its executor."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from engine.backends.base import HOST_CORES
from engine.compiler.candidates import Candidates
from engine.compiler.lowering import Lowered
from engine.ir import OperationIndex, Sizes
from engine.schedule.problem import Executor
from engine.timing import ExecTime, Time, permute_time, unit_time
from engine.timing.time import Source


@dataclass(frozen=True)
class Span:
    start_us: float
    end_us: float
    source: Source  # where its duration came from

    @property
    def us(self) -> float:
        return self.end_us - self.start_us


def operation_times(lowered: Lowered, candidates: Candidates) -> dict[OperationIndex, Time]:
    times = {index: candidates.times[index][lowered.backends[index].name] for index in lowered.units}
    return times | {index: permute_time(candidates.options.times, *lowered.ends(index)) for index in lowered.permutes}


def times_at(
    lowered: Lowered, planned: Mapping[OperationIndex, Time], table: ExecTime, sizes: Sizes
) -> dict[OperationIndex, Time]:
    """What `planned` holds beyond a unit's own time, such as that of streaming its weights, stays the same."""
    times = dict(planned)
    for index, unit in lowered.units.items():
        if unit.varies and planned[index].us:  # a view is free at every size
            before, after = (unit_time(table, unit, lowered.backends[index], each) for each in (None, sizes))
            if isinstance(before, Time) and isinstance(after, Time):
                times[index] = replace(after, us=after.us + max(planned[index].us - before.us, 0))
    for index in lowered.permutes:
        operand, source, destination = lowered.ends(index)
        times[index] = permute_time(table, operand.at(sizes), source, destination)
    return times


def simulate(lowered: Lowered, times: Mapping[OperationIndex, Time], executor: Executor) -> dict[OperationIndex, Span]:
    """Only the parallel executor overlaps anything, and only backends that do not share their cores."""
    spans: dict[OperationIndex, Span] = {}
    free_at: dict[str, float] = defaultdict(float)
    for index in lowered.order:
        resource = lowered.backends[index].resource if executor.overlaps else HOST_CORES
        start = max([free_at[resource], *(spans[earlier].end_us for earlier in lowered.graph.predecessors[index])])
        spans[index] = Span(start, start + times[index].us, times[index].source)
        free_at[resource] = spans[index].end_us
    return spans
