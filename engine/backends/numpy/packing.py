"""Weights rearranged for a kernel once, and shared by all plans while their operand lives."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from engine.common.paging import page_out
from engine.ir import Array, Operand

Packed = TypeVar("Packed")

# What was packed can be packed further, as when float16 filters are widened and then reordered.
_Key = tuple[int, Callable[..., Any], tuple[Hashable, ...]]


def packed(operand: Operand | None, array: Array, pack: Callable[..., Packed], *arguments: Hashable) -> Packed:
    """`pack(array, *arguments)`, remembered if `array` is the value of a constant. Nobody may write to the result."""
    if operand is None or not operand.constant:
        return pack(array, *arguments)
    forms = operand.original.packed
    key: _Key = (id(array), pack, arguments)
    if key in forms:
        return forms[key]
    result = pack(array, *arguments)
    # An id is unique only while its array lives, so only arrays that the operand keeps alive are remembered.
    if array is operand.data or any(array is form for form in list(forms.values())):
        forms[key] = result
        page_out(array)
    return result
