"""From a graph to the text form."""

import keyword
import re
import unicodedata
from typing import Any

import numpy as np

from engine.errors import OptionError
from engine.frontend.text.parsing import DTYPES, RESERVED
from engine.ir import UNRANKED, Graph, Node, Operand, OperandIndex
from engine.ops.onnx_schema import schema_of

LONGEST_LITERAL = 16  # a float32 constant with more elements is printed as random weights


def to_text(graph: Graph) -> str:
    """The graph's structure. Weights become `random[...]`; other constants keep their values."""
    names = _identifiers(graph)
    lines = [f"input {names[index]}: {_declared(graph.operands[index])}" for index in graph.inputs]
    lines += [f"{names[x.index]} = {_constant(x)}" for x in graph.operands.values() if x.constant and x.index in names]
    lines += [_operation(node, names) for node in graph.nodes()]
    lines.append("output " + ", ".join(names[index] for index in graph.outputs))
    return "\n".join(lines) + "\n"


def _identifiers(graph: Graph) -> dict[OperandIndex, str]:
    """A name for each operand, but for constants that one operation reads, which are written in place."""
    names: dict[OperandIndex, str] = {}
    taken = {*RESERVED, *keyword.kwlist}
    for index, operand in graph.operands.items():
        if operand.constant and len(graph.uses[index]) == 1 and index not in graph.outputs:
            continue
        name = _identifier(operand.name)
        while name in taken:
            name = f"{name}_{int(index)}"
        taken.add(name)
        names[index] = name
    return names


def _identifier(name: str) -> str:
    plain = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")[-80:]
    return plain if plain.isidentifier() else "t" + re.sub("[^0-9A-Za-z_]", "", plain)


def _declared(operand: Operand) -> str:
    if operand.shape == UNRANKED or operand.dtype.name not in DTYPES:
        raise _unwritable(operand)
    extents = [
        str(extent) if isinstance(extent, int) else f"n{axis}" if extent == "?" else _identifier(extent)
        for axis, extent in enumerate(operand.signature or operand.shape)
    ]
    return f"{operand.dtype.name}[{','.join(extents)}]"


def _constant(operand: Operand) -> str:
    if operand.dtype == np.float32 and (operand.data is None or operand.size > LONGEST_LITERAL):
        kind = "positive" if operand.data is not None and (operand.data > 0).all() else "random"
        return f"{kind}[{','.join(map(str, operand.shape))}]"
    if operand.data is None or operand.dtype.name not in DTYPES or operand.size > 16 * LONGEST_LITERAL:
        raise _unwritable(operand)
    implied = operand.dtype.name in ("float32", "int64") and operand.size
    return _literal(operand.data) if implied else f"{operand.dtype.name}({_literal(operand.data)})"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    return f"[{','.join(map(_literal, value))}]" if np.ndim(value) else str(np.asarray(value)[()])


def _operation(node: Node, names: dict[OperandIndex, str]) -> str:
    schema = schema_of(node.type)
    foreign = schema is not None and not node.attributes.keys() <= schema.attributes.keys()
    nested = any(isinstance(value, Graph | np.ndarray) for value in node.attributes.values())
    plain_type = all(part.isidentifier() for part in node.type.split("."))
    if foreign or nested or not plain_type or node.quantized or node.operation.opset or None in node.outputs:
        raise _unwritable(node)
    arguments = ["none" if x is None else names.get(x.index) or _constant(x) for x in node.inputs]
    arguments += [f"{_identifier(name)}={_literal(value)}" for name, value in node.attributes.items()]
    return f"{', '.join(names[index] for index in node.operation.writes)} = {node.type}({', '.join(arguments)})"


def _unwritable(what: Node | Operand) -> OptionError:
    return OptionError(
        f"{what} cannot be written as text, which has no bodies, quantisation, old opsets or large tables. "
        "Start from a teaching example."
    )
