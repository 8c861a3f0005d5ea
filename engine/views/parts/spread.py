"""Formats measured times with their uncertainty. `±` is always half the interquartile range of its samples."""

from collections.abc import Iterable, Sequence
from statistics import quantiles

from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.plan.evidence import plan_doubts
from engine.timing import Source
from engine.timing.doubts import Doubt

MEANING = "± is half the interquartile range of the samples"
UNSTEADY = 1  # from this share on, ± would reach below zero


def with_spread(us: float, spread_us: float | None) -> str:
    """Formats a time as `12.3 ms ± 2%`. An estimate or a single sample has no spread, and gets no `±`."""
    if spread_us is None or not us:
        return duration(us)
    share = spread_us / 2 / us
    if share >= UNSTEADY:
        return f"{duration(us)}, unsteady"
    return f"{duration(us)} ± {share:.{1 if share < 0.0095 else 0}%}"


def spread_of(samples_us: Sequence[float]) -> float | None:
    if len(samples_us) < 2:
        return None
    first, _, third = quantiles(samples_us, method="inclusive")
    return third - first


def steps_spread(plan: Blueprint, steps: Iterable[OperationIndex]) -> float | None:
    """The spreads of the measured steps are added, because whatever slows one step tends to slow the others too."""
    spreads = [spread for index in steps if (spread := plan.times[index].spread_us) is not None]
    return sum(spreads) if spreads else None


def steps_time(plan: Blueprint, steps: Sequence[OperationIndex]) -> str:
    if any(plan.timeline[index].source is Source.UNKNOWN for index in steps):
        return str(Source.UNKNOWN)
    return with_spread(sum(plan.timeline[index].us for index in steps), steps_spread(plan, steps))


def plan_time(plan: Blueprint) -> str:
    """The predicted latency. It has a spread only if measured steps make up most of it, since the others have none."""
    if not plan.is_timed:
        return str(Source.UNKNOWN)
    spans = plan.timeline
    if any(span.source is Source.FLOOR for span in spans.values()):
        return f"≥ {duration(plan.predicted_us)}"
    measured = [index for index in spans if steps_spread(plan, [index]) is not None]
    measured_us, all_us = sum(spans[index].us for index in measured), sum(span.us for span in spans.values())
    if measured_us <= all_us / 2:
        return duration(plan.predicted_us)
    return with_spread(plan.predicted_us, (steps_spread(plan, measured) or 0) * plan.predicted_us / all_us)


def time_notes(plan: Blueprint) -> list[str]:
    """The notes of the plan's table of times, without the doubts about measurements that it does not use."""
    relevant = plan_doubts(plan)
    return [note for note in plan.options.times.notes if not isinstance(note, Doubt) or note in relevant]
