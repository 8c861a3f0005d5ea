"""What a chip supports and costs, as an immutable value."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from engine.backends.base import Refusal
from engine.backends.described.names import intended_type
from engine.ir import Layout, Node

Scalar = int | float | str
Rate = Annotated[float, Meta(ge=1e-6, le=1e15), "a number of at least 1e-06, with no quotes or unit"]
Delay = Annotated[float, Meta(ge=0, le=1e15), "a number of at least 0, with no quotes or unit"]
Rank = Annotated[int, Meta(ge=0), "a whole number of at least 0, with no quotes"]
Bytes = Annotated[int, Meta(ge=1, le=10**15), "a whole number of at least 1, with no quotes or unit"]
Dtypes = Annotated[tuple[str, ...], Meta(min_length=1), 'a list of dtypes, such as ["int8"]']
Allowed = Annotated[tuple[Scalar | bool, ...], Meta(min_length=1), "a list of the numbers or words that are allowed"]

# The values of attributes that a model leaves out. Any other absent attribute passes every rule.
ATTRIBUTE_DEFAULTS: dict[str, Scalar] = {"dilations": 1, "group": 1, "strides": 1}
DEFAULT_MODES = {"DepthToSpace": "DCR", "Pad": "constant", "Resize": "nearest"}


@dataclass(frozen=True)
class Support:
    """The conditions under which a chip runs one operation type. None means the chip's own setting."""

    dtypes: Dtypes | None = None
    max_rank: Rank | None = None
    gflops: Rate | None = None
    # The values allowed. For a list attribute, such as strides, each element must be among them.
    attributes: Mapping[str, Allowed] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """`dtypes` and `max_rank` do not apply to constants, which a chip's compiler can convert."""

    name: str
    gflops: Rate
    memory_gbps: Rate
    link_gbps: Rate
    launch_us: Delay = 0.0
    link_us: Delay = 0.0
    about: str = ""
    layout: Layout | None = None
    memory: str | None = None  # a name that it shares with other chips, or "host"; None for a memory of its own
    memory_bytes: Bytes | None = None
    dtypes: Dtypes | None = None  # None for any
    max_rank: Rank | None = None
    operations: Mapping[str, Support] = field(default_factory=dict)

    def refusal(self, node: Node) -> Refusal | None:
        if node.type not in self.operations:
            typo = next((type for type in self.operations if intended_type(type) == node.type), None)
            hint = f" (it lists {typo}, which may be a misspelling)" if typo else ""
            return Refusal(f"{self.name} has no {node.type}{hint}", whole_type=True)
        support = self._support(node.type)
        if dtypes := _other_dtypes(node, support):
            return Refusal(f"{self.name} runs {node.type} on {_either(support.dtypes or ())}, not on {dtypes[0]}")
        if support.max_rank is not None and _rank(node) > support.max_rank:
            return Refusal(f"{self.name} runs {node.type} up to rank {support.max_rank}, not at rank {_rank(node)}")
        for name, values in _other_values(node, support).items():
            allowed = _either(support.attributes[name])
            return Refusal(f"{self.name} runs {node.type} with {name} {allowed}, not {values[0]}")
        return None

    def missing_for(self, node: Node) -> str:
        """What the chip lacks to run the operation, such as `reflect Pad`."""
        support = self._support(node.type)
        too_deep = support.max_rank is not None and _rank(node) > support.max_rank
        other_values = _other_values(node, support)
        words = [*_other_dtypes(node, support), *[f"rank-{_rank(node)}"] * too_deep, *other_values.pop("mode", ())]
        conditions = [f"{name} {_either(values)}" for name, values in other_values.items()]
        return " ".join(map(str, [*words, node.type])) + (f" with {' and '.join(conditions)}" if conditions else "")

    def supporting(self, node: Node) -> "Description":
        """A copy with the smallest change that lets it run the operation."""
        current = self._support(node.type)
        changes: dict[str, Any] = {}
        if dtypes := _other_dtypes(node, current):
            changes["dtypes"] = (*(current.dtypes or ()), *dtypes)
        if current.max_rank is not None and _rank(node) > current.max_rank:
            changes["max_rank"] = _rank(node)
        widened = {name: (*current.attributes[name], *values) for name, values in _other_values(node, current).items()}
        changes["attributes"] = {**current.attributes, **widened}
        support = dataclasses.replace(self.operations.get(node.type, Support()), **changes)
        return dataclasses.replace(self, operations={**self.operations, node.type: support})

    def _support(self, type: str) -> Support:
        own = self.operations.get(type, Support())
        dtypes = self.dtypes if own.dtypes is None else own.dtypes
        return Support(dtypes, self.max_rank if own.max_rank is None else own.max_rank, own.gflops, own.attributes)


def _other_dtypes(node: Node, support: Support) -> list[str]:
    if support.dtypes is None:
        return []
    used = dict.fromkeys(operand.dtype for operand in node.operands if not operand.constant)
    return [name for dtype in used if (name := dtype.name) not in support.dtypes]


def _rank(node: Node) -> int:
    return max((len(operand.shape) for operand in node.operands if not operand.constant), default=0)


def _other_values(node: Node, support: Support) -> dict[str, tuple[Scalar, ...]]:
    """The node's attribute values that are not allowed, by name."""
    refused = {}
    for name, allowed in support.attributes.items():
        default = DEFAULT_MODES.get(node.type) if name == "mode" else ATTRIBUTE_DEFAULTS.get(name)
        value = node.attributes.get(name, default)
        values = [item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Scalar)]
        if others := tuple(dict.fromkeys(item for item in values if not _among(item, allowed))):
            refused[name] = others
    return refused


def _among(value: Scalar, allowed: tuple[Scalar, ...]) -> bool:
    """Models keep float attributes in 32 bits, so 0.1 there is not quite the 0.1 of a description."""
    if isinstance(value, float):
        return any(not isinstance(item, str) and abs(item - value) <= 1e-6 * abs(value) for item in allowed)
    return value in allowed


def _either(values: tuple[Scalar, ...]) -> str:
    *first, last = [str(value) for value in values] or ["nothing"]
    return f"{', '.join(first)} or {last}" if first else last
