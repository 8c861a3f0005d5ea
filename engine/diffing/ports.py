"""What the caller gets. A caller finds inputs and outputs by position, by name or by signature, and not by meaning."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from engine.diffing.matching import Matching
from engine.diffing.nonfinite import INFINITY, NAN, positions_of
from engine.diffing.parts import JoinedParts
from engine.diffing.steps import Layer, Side
from engine.diffing.tally import Energy, are_comparable, json_db
from engine.formats.tflite.parse import parse

BY_POSITION, BY_NAME, BY_SIGNATURE = "by position", "by name", "by signature"
BY_INTEGERS, LATER = "with A's scales for the integers", "with the states of an earlier run"


@dataclass(frozen=True)
class Output:
    """One output of both models, by its name in each, summed over the inputs so far."""

    a: str
    b: str
    error: Energy
    parts: Mapping[str, Energy] = field(default_factory=dict)  # by the names of the tensors that it was joined from
    with_nan: frozenset[str] = frozenset()  # "A", "B" or both
    only_infinities: bool = False
    way: str = ""  # how a caller comes to take these two for the same, if they were not matched

    @classmethod
    def of(cls, names: tuple[str, str], ours: Any, theirs: Any, parts: JoinedParts, way: str = "") -> "Output":
        with_nan = frozenset(side for side, value in (("A", ours), ("B", theirs)) if _has_nan(value))
        infinite = positions_of(INFINITY, ours)
        only_infinities = bool(infinite.size and infinite.all())
        return cls(*names, Energy.of(ours, theirs), parts.errors(ours, theirs), with_nan, only_infinities, way)

    def __add__(self, other: "Output") -> "Output":
        names = {**self.parts, **other.parts}
        return replace(
            self,
            error=self.error + other.error,
            parts={name: self.parts.get(name, Energy()) + other.parts.get(name, Energy()) for name in names},
            with_nan=self.with_nan | other.with_nan,
            only_infinities=self.only_infinities and other.only_infinities,
        )

    @property
    def judged(self) -> list[Energy]:
        return list(self.parts.values()) or [self.error]

    @property
    def db(self) -> float:
        """The SQNR of its worst part."""
        return min(error.db for error in self.judged)

    @property
    def worst_part(self) -> str | None:
        return min(self.parts, key=lambda name: self.parts[name].db, default=None)

    @property
    def no_evidence(self) -> str:
        """Why its SQNR says nothing, as a sentence. Empty if it does say something."""
        if self.with_nan:
            return f"The output {self.a!r} holds NaNs in {' and '.join(sorted(self.with_nan))}."
        return f"The output {self.a!r} holds only infinities." if self.only_infinities else ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "sqnr_db": json_db(self.error.db),
            "largest_difference": self.error.largest if math.isfinite(self.error.largest) else None,
            "parts": {name: json_db(error.db) for name, error in self.parts.items()},
            "nan_in": sorted(self.with_nan),
            "way": self.way or None,
        }


def _has_nan(value: Any) -> bool:
    if isinstance(value, list | Mapping):
        return any(map(_has_nan, value.values() if isinstance(value, Mapping) else value))
    return bool(positions_of(NAN, np.asarray(value)).any())


class Wiring(NamedTuple):
    """The port of B that a caller takes for each port of A, in one way of finding them."""

    way: str
    ports: dict[Layer, Layer]


def wirings(matching: Matching) -> list[Wiring]:
    """The ways in which a caller may get something else than the matched outputs on the matched inputs."""
    a, b = matching.a, matching.b
    matched = {x: matching.partner[x] for x in a.inputs + a.outputs if x in matching.partner}
    found: list[Wiring] = []
    for way in (BY_POSITION, BY_NAME, BY_SIGNATURE):
        ours, theirs = _addresses(a, way), _addresses(b, way)
        ports = matched | {port: theirs[address] for address, port in ours.items() if address in theirs}
        # Within a format, a caller also counts on the order of the axes, which the matching would look past.
        literal = way == BY_POSITION and a.model.format == b.model.format
        if (literal or ports != matched) and all(ports != other.ports for other in found):
            found.append(Wiring(way, ports))
    encodings = ((a.encodings.get(x.outputs[0].index), b.encodings.get(y.outputs[0].index)) for x, y in matched.items())
    if any(ours and theirs and ours.dtype == theirs.dtype and ours != theirs for ours, theirs in encodings):
        found.append(Wiring(BY_INTEGERS, matched))
    return found


def lost_names(matching: Matching) -> Iterator[str]:
    """Sentences on the names by which a caller of A cannot call B. A TFLite tensor's own name is only a label."""
    a, b = matching.a, matching.b
    if a.model.format == b.model.format:
        way = BY_NAME if a.model.format == "onnx" else BY_SIGNATURE
        theirs = _addresses(b, way)
        for address in _addresses(a, way):
            if address not in theirs:
                family, name, *signature = address
                within = f" in the signature {signature[0]!r}" if signature else ""
                yield f"B has no {family} called {name!r}{within}."


def _addresses(side: Side, way: str) -> dict[tuple[Hashable, ...], Layer]:
    if way == BY_POSITION:
        return {(port.family, n): port for ports in (side.inputs, side.outputs) for n, port in enumerate(ports)}
    if way == BY_NAME:
        return {(port.family, port.name): port for port in side.inputs + side.outputs}
    model, addresses = side.model, dict[tuple[Hashable, ...], Layer]()
    inputs = dict(zip(map(int, model.inputs), side.inputs, strict=True))
    outputs = dict(zip(map(int, model.outputs), side.outputs, strict=True))
    for signature in parse(model.file).signatures if model.file else ():
        if signature.subgraph == model.subgraph:
            for names, ports in ((signature.inputs, inputs), (signature.outputs, outputs)):
                addresses |= {
                    (ports[n].family, name, signature.name): ports[n] for name, n in names.items() if n in ports
                }
    return addresses


def same_extents(ours: Any, theirs: Any) -> bool:
    """Whether two tensors of numbers have the same shape, but for axes of length 1."""
    return are_comparable(ours, theirs) and np.squeeze(ours).shape == np.squeeze(theirs).shape
