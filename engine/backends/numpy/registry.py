"""How a numpy function becomes the kernel of an operator."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args

from engine.ir import Node

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[Node], str | None]  # gives the reason why a kernel cannot take an operation, or None
Scratch = Callable[[Node], int]  # gives the most bytes that a kernel takes beside `out`, a returned array included

ANY_OPERATION = "*"  # in QUANTIZED, the kernel for the types that have none of their own
SUPPLIED = frozenset({"node", "out"})


def copies(count: float) -> Scratch:
    """For a kernel that holds at most `count` arrays like the largest of its tensors, in float32 or wider."""

    def scratch(node: Node) -> int:
        sizes = (operand.size * max(operand.dtype.itemsize, 4) for operand in node.operands if not operand.constant)
        return int(count * max(sizes, default=0))

    return scratch


def one_of(**choices: tuple[Any, ...]) -> Check:
    """A check that each of these attributes, if it is given, has one of the listed values."""

    def check(node: Node) -> str | None:
        for name, known in choices.items():
            if name in node.attributes and node.attributes[name] not in known:
                return f"{name}={node.attributes[name]!r} is not one of {', '.join(map(str, known))}"
        return None

    return check


@dataclass(frozen=True)
class Prepared:
    """A kernel specialised to one operation: `run(*inputs, out=None)` returns its output, or a tuple of them.

    `out` is the first output's place in the arena, C-contiguous. A kernel that ignores it has its result copied.
    """

    run: Callable[..., Any]
    scratch_bytes: int = 0


@dataclass(frozen=True)
class NumpyOperator:
    function: Callable[..., Any]
    prepares: bool
    check: Check | None
    scratch: Scratch
    in_place: bool
    any_type: bool

    @cached_property
    def _spec(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.function)

    @cached_property
    def _typed_dicts(self) -> tuple[Any, ...]:
        return get_args(self._spec.annotations.get(self._spec.varkw or ""))

    @cached_property
    def named(self) -> frozenset[str]:
        """Its keyword-only parameters, and the keys of the TypedDict that its `**` parameter unpacks."""
        return frozenset(self._spec.kwonlyargs).union(*(keys.__annotations__ for keys in self._typed_dicts))

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(self._spec.kwonlyargs).difference(self._spec.kwonlydefaults or (), SUPPLIED)

    def understands(self, attribute: str) -> bool:
        takes_anything = bool(self._spec.varkw) and not self._typed_dicts
        return takes_anything or (attribute in self.named and attribute not in SUPPLIED)


PLAIN: dict[str, NumpyOperator] = {}
QUANTIZED: dict[str, NumpyOperator] = {}  # for operations whose operands carry a Quantization

_USUAL_SCRATCH = copies(4)


def operator(
    *types: str,
    prepares: bool = False,
    quantized: bool = False,
    check: Check | None = None,
    scratch: Scratch = _USUAL_SCRATCH,
    in_place: bool = False,
    any_type: bool = False,
) -> Callable[[Function], Function]:
    """Register a kernel. Its keyword-only parameters are the attributes that it understands; any other is refused.

    An ordinary kernel is `f(*inputs, **attributes)`, with None for an omitted input. It is given `out` and `node`
    too if it names them. One that `prepares` is `f(node, **attributes)`, is called once, and returns a `Prepared`,
    which states its own scratch.

    `in_place` promises that `out` may be any input of the same shape and type. A kernel for `any_type` gets its
    inputs as they are; any other gets 16-bit floats as float32, and is refused types that numpy cannot compute with.
    """

    def register(function: Function) -> Function:
        for type in types:
            (QUANTIZED if quantized else PLAIN)[type] = NumpyOperator(
                function, prepares, check, scratch, in_place, any_type
            )
        return function

    return register
