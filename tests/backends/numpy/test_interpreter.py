"""The host's interpreter, and what a tap can do."""

import numpy as np

import engine
from engine.backends.numpy import dispatch
from engine.backends.numpy.interpreter import Interpreter


def test_a_tap_sees_each_operation_and_may_replace_its_result():
    built = engine.GraphBuilder()
    x = built.input("x", (2,))
    graph = built.finish(built.op("Add", built.op("Neg", x), x))
    interpreter, seen = Interpreter(graph, dispatch.prepare), []

    def tap(node, arguments, kernel):
        seen.append(node.type)
        return [10 * arguments[0]] if node.type == "Neg" else kernel(*arguments)

    given = np.array([1, 2], np.float32)
    assert interpreter.run({graph.inputs[0]: given}, tap)[graph.outputs[0]].tolist() == [11, 22]
    assert seen == ["Neg", "Add"]
    assert interpreter(given)[0].tolist() == [0, 0]
