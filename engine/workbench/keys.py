"""The key under which a result is remembered. It is read from the function that makes it, so it cannot lack a part."""

from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from engine.timing import ExecTime


class Changing:
    """Marks what changes in place, such as a workspace. A key cannot tell its states apart, and so refuses it."""


class ResultKey:
    """Keys are equal if their functions have the same code, and captured the same or equal values."""

    def __init__(self, make: Callable[..., object]) -> None:
        self._values = _snapshot(make, ())

    def __hash__(self) -> int:
        return 0  # the values need not be hashable, and only a few results are kept

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, ResultKey) and self._values == other._values
        except ValueError:  # two arrays that are not the same object
            return False


def _snapshot(value: Any, within: tuple[FunctionType, ...]) -> object:
    """`within` holds the functions that are being read, since one may name itself."""
    match value:
        case Changing():
            raise TypeError(
                f"A remembered function cannot capture a {type(value).__name__}, which changes in place. "
                "Read what it needs into variables first."
            )
        case ExecTime():
            return value.revision
        case list() | tuple():
            return [_snapshot(item, within) for item in value]
        case dict():
            return _snapshot(list(value.items()), within)
        case partial():
            return _snapshot([value.func, value.args, value.keywords], within)
        case FunctionType() if value in within:
            return value.__code__
        case FunctionType() if "<locals>" in value.__qualname__ or _is_in_a_page(value):
            return value.__code__, _snapshot(_captured(value), (*within, value))
    return (value,)  # a tuple compares its items by identity first


def _captured(function: FunctionType) -> list[object]:
    values = [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
    if _is_in_a_page(function):
        values += [function.__globals__.get(name) for name in _names(function.__code__)]
    return values


def _is_in_a_page(function: FunctionType) -> bool:
    """A page's script runs afresh for each click, so its globals are variables like any other."""
    return function.__module__ == "__main__"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
