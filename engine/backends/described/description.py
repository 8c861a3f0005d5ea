"""What a chip supports and costs, as an immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta

from engine.backends.base import Refusal
from engine.backends.described.integers import as_float_operator
from engine.backends.described.names import DEPTHWISE, FULLY_CONNECTED, STAND_INS, intended_type
from engine.backends.described.quantities import is_depthwise
from engine.backends.described.rules import Allowed, Dtypes, Rank, Rate, Shortfall, SupportRule, shortfalls
from engine.ir import Layout, Node

Delay = Annotated[float, Meta(ge=0, le=1e15), "a number of at least 0, with no quotes or unit"]
Count = Annotated[int, Meta(ge=1, le=10**15), "a whole number of at least 1, with no quotes or unit"]


@dataclass(frozen=True)
class Description:
    """`dtypes`, `max_rank`, `limits` and `per_channel` hold for each operation that has no rule of its own."""

    name: str
    gflops: Rate
    memory_gbps: Rate
    link_gbps: Rate
    launch_us: Delay = 0.0
    link_us: Delay = 0.0
    about: str = ""
    layout: Layout | None = None
    memory: str | None = None  # a name that it shares with other chips, or "host"; None for a memory of its own
    memory_bytes: Count | None = None
    max_partitions: Count | None = None
    static_models: bool | None = None  # whether one tensor of unknown size makes it refuse the whole model
    dtypes: Dtypes | None = None  # None for any
    max_rank: Rank | None = None
    per_channel: bool | None = None
    limits: Mapping[str, Allowed] = field(default_factory=dict)
    # None is for a type that it does not run, although it runs that type's stand-in.
    operations: Mapping[str, SupportRule | None] = field(default_factory=dict)

    def type_of(self, node: Node) -> str:
        """The entry of `operations` that decides on the node, or the one that would."""
        node = self._as_listed(node)
        own = DEPTHWISE if is_depthwise(node) else node.type
        is_onnx_gemm = own == "Gemm" and [origin.type for origin in node.operation.origins[:1]] != ["FULLY_CONNECTED"]
        if own in self.operations or is_onnx_gemm:
            return own
        return own if own == "Gemm" and FULLY_CONNECTED not in self.operations else STAND_INS.get(own, own)

    def refusal(self, node: Node) -> Refusal | None:
        type = self.type_of(node)
        if self.operations.get(type) is None:
            typo = next((listed for listed in self.operations if intended_type(listed) == type), None)
            hint = f" (it lists {typo}, which may be a misspelling)" if typo else ""
            return Refusal(f"{self.name} has no {type}{hint}", whole_type=True)
        return next((Refusal(f"{self.name} runs {type} {each.reason}") for each in self._shortfalls(node)), None)

    def missing_for(self, node: Node) -> str:
        """What the chip lacks to run the operation, such as `reflect Pad`."""
        lacks = self._shortfalls(node)
        name = " ".join([*(each.adjective for each in lacks if each.adjective), self.type_of(node)])
        features = " and ".join(each.feature for each in lacks if each.feature)
        return f"{name} with {features}" if features else name

    def supporting(self, node: Node) -> "Description":
        """A copy with the smallest change that lets it run the operation."""
        type = self.type_of(node)
        support = self.operations.get(type) or SupportRule()
        for shortfall in self._shortfalls(node):
            support = support.changed(shortfall.remedy)
        return replace(self, operations={**self.operations, type: support})

    def without(self, type: str) -> "Description":
        """A copy that refuses the type. Conv includes depthwise convolutions, and Gemm every fully-connected layer."""
        gone = {type, *(special for special, general in STAND_INS.items() if general == type)}
        kept = {listed: support for listed, support in self.operations.items() if listed not in gone}
        return replace(self, operations=kept | ({type: None} if kept.get(STAND_INS.get(type, "")) else {}))

    def _as_listed(self, node: Node) -> Node:
        """Unless it is listed itself, an integer operator of ONNX goes by the rules of its float operator."""
        return node if node.type in self.operations else as_float_operator(node)

    def _shortfalls(self, node: Node) -> list[Shortfall]:
        node = self._as_listed(node)
        own = self.operations.get(self.type_of(node)) or SupportRule()
        general = SupportRule(self.dtypes, self.max_rank, limits=self.limits, per_channel=self.per_channel)
        return list(shortfalls(node, general.changed({k: v for k, v in vars(own).items() if v is not None})))
