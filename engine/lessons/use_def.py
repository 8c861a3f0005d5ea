"""Lesson: every operand has one def and a set of uses."""

from engine.formats.text import parse
from engine.ir import Graph, OperationIndex
from engine.lessons.lesson import Lesson, Question

GRAPH = """\
input x: float32[1,256]
h = Relu(x)
square = Mul(h, h)
y = Add(square, h)
output y, h
"""


def use_def_rows(graph: Graph) -> list[dict[str, str]]:
    def named(index: OperationIndex) -> str:
        return f"{index} {graph.operations[index].type}"

    return [
        {
            "operand": f"{index} {operand.name}",
            "def": named(graph.defs[index])
            if index in graph.defs
            else "a constant"
            if operand.constant
            else "an input",
            "uses": ", ".join(map(named, sorted(graph.uses[index]))) or "none",
        }
        for index, operand in graph.operands.items()
    ]


def _uses_of_h() -> str:
    graph = parse(GRAPH)
    return str(len(graph.uses[graph.outputs[1]]))


LESSON = Lesson(
    "use-def",
    "Use-def",
    "A model is a graph of **operations** (@0, @1, …) and the **operands** (%0, %1, …) that flow between them. "
    "Each operand knows its one *def*, the operation that makes it, and its *uses*, those that read it. "
    "Order, copies and memory all follow from these links."
    f"\n\n```text\n{GRAPH}```",
    Question(
        "How many uses does `h` have?",
        ("1", "2", "3", "4"),
        _uses_of_h,
        "Uses are a *set* of operations, so `Mul(h, h)` counts once. Being a model output is not a use.",
    ),
    "Edit the graph. Give `x` a second use, or add an operation that nothing needs and see that it has none.",
)
