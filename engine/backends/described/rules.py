"""The conditions under which a chip runs one type of operation, and the ways in which an operation fails them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from engine.backends.described.attributes import Scalar, spellings
from engine.backends.described.quantities import QUANTITIES, tensors
from engine.common.schema import plain_number
from engine.ir import Node

Rate = Annotated[float, Meta(ge=1e-6, le=1e15), "a number of at least 1e-06, with no quotes or unit"]
Rank = Annotated[int, Meta(ge=0), "a whole number of at least 0, with no quotes"]
Dtypes = Annotated[tuple[str, ...], Meta(min_length=1), 'a list of dtypes, such as ["int8"]']
Positions = Annotated[tuple[Annotated[int, Meta(ge=0)], ...], "a list of inputs' positions, counted from 0"]


@dataclass(frozen=True)
class Range:
    """Both ends are included. None leaves an end open."""

    min: int | float | None = None
    max: int | float | None = None
    multiple_of: Annotated[int, Meta(ge=1), "a whole number of at least 1"] | None = None

    def __str__(self) -> str:
        if self.min is None or self.max is None:
            ends = [f"{word} {end}" for word, end in (("at least", self.min), ("up to", self.max)) if end is not None]
        else:
            ends = [f"from {self.min} to {self.max}"]
        if self.multiple_of:
            ends.append(f"in multiples of {self.multiple_of}")
        return " ".join(ends)


Allowed = Annotated[
    Annotated[tuple[Scalar | bool, ...], Meta(min_length=1)] | Range,
    "a list of the numbers or words that are allowed, or a range such as { min = 1, max = 3 }",
]


@dataclass(frozen=True)
class SupportRule:
    """None means the chip's own setting."""

    dtypes: Dtypes | None = None
    max_rank: Rank | None = None
    gflops: Rate | None = None
    # The values allowed. For a list attribute, such as strides, each element must be among them.
    attributes: Mapping[str, Allowed] = field(default_factory=dict)
    limits: Mapping[str, Allowed] = field(default_factory=dict)  # on the `QUANTITIES`
    constant_inputs: Positions | None = None
    computed_inputs: Positions | None = None
    except_from: tuple[str, ...] | None = None  # types in the model's file that become this type, but are refused
    per_channel: bool | None = None  # whether a tensor may have a scale for each channel

    def changed(self, changes: Mapping[str, Any]) -> "SupportRule":
        """A table among the changes is merged into the present one."""
        tables = {key: {**getattr(self, key), **new} for key, new in changes.items() if isinstance(new, dict)}
        return replace(self, **{**changes, **tables})


class Shortfall(NamedTuple):
    """One condition that an operation fails."""

    reason: str  # completes "chip runs Conv"
    remedy: Mapping[str, Any]  # the least change to its SupportRule
    adjective: str = ""  # for naming what the chip lacks: `reflect` Pad,
    feature: str = ""  # or Conv with `strides 3`


def shortfalls(node: Node, support: SupportRule) -> Iterator[Shortfall]:
    used = dict.fromkeys(operand.dtype.name for operand in tensors(node))
    if support.dtypes and (dtypes := [dtype for dtype in used if dtype not in support.dtypes]):
        reason = f"on {_either(support.dtypes)}, not on {dtypes[0]}"
        yield Shortfall(reason, {"dtypes": (*support.dtypes, *dtypes)}, " ".join(dtypes))
    rank = max((len(operand.shape) for operand in tensors(node)), default=0)
    if support.max_rank is not None and rank > support.max_rank:
        yield Shortfall(f"up to rank {support.max_rank}, not at rank {rank}", {"max_rank": rank}, f"rank-{rank}")
    for name, allowed in support.attributes.items():
        values = [same[0] for same in spellings(node, name) if not any(_allows(allowed, each) for each in same)]
        yield from _outside("attributes", name, values, allowed)
    for name, allowed in support.limits.items():
        yield from _outside("limits", name, [] if node.dynamic else map(plain_number, QUANTITIES[name](node)), allowed)
    required = support.constant_inputs or ()
    if computed := [n for n in required if (operand := node.optional_input(n)) and not operand.constant]:
        remedy = {"constant_inputs": tuple(n for n in required if n not in computed)}
        yield Shortfall(
            f"only if its input {computed[0]} is a constant", remedy, feature=f"a computed input {computed[0]}"
        )
    required = support.computed_inputs or ()
    if constant := [n for n in required if (operand := node.optional_input(n)) and operand.constant]:
        remedy = {"computed_inputs": tuple(n for n in required if n not in constant)}
        yield Shortfall(
            f"only if its input {constant[0]} is computed", remedy, feature=f"a constant input {constant[0]}"
        )
    excepted = support.except_from or ()
    if (origin := next((each.type for each in node.operation.origins[:1]), None)) in excepted:
        others = tuple(type for type in excepted if type != origin)
        yield Shortfall(f"unless it comes from {origin}", {"except_from": others}, feature=f"the origin {origin}")
    scales = (operand.quantization.scale for operand in node.operands if operand.quantization)
    if support.per_channel is False and any(len(set(scale)) > 1 for scale in scales):
        yield Shortfall("with one scale for a tensor, not one for each channel", {"per_channel": True}, "per-channel")


def _outside(table: str, name: str, values: Iterable[Scalar], allowed: Allowed) -> Iterator[Shortfall]:
    if others := tuple(dict.fromkeys(value for value in values if not _allows(allowed, value))):
        words = name.replace("_", " ") if table == "limits" else name
        reason = f"with {words} {allowed if isinstance(allowed, Range) else _either(allowed)}, not {others[0]}"
        remedy = {table: {name: _widened(allowed, others)}}
        if name == "mode":
            yield Shortfall(reason, remedy, adjective=" ".join(map(str, others)))
        else:
            yield Shortfall(reason, remedy, feature=f"{words} {_either(others)}")


def _allows(allowed: Allowed, value: Scalar) -> bool:
    # Models keep float attributes in 32 bits, so 0.1 there is not quite the 0.1 of a description.
    slack = 1e-6 * abs(value) if isinstance(value, float) else 0
    if isinstance(value, str):
        return not isinstance(allowed, Range) and value in allowed
    if isinstance(allowed, Range):
        too_low = allowed.min is not None and value + slack < allowed.min
        too_high = allowed.max is not None and value - slack > allowed.max
        return not (too_low or too_high or (allowed.multiple_of and value % allowed.multiple_of))
    return any(item == value or (not isinstance(item, str) and abs(item - value) <= slack) for item in allowed)


def _widened(allowed: Allowed, values: tuple[Scalar, ...]) -> Allowed:
    numbers = [value for value in values if not isinstance(value, str)]
    if not isinstance(allowed, Range):
        return (*allowed, *values)
    if len(numbers) < len(values):
        return values
    step = allowed.multiple_of
    return Range(
        None if allowed.min is None else min(allowed.min, *numbers),
        None if allowed.max is None else max(allowed.max, *numbers),
        None if step is None or any(number % step for number in numbers) else step,
    )


def _either(values: tuple[Scalar, ...]) -> str:
    *first, last = map(str, values)
    return f"{', '.join(first)} or {last}" if first else last
