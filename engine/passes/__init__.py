"""Turns the file's own graph into the one that is planned. Each pass is a function from a graph to a graph."""

from dataclasses import dataclass
from functools import partial

from engine.errors import GraphError
from engine.ir import Graph, Phase, Sizes
from engine.passes.bound_sizes import bound_sizes
from engine.passes.editing import Pass, with_bodies
from engine.passes.expand_functions import expand_functions
from engine.passes.fold_constants import dequantize_weights, fold_constants
from engine.passes.fold_padding import fold_padding
from engine.passes.fold_quantization import fold_quantization
from engine.passes.fold_scaling import fold_scaling
from engine.passes.inline_branches import inline_branches
from engine.passes.keep_caches import keep_caches
from engine.passes.label_layouts import label_layouts
from engine.passes.remove_dead_code import remove_dead_code
from engine.passes.remove_identities import remove_identities
from engine.passes.sum_to_add import sum_to_add
from engine.passes.upgrade import upgrade
from engine.shapes.facts import MISFITS


@dataclass(frozen=True)
class Stage:
    """A graph as the pass of this name left it."""

    name: str
    graph: Graph


@dataclass(frozen=True)
class NamedPass:
    name: str
    run: Pass
    # Whether it merges, splits or removes operations that would otherwise run. The debug policy skips these.
    folds_operations: bool = False
    enters_bodies: bool = True


PASSES = (
    NamedPass("upgrade old opsets", upgrade),
    NamedPass("expand functions", expand_functions, folds_operations=True),
    NamedPass("fold constants", partial(fold_constants, dequantize=False)),
    NamedPass("inline known branches", inline_branches, folds_operations=True),
    NamedPass("remove dead code", remove_dead_code),
    NamedPass("bound sizes that depend on data", bound_sizes, folds_operations=True, enters_bodies=False),
    NamedPass("remove identities", remove_identities, folds_operations=True),
    NamedPass("write Sum as Add", sum_to_add, folds_operations=True),
    NamedPass("write QDQ in integers", fold_quantization, folds_operations=True),
    NamedPass("dequantise weights", dequantize_weights),
    NamedPass("fold padding", fold_padding, folds_operations=True),
    NamedPass("fold batch-norm and bias", fold_scaling, folds_operations=True),
    NamedPass("label layouts", label_layouts),
    NamedPass("keep caches in place", keep_caches),
)


def simplify(graph: Graph, fold_operations: bool = True) -> tuple[Stage, ...]:
    """The graph as it was given, and after each pass that changed it. The last stage is the result.

    The result holds for the input shapes that the graph has now. For others, start again from `infer_shapes`.
    """
    graph.require(Phase.MODEL, to="simplify")
    if fold_operations not in graph.simplified:
        stages = [Stage("as loaded", graph)]
        for step in PASSES:
            if fold_operations or not step.folds_operations:
                result = _run(step, stages[-1].graph)
                if result is not stages[-1].graph:
                    stages.append(Stage(step.name, result))
        graph.simplified[fold_operations] = tuple(stages)
    return graph.simplified[fold_operations]


def specialised(graph: Graph, sizes: Sizes) -> Graph:
    """The graph with some bounded dimensions fixed. It shares the weights that were folded for `graph` so far."""
    fixed = graph.at(sizes)
    for fold_operations, stages in graph.simplified.items():
        last = Stage("simplify for all sizes", stages[-1].graph.at(sizes))
        fixed.simplified[fold_operations] = (Stage("as loaded", fixed), last)
    return fixed


def at_planned_sizes(graph: Graph) -> Graph:
    """The graph without bounds, for the sizes at which its times are predicted."""
    return specialised(graph, {symbol.name: symbol.size for symbol in graph.symbols}) if graph.symbols else graph


def _run(step: NamedPass, graph: Graph) -> Graph:
    try:
        return with_bodies(step.run, graph) if step.enters_bodies else step.run(graph)
    except MISFITS as error:
        raise GraphError(
            f"The pass {step.name!r} met an operation that it cannot make sense of ({error!r}). "
            "Check the model with onnx.checker, or try the debug policy, which folds less."
        ) from error
