"""Compares a rewritten model's outputs with the original's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from engine.errors import GlassrunError
from engine.formats.tflite.editing import EditableModel
from engine.frontend.loading import load
from engine.inputs import random_inputs
from engine.ir import Array, OperandIndex
from engine.plan.compiling import compile

RUNS = 2  # the second shows whether states survive the first


@dataclass(frozen=True)
class Comparison:
    runtime: str  # what ran both models
    identical: bool | None  # None if they could not be run
    steps: int = 0  # the largest difference between integer outputs
    error: float = 0.0  # the largest difference between float outputs
    failure: str = ""

    def __str__(self) -> str:
        if self.identical is None:
            return f"The outputs were not compared, because {self.runtime} cannot run the model. {self.failure}"
        where = f"in {RUNS} runs of {self.runtime} on random inputs"
        if self.identical:
            return f"The outputs equal the original's bit for bit, {where}."
        gaps = [f"{self.steps} in integers"] * bool(self.steps) + [f"{self.error:.3g} in floats"] * bool(self.error)
        return f"The outputs differ from the original's by at most {' and '.join(gaps) or 'the sign of 0'}, {where}."


def compared(runtime: str, pairs: Iterable[tuple[Array, Array]]) -> Comparison:
    identical, steps, error = True, 0, 0.0
    for before, after in pairs:
        if before.tobytes() == after.tobytes():
            continue
        identical = False
        gap = np.abs(before.astype(np.float64).ravel() - after.ravel()).max() if before.size == after.size else np.inf
        if after.dtype.kind in "iub" and np.isfinite(gap):
            steps = max(steps, int(gap))
        else:
            error = max(error, float(np.nan_to_num(gap, nan=np.inf, posinf=np.inf)))
    return Comparison(runtime, identical, steps, error)


def compare_on_numpy(original: bytes, model: EditableModel, rewritten: bytes) -> Comparison:
    """An input or an output that was an inner tensor of the original is given, or held to, that tensor's values."""
    runtime = "Glassrun's numpy backend"
    try:
        return compared(runtime, _output_pairs(original, model, rewritten))
    except GlassrunError as error:
        return Comparison(runtime, None, failure=str(error))


def _output_pairs(original: bytes, model: EditableModel, rewritten: bytes) -> Iterator[tuple[Array, Array]]:
    before, after = load(original), load(rewritten)
    old_count = len(model.file.root.subgraphs[0].tensors)
    replaced = {new: old for old, new in model.successors.items() if new >= old_count}
    inputs, outputs = ([OperandIndex(replaced.get(n, n)) for n in ports] for ports in (model.inputs, model.outputs))
    watched = tuple(index for index in dict.fromkeys(inputs + outputs) if index not in before.inputs)
    watching = before.replace(outputs=watched, output_names=tuple(f"%{index}" for index in watched))
    reference, candidate = compile(watching, ["numpy"]), compile(after, ["numpy"])
    for seed in range(RUNS):
        given = random_inputs(before, seed)
        values = {index: given[before.operands[index].name] for index in before.inputs}
        values.update(zip(watched, reference.run(given).values(), strict=True))
        fed = {after.operands[new].name: values[old] for new, old in zip(after.inputs, inputs, strict=True)}
        yield from zip((values[index] for index in outputs), candidate.run(fed).values(), strict=True)
