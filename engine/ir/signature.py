"""Signatures: all that decides an operation's speed, as text. They hold no names and no weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from engine.ir.graph import Graph
from engine.ir.operand import Layout, Operand, OperandIndex
from engine.ir.operation import Node

SHORT_CONSTANT = 8  # integer constants up to this long are axes, pads and the like, and decide the work


def operand_signature(operand: Operand) -> str:
    is_parameter = operand.constant and operand.dtype.kind == "i" and not operand.quantization
    if is_parameter and operand.data is not None and operand.size <= SHORT_CONSTANT:
        return str(operand.data.tolist())
    shape = ",".join(map(str, operand.shape))
    layout = "" if operand.layout is Layout.PLAIN else f" {operand.layout}"
    const = "const " if operand.constant else ""
    # `dtype.name` is slow enough to show when planning a large graph.
    return f"{const}{operand.dtype.type.__name__}[{shape}]{layout}"


def signature(members: Sequence[Node]) -> str:
    inside: dict[OperandIndex, str] = {}
    steps = []
    for position, member in enumerate(members):
        arguments = [
            "-" if operand is None else inside.get(operand.index) or operand_signature(operand)
            for operand in member.inputs
        ]
        arguments += _attribute_signatures(member.attributes)
        steps.append(f"{member.type}({', '.join(arguments)})")
        inside.update(dict.fromkeys(member.operation.writes, f"#{position}"))
    results = ", ".join(operand_signature(operand) for operand in members[-1].outputs if operand)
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
