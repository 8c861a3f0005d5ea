"""Plans for inputs whose shapes change from run to run, though the user gave no bound."""

from collections.abc import Sequence

from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.errors import GlassrunError
from engine.ir import Graph, Role
from engine.ops import traits_of
from engine.shapes.bounds import MODEST_BYTES, InputShapes, bounded, guessed_bounds

MOST_GROWTH = 8  # a tensor that is not modest still gets room for so many times its present size


def bounded_blueprint(exact: Blueprint, seen: Sequence[InputShapes]) -> Blueprint | None:
    """One plan for all these shapes and larger ones. None if it would take costly work away from a backend."""
    if exact.candidates.device_memory or any(backend.places for backend in exact.options.backends):
        return None
    for shapes, symbols in guessed_bounds(exact.model, seen):
        try:
            model = bounded(exact.model, shapes, symbols)
            if _dynamic(model) > _dynamic(exact.model) or not _modest(model):
                continue
            blueprint = make_blueprint(model, exact.options)
        except GlassrunError:  # a limit or a budget may allow a lower bound; the exact plan reports anything else
            continue
        return blueprint if _keeps_backends(exact, blueprint) else None
    return None


def changed_axes(seen: Sequence[InputShapes]) -> frozenset[tuple[str, int]]:
    pairs = ((name, zip(shape, other[name], strict=False)) for name, shape in seen[0].items() for other in seen[1:])
    return frozenset((name, axis) for name, sizes in pairs for axis, (a, b) in enumerate(sizes) if a != b)


def _dynamic(graph: Graph) -> int:
    return sum(operand.dynamic for operand in graph.operands.values())


def _modest(graph: Graph) -> bool:
    varying = (operand for operand in graph.operands.values() if operand.varies and operand.role is Role.TENSOR)
    return all(operand.nbytes <= max(MODEST_BYTES, MOST_GROWTH * operand.exact.nbytes) for operand in varying)


def _keeps_backends(exact: Blueprint, bounded: Blueprint) -> bool:
    before, after = exact.candidates.units, bounded.candidates.units
    return all(
        len(after.support[index].able) >= len(before.support[index].able)
        and after.support[index].able[0] is before.support[index].able[0]
        for index, operation in after.source.operations.items()
        if traits_of(operation.type).costly and index in before.support
    )
