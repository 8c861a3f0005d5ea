"""What a unit is filed under: an operation name and a size for the series, and a signature for exact records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from engine.ir import Graph, Layout, Node, Operand, OperandIndex, Unit
from engine.timing.record import Record
from engine.timing.time import Source

SHORT_CONSTANT = 8  # integer constants up to this long are axes, pads and the like, and decide the work


@dataclass(frozen=True)
class Filing:
    operation: str  # such as `DepthwiseConv+Relu`
    quantized: bool
    size: int
    signature: str

    def record(self, backend: str, samples_us: Sequence[float], source: Source) -> Record:
        return Record(backend, self.operation, self.size, 0, self.quantized, source, self.signature).timed(samples_us)


_filings: WeakKeyDictionary[Unit, Filing] = WeakKeyDictionary()


def filing(unit: Unit) -> Filing:
    if (found := _filings.get(unit)) is None:
        found = _filings[unit] = Filing(
            "+".join(map(operation_name, unit.members)),
            any(member.quantized for member in unit.members),
            sum(operand.nbytes for operand in (*unit.inputs, *unit.outputs) if operand),
            _signature(unit),
        )
    return found


def operation_name(node: Node) -> str:
    """The type. Depthwise convolutions get a series of their own: byte for byte they do far less work."""
    if node.type == "Conv" and isinstance(group := node.attributes.get("group"), int) and group > 1:
        weights = node.optional_input(1)
        if weights is not None and weights.shape[1:2] == (1,):
            return "DepthwiseConv"
    return node.type


def operand_signature(operand: Operand) -> str:
    is_parameter = operand.constant and operand.dtype.kind == "i" and not operand.quantization
    if is_parameter and operand.data is not None and operand.size <= SHORT_CONSTANT:
        return str(operand.data.tolist())
    shape = ",".join(map(str, operand.shape))
    layout = "" if operand.layout is Layout.PLAIN else f" {operand.layout}"
    # `dtype.name` is slow enough to show when planning a large graph.
    return f"{'const ' * operand.constant}{operand.dtype.type.__name__}[{shape}]{layout}"


def _signature(unit: Unit) -> str:
    """All that decides the unit's speed, and nothing that is particular to one model: no names, no weights."""
    inside: dict[OperandIndex, str] = {}
    steps = []
    for position, member in enumerate(unit.members):
        arguments = [
            "-" if operand is None else inside.get(operand.index) or operand_signature(operand)
            for operand in member.inputs
        ]
        arguments += _attribute_signatures(member.attributes)
        steps.append(f"{member.type}({', '.join(arguments)})")
        inside.update(dict.fromkeys(member.operation.writes, f"#{position}"))
    results = ", ".join(operand_signature(operand) for operand in unit.outputs if operand)
    return f"{' '.join(steps)} -> {results}"


def _attribute_signatures(attributes: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_value_signature(attributes[name])}" for name in sorted(attributes)]


def _value_signature(value: Any) -> str:
    if isinstance(value, tuple):
        return "(" + ",".join(map(_value_signature, value)) + ")"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Graph):
        weight_bytes = sum(operand.nbytes for operand in value.operands.values())
        return f"graph of {len(value.operations)} operations and {weight_bytes} bytes"
    return str(value)
