"""How far each backend's tensors are from the default backend's."""

from engine.backends import DEFAULT
from engine.diffing.verify import TensorCheck, Verification
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import MOST_ROWS, Cell, Row, Sheet, SheetPart

COLUMNS = ("operation", "ran on", "tensor", ">own difference", ">allowed", ">from end to end", "")


def verification_sheet(result: Verification) -> Sheet:
    """The problems in the order that they arise; then the rest, the nearest to its limit first."""
    problems = [tensor for tensor in result.comparisons if tensor.problem]
    sound = [tensor for tensor in result.comparisons if not tensor.problem and tensor.tests_backend]
    blocks = [
        SheetPart(paragraphs=[str(result)]),
        SheetPart("What goes wrong, first to last", columns=COLUMNS, rows=list(map(_row, problems[:MOST_ROWS]))),
        SheetPart("What agrees", columns=COLUMNS, rows=list(map(_row, sorted(sound, key=_share, reverse=True)))),
    ]
    return Sheet(f"Against {DEFAULT}", blocks)


def _share(tensor: TensorCheck) -> float:
    return 1.0 if tensor.problem else tensor.error / (tensor.allowed or 1)


def _row(tensor: TensorCheck) -> Row:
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
    return Row(cells, str(tensor.operand if tensor.operation is None else tensor.operation))
