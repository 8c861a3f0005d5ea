"""Tries mixes of the two models on a few kept inputs, within a budget that depends on the models and not on a clock."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from engine.backends.numpy.interpreter import Values
from engine.common.progress import Progress
from engine.diffing.blame import Experiment
from engine.diffing.hybrid import Mix, MixedRun
from engine.diffing.ports import Output

MOST_SAMPLES = 8
MOST_SHAPES = 4  # each set of input shapes has its own copy of both models


class KeptSample(NamedTuple):
    experiment: Experiment
    inputs: list[Any]  # in B's form
    expected: list[Any]  # A's outputs, as real numbers
    outputs: list[Output]  # B's against them

    @classmethod
    def of(cls, experiment: Experiment, theirs: Values, results: Values, outputs: list[Output]) -> "KeptSample":
        inputs = [deepcopy(theirs[link.b.index]) for link in experiment.inputs]  # the caller may reuse its arrays
        expected = [link.real_a(results[link.a.index]) for link in experiment.outputs]
        return cls(experiment, inputs, deepcopy(expected), outputs)


def keep(kept: list[KeptSample], sample: KeptSample) -> None:
    """The first samples are kept, and the one with the worst outputs, which stands first."""
    shapes = {each.experiment for each in (*kept, sample)}
    worst = not kept or harm(sample.outputs) > harm(kept[0].outputs)
    if len(kept) < MOST_SAMPLES and len(shapes) <= MOST_SHAPES:
        kept.insert(0 if worst else len(kept), sample)
    elif worst:
        kept[0] = sample


def harm(outputs: Sequence[Output]) -> float:
    """Noise over signal, summed over all parts of all outputs. The harms of independent errors add up."""
    return sum(error.ratio for output in outputs for error in output.judged)


def worst_db(outputs: Sequence[Output]) -> float:
    return min(output.db for output in outputs)


def summed(runs: Sequence[Sequence[Output]]) -> list[Output]:
    return [sum(each[1:], each[0]) for each in zip(*runs, strict=True)]


class Trials:
    def __init__(self, samples: Sequence[KeptSample], budget_us: float, progress: Progress, title: str) -> None:
        """The budget is for each sample."""
        self.samples = samples
        self._budget_us, self._spent_us = budget_us, 0.0
        self._progress, self._title = progress, title
        self._starts: list[MixedRun | None] = [None] * len(samples)
        self._expected = [sample.expected for sample in samples]

    @property
    def left_us(self) -> float:
        return self._budget_us - self._spent_us

    def start_from(self, mix: Mix, as_reference: bool = False) -> list[Output]:
        """Keeps this mix's tensors, so that later trials run only the stages that they change."""
        runs = [self._run(sample, mix, None) for sample in self.samples]
        self._starts = list(runs)
        if as_reference:
            self._expected = list(map(_results, self.samples, runs))
        return summed(list(map(_judged, self.samples, self._expected, runs)))

    def outputs(self, mix: Mix) -> list[Output]:
        each = zip(self.samples, self._expected, self._starts, strict=True)
        return summed([_judged(sample, expected, self._run(sample, mix, start)) for sample, expected, start in each])

    def _run(self, sample: KeptSample, mix: Mix, start: MixedRun | None) -> MixedRun:
        self._progress(min(self._spent_us / self._budget_us, 1), self._title)
        run = sample.experiment.hybrid.run(sample.inputs, mix, start)
        self._spent_us += run.work_us / len(self.samples)
        return run


def _results(sample: KeptSample, run: MixedRun) -> list[Any]:
    return [run.values[link].real for link in sample.experiment.hybrid.outputs]


def _judged(sample: KeptSample, expected: list[Any], run: MixedRun) -> list[Output]:
    callers = sample.experiment.callers
    return list(map(callers.judged, callers.outputs, expected, _results(sample, run)))
