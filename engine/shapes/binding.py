"""The shapes of a model's inputs: what the user gave, and stated defaults for the rest."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from engine.errors import OptionError
from engine.formats.onnx.tensors import ANONYMOUS, ANY_RANK
from engine.ir import UNKNOWN, UNRANKED, Graph, Operand, OperandIndex, Shape

# Whole shapes by input name, and single extents by the name of a symbolic dimension.
Shapes = Mapping[str, Sequence[int] | int]
Symbols = dict[str, int]
# The extent of an input's axis, given the axis's name in lower case.
Guess = Callable[[Operand, int, str], int]

NAMELESS = (ANONYMOUS, "", "None", "none", "unk", "-1")  # two dimensions called this need not be equal

# What exporters of language models call the length of the mask, without saying that it is this sum.
TOTAL_LENGTH = "total_sequence_length"
TOTAL_LENGTH_SUM = "past_sequence_length + sequence_length"

DEFAULT_TOKENS = 128
DEFAULT_SAMPLES = 512
DEFAULT_PIXELS = 224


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
    for name, given in shapes.items():
        if name in by_name:
            shape = bound[by_name[name].index] = _checked(by_name[name], given)
            symbols = _symbols(by_name[name], shape) | symbols
        elif name in symbolic:
            symbols[name] = _extent(name, given)
        else:
            listed = ", ".join(f"{operand.name!r} {declared_text(operand)}" for operand in inputs) or "none"
            raise OptionError(f"A shape is given for {name!r}, but the model has no such input. Its inputs: {listed}.")
    for operand in inputs:
        if operand.index not in bound:
            bound[operand.index] = _substitute(operand, symbols)
        known = {name: n for name, n in _symbols(operand, bound[operand.index]).items() if n != UNKNOWN}
        symbols = known | symbols
    return bound, symbols


def defaults(
    graph: Graph, bound: Mapping[OperandIndex, Shape], symbols: Symbols
) -> Iterator[tuple[dict[OperandIndex, Shape], Symbols]]:
    """The different ways to fill the unknown extents, likeliest first."""
    tried = []
    for guess in (_usual, _first_step, lambda *_: 1):
        filled = _filled(graph, bound, symbols, guess)
        if filled not in tried:
            tried.append(filled)
            yield filled


def _filled(
    graph: Graph, bound: Mapping[OperandIndex, Shape], symbols: Symbols, guess: Guess
) -> tuple[dict[OperandIndex, Shape], Symbols]:
    symbols = dict(symbols)
    filled = {}
    # Plain symbols come first, so that "past + 1" can be worked out from them.
    for index in sorted(bound, key=lambda index: _has_sum(graph.operands[index])):
        operand, shape = graph.operands[index], list(bound[index])
        for axis, extent in enumerate(shape):
            if extent == UNKNOWN:
                name = str(operand.signature[axis]) if operand.signature else ANONYMOUS
                known = _evaluate(name, symbols)
                shape[axis] = guess(operand, axis, name.lower()) if known is None else known
                if name not in NAMELESS:
                    symbols[name] = shape[axis]
        filled[index] = tuple(shape)
    return filled, symbols


def evaluate_signature(signature: tuple[int | str, ...], symbols: Symbols) -> Shape:
    extents = (name if isinstance(name, int) else _evaluate(name, symbols) for name in signature)
    return tuple(UNKNOWN if extent is None else extent for extent in extents)


def _substitute(operand: Operand, symbols: Symbols) -> Shape:
    """Its shape, with the symbols that have a value replaced."""
    if operand.signature is None or operand.signature == ANY_RANK:
        return operand.shape
    pairs = zip(operand.shape, evaluate_signature(operand.signature, symbols), strict=True)
    return tuple(old if new == UNKNOWN else new for old, new in pairs)


def _has_sum(operand: Operand) -> bool:
    return any(name == TOTAL_LENGTH or "+" in str(name) for name in operand.signature or ())


def _symbols(operand: Operand, shape: Shape) -> Symbols:
    if operand.signature is None or operand.signature == ANY_RANK:
        return {}
    pairs = zip(operand.signature, shape, strict=True)
    return {name: extent for name, extent in pairs if isinstance(name, str) and name not in NAMELESS}


def _evaluate(name: str, symbols: Symbols) -> int | None:
    """A symbol's value. Exporters also write sums, such as "past_sequence_length + 1"."""
    if name in symbols:
        return symbols[name]
    name = TOTAL_LENGTH_SUM if name == TOTAL_LENGTH else name
    terms = [int(term) if re.fullmatch("[0-9]{1,9}", term) else symbols.get(term) for term in re.split(r" *\+ *", name)]
    return None if None in terms or len(terms) < 2 else sum(filter(None, terms))


def _is_past(operand: Operand, axis: int, name: str) -> bool:
    """Whether it is the length of a language model's cache. Some exporters only name the input so."""
    cached = len(operand.shape) >= 4 and axis >= 2 and re.search("past|cache", operand.name.lower())
    return bool(cached) or "past" in name


def _first_step(operand: Operand, axis: int, name: str) -> int:
    """The first step of decoding: the cache is empty, so the mask is as long as the tokens."""
    like_a_cache = axis == 2 and [extent == UNKNOWN for extent in operand.shape[1:]] == [False, True, False]
    cached = operand.dtype.kind == "f" and (like_a_cache or _is_past(operand, axis, name))
    return 0 if cached else _usual(operand, axis, name)


def _usual(operand: Operand, axis: int, name: str) -> int:
    rank = len(operand.shape)
    if "batch" in name or _is_past(operand, axis, name):
        return 1
    if re.search("seq|length|token|time|frame", name) and not (operand.dtype.kind == "f" and rank <= 2):
        return DEFAULT_TOKENS
    if axis == 0:
        return 1
    if rank == 4:
        channel_axis = 3 if operand.shape[3] in (1, 3, 4) else 1
        return 3 if axis == channel_axis else DEFAULT_PIXELS
    if axis == rank - 1:
        return DEFAULT_SAMPLES if operand.dtype.kind == "f" else DEFAULT_TOKENS
    if rank == 3 and operand.shape[0] in (1, UNKNOWN) and operand.shape[2] != UNKNOWN:  # a sequence of feature vectors
        return DEFAULT_TOKENS
    return 1


def _checked(operand: Operand, given: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise OptionError(
            f"The shape for {operand.name!r} must be a list of whole numbers, such as (1, 3, 224, 224), not {given!r}."
        ) from None
    if min(shape, default=0) < 0 or not fits(operand, shape):
        raise OptionError(
            f"{operand.name!r} cannot have the shape {list(shape)}: the model declares {declared_text(operand)}. "
            "Keep the rank and the fixed dimensions, and give a size for each free one."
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
