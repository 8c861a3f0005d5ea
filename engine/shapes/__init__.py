"""Shape inference on the IR, for a graph of any format."""

from collections import defaultdict
from collections.abc import Mapping

from engine.common.notes import likewise
from engine.errors import GraphError, LimitError, OptionError
from engine.ir import UNKNOWN, UNRANKED, Graph, OperandIndex, Sizes
from engine.shapes import ml, onnxruntime_rules, rules, tflite  # noqa: F401 (they register themselves)
from engine.shapes.binding import Shapes, Symbols, declared_text, fits, given_shapes, redeclared
from engine.shapes.bounds import named_bounds, sizes_by_default, with_bounds
from engine.shapes.checks import check_resized
from engine.shapes.defaults import Bound, Defaults
from engine.shapes.facts import Fact, shape_rule  # noqa: F401
from engine.shapes.propagation import Propagation

NO_DEFAULT = "No default size fits the model's free dimensions, so they are unknown. With the usual ones: "
NO_RANK = "The model does not say what shape its input has, so it is planned as dynamic. Give the shape."


class ShapeNote(str):
    """A note on the inputs' shapes. Inferring them again replaces it."""

    inputs: tuple[OperandIndex, ...] = ()  # if it is about some inputs, it stays until their shapes are given


def infer_shapes(graph: Graph, shapes: Shapes | None = None, bounds: Sizes | None = None) -> Graph:
    """Bind the inputs' dimensions, free or fixed, and give every operand its shape and dtype.

    A dimension that `shapes` leaves out keeps the size it had, or else gets a default, which the notes state.
    With `bounds`, the graph holds for all sizes up to them, and `shapes` chooses those at which times are predicted.
    """
    if not isinstance(shapes, Mapping | None):
        raise OptionError(f"Give the shapes as a dict by input name, such as {{'x': (1, 3)}}, not as {shapes!r}.")
    if graph.symbols:
        graph = graph.at({symbol.name: symbol.size for symbol in graph.symbols}).replace(bounds={})
    if bounds is None or bounds == {}:
        return _exactly(graph, shapes)
    graph, bounds = named_bounds(graph, bounds)
    exact = _exactly(graph, sizes_by_default(graph, shapes or {}, bounds))
    result = with_bounds(exact, bounds)
    if any(operand.dynamic and not exact.operands[index].dynamic for index, operand in result.operands.items()):
        _exactly(exact, sizes_by_default(exact, {}, bounds))  # this says so if the model cannot take the bound
    return result


def _exactly(graph: Graph, shapes: Shapes | None) -> Graph:
    bound, symbols = given_shapes(graph, shapes or {})
    changed = {index for index, shape in bound.items() if shape != graph.operands[index].shape}
    named = {index for index in graph.inputs if graph.operands[index].name in (shapes or {})}
    guessed = [index for note in graph.notes if isinstance(note, ShapeNote) for index in note.inputs]
    notes = tuple(note for note in graph.notes if not isinstance(note, ShapeNote))
    notes += _default_notes(graph, {index: bound[index] for index in guessed if index not in changed | named})
    if any(shape == UNRANKED and not graph.operands[index].dtype.hasobject for index, shape in bound.items()):
        notes += (ShapeNote(NO_RANK),)
    resized = [graph.operands[index] for index in sorted(changed) if not fits(graph.operands[index], bound[index])]
    if not resized:
        return _with_defaults(graph, bound, symbols, notes)
    try:
        inferred = _with_defaults(redeclared(graph, bound), bound, symbols, notes)
        check_resized(graph, inferred)
    except GraphError as error:
        raise OptionError(
            f"{resized[0].name!r} cannot have the shape {list(bound[resized[0].index])}: the model declares "
            f"{declared_text(resized[0])}, and its operations do not follow the change. {error}"
        ) from error
    return inferred


def _with_defaults(graph: Graph, bound: Bound, symbols: Symbols, notes: tuple[str, ...]) -> Graph:
    free = [index for index, shape in bound.items() if UNKNOWN in shape]

    def attempt(guess: Bound, guessed_symbols: Symbols) -> Graph:
        return _infer(graph, guess, guessed_symbols, notes + _default_notes(graph, {i: guess[i] for i in free}))

    if free:
        try:
            return Defaults(graph, bound, symbols).first_that_fits(attempt)
        except (GraphError, LimitError) as error:
            notes += (ShapeNote(NO_DEFAULT + str(error)),)
    return _infer(graph, bound, symbols, notes)


def propagate(graph: Graph) -> Graph:
    """Infer again from the inputs as they are, after a pass has changed the graph."""
    return Propagation(graph.format, {}).through(graph, [Fact.of(graph.operands[index]) for index in graph.inputs])[0]


def _infer(graph: Graph, bound: Bound, symbols: Symbols, notes: tuple[str, ...]) -> Graph:
    inputs = [Fact(bound[index], graph.operands[index].dtype) for index in graph.inputs]
    inferred, _ = Propagation(graph.format, symbols).through(graph, inputs, strict=True)
    return inferred if notes == graph.notes else inferred.replace(notes=notes)


def _default_notes(graph: Graph, defaults: Bound) -> tuple[str, ...]:
    """One for all the inputs that are declared alike and got the same shape, such as a decoder's caches."""
    alike = defaultdict(list)
    for index, shape in defaults.items():
        alike[graph.operands[index].signature or ("?",) * len(shape), shape].append(index)
    notes = []
    for (declared, shape), inputs in alike.items():
        first, *others = (repr(graph.operands[index].name) for index in inputs)
        note = ShapeNote(
            f"Planned with a default shape: {first} is "
            f"[{','.join(map(str, declared))}], taken as [{','.join(map(str, shape))}]. "
            f"Give its shape to plan for another.{likewise(others)}"
        )
        note.inputs = tuple(inputs)
        notes.append(note)
    return tuple(notes)
