"""Lesson: every operand has one def and a set of uses."""

from engine.common.glossary import define
from engine.errors import GlassrunError
from engine.frontend.text import parse
from engine.ir import Graph
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.views.parts.sheets import Row, Sheet, SheetPart, links

GRAPH = """\
input x: float32[1,256]
h = Relu(x)
square = Mul(h, h)
y = Add(square, h)
output y, h
"""


class UseDef(Attempt, frozen=True):
    text: str = GRAPH

    def conclusion(self) -> str:
        try:
            graph = parse(self.text)
        except GlassrunError:
            return ""
        uses = max((len(graph.uses[index]) for index in graph.inputs), default=0)
        moral = "An operand may have any number of uses, but never more than one def."
        return f"The input now has {uses} uses. {moral}" if uses > 1 else ""


def use_def_sheet(graph: Graph) -> Sheet:
    rows = []
    for index, operand in graph.operands.items():
        origin = links([graph.defs[index]]) if index in graph.defs else "a constant" if operand.constant else "an input"
        rows.append(Row([f"{index} {operand.name}", origin, links(sorted(graph.uses[index])) or "none"], str(index)))
    return Sheet("Use-def table", [SheetPart(columns=["operand", "def", "uses"], rows=rows)])


def _uses_of_h() -> str:
    graph = parse(GRAPH)
    return str(len(graph.uses[graph.outputs[1]]))


LESSON = Lesson(
    "use-def",
    "Use-def",
    "One def, a set of uses",
    "A neural network is a *graph* of small calculations, which pass tensors to each other. "
    f"{define('tensor', 'operation', 'operand')}\n\n{define('def', 'use')} "
    "The order of the calculations, and the memory that they need, follow from these links.\n\n"
    "Each line below is an input, an operation or the outputs. `Relu` turns negative numbers into 0, "
    "`Mul` multiplies and `Add` adds.",
    Question(
        "How many uses does `h` have?",
        ("1", "2", "3", "4"),
        _uses_of_h,
        "`Mul` and `Add` read `h`. Uses are a *set* of operations, so `Mul(h, h)` counts once. "
        "Being a model output is not a use.",
    ),
    "Edit the graph to give `x` a second use: change `Mul(h, h)` to `Mul(h, x)`, for example.",
    UseDef,
    GRAPH,
)
