"""How far each backend's tensors are from the default backend's."""

from collections.abc import Mapping

from engine.backends import DEFAULT
from engine.compiler.blueprint import Blueprint
from engine.diffing.verify import TensorCheck, Verification
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import MOST_ROWS, Cell, Row, Sheet, SheetPart

COLUMNS = ("operation", "ran on", "tensor", ">own difference", ">allowed", ">from end to end", "")


def verification_sheet(result: Verification, plan: Blueprint) -> Sheet:
    """The problems in the order that they arise; then the rest, the nearest to its limit first."""
    problems = [tensor for tensor in result.comparisons if tensor.problem][:MOST_ROWS]
    sound = [tensor for tensor in result.comparisons if not tensor.problem and tensor.tests_backend]
    sound.sort(key=_share, reverse=True)
    keys = _keys(plan)
    blocks = [
        SheetPart(paragraphs=result.notes if problems else [str(result)]),
        SheetPart("What goes wrong, first to last", columns=COLUMNS, rows=[_row(each, keys) for each in problems]),
        SheetPart("What agrees", columns=COLUMNS, rows=[_row(each, keys) for each in sound]),
    ]
    return Sheet(f"Against {DEFAULT}", blocks)


def culprit_key(result: Verification, plan: Blueprint) -> str | None:
    """What to select in the plan's graph to show the first problem."""
    return _key(result.first_problem, _keys(plan)) if result.first_problem else None


def _keys(plan: Blueprint) -> dict[int, str]:
    """An operation that was fused or folded is drawn as part of its unit."""
    members = ((index, member) for index, unit in plan.lowered.units.items() for member in unit.members)
    return {origin.index: str(index) for index, member in members for origin in member.operation.origins}


def _key(tensor: TensorCheck, keys: Mapping[int, str]) -> str:
    return str(tensor.operand) if tensor.operation is None else keys.get(tensor.operation, str(tensor.operation))


def _share(tensor: TensorCheck) -> float:
    return 1.0 if tensor.problem else tensor.error / (tensor.allowed or 1)


def _row(tensor: TensorCheck, keys: Mapping[int, str]) -> Row:
    figures = [
        Cell(f"{tensor.error:.3g}", share=_share(tensor)),
        Cell(f"{tensor.allowed:.3g}"),
        Cell(f"{tensor.drift:.3g}"),
    ]
    cells = [
        Cell(tensor.subject),
        Cell(f"{tensor.ran_on} (emulated)" if tensor.emulated else tensor.ran_on, color=backend_color(tensor.ran_on)),
        Cell(str(tensor.operand), str(tensor.operand)),
        *([Cell("")] * len(figures) if tensor.fault else figures),
        Cell(tensor.fault or "diverges", tone="bad") if tensor.problem else Cell(""),
    ]
    return Row(cells, _key(tensor, keys))
