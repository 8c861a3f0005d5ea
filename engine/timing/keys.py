"""The key of a unit's times in an ExecTime table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from engine.ir import Node, Unit
from engine.timing.names import naming_origin
from engine.timing.record import Record
from engine.timing.time import Source


@dataclass(frozen=True)
class TimingKey:
    """The operation and the size select a point of a series. The signature selects an exact record."""

    operation: str  # such as `DepthwiseConv+Relu`
    quantized: bool
    size: int
    signature: str
    origin: str = field(default="", compare=False)

    def record(self, backend: str, samples_us: Sequence[float], source: Source) -> Record:
        blank = Record(
            backend, self.operation, self.size, 0, self.quantized, source, self.signature, origin=self.origin
        )
        return blank.timed(samples_us)


def timing_key(unit: Unit) -> TimingKey:
    unit = unit.exact
    size = sum(operand.nbytes for operand in (*unit.inputs, *unit.outputs) if operand)
    quantized = any(member.quantized for member in unit.members)
    operation = "+".join(map(operation_name, unit.members))
    return TimingKey(operation, quantized, size, unit.signature, naming_origin(unit.members[0]))


def layer_signature(unit: Unit) -> str:
    """Tells apart the layers of one model that have the same signature. A profile has a time for each."""
    return f"{unit.signature} at {unit.index}"


def operation_name(node: Node) -> str:
    """The type. Depthwise convolutions get a series of their own: byte for byte they do far less work."""
    if node.type == "Conv" and isinstance(group := node.attributes.get("group"), int) and group > 1:
        weights = node.optional_input(1)
        if weights is not None and weights.shape[1:2] == (1,):
            return "DepthwiseConv"
    return node.type
