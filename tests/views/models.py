"""Models for the tests of views and pages."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import engine

HOSTILE = (
    '<img src="planted.png" class="planted" onerror="window.planted=1">',
    "**bold** [link](planted) ![picture](planted.png) $x^2$ :red[red] :smile:",
    '"]; planted [label="dot \\N &amp; \\',
    "=SUM(1+1)</script><script>window.planted=1</script>",
)


def tensor(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def finished(graph, *domains):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21), *domains])


def hostile_model():
    """Every name is HTML, Markdown, DOT or a formula."""
    html, markdown, dot, formula = HOSTILE
    nodes = [
        helper.make_node("Mul", [html, "@weights"], [dot], formula),
        helper.make_node("Softmax", [dot], [formula], markdown),
        helper.make_node("Neg", [formula], [markdown], html),
    ]
    weights = numpy_helper.from_array(np.arange(4, dtype=np.float32), "@weights")
    return finished(helper.make_graph(nodes, html, [tensor(html, [markdown, 4])], [tensor(markdown, None)], [weights]))


def hostile_type_model():
    """Nobody can run its one operation, whose very type is HTML."""
    node = helper.make_node(HOSTILE[0], ["x"], ["y"], domain="odd", note=HOSTILE[1])
    graph = helper.make_graph([node], "odd", [tensor("x", [4])], [tensor("y", [4])])
    return finished(graph, helper.make_opsetid("odd", 1))


def branching_model():
    def branch(type):
        return helper.make_graph([helper.make_node(type, ["x"], [type])], type, [], [tensor(type, [4])])

    node = helper.make_node("If", ["flag"], ["y"], then_branch=branch("Cos"), else_branch=branch("Sin"))
    inputs = [tensor("flag", [], TensorProto.BOOL), tensor("x", [4])]
    return finished(helper.make_graph([node], "branching", inputs, [tensor("y", [4])]))


def split_plan():
    """The int8 example as TFLite would place it: an NPU's partitions between the Pads that it refuses."""
    return engine.compile(engine.example("mobilenet_int8"), ["numpy", "npu"], engine.ExecTime(), "delegate")


def long_chain(length):
    net = engine.GraphBuilder("chain")
    value = net.input("x", (4,))
    for position in range(length):
        value = net.op("Softmax", value, name=f"link {position}")
    return net.finish(value)
