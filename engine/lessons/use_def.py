"""Lesson: every operand has one def and a set of uses."""

from engine.common.glossary import define
from engine.frontend.text import parse
from engine.ir import Graph
from engine.lessons.lesson import Lesson, Question
from engine.views.parts.sheets import Block, Row, Sheet, links

GRAPH = """\
input x: float32[1,256]
h = Relu(x)
square = Mul(h, h)
y = Add(square, h)
output y, h
"""


def use_def_sheet(graph: Graph) -> Sheet:
    rows = []
    for index, operand in graph.operands.items():
        origin = links([graph.defs[index]]) if index in graph.defs else "a constant" if operand.constant else "an input"
        rows.append(Row([f"{index} {operand.name}", origin, links(sorted(graph.uses[index])) or "none"], str(index)))
    return Sheet("Use-def table", [Block(columns=["operand", "def", "uses"], rows=rows)])


def _uses_of_h() -> str:
    graph = parse(GRAPH)
    return str(len(graph.uses[graph.outputs[1]]))


LESSON = Lesson(
    "use-def",
    "Use-def",
    "One def, a set of uses",
    f"{define('operation', 'operand', 'def', 'use')} Order, copies and memory all follow from these links.",
    Question(
        "How many uses does `h` have?",
        ("1", "2", "3", "4"),
        _uses_of_h,
        "Uses are a *set* of operations, so `Mul(h, h)` counts once. Being a model output is not a use.",
    ),
    "Edit the graph. Give `x` a second use, or add an operation that nothing needs and see that it has none.",
    GRAPH,
)
