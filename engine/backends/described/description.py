"""What a chip supports and costs, as an immutable value."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.backends.base import Refusal
from engine.ir import Layout, Node

Scalar = int | float | str

# What an attribute is when a model leaves it out. Any other absent attribute passes every rule.
ATTRIBUTE_DEFAULTS: dict[str, Scalar] = {"dilations": 1, "group": 1, "strides": 1}
DEFAULT_MODES = {"DepthToSpace": "DCR", "Pad": "constant", "Resize": "nearest"}


@dataclass(frozen=True)
class Support:
    """The terms on which a chip runs one operation type. None means the chip's own setting."""

    dtypes: tuple[str, ...] | None = None
    max_rank: int | None = None
    gflops: float | None = None
    # The values allowed. For a list attribute, such as strides, each element must be among them.
    attributes: Mapping[str, tuple[Scalar, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """`dtypes` and `max_rank` are about the tensors that flow. A chip's compiler converts constants as it likes."""

    name: str
    gflops: float
    memory_gbps: float
    link_gbps: float
    launch_us: float = 0.0
    link_us: float = 0.0
    about: str = ""
    layout: Layout | None = None
    memory_bytes: int | None = None
    dtypes: tuple[str, ...] | None = None  # None for any
    max_rank: int | None = None
    operations: Mapping[str, Support] = field(default_factory=dict)

    def refusal(self, node: Node) -> Refusal | None:
        if node.type not in self.operations:
            return Refusal(f"{self.name} has no {node.type}", whole_type=True)
        support = self._terms(node.type)
        if dtypes := _other_dtypes(node, support):
            return Refusal(f"{self.name} runs {node.type} on {_either(support.dtypes or ())}, not on {dtypes[0]}")
        if support.max_rank is not None and _rank(node) > support.max_rank:
            return Refusal(f"{self.name} runs {node.type} up to rank {support.max_rank}, not at rank {_rank(node)}")
        for name, values in _other_values(node, support).items():
            allowed = _either(support.attributes[name])
            return Refusal(f"{self.name} runs {node.type} with {name} {allowed}, not {values[0]}")
        return None

    def missing_for(self, node: Node) -> str:
        """What the chip would have to learn in order to run the operation, such as `reflect Pad`."""
        support = self._terms(node.type)
        too_deep = support.max_rank is not None and _rank(node) > support.max_rank
        other_values = _other_values(node, support)
        words = [*_other_dtypes(node, support), *[f"rank-{_rank(node)}"] * too_deep, *other_values.pop("mode", ())]
        conditions = [f"{name} {_either(values)}" for name, values in other_values.items()]
        return " ".join(map(str, [*words, node.type])) + (f" with {' and '.join(conditions)}" if conditions else "")

    def supporting(self, node: Node) -> "Description":
        """With the least change that lets it run the operation."""
        terms = self._terms(node.type)
        changes: dict[str, Any] = {}
        if dtypes := _other_dtypes(node, terms):
            changes["dtypes"] = (*(terms.dtypes or ()), *dtypes)
        if terms.max_rank is not None and _rank(node) > terms.max_rank:
            changes["max_rank"] = _rank(node)
        widened = {name: (*terms.attributes[name], *values) for name, values in _other_values(node, terms).items()}
        changes["attributes"] = {**terms.attributes, **widened}
        support = dataclasses.replace(self.operations.get(node.type, Support()), **changes)
        return dataclasses.replace(self, operations={**self.operations, node.type: support})

    def _terms(self, type: str) -> Support:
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
    found = {}
    for name, allowed in support.attributes.items():
        default = DEFAULT_MODES.get(node.type) if name == "mode" else ATTRIBUTE_DEFAULTS.get(name)
        value = node.attributes.get(name, default)
        values = [item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Scalar)]
        if others := tuple(dict.fromkeys(item for item in values if not _among(item, allowed))):
            found[name] = others
    return found


def _among(value: Scalar, allowed: tuple[Scalar, ...]) -> bool:
    """Models keep float attributes in 32 bits, so 0.1 there is not quite the 0.1 of a description."""
    if isinstance(value, float):
        return any(not isinstance(item, str) and abs(item - value) <= 1e-6 * abs(value) for item in allowed)
    return value in allowed


def _either(values: tuple[Scalar, ...]) -> str:
    *first, last = [str(value) for value in values] or ["nothing"]
    return f"{', '.join(first)} or {last}" if first else last
