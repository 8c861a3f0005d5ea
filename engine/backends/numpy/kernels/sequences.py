"""Sequences, which are lists of arrays, and optionals, which are None when empty."""

from itertools import accumulate
from typing import Any

import numpy as np

from engine.backends.numpy.registry import operator
from engine.ir import Array


@operator("SequenceEmpty", any_type=True)
def sequence_empty(*, dtype: int = 1) -> list[Array]:
    return []


@operator("SequenceConstruct", any_type=True)
def sequence_construct(*items: Array) -> list[Array]:
    return list(items)


@operator("SequenceLength", any_type=True)
def sequence_length(sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt", any_type=True)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    return sequence[position.item()]


@operator("SequenceInsert", any_type=True)
def sequence_insert(sequence: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    place = len(sequence) if position is None else position.item()
    if abs(place) > len(sequence):
        raise IndexError(f"position {place} is outside a sequence of {len(sequence)}")
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceErase", any_type=True)
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    remaining = list(sequence)
    del remaining[-1 if position is None else position.item()]
    return remaining


@operator("ConcatFromSequence", any_type=True)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@operator("SplitToSequence", any_type=True)
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    if split is not None and split.ndim:
        return np.split(x, list(accumulate(split.tolist()))[:-1], axis)
    length = 1 if split is None else split.item()
    parts = np.split(x, range(length, x.shape[axis], length), axis) if x.shape[axis] else []
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@operator("Optional", any_type=True)
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@operator("OptionalHasElement", any_type=True)
def optional_has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@operator("OptionalGetElement", any_type=True)
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
