"""Binds the shapes that the user gave to the model's inputs and to their symbolic dimensions."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from engine.errors import OptionError
from engine.formats.onnx.tensors import ANONYMOUS, ANY_RANK
from engine.ir import UNKNOWN, UNRANKED, Graph, Operand, OperandIndex, Shape

# Whole shapes by input name, and single extents by the name of a symbolic dimension.
Shapes = Mapping[str, Sequence[int] | int]
Symbols = dict[str, int]

NAMELESS = (ANONYMOUS, "", "None", "none", "unk", "-1")  # two dimensions called this need not be equal

# What exporters of language models call the length of the mask, without saying that it is this sum.
TOTAL_LENGTH = "total_sequence_length"
TOTAL_LENGTH_SUM = "past_sequence_length + sequence_length"


def declared_text(operand: Operand) -> str:
    """Such as `float32[batch,3,224,224]`."""
    if operand.signature is None:
        return operand.type_text
    return f"{operand.dtype.name}[{','.join(map(str, operand.signature))}]"


def parse_shape(name: str, text: str) -> Shape:
    """As people type one: `1,3,224,224`, `1x3x224x224` or `[1, 3, 224, 224]`."""
    extents = [part for part in re.split(r"[,x×\s]+", text.strip().strip("[]()")) if part]
    for extent in extents:
        if not re.fullmatch("[0-9]{1,18}", extent):
            raise OptionError(f"The shape for {name!r} takes whole numbers, as in 1,3,224,224: {extent!r} is not one.")
    return tuple(map(int, extents))


def fits(operand: Operand, shape: Shape) -> bool:
    """Whether a model input may have this shape."""
    declared = operand.signature or operand.shape
    if declared in (ANY_RANK, UNRANKED):
        return True
    return len(shape) == len(declared) and all(
        isinstance(wanted, str) or wanted in (UNKNOWN, extent) for wanted, extent in zip(declared, shape, strict=True)
    )


def given_shapes(graph: Graph, shapes: Shapes) -> tuple[dict[OperandIndex, Shape], Symbols]:
    """The shape of every input, with UNKNOWN for dimensions that are still free, and the values of the symbols."""
    inputs = [graph.operands[index] for index in graph.inputs]
    by_name = {operand.name: operand for operand in inputs}
    symbolic = {name for operand in inputs for name in _symbols(operand, operand.shape)}
    bound: dict[OperandIndex, Shape] = {}
    symbols: Symbols = {}
    sources: dict[str, tuple[str, int]] = {}  # where each symbol was first given, and its size there
    for name, given in shapes.items():
        if name in by_name:
            shape = bound[by_name[name].index] = _checked(by_name[name], given)
            symbols = _symbols(by_name[name], shape) | symbols
            sizes = _binding_symbols(by_name[name], shape)
        elif name in symbolic:
            symbols[name] = _extent(name, given)
            sizes = {name: symbols[name]}
        else:
            listed = ", ".join(f"{operand.name!r} {declared_text(operand)}" for operand in inputs) or "none"
            raise OptionError(f"A shape is given for {name!r}, but the model has no such input. Its inputs: {listed}.")
        for symbol, size in sizes.items():
            first, earlier = sources.setdefault(symbol, (name, size))
            if size != earlier:
                raise OptionError(
                    f"The dimension {symbol!r} cannot be both {earlier}, as given for {first!r}, and {size}, as given "
                    f"for {name!r}. Give it one size. If the two may differ, export them under two names."
                )
    for operand in inputs:
        if operand.index not in bound:
            bound[operand.index] = _substitute(operand, symbols)
        known = {name: n for name, n in _symbols(operand, bound[operand.index]).items() if n != UNKNOWN}
        symbols = known | symbols
    return bound, symbols


def redeclared(graph: Graph, bound: Mapping[OperandIndex, Shape]) -> Graph:
    """Prepare a graph for other fixed dimensions. Its inputs declare the new sizes, and nothing else has symbols."""
    operands = {index: replace(x, signature=None) if x.signature else x for index, x in graph.operands.items()}
    for index, shape in bound.items():
        signature = graph.operands[index].signature
        if signature and signature != ANY_RANK:
            signature = tuple(old if isinstance(old, str) else new for old, new in zip(signature, shape, strict=True))
        operands[index] = replace(operands[index], signature=signature)
    return graph.replace(operands=operands)


def evaluate_signature(signature: tuple[int | str, ...], symbols: Symbols) -> Shape:
    extents = (name if isinstance(name, int) else evaluate_symbol(name, symbols) for name in signature)
    return tuple(UNKNOWN if extent is None else extent for extent in extents)


def _substitute(operand: Operand, symbols: Symbols) -> Shape:
    """Its shape, with the symbols that have a value replaced."""
    if operand.signature is None or operand.signature == ANY_RANK:
        return operand.shape
    pairs = zip(operand.shape, evaluate_signature(operand.signature, symbols), strict=True)
    return tuple(old if new == UNKNOWN else new for old, new in pairs)


def _symbols(operand: Operand, shape: Shape) -> Symbols:
    if operand.signature is None or operand.signature == ANY_RANK:
        return {}
    pairs = zip(operand.signature, shape, strict=True)
    return {name: extent for name, extent in pairs if isinstance(name, str) and name not in NAMELESS}


def is_mask_length(operand: Operand, axis: int) -> bool:
    return "mask" in operand.name.lower() and 0 < axis == len(operand.shape) - 1


def _binding_symbols(operand: Operand, shape: Shape) -> Symbols:
    """Those that other inputs must agree with. Exporters often name a mask's length after the new tokens alone."""
    symbols = _symbols(operand, shape)
    if symbols and operand.signature and is_mask_length(operand, len(shape) - 1):
        symbols.pop(str(operand.signature[-1]), None)
    return symbols


def evaluate_symbol(name: str, symbols: Symbols) -> int | None:
    """A symbol's value. Exporters also write sums, such as "past_sequence_length + 1"."""
    if name in symbols:
        return symbols[name]
    name = TOTAL_LENGTH_SUM if name == TOTAL_LENGTH else name
    terms = [int(term) if re.fullmatch("[0-9]{1,9}", term) else symbols.get(term) for term in re.split(r" *\+ *", name)]
    return None if None in terms or len(terms) < 2 else sum(filter(None, terms))


def _checked(operand: Operand, given: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise OptionError(
            f"The shape for {operand.name!r} must be a list of whole numbers, such as (1, 3, 224, 224), not {given!r}."
        ) from None
    any_rank = (operand.signature or operand.shape) in (ANY_RANK, UNRANKED)
    if min(shape, default=0) < 0 or not (any_rank or len(shape) == len(operand.shape)):
        raise OptionError(
            f"{operand.name!r} cannot have the shape {list(shape)}: the model declares {declared_text(operand)}. "
            "Keep the number of dimensions, and give a size for each."
        )
    return shape


def _extent(name: str, given: Any) -> int:
    try:
        (extent,) = given if isinstance(given, Sequence) else (given,)
        if operator.index(extent) >= 0:
            return int(extent)
    except (TypeError, ValueError):
        pass
    raise OptionError(f"The dimension {name!r} takes one whole number, not {given!r}.")
