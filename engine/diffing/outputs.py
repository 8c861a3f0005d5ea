"""Whether a changed copy of a TFLite file gives the original's outputs, in a runtime of the caller's choice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from engine.backends.micro.trials import CouldNotAsk, TrialRequest, runtime_name, try_each
from engine.diffing.tally import Energy
from engine.errors import GlassrunError, RunError
from engine.formats.tflite import read
from engine.formats.tflite.editing import EditableModel, open_model
from engine.formats.tflite.parse import parse
from engine.formats.tflite.writer import write
from engine.frontend.loading import load
from engine.inputs import random_inputs
from engine.ir import Array
from engine.plan.compiling import compile

RUNS = 2  # the second shows whether states survive the first
FLOAT_TOLERANCE = 1e-5  # of the largest float that is compared

Runs = Sequence[Sequence[Array]]  # for each run, the tensors by position


class Runtime(NamedTuple):
    name: str
    run: Callable[[bytes, Runs], Runs]  # from a file and its inputs to its outputs; raises GlassrunError if it cannot


@dataclass(frozen=True)
class Agreement:
    """How closely a copy's results follow the original's."""

    runtime: str  # what ran both models
    identical: bool | None  # None if the original could not be run
    steps: int = 0  # the largest difference between integer results
    error: float = 0.0  # the largest difference between float results
    failure: str = ""  # why the original could not be run, or else the copy
    largest: float = 0.0  # magnitude among the original's float results

    @classmethod
    def of(cls, runtime: str, pairs: Iterable[tuple[Array, Array]]) -> "Agreement":
        """Each pair is the original's tensor and the copy's."""
        identical, steps, error, largest = True, 0, 0.0, 0.0
        for before, after in pairs:
            if before.dtype.kind == "f":
                largest = max(largest, float(np.abs(before).max(initial=0, where=np.isfinite(before))))
            gap = Energy.of(before.ravel(), after.ravel()).largest
            identical &= not gap and (before.dtype.kind in "Oiu" or before.tobytes() == after.tobytes())
            if after.dtype.kind in "iub" and np.isfinite(gap):
                steps = max(steps, int(gap))
            else:
                error = max(error, gap)
        return cls(runtime, identical, steps, error, largest=largest)

    @property
    def within_rounding(self) -> bool:
        """Whether both ran, and differ by no more than another order of float sums explains."""
        return not self.failure and not self.steps and self.error <= FLOAT_TOLERANCE * self.largest

    def __str__(self) -> str:
        if self.identical is None:
            return f"The outputs were not compared in {self.runtime}. {self.failure}"
        if self.failure:
            return f"The original runs in {self.runtime}, but the copy does not. {self.failure}"
        where = f"in {RUNS} runs of {self.runtime} on random inputs"
        if self.identical:
            return f"The outputs equal the original's bit for bit, {where}."
        gaps = []
        if self.steps:
            gaps.append(f"{self.steps} in integers")
        if self.error:
            gaps.append(f"{self.error:.3g} in floats")
        return f"The outputs differ from the original's by at most {' and '.join(gaps) or 'the sign of 0'}, {where}."


def _on_numpy(data: bytes, runs: Runs) -> Runs:
    graph = load(data)
    plan, names = compile(graph, ["numpy"]), [graph.operands[index].name for index in graph.inputs]
    results = (plan.run(dict(zip(names, inputs, strict=True))) for inputs in runs)
    return [[result[name] for name in graph.output_names] for result in results]  # a file may list an output twice


def _in_micro(data: bytes, runs: Runs) -> Runs:
    count = len(parse(data).subgraphs[0].outputs)
    try:
        [trial] = try_each([TrialRequest(data, runs, count)])
    except CouldNotAsk as error:
        raise CouldNotAsk(f"It gave no answer: {error}.") from None
    if trial.outputs is None:
        raise RunError(f"It failed: {trial.failure}.")
    return [trial.outputs[run * count : (run + 1) * count] for run in range(len(runs))]


NUMPY = Runtime("Glassrun's numpy backend", _on_numpy)


def micro_runtime() -> Runtime | None:
    """The real TFLite Micro, or None if its package is not installed."""
    name = runtime_name()
    return Runtime(name, _in_micro) if name else None


def trial_inputs(data: bytes, runs: int = RUNS) -> Runs:
    """Seeded random inputs for a file. A free dimension has its declared size, as in TFLite Micro."""
    graph, tensors = read(data), parse(data).subgraphs[0].tensors
    declared = {index: replace(graph.operands[index], shape=tensors[index].shape) for index in graph.inputs}
    graph = graph.replace(operands={**graph.operands, **declared})
    return [list(random_inputs(graph, seed).values()) for seed in range(runs)]


def compare_outputs(
    original: bytes,
    copy: bytes,
    runtime: Runtime = NUMPY,
    edited: EditableModel | None = None,
    inner: Sequence[int] = (),
) -> Agreement:
    """Run both files on the same random inputs.

    `edited` is the model that `copy` was written from. Give it if a port of the copy was an inner tensor of the
    original, or to compare the `inner` tensors of both too: a classifier's output can hide a fault.
    """
    try:
        inputs, expected = _reference(original, runtime, edited, inner)
    except GlassrunError as error:
        return Agreement(runtime.name, None, failure=str(error))
    try:
        results = runtime.run(copy, inputs)
        if edited and inner:
            inside = runtime.run(_exposing(edited, inner), inputs)
            results = [[*outputs, *others] for outputs, others in zip(results, inside, strict=True)]
    except CouldNotAsk as error:
        return Agreement(runtime.name, None, failure=str(error))
    except GlassrunError as error:
        return Agreement(runtime.name, False, failure=str(error))
    if list(map(len, results)) != list(map(len, expected)):
        return Agreement(runtime.name, False, failure="It has another number of outputs.")
    return Agreement.of(runtime.name, zip(_flattened(expected), _flattened(results), strict=True))


def _reference(
    original: bytes, runtime: Runtime, edited: EditableModel | None, inner: Sequence[int]
) -> tuple[Runs, Runs]:
    """What the copy is to be given, and what it should give."""
    given = trial_inputs(original)
    if edited is None:
        return given, runtime.run(original, given)
    model = open_model(original)
    replaced = {new: old for old, new in edited.successors.items() if new >= len(model.tensors)}
    inputs = [replaced.get(index, index) for index in edited.inputs]
    outputs = [*(replaced.get(index, index) for index in edited.outputs), *inner]
    watched = [index for index in dict.fromkeys(inputs + outputs) if index not in model.inputs]
    results = runtime.run(original if tuple(watched) == model.outputs else _exposing(model, watched), given)
    runs = [dict(zip((*model.inputs, *watched), (*x, *y), strict=True)) for x, y in zip(given, results, strict=True)]
    return [[run[index] for index in inputs] for run in runs], [[run[index] for index in outputs] for run in runs]


def _exposing(model: EditableModel, tensors: Sequence[int]) -> bytes:
    """A file whose outputs are these tensors."""
    return write(replace(model, outputs=tuple(tensors)).changed("cut", ""))


def _flattened(runs: Runs) -> Iterator[Array]:
    return (tensor for run in runs for tensor in run)
