"""What to ask a person so that every free dimension of a model gets a size. Each symbol is asked for once."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from engine.errors import OptionError
from engine.formats.onnx.tensors import ANY_RANK
from engine.ir import Graph, Operand, Shape
from engine.shapes.binding import NAMELESS, declared_text, evaluate_symbol, parse_shape


class ShapeQuestion(NamedTuple):
    """It asks for an input's whole shape, or for the size of one dimension."""

    label: str
    current: str  # empty if it is unknown, or follows from other sizes
    hint: str = ""


def shape_questions(model: Graph) -> list[ShapeQuestion]:
    """Where no symbol occurs twice, each input is asked for whole."""
    alone, sharing = _free_inputs(model)
    questions = [ShapeQuestion(_whole(x), "" if x.dynamic else ", ".join(map(str, x.shape))) for x in alone]
    sizes = {name: size for x in sharing for name, size in zip(_dimensions(x), x.shape, strict=True) if name}
    for name, size in sizes.items():
        others = {other: n for other, n in sizes.items() if other != name}
        if evaluate_symbol(name, others) == size:
            questions.append(ShapeQuestion(name, "", "follows from the others"))
        else:
            questions.append(ShapeQuestion(name, str(size) if size >= 0 else ""))
    return questions


def answered_shapes(model: Graph, answers: Mapping[str, str]) -> dict[str, Shape]:
    """The shape of each free input, from the answers by their questions' labels."""
    alone, sharing = _free_inputs(model)
    shapes = {x.name: parse_shape(x.name, answers[_whole(x)]) for x in alone}
    names = dict.fromkeys(name for x in sharing for name in _dimensions(x) if name)
    given = {name: parse_extent(name, answers[name]) for name in names if answers[name].strip()}

    def size(name: str) -> int:
        found = evaluate_symbol(name, given)
        if found is None:
            raise OptionError(f"The dimension {name!r} has no size. Give a whole number.")
        return found

    for x in sharing:
        shapes[x.name] = tuple(size(name) if name else n for name, n in zip(_dimensions(x), x.shape, strict=True))
    return shapes


def answered_bounds(text: str) -> dict[str, int]:
    """From text such as `seq=512, batch=8`."""
    pairs = [part.rpartition("=") for part in text.split(",") if part.strip()]
    for name, _, bound in pairs:
        if not name.strip():
            raise OptionError(f"A bound is written as NAME=N, such as seq=512, not as {bound.strip()!r}.")
    return {name.strip(): parse_extent(name.strip(), bound) for name, _, bound in pairs}


def _free_inputs(model: Graph) -> tuple[list[Operand], list[Operand]]:
    """Those that are asked for whole, and those that are asked for by their symbols."""
    free = [operand.exact for operand in map(model.operands.__getitem__, model.inputs) if operand.signature]
    ranked = [operand for operand in free if operand.signature != ANY_RANK]
    counts = Counter(name for operand in ranked for name in _dimensions(operand) if name)
    sharing = ranked if any(count > 1 for count in counts.values()) else []
    return [operand for operand in free if operand not in sharing], sharing


def _dimensions(operand: Operand) -> list[str]:
    """A name for each free dimension, and an empty one for each fixed dimension."""
    return [
        "" if isinstance(name, int) else f"{operand.name}, axis {axis}" if name in NAMELESS else name
        for axis, name in enumerate(operand.signature or ())
    ]


def _whole(operand: Operand) -> str:
    return f"{operand.name}: {declared_text(operand)}"


def parse_extent(name: str, text: str) -> int:
    shape = parse_shape(name, text)
    if len(shape) != 1:
        raise OptionError(f"The dimension {name!r} takes one whole number, not {text!r}.")
    return shape[0]
