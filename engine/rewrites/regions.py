"""A run of operators that is computed in parts, and the joining of those parts."""

import re
from collections.abc import Sequence

from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import FileTensor, Operator
from engine.ir import Shape
from engine.rewrites.windows import PartRule, footprint

MOST_JOINED = 10  # TFLite Micro's limit on the inputs of a CONCATENATION


class Region:
    """The operators from `start` up to `stop`. Its entries are the images that it reads, and its exits its results."""

    def __init__(self, model: EditableModel, start: int, stop: int, footprints: Sequence[PartRule | None] = ()) -> None:
        """A caller that makes many regions passes the `footprints` of all the model's operators."""
        self.start, self.stop, self.tensors = start, stop, model.tensors
        self.operators = model.operators[start:stop]
        found = footprints[start:stop] or [footprint(operator, model.tensors) for operator in self.operators]
        self.footprints = {operator: each for operator, each in zip(self.operators, found, strict=True) if each}
        written = [index for operator in self.operators for index in operator.outputs]
        read_later = {*model.outputs, *(index for operator in model.operators[stop:] for index in operator.inputs)}
        self.exits = [index for index in written if index in read_later]
        cut, whole = list[int](), set[int]()
        for operator, each in self.footprints.items():
            cut += [operator.inputs[position] for position in each.images]
            whole.update(index for position, index in enumerate(operator.inputs) if position not in each.images)
        self.entries = [index for index in dict.fromkeys(cut) if index not in written]
        self.tileable = (
            len(self.footprints) == len(self.operators)
            and whole.isdisjoint(written)
            and bool(self.exits)
            and set(written) <= {*cut, *self.exits}
        )

    @property
    def image(self) -> tuple[int, int]:
        """The height and width of its smallest exit. Tiles are laid out on this grid."""
        return min(self.tensors[n].shape[1] for n in self.exits), min(self.tensors[n].shape[2] for n in self.exits)


def add_part(model: EditableModel, index: int, shape: Shape, number: int, signature: Shape | None = None) -> int:
    """Its name is short, because a converter's names take hundreds of bytes of flash each."""
    whole, name = model.tensors[index], f"part{number}_{len(model.tensors)}"
    return model.add(FileTensor(name, shape, whole.dtype, quantization=whole.quantization, signature=signature))


def part_number(tensor: FileTensor) -> int:
    """Which tile or group of channels the tensor belongs to, from 1. It is 0 for a whole tensor."""
    match = re.fullmatch(r"part(\d{1,4})_\d+", tensor.name, re.ASCII)
    return int(match[1]) if match else 0


def joining(model: EditableModel, parts: Sequence[int], axis: int, result: int | None = None) -> list[Operator]:
    """The operators that concatenate the parts. The last writes `result`, or else a new tensor."""
    operators, parts = [], list(parts)
    while len(parts) > MOST_JOINED:
        count = min(MOST_JOINED, len(parts) - MOST_JOINED + 1)
        operators += joining(model, parts[:count], axis)
        parts[:count] = operators[-1].outputs
    if result is None:
        first = model.tensors[parts[0]]
        shape = list(first.shape)
        shape[axis] = sum(model.tensors[index].shape[axis] for index in parts)
        result = add_part(model, parts[0], tuple(shape), part_number(first))
    return [*operators, Operator("CONCATENATION", tuple(parts), (result,), {"axis": axis})]
