"""What single operators cost on a target: those of a model, and those that a split would add.

A split's operator is made once for each size, in a draft of the model, and priced by the target's own rules.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from engine.backends.micro.calls import ABSENT
from engine.backends.micro.head import ALIGNMENT
from engine.backends.micro.instructions import instructions_of
from engine.backends.micro.kernels import PRODUCTS
from engine.backends.micro.needs import scratch_sizes
from engine.backends.micro.tail import operator_tail, tensor_tail
from engine.backends.micro.targets import MicroTarget
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import OMITTED, Operator
from engine.memory.problem import round_up
from engine.rewrites.regions import Region, add_part, joining
from engine.rewrites.tile_steps import TensorPart, TileStep
from engine.rewrites.tiling import step_operator
from engine.rewrites.windows import arithmetic


class Price(NamedTuple):
    instructions: int = 0
    work: int = 0  # the arithmetic alone
    tail: int = 0

    def beyond(self, other: "Price") -> "Price":
        return Price(self.instructions - other.instructions, max(self.work - other.work, 0), self.tail - other.tail)


def total(prices: Iterable[Price]) -> Price:
    return Price(*map(sum, zip(*prices, strict=True)))


class PriceList:
    def __init__(self, model: EditableModel, target: MicroTarget) -> None:
        self.target, self._draft = target, model.copy()
        self._tails: dict[Hashable, int] = {}
        self.whole = [
            self._price(each, arithmetic([each], model.tensors), len(each.outputs)) for each in model.operators
        ]
        self.scratch = [self._scratch(each) for each in model.operators]
        self._known: dict[Hashable, tuple[Price, int]] = {}

    def step(self, region: Region, step: TileStep) -> tuple[Price, int]:
        """A step of a tile, and its scratch. Where the tile lies does not matter."""
        first, output = step.inputs[0], step.output
        key = step.operator, output.tensor, _extents(first), _extents(output), step.padding
        if key not in self._known:
            made = [self._part(piece) for piece in step.inputs]
            alone = step._replace(inputs=tuple(piece._replace(step=n) for n, piece in enumerate(step.inputs)))
            operator = step_operator(self._draft, region, alone, made, 1, self.target)
            values = math.prod(self._draft.tensors[operator.outputs[0]].shape)
            work = values * region.footprints[step.operator].work if step.operator else 0
            constants = {*operator.inputs} - {*made, *(step.operator.inputs if step.operator else ())}
            self._known[key] = self._price(operator, work, 1 + len(constants)), self._scratch(operator)
        return self._known[key]

    def group(self, operator: Operator, channels: int) -> tuple[Price, int]:
        """The operator for so many of its output's channels, and its scratch. It repeats no arithmetic."""
        if (operator, channels) not in self._known:
            tensors, narrow = self._draft.tensors, {}
            for position, index in enumerate(operator.inputs + operator.outputs):
                if index == OMITTED or (operator.type == "CONV_2D" and position == 0):
                    continue
                shape, axis = list(tensors[index].shape), 0 if operator.type == "CONV_2D" and position == 1 else -1
                if shape and shape[axis] == tensors[operator.outputs[0]].shape[-1]:
                    shape[axis] = channels
                    narrow[index] = self._draft.like(index, "group", shape=tuple(shape))
            inputs, outputs = (tuple(narrow.get(n, n) for n in each) for each in (operator.inputs, operator.outputs))
            copy = replace(operator, inputs=inputs, outputs=outputs)
            constants = [index for index in narrow if tensors[index].data is not None]
            self._known[operator, channels] = self._price(copy, 0, 1 + len(constants)), self._scratch(copy)
        return self._known[operator, channels]

    def join(self, index: int, axis: int, count: int, share: float = 1) -> Price:
        """Of joining so many parts into a tensor, or into this share of its rows."""
        if count == 1:
            return Price()
        shape = list(self._draft.tensors[index].shape)
        if share < 1:
            shape[1] = math.ceil(shape[1] * share)
        key = index, axis, count, *shape
        if key not in self._known:
            edges, parts = [shape[axis] * n // count for n in range(count + 1)], []
            for number in range(count):
                shape[axis] = edges[number + 1] - edges[number]
                parts.append(add_part(self._draft, index, tuple(shape), 1))
            joins = joining(self._draft, parts, axis % len(shape))
            self._known[key] = total(self._price(each, 0, 1) for each in joins), 0
        return self._known[key][0]

    def _part(self, piece: TensorPart) -> int:
        batch, _, _, channels = self._draft.tensors[piece.tensor].shape
        return add_part(self._draft, piece.tensor, (batch, *_extents(piece), channels), 1)

    def _price(self, operator: Operator, work: int, new_tensors: int) -> Price:
        tensors, target = self._draft.tensors, self.target
        output = tensors[operator.outputs[0]] if operator.outputs else ABSENT
        kind = operator.type, operator.inputs[1:2] if operator.type in PRODUCTS else (), output.dtype, output.shape[-1:]
        if kind not in self._tails:  # it depends on the channels, and not on the size of the image
            self._tails[kind] = operator_tail(operator, tensors, target)
        tail = self._tails[kind] + new_tensors * tensor_tail(target)
        return Price(instructions_of(operator, tensors, target), work, tail)

    def _scratch(self, operator: Operator) -> int:
        sizes = scratch_sizes(operator, self._draft.tensors, self.target)
        return sum(round_up(size, ALIGNMENT) for size in sizes)


def _extents(piece: TensorPart) -> tuple[int, int]:
    (top, bottom), (left, right) = piece.box
    return bottom - top, right - left
