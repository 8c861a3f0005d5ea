"""How a numpy function becomes the kernel of an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from engine.ir import Node

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[Node], str | None]  # gives the reason why a kernel cannot take an operation, or None


@dataclass(frozen=True)
class Prepared:
    """A kernel specialised to one operation: `run(*inputs, out=None)` returns its output, or a tuple of them.

    `out` is the first output's place in the arena, C-contiguous. A kernel that ignores it has its result copied.
    """

    run: Callable[..., Any]
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    prepares: bool
    check: Check | None


PLAIN: dict[str, Operator] = {}
QUANTIZED: dict[str, Operator] = {}  # for operations whose operands carry a Quantization


def operator(
    *types: str, prepares: bool = False, quantized: bool = False, check: Check | None = None
) -> Callable[[Function], Function]:
    """Register a kernel. Its keyword-only parameters are the attributes that it understands; any other is refused.

    An ordinary kernel is `f(*inputs, **attributes)`, with None for an omitted input. It is given `out` and `node`
    too if it names them. One that `prepares` is `f(node, **attributes)`, is called once, and returns a `Prepared`.
    """

    def register(function: Function) -> Function:
        for type in types:
            (QUANTIZED if quantized else PLAIN)[type] = Operator(function, prepares, check)
        return function

    return register
