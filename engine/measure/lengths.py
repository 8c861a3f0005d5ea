"""The sizes at which a bounded model is measured, and its inputs at each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from engine.common.progress import Progress, portion
from engine.decoding.graphs import stage_inputs
from engine.errors import InputError, RunError
from engine.ir import Array, Graph, Sizes
from engine.ir.extent import extent_at
from engine.plan.plan import Plan
from engine.plan.sized import SizedPlan

# The sizes of a dimension are its bound over each of these. With several dimensions, each gets fewer.
DIVISORS, FEW_DIVISORS = (1, 2, 4, 16, 64), (1, 4)


def at_other_sizes(
    plans: Sequence[Plan], inputs: Mapping[str, Array], progress: Progress
) -> dict[Plan, Mapping[str, Array]]:
    """Each plan at the other sizes of its bounded dimensions, with its inputs there."""
    model, found = plans[0].model, dict[Plan, Mapping[str, Array]]()
    if not model.symbols:
        return found
    fed = [(sizes, inputs_at(model, inputs, sizes)) for sizes in other_sizes(model)]
    for done, plan in enumerate(plans):
        plan.prepare(portion(progress, done / len(plans), (done + 1) / len(plans)))
        for sizes, arrays in fed:
            resized = SizedPlan(plan, sizes, plan.session)
            if model.caches or _runs(resized, arrays):
                found[resized] = arrays
    return found


def _runs(plan: Plan, inputs: Mapping[str, Array]) -> bool:
    """A model may need a least length, or inputs whose values match their shapes. Such a size is extrapolated."""
    try:
        plan.run(inputs)
    except (InputError, RunError):
        return False
    return True


def other_sizes(graph: Graph) -> list[Sizes]:
    """The sizes to measure beside the graph's own.

    A dimension steps down from its bound while the others keep their own sizes. One that follows another's bound,
    as a cache does, is first made to fit. The last point has every dimension at its smallest.
    """
    own = {symbol.name: symbol.size for symbol in graph.symbols}
    found: list[Sizes] = [own]
    for symbol in graph.symbols:
        top = extent_at(symbol.bound, own)
        steps = [top // divisor for divisor in (DIVISORS if len(own) == 1 else FEW_DIVISORS)]
        found += [_allowed(graph, {**own, symbol.name: size}) for size in (*steps, symbol.low)]
    found.append(_allowed(graph, dict.fromkeys(own, 0)))
    return [sizes for number, sizes in enumerate(found) if number and sizes not in found[:number]]


def _allowed(graph: Graph, wanted: Sizes) -> Sizes:
    sizes = dict(wanted)
    for symbol in graph.symbols:
        sizes[symbol.name] = max(symbol.low, min(sizes[symbol.name], extent_at(symbol.bound, sizes)))
    return sizes


def inputs_at(graph: Graph, given: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    """The given inputs, cut or repeated to these sizes. A decoder's plan gets those that its decoder would give."""
    if graph.caches:
        return stage_inputs(graph, sizes)
    return {**given, **dict(_resized(graph, given, sizes))}


def _resized(graph: Graph, given: Mapping[str, Array], sizes: Sizes) -> Iterator[tuple[str, Array]]:
    for operand in map(graph.operands.__getitem__, graph.inputs):
        if operand.varies:
            yield operand.name, np.resize(given[operand.name], operand.at(sizes).shape)
