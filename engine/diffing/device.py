"""The device against this computer: which layer first disagrees with the tensors that were dumped there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.common.files import FilePath
from engine.common.quantities import counted
from engine.diffing.dumps import Dumped, read_dump
from engine.diffing.encodings import Encoding, encodings_of
from engine.diffing.replay import Accord, DumpedTensor, Replay, short_name
from engine.diffing.tally import decibels
from engine.errors import InputError
from engine.inputs import check_inputs
from engine.inputs.checking import model_inputs
from engine.ir import Array, Graph, OperandIndex, Role
from engine.reasons.wording import listed
from engine.shapes import infer_shapes
from engine.shapes.binding import fits
from engine.shapes.evaluation import is_random

VERSION = 1


@dataclass(frozen=True)
class DumpDiff:
    model: Graph
    tensors: Sequence[DumpedTensor]  # in running order
    unchecked: Sequence[int]  # the operations that no dumped tensor follows from
    notes: Sequence[str]

    @property
    def faults(self) -> list[DumpedTensor]:
        return [tensor for tensor in self.tensors if tensor.accord is Accord.FAULT]

    @property
    def no_evidence(self) -> str:
        """Why an agreement would say nothing, as a sentence. Empty if it does say something."""
        with_nan = next((tensor for tensor in self.tensors if tensor.has_nan), None)
        return f"{with_nan.file} holds NaNs. `glassrun verify` shows whether the model makes them." if with_nan else ""

    def sentences(self) -> Iterator[str]:
        if self.faults:
            yield from self._blame(self.faults[0])
        elif all(tensor.accord is Accord.EQUAL for tensor in self.tensors):
            yield f"No layer disagrees: the dump equals this computer's run in {counted(len(self.tensors), 'tensor')}."
        else:
            worst = min(self.tensors, key=lambda tensor: tensor.so_far.db)
            yield (
                f"No layer disagrees by more than rounding, in {counted(len(self.tensors), 'tensor')}. "
                f"The furthest is {short_name(worst.operand)}, at {decibels(worst.so_far.db)}."
            )
        if self.no_evidence:
            yield self.no_evidence
        if self.unchecked:
            numbers = listed([f"@{number}" for number in self.unchecked])
            yield f"Not checked, since the dump has no tensor from there on: {numbers}."

    def _blame(self, first: DumpedTensor) -> Iterator[str]:
        how = (
            f"{short_name(first.operand)} differs by {first.difference:.3g} ({decibels(first.own.db)}), "
            f"where rounding explains {first.allowed:.3g}"
        )
        if not first.span:
            yield f"The device had another input: {how}. Check how the device prepares it."
        elif len(first.span) == 1:
            yield f"The first layer that disagrees is {first.place}. On the device's own inputs, {how}."
        else:
            yield f"The first disagreement is in the span from {first.place}. At its end, {how}."
            yield "The dump has a gap there. To name one layer, dump the tensors inside that span."
        if later := self.faults[1:]:
            yield f"There are more faults of their own at {listed([tensor.place for tensor in later])}."
        if inherited := sum(tensor.accord is Accord.INHERITED for tensor in self.tensors):
            yield f"In {counted(inherited, 'later tensor')} the difference is only inherited."

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "model": self.model.name,
            "first_fault": self.faults[0].to_dict() if self.faults else None,
            "tensors": [tensor.to_dict() for tensor in self.tensors],
            "unchecked": list(self.unchecked),
            "notes": list(self.notes),
        }


def diff_dump(model: Graph, folder: FilePath, inputs: Mapping[str, Array] | None = None) -> DumpDiff:
    """Compare a dump with a run on numpy. Without `inputs`, the dump must hold the model's."""
    dump, notes = read_dump(folder, model)
    encodings = encodings_of(model)
    arrays = check_inputs(model, _dumped_inputs(model, dump, encodings) if inputs is None else inputs)
    sized = [operand for operand in model_inputs(model) if not operand.dynamic]
    if any(operand.shape != arrays[operand.name].shape for operand in sized):
        model = infer_shapes(model, {operand.name: arrays[operand.name].shape for operand in sized})
    replay = Replay(model, dump, encodings, arrays)
    tensors = list(replay.judged(with_inputs=inputs is not None))
    if not any(tensor.span for tensor in tensors):
        raise InputError(f"{folder} holds no result of a layer, so there is nothing to compare. Dump the outputs too.")
    if skipped := [each.file for index, each in dump.items() if index not in replay.theirs]:
        count = counted(len(skipped), "tensor")
        notes.append(f"Weights, states, scratch and text are not compared: {count}, such as {min(skipped, key=len)}.")
    if any(operand.role is Role.STATE for operand in model.operands.values()):
        notes.append("The model has states, which start afresh here. Dump the device's first run after a reset.")
    if any(map(is_random, replay.graph.nodes())):
        notes.append("The model draws random numbers, which differ from the device's.")
    checked = {number for tensor in tensors for number in tensor.span}
    layers = (each for each in replay.graph.operations.values() if not replay.fixed.issuperset(each.writes))
    unchecked = {operation.file_index for operation in layers} - checked
    return DumpDiff(model, tensors, sorted(unchecked), notes)


def _dumped_inputs(
    model: Graph, dump: Mapping[OperandIndex, Dumped], encodings: Mapping[OperandIndex, Encoding]
) -> dict[str, Array]:
    arrays = {}
    for operand in model_inputs(model):
        if operand.index not in dump:
            raise InputError(
                f"The dump lacks the input {operand}. Give what the device was given with --inputs, "
                "or dump it before the run, which may overwrite it."
            )
        content = dump[operand.index].content
        shape = content.shape if isinstance(content, np.ndarray) and fits(operand, content.shape) else operand.shape
        if operand.dtype.hasobject or min(shape, default=0) < 0:
            raise InputError(f"The input {operand} is not a tensor of numbers of a known shape. Give it with --inputs.")
        blank = np.empty(shape, operand.dtype)
        arrays[operand.name] = dump[operand.index].like(operand, blank, encodings.get(operand.index))
    return arrays
