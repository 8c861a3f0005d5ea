"""Shape inference on the IR, for a graph of any format."""

from collections.abc import Mapping

from engine.errors import GraphError, LimitError, OptionError
from engine.ir import UNKNOWN, UNRANKED, Graph, OperandIndex, Shape
from engine.shapes import onnxruntime_rules, rules, tflite  # noqa: F401 (they register themselves)
from engine.shapes.binding import Shapes, Symbols, defaults, given_shapes
from engine.shapes.facts import Fact, shape_rule
from engine.shapes.propagation import Propagation

__all__ = ["Fact", "Shapes", "infer_shapes", "propagate", "shape_rule"]

NO_DEFAULT = "No default size fits the model's free dimensions, so they are unknown. With the usual ones: "
NO_RANK = "The model does not say what shape its input has, so it is planned as dynamic. Give the shape."


class ShapeNote(str):
    """A note on the inputs' shapes. Inferring them again replaces it."""

    input: OperandIndex | None = None  # if it is about one input, it stays until that input's shape is given


def infer_shapes(graph: Graph, shapes: Shapes | None = None) -> Graph:
    """Bind the inputs' free dimensions and give every operand its shape and dtype.

    A dimension that `shapes` leaves out keeps the size it had, or else gets a default, which the notes state.
    """
    if not isinstance(shapes, Mapping | None):
        raise OptionError(f"Give the shapes as a dict by input name, such as {{'x': (1, 3)}}, not as {shapes!r}.")
    bound, symbols = given_shapes(graph, shapes or {})
    changed = {index for index, shape in bound.items() if shape != graph.operands[index].shape}
    named = {index for index in graph.inputs if graph.operands[index].name in (shapes or {})}
    outdated = {None, *changed, *named}
    notes = tuple(note for note in graph.notes if not (isinstance(note, ShapeNote) and note.input in outdated))
    if any(shape == UNRANKED and not graph.operands[index].dtype.hasobject for index, shape in bound.items()):
        notes += (ShapeNote(NO_RANK),)

    free = [index for index, shape in bound.items() if UNKNOWN in shape]
    misfits = []
    for guess, guessed_symbols in defaults(graph, bound, symbols) if free else ():
        stated = tuple(_note(graph, index, guess[index]) for index in free)
        try:
            return _infer(graph, guess, guessed_symbols, notes + stated)
        except (GraphError, LimitError) as error:  # our default may be the cause, so try the next one
            misfits.append(str(error))
    if misfits:
        notes += (ShapeNote(NO_DEFAULT + misfits[0]),)
    return _infer(graph, bound, symbols, notes)


def propagate(graph: Graph) -> Graph:
    """Infer again from the inputs as they are, after a pass has changed the graph."""
    return Propagation(graph.format, {}).through(graph, [Fact.of(graph.operands[index]) for index in graph.inputs])[0]


def _infer(graph: Graph, bound: Mapping[OperandIndex, Shape], symbols: Symbols, notes: tuple[str, ...]) -> Graph:
    inputs = [Fact(bound[index], graph.operands[index].dtype) for index in graph.inputs]
    inferred, _ = Propagation(graph.format, symbols).through(graph, inputs, strict=True)
    return inferred if notes == graph.notes else inferred.replace(notes=notes)


def _note(graph: Graph, index: OperandIndex, shape: Shape) -> str:
    operand = graph.operands[index]
    declared = ",".join(map(str, operand.signature or ["?"] * len(shape)))
    note = ShapeNote(
        f"Planned with a default shape: {operand.name!r} is [{declared}], taken as [{','.join(map(str, shape))}]. "
        "Give its shape to plan for another."
    )
    note.input = index
    return note
