"""A backend that is only a description."""

import copy
import dataclasses
from collections.abc import Iterable
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any

from engine.backends.base import DEFAULT, Backend, PinOf, Rates, Refusal
from engine.backends.described import toml
from engine.backends.described.description import Description
from engine.backends.described.emulated import EmulatedBackend
from engine.common.cache import fingerprint
from engine.common.files import read_file
from engine.common.schema import errors_at
from engine.common.text import decode_text
from engine.ir import Graph, Node

EXAMPLES = {name: Path(__file__).with_name("examples") / f"{name}.toml" for name in ("gpu", "npu", "dsp")}
# Real hardware, described from its makers' documents.
REAL_CHIPS = {"litert-gpu": Path(__file__).with_name("examples") / "litert-gpu.toml"}
SHIPPED = REAL_CHIPS | EXAMPLES


class DescribedBackend(EmulatedBackend):
    """An immutable value: each change gives a new one, and two with the same description are equal."""

    described = True
    _model_refusal: Refusal | None = None  # `for_model` sets it, on a copy

    def __init__(self, description: Description) -> None:
        self.description = description
        self.name = self.resource = description.name
        self.memory = DEFAULT if description.memory == "host" else description.memory or self.name
        self.layout = description.layout
        self.capacity = description.memory_bytes
        self.max_partitions = description.max_partitions
        self.rates = Rates(**{field.name: getattr(description, field.name) for field in dataclasses.fields(Rates)})

    @cached_property
    def identity(self) -> str:
        return f"described {self.name}, {fingerprint(self.to_dict())[:12]}"

    def refusal(self, node: Node) -> Refusal | None:
        return self._model_refusal or self.description.refusal(node) or self.emulation_refusal(node)

    def for_model(self, graph: Graph, pin_of: PinOf | None = None) -> Backend:
        dynamic = (
            next((node for node in graph.nodes() if node.dynamic), None) if self.description.static_models else None
        )
        if dynamic is None:
            return self
        refusing = copy.copy(self)
        cause = f"the size of a tensor of {dynamic.index} {dynamic.type} is known only in the run"
        refusing._model_refusal = Refusal(f"{self.name} takes no part of this model, because {cause}")
        return refusing

    def rates_for(self, node: Node) -> Rates:
        support = self.description.operations.get(self.description.type_of(node))
        return dataclasses.replace(self.rates, gflops=support.gflops) if support and support.gflops else self.rates

    def missing_for(self, node: Node) -> str:
        """What the chip lacks to run the operation, such as `reflect Pad`."""
        return self.description.missing_for(node)

    def supporting(self, *nodes: Node) -> "DescribedBackend":
        """A copy with the smallest change that lets it run these operations, if their shapes are static."""
        return DescribedBackend(reduce(Description.supporting, nodes, self.description))

    def without(self, *types: str) -> "DescribedBackend":
        return DescribedBackend(reduce(Description.without, types, self.description))

    def replace(self, **changes: Any) -> "DescribedBackend":
        """A copy with other values for keys of its file: `npu.replace(link_gbps=8)`. None removes a key."""
        return DescribedBackend(toml.from_dict(self.to_dict() | changes))

    def to_dict(self) -> dict[str, Any]:
        return toml.to_dict(self.description)

    def to_toml(self) -> str:
        import tomlkit

        return tomlkit.dumps(self.to_dict())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DescribedBackend) and self.description == other.description

    def __hash__(self) -> int:
        return hash((self.name, self.rates))


def described_among(backends: Iterable[Backend]) -> list[DescribedBackend]:
    """The backends whose description can be read and edited."""
    return [backend for backend in backends if isinstance(backend, DescribedBackend)]


def read_description(path: str | PathLike[str]) -> DescribedBackend:
    return parse_description(read_file(path), Path(path).name)


def parse_description(text: str | bytes, name: str = "The description") -> DescribedBackend:
    """`name` is what messages call the text."""
    with errors_at(f"{name} cannot be used. "):
        return DescribedBackend(toml.from_toml(decode_text(text) if isinstance(text, bytes) else text))
