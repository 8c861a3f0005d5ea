"""From a plan's samples, at one size or at several, to ExecTime's records."""

from collections import defaultdict
from statistics import fmean, median

from engine.measure.samples import Samples
from engine.plan.sized import SizedPlan
from engine.timing import ExecTime, Source
from engine.timing.costs import permute_key
from engine.timing.keys import TimingKey
from engine.timing.lengths import sized_key

MOST_STRETCH = 3  # beyond this, the difference between two sizes is noise on a small part of the run


def records_of(*sampled: Samples) -> ExecTime:
    """Operations with one signature share a record: their mean in each run is one sample.

    A step that is the same at every size has the samples of all sizes. The others are stretched so that each size
    still adds up to its own runs: a long cache also slows the rest down, by pushing weights out of the processor's.
    """
    by_size = list(map(_alike, sampled))
    pooled: dict[tuple[str, TimingKey], list[float]] = defaultdict(list)
    shared = [place for place in by_size[0] if all(place in alike for alike in by_size)]
    for place in shared:
        pooled[place] = [us for alike in by_size for us in _mean_by_run(alike[place])]
    shared_us = sum(median(pooled[place]) * len(by_size[0][place]) for place in shared)
    for alike in by_size:
        totals = {place: sum(map(median, taken)) for place, taken in alike.items()}
        own = alike.keys() - shared
        stretch = (sum(totals.values()) - shared_us) / max(sum(totals[place] for place in own), 1e-9)
        stretch = min(max(stretch, 1 / MOST_STRETCH), MOST_STRETCH)
        for place in own:
            pooled[place] += (us * stretch for us in _mean_by_run(alike[place]))
    return ExecTime(key.record(backend, taken, Source.MEASURED) for (backend, key), taken in pooled.items())


def _mean_by_run(taken: list[list[float]]) -> list[float]:
    """Scaled to the mean of the operations' own medians. Among many layers, most runs have an interrupted one."""
    means = list(map(fmean, zip(*taken, strict=True)))
    typical = median(means)
    scale = fmean(map(median, taken)) / typical if typical else 1.0
    return [us * scale for us in means]


def _alike(samples: Samples) -> dict[tuple[str, TimingKey], list[list[float]]]:
    lowered = samples.plan.lowered
    sizes = samples.plan.sizes if isinstance(samples.plan, SizedPlan) else None
    alike: dict[tuple[str, TimingKey], list[list[float]]] = defaultdict(list)
    for index, taken in samples.by_operation().items():
        if index in lowered.units:
            involved, key = [lowered.backends[index]], sized_key(lowered.units[index], sizes)
        else:
            operand, *involved = lowered.ends(index)
            key = permute_key(operand.at(sizes), involved[1].name)
        if not any(backend.emulated or backend.runs_user_functions for backend in involved):
            alike[involved[0].name, key].append(taken)
    return alike
