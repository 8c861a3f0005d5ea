"""Which dimensions of a model's inputs are bounded: those that the user names, or those that are seen to change."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from engine.errors import InputError, OptionError
from engine.formats.onnx.tensors import ANY_RANK
from engine.ir import Extent, Graph, Operand, Shape, Sizes, Symbol
from engine.ir.extent import extent_at, highest
from engine.shapes.binding import NAMELESS, TOTAL_LENGTH, TOTAL_LENGTH_SUM, Shapes, declared_text, evaluate_symbol
from engine.shapes.facts import Fact
from engine.shapes.propagation import Propagation

InputShapes = Mapping[str, Shape]

PAST_LENGTH, NEW_LENGTH = TOTAL_LENGTH_SUM.split(" + ")
MOST_BOUND = 2**31 - 1  # kernels count in ints
MODEST_BYTES = 64 << 20  # a guessed bound leaves room to grow while no tensor is larger than this
# A guessed bound is first at least this, for a batch and for any other axis. Pages that no run touches cost nothing.
ROOMY = ((16, 512), (4, 128), (1, 1))


def bounded(graph: Graph, shapes: InputShapes, symbols: Sequence[Symbol], bounds: Sizes | None = None) -> Graph:
    """The graph for these shapes of its inputs, in which some extents are formulas of the symbols."""
    inputs = [graph.operands[index] for index in graph.inputs]
    facts = [Fact(shapes.get(operand.name, operand.exact.shape), operand.dtype) for operand in inputs]
    named = {
        name: extent
        for operand, fact in zip(inputs, facts, strict=True)
        for name, extent in zip(_names(operand), fact.shape, strict=False)
        if name
    }
    graph = graph.replace(symbols=tuple(symbols), bounds=dict(bounds or {}))
    return Propagation(graph.format, named).through(graph, facts)[0]


def named_bounds(graph: Graph, bounds: Sizes) -> tuple[Graph, dict[str, int]]:
    """The bounds by their dimensions' names. A dimension without one is named after its place, as `x[1]`."""
    if not isinstance(bounds, Mapping):
        raise OptionError(f"Give the bounds as a dict by dimension, such as {{'seq': 512}}, not as {bounds!r}.")
    inputs, checked = {index: graph.operands[index] for index in graph.inputs}, {}
    for given, bound in bounds.items():
        operand, axis = _dimension(list(inputs.values()), given)
        signature = list(operand.signature or ())
        if signature[axis] in NAMELESS:
            signature[axis] = f"{operand.name}[{axis}]"
            inputs[operand.index] = replace(operand, signature=tuple(signature))
        checked[str(signature[axis])] = _bound(given, bound)
    return graph.replace(operands={**graph.operands, **inputs}), checked


def _dimension(inputs: list[Operand], given: str) -> tuple[Operand, int]:
    free = [(x, axis) for x in inputs for axis, name in enumerate(x.signature or ()) if isinstance(name, str)]
    free = [(operand, axis) for operand, axis in free if operand.signature != ANY_RANK]
    for operand, axis in free:
        alone = sum(other is operand for other, _ in free) == 1
        if given and given in (_names(operand)[axis], f"{operand.name}[{axis}]", operand.name if alone else None):
            return operand, axis
    names = dict.fromkeys(_names(operand)[axis] or f"{operand.name}[{axis}]" for operand, axis in free)
    remedy = f"Choose from {', '.join(names)}." if names else "Export it with a free dimension, or give no bound."
    raise OptionError(f"A bound is given for {given!r}, but the model's inputs have no such free dimension. {remedy}")


def _bound(name: str, given: object) -> int:
    try:
        if 1 <= (bound := operator.index(given)) <= MOST_BOUND:  # type: ignore[arg-type]
            return bound
    except TypeError:
        pass
    raise OptionError(f"The bound of {name!r} must be a whole number from 1 to {MOST_BOUND:,}, not {given!r}.")


def sizes_by_default(graph: Graph, shapes: Shapes, bounds: Sizes) -> Shapes:
    """`shapes`, and its bound for each bounded dimension that they give no size."""
    given: dict[str, int] = {}
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if isinstance(shape := shapes.get(operand.name), Sequence):
            given.update(zip(_names(operand), shape, strict=False))
    given |= {name: size for name, size in shapes.items() if isinstance(size, int)}
    defaults = {name: bound for name, bound in bounds.items() if name not in given and name not in shapes}
    if TOTAL_LENGTH in bounds and _is_sum(graph, TOTAL_LENGTH):
        total = given.get(TOTAL_LENGTH, defaults.pop(TOTAL_LENGTH, 0))
        new = given.get(NEW_LENGTH, min(bounds.get(NEW_LENGTH, 1), total - given.get(PAST_LENGTH, 0)))
        past = min(total - new, bounds.get(PAST_LENGTH, total))
        defaults |= {name: max(n, 0) for name, n in ((NEW_LENGTH, new), (PAST_LENGTH, past)) if name not in given}
    return {**defaults, **shapes}


def with_bounds(exact: Graph, bounds: Sizes) -> Graph:
    """`exact` has the sizes at which times are to be predicted."""
    inputs = [exact.operands[index] for index in exact.inputs]
    sizes = {name: size for x in inputs for name, size in zip(_names(x), x.shape, strict=False) if name}
    extents = {name: size for name, size in sizes.items() if not _is_sum(exact, name)}
    symbols: list[Symbol] = []
    for name, bound in bounds.items():
        if not 0 <= sizes[name] <= bound:
            raise OptionError(f"{name!r} has the size {sizes[name]}, which its bound of {bound} does not allow.")
        if name not in extents and name != TOTAL_LENGTH:
            raise OptionError(f"The dimension {name!r} follows from others. Give bounds for those.")
    limits = {name: bound for name, bound in bounds.items() if name in extents and name != PAST_LENGTH}
    for name in (*limits, PAST_LENGTH):
        bound = bounds.get(name, 0)
        in_total = name == PAST_LENGTH and TOTAL_LENGTH in bounds and TOTAL_LENGTH not in extents
        if in_total and (not bound or bound + highest(extents[NEW_LENGTH]) > bounds[TOTAL_LENGTH]):
            bound = bounds[TOTAL_LENGTH] - extents[NEW_LENGTH]
        if bound:
            holders = [operand.name for operand in inputs if name in _names(operand)]
            symbols.append(Symbol(name, len(symbols), _low([name, *holders], sizes[name]), bound, sizes[name]))
            extents[name] = symbols[-1].extent

    def extent(name: str, size: int) -> int:
        found = evaluate_symbol(name, extents) if name else None
        return size if found is None else found

    shapes = {x.name: tuple(map(extent, _names(x), x.shape)) for x in inputs if _names(x)}
    return bounded(exact, shapes, symbols, bounds)


def _is_sum(graph: Graph, name: str) -> bool:
    """Whether the dimension is declared as a sum of the inputs' other dimensions."""
    others = {other: 1 for index in graph.inputs for other in _names(graph.operands[index]) if other != name}
    return evaluate_symbol(name, others) is not None


def _low(names: Sequence[str], smallest: int) -> int:
    """A cache may be empty. Other dimensions have simpler formulas if they are known not to be."""
    is_cache = any(word in name.lower() for name in names for word in ("past", "cache"))
    return 0 if is_cache and "batch" not in names[0].lower() else min(smallest, 1)


def _names(operand: Operand) -> list[str]:
    """The name of each dimension, or an empty one if it is fixed or nameless."""
    declared = () if operand.signature == ANY_RANK else operand.signature or ()
    return [name if isinstance(name, str) and name not in NAMELESS else "" for name in declared]


def sizes_for(graph: Graph, shapes: InputShapes) -> Sizes | None:
    """The sizes of the bounded dimensions with which the graph's inputs have these shapes, if there are any."""
    pairs: set[tuple[int, int]] = set()
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if operand.name in shapes and operand.shape != shapes[operand.name]:
            if len(operand.shape) != len(shapes[operand.name]):
                return None
            pairs.update(zip(operand.shape, shapes[operand.name], strict=True))
    sizes = {symbol.name: symbol.size for symbol in graph.symbols}
    for extent, size in pairs:
        if isinstance(extent, Extent) and extent.symbol:
            sizes[extent.symbol.name] = size
    allowed = all(symbol.low <= sizes[symbol.name] <= extent_at(symbol.bound, sizes) for symbol in graph.symbols)
    return sizes if allowed and all(extent_at(extent, sizes) == size for extent, size in pairs) else None


def checked_sizes(graph: Graph, given: Sizes) -> Sizes:
    """The size of every bounded dimension: as given, or else as planned."""
    sizes = {symbol.name: symbol.size for symbol in graph.symbols}
    for name in given.keys() - sizes.keys():
        raise OptionError(f"The plan has no bounded dimension {name!r}. It has {', '.join(sizes) or 'none'}.")
    sizes |= given
    for symbol in graph.symbols:
        size, bound = sizes[symbol.name], extent_at(symbol.bound, sizes)
        if not isinstance(size, int | np.integer) or not symbol.low <= size <= bound:
            raise OptionError(f"{symbol.name!r} cannot be {size!r} in this plan. Choose from {symbol.low} to {bound}.")
    return sizes


def require_within_bounds(graph: Graph, shapes: InputShapes) -> None:
    for operand in map(graph.operands.__getitem__, graph.inputs):
        for name, size in zip(_names(operand), shapes.get(operand.name, ()), strict=False):
            if size > graph.bounds.get(name, size):
                raise InputError(
                    f"The input {operand.name!r} is {declared_text(operand)} with {name} = {size}, which is above its "
                    f"bound of {graph.bounds[name]}. Load the model with a larger bound."
                )


def guessed_bounds(graph: Graph, seen: Sequence[InputShapes]) -> Iterator[tuple[InputShapes, list[Symbol]]]:
    """Bounded shapes that cover all the shapes seen, with less and less room to grow.

    A dimension that has always kept step with another, or with the sum of two, is taken to follow from them.
    """
    latest = seen[-1]
    if any(len(shapes[name]) != len(latest[name]) for shapes in seen for name in latest):
        return
    history = {(name, axis): [s[name][axis] for s in seen] for name in latest for axis in range(len(latest[name]))}
    changed = sorted((place for place in history if len(set(history[place])) > 1), key=lambda at: history[at][::-1])
    declared = {operand.name: _names(operand) for operand in map(graph.operands.__getitem__, graph.inputs)}
    for room in (*ROOMY, None):
        shapes, own = {name: list(shape) for name, shape in latest.items()}, dict[Symbol, list[int]]()
        for name, axis in changed:
            sizes = history[name, axis]
            extent = _following(sizes, own)
            if extent is None:
                bound = max(room[axis > 0], 1 << max(sizes).bit_length()) if room else max(sizes)
                label = "".join(declared[name][axis : axis + 1])
                if not label or any(symbol.name == label for symbol in own):
                    label = f"{name}[{axis}]"
                symbol = Symbol(label, len(own), _low([label, name], min(sizes)), bound, sizes[-1])
                own[symbol], extent = sizes, symbol.extent
            shapes[name][axis] = extent
        yield {name: tuple(shape) for name, shape in shapes.items()}, list(own)


def _following(sizes: list[int], others: Mapping[Symbol, list[int]]) -> int | None:
    for terms in (*combinations(others, 1), *combinations(others, 2)):
        rests = {size - sum(others[term][run] for term in terms) for run, size in enumerate(sizes)}
        if len(rests) == 1 and min(rests) >= 0:
            return sum((term.extent for term in terms), min(rests))
    return None
