"""The stages of a plan's graph, from the file's graph to the lowered one, and what each stage changed."""

from collections import Counter
from collections.abc import Iterable

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, OperationIndex
from engine.views.parts.sheets import Row, Sheet, SheetPart, muted
from engine.views.parts.subject import Subject

PLACED, LOWERED = "fused and placed", "lowered"


def stages(plan: Blueprint) -> dict[str, Graph]:
    passes = {stage.name: stage.graph for stage in plan.candidates.stages}
    return passes | {PLACED: plan.candidates.units.graph, LOWERED: plan.graph}


def stage_with(plan: Blueprint, body: Graph, preferred: str) -> str:
    """A stage whose graph holds this very body: the preferred one if it does, or else the latest."""
    graphs = stages(plan)
    for name in (preferred, *reversed(graphs)):
        graph = graphs[name]
        if any(held is body for index in graph.operations for held in graph.bodies(index).values()):
            return name
    return preferred


def at_stage(plan: Blueprint, name: str) -> tuple[Subject, Sheet]:
    """Returns the stage's graph with its new operations marked, and a sheet that lists the changes."""
    graphs = stages(plan)
    position = list(graphs).index(name)
    before, after = list(graphs.values())[max(position - 1, 0)], graphs[name]
    added = [index for index in after.operations if index not in before.operations]
    removed = [index for index in before.operations if index not in after.operations]
    rewritten = [index for index in after.operations if index in before.operations and _differs(index, before, after)]
    if position:
        counts = f"{len(before.operations):,} operations became {len(after.operations):,}."
        blocks = [
            SheetPart(paragraphs=[counts if added or removed else "No operation was added or removed."]),
            _listed("Added", added, after),
            _listed("Fused away" if name == PLACED else "Removed", removed, before),
            _listed("Rewritten", rewritten, after),
        ]
    else:
        types = Counter(operation.type for operation in after.operations.values()).most_common()
        rows = [Row([type, f"{count:,}"]) for type, count in types]
        blocks = [
            SheetPart(
                paragraphs=["This is the graph in the file, before any pass."], columns=["type", ">count"], rows=rows
            )
        ]
    return Subject(after, plan, frozenset([*added, *rewritten])), Sheet("This stage", blocks, name)


def _differs(index: OperationIndex, before: Graph, after: Graph) -> bool:
    old, new = before.operations[index], after.operations[index]
    return (old.type, old.inputs, old.outputs, old.opset) != (new.type, new.inputs, new.outputs, new.opset)


def _listed(title: str, indices: Iterable[OperationIndex], graph: Graph) -> SheetPart:
    rows = [Row([str(i), graph.operations[i].type, muted(graph.operations[i].name[-28:])], str(i)) for i in indices]
    return SheetPart(f"{title}: {len(rows):,}", rows=rows)
