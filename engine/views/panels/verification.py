"""How far each backend's tensors are from the default backend's."""

from engine.backends import DEFAULT
from engine.measure.verify import Comparison, Verification
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import MOST_ROWS, Block, Cell, Row, Sheet


def verification_sheet(result: Verification) -> Sheet:
    """The problems in the order that they arise; then the rest, the nearest to its limit first."""
    problems = [found for found in result.comparisons if found.problem]
    sound = [found for found in result.comparisons if not found.problem and found.backend != DEFAULT]
    columns = ["operation", "ran on", "tensor", ">largest difference", ">allowed", ""]
    blocks = [
        Block(paragraphs=[str(result)]),
        Block("What goes wrong, first to last", columns=columns, rows=list(map(_row, problems[:MOST_ROWS]))),
        Block("What agrees", columns=columns, rows=list(map(_row, sorted(sound, key=_share, reverse=True)))),
    ]
    return Sheet(f"Against {DEFAULT}", blocks)


def _share(found: Comparison) -> float:
    return found.error / found.allowed if found.allowed and not found.problem else float(bool(found.problem))


def _row(found: Comparison) -> Row:
    cells = [
        Cell(f"{found.operation} {found.label}"),
        Cell(found.ran_on, color=backend_color(found.ran_on)),
        Cell(str(found.operand), str(found.operand)),
        Cell(f"{found.error:.3g}", share=_share(found)),
        Cell(f"{found.allowed:.3g}"),
        Cell("NaN" if found.has_nan else "diverges", tone="bad") if found.problem else Cell(""),
    ]
    return Row(cells, str(found.operation))
