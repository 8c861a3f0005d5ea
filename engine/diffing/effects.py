"""Blame by effect: what each layer's error does to the outputs.

1. *Screening* runs A with the errors of only a few layers, and so finds the harm that each does. No layer can hide
   another there. Where the budget does not reach to one trial a layer, groups are tried, and the worst are split.
2. The most harmful layers are then made exact in B, one at a time, and the outputs' gain is measured.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from engine.common.progress import Progress, portion
from engine.diffing.causes import FLOAT_ROUNDING_DB, Cause
from engine.diffing.hybrid import NOWHERE, Hybrid, Mix, Place, RepairStage
from engine.diffing.pairs import BIAS_DIFFERS
from engine.diffing.tally import Tally, gain_db
from engine.diffing.trials import KeptSample, Trials, harm, summed, worst_db
from engine.errors import RunError

# The budgets: so many runs of B, or so much work if that is more.
SCREENING_RUNS, SCREENING_US = 7, 1e6
GAIN_RUNS, GAIN_US = 3, 4e5
FIRST_GROUPS = 4
MOST_TRIED = 8
TRIED_SHARE = 0.25  # of the largest harm; a smaller gain would drown in the new roundings that any change brings
HIDING_SHARE = 0.25  # of all harm together


@dataclass(eq=False)
class Suspect:
    """A stage with an error of its own, and the neighbours whose errors follow from it."""

    stages: list[RepairStage]
    own_noise: float  # over its signal
    harm: float = 0.0  # to the outputs, if it alone errs

    @property
    def places(self) -> set[Place]:
        return {stage.place for stage in self.stages}


class Effect(NamedTuple):
    gain_db: float
    measured: bool  # otherwise it is estimated from the screening
    rank: int
    hidden_by: tuple[Place, ...] = ()  # the gain is measured with these made exact as well


def run_us(hybrid: Hybrid) -> float:
    return sum(stage.b.work_us for stage in hybrid.stages) + 1


def find_suspects(
    hybrid: Hybrid, tallies: Mapping[tuple[int, int], Tally], causes: Mapping[tuple[int, int], Cause | None]
) -> list[Suspect]:
    writers = {link: stage for stage in hybrid.stages for link in stage.writes}
    suspects: dict[RepairStage, Suspect] = {}
    for stage in hybrid.stages:
        if stage.pair is None:
            if stage.place != NOWHERE:
                suspects[stage] = Suspect([stage], 0.0)
            continue
        sources = [writers[link] for link in stage.reads if writers.get(link) in suspects]
        noise, cause = tallies[stage.pair.key].own.ratio, causes.get(stage.pair.key)
        if owner := next((suspects[source] for source in sources if _follows_from(stage, source)), None):
            owner.stages.append(stage)
            suspects[stage] = owner
        elif cause and cause.apart:  # a join answers for the small tensors on which it forces its scale
            suspects[stage] = join = Suspect([stage], noise + cause.swamped.ratio)
            for source in sources:
                is_small = cause.apart[-1] != source.writes[0].a.name
                if is_small and _same_scale(stage, source) and (forced := suspects[source]) is not join:
                    join.stages += forced.stages
                    join.own_noise += forced.own_noise
                    suspects.update(dict.fromkeys(forced.stages, join))
        elif noise:
            suspects[stage] = Suspect([stage], noise)
    return list(dict.fromkeys(suspects.values()))


def _same_scale(stage: RepairStage, source: RepairStage) -> bool:
    ours, theirs = (each.pair.b[-1].encoding if each.pair else None for each in (stage, source))
    return ours is not None and ours == theirs


def _follows_from(stage: RepairStage, source: RepairStage) -> bool:
    """Whether it only rounds the source's values in the same way again, or differs only through the source's range."""
    if stage.pair is None or source.pair is None:
        return False
    pair, layer = stage.pair, stage.pair.b[0]
    passes_on = len(stage.reads) == 1 and layer.weights is None and (not layer.computes or layer.family == "maximum")
    if passes_on and _same_scale(stage, source):
        return True
    new_range = source.pair.a[-1].encoding not in (None, source.pair.b[-1].encoding)
    # Its bias is stored in steps of the input's scale, so that differs too.
    return new_range and not set(pair.changes) - {BIAS_DIFFERS}


def find_effects(suspects: list[Suspect], kept: Sequence[KeptSample], progress: Progress) -> dict[Place, Effect]:
    """Also sets each suspect's harm. Raises RunError if the mix of the models does not behave as B does."""
    hybrid = kept[0].experiment.hybrid
    one_run = run_us(hybrid)
    samples = kept[: max(int(SCREENING_US / (one_run * len(suspects))), 1)]
    everything = {place for suspect in suspects for place in suspect.places}

    _screen(
        suspects,
        Trials(samples, max(SCREENING_RUNS * one_run, SCREENING_US), portion(progress, 0, 0.7), "Screening the layers"),
        one_run,
    )
    trials = Trials(samples, max(GAIN_RUNS * one_run, GAIN_US), portion(progress, 0.7, 1), "Making layers exact")
    as_is, real = trials.start_from(Mix(everything)), summed([sample.outputs for sample in samples])
    if abs(gain_db(min(worst_db(as_is), FLOAT_ROUNDING_DB), min(worst_db(real), FLOAT_ROUNDING_DB))) > 3:
        raise RunError("B gives other outputs when it is run in stages, as with random numbers or shared states.")

    erring = (suspect for suspect in suspects if suspect.harm or suspect.own_noise)
    ordered = sorted(erring, key=lambda suspect: (-suspect.harm, -suspect.own_noise))
    hiding = [x for x in ordered[:MOST_TRIED] if x.harm and x.harm >= HIDING_SHARE * harm(as_is)]
    tried: dict[Suspect, tuple[float, tuple[Place, ...]]] = {}
    if len(hiding) > 1 and sum(x.harm for x in hiding) > harm(as_is) / 2:
        others = everything.difference(*(x.places for x in hiding))
        without = worst_db(trials.outputs(Mix(others)))
    else:
        hiding = []
    for suspect in ordered[:MOST_TRIED]:
        if tried and (trials.left_us <= 0 or suspect.harm < TRIED_SHARE * ordered[0].harm):
            break
        if suspect in hiding:
            beside = tuple(x.stages[0].place for x in hiding if x is not suspect)
            tried[suspect] = gain_db(worst_db(trials.outputs(Mix(others | suspect.places))), without), beside
        else:
            tried[suspect] = gain_db(worst_db(as_is), worst_db(trials.outputs(Mix(everything - suspect.places)))), ()
    return _ranked(ordered, tried)


def _ranked(ordered: list[Suspect], tried: Mapping[Suspect, tuple[float, tuple[Place, ...]]]) -> dict[Place, Effect]:
    effects: dict[Place, Effect] = {}
    for suspect in sorted(tried, key=lambda suspect: -tried[suspect][0]):
        gain, hidden_by = tried[suspect]
        effects[suspect.stages[0].place] = Effect(max(gain, 0), True, len(effects), hidden_by)
    ceiling, total = (
        min((effect.gain_db for effect in effects.values()), default=0),
        sum(suspect.harm for suspect in ordered),
    )
    for suspect in ordered:
        if suspect not in tried:
            gain = -10 * math.log10(1 - suspect.harm / total) if suspect.harm else 0.0
            effects[suspect.stages[0].place] = Effect(min(gain, ceiling), False, len(effects))
    return effects


def _screen(suspects: list[Suspect], trials: Trials, one_run: float) -> None:
    trials.start_from(Mix(()), as_reference=True)
    groups: list[tuple[float, int, list[Suspect]]] = []  # of several suspects, the most harmful first
    numbers = count()

    def measure(group: list[Suspect]) -> None:
        total = harm(trials.outputs(Mix({place for suspect in group for place in suspect.places})))
        own = sum(suspect.own_noise for suspect in group)
        for suspect in group:
            suspect.harm = total * (suspect.own_noise / own if own else 1 / len(group))
        if len(group) > 1:
            heapq.heappush(groups, (-total, next(numbers), group))

    # A trial runs half of the model on average.
    if len(suspects) * one_run / 2 <= trials.left_us:
        first = [[suspect] for suspect in suspects]
    else:
        likeliest = max(suspects, key=lambda suspect: suspect.own_noise)
        others = [suspect for suspect in suspects if suspect is not likeliest]
        size = math.ceil(len(others) / FIRST_GROUPS)
        first = [[likeliest], *(others[start : start + size] for start in range(0, len(others), size))]
    for group in first:
        measure(group)
    # A group that holds most of the harm is split whatever the budget says, which takes a logarithmic number of trials.
    while groups and groups[0][0] and (trials.left_us > 0 or -groups[0][0] > sum(x.harm for x in suspects) / 2):
        group = heapq.heappop(groups)[2]
        measure(group[: len(group) // 2])
        measure(group[len(group) // 2 :])
