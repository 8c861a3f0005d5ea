import doctest

import numpy as np
import pytest

import engine
from engine import GraphBuilder
from engine.errors import GraphError, PhaseError
from tests.onnx_models import floats, run, types


def test_the_example_in_the_docstring():
    assert doctest.testmod(engine.frontend.builder) == (0, 4)


def test_shapes_are_known_at_once_and_python_numbers_become_constants():
    net = GraphBuilder()
    x = net.input("x", (2, 6))
    left, right = net.op_with_outputs("Split", [x], ["left", "right"], axis=1, num_outputs=2)
    y = net.op("Reshape", net.op("Mul", net.op("Sub", left, right), 0.5), [-1], name="y")
    assert (left.type_text, y.type_text) == ("float32[2,3]", "float32[6]")
    value = floats(2, 6)
    np.testing.assert_array_equal(run(net.finish(y), {"x": value})["y"], (value[:, :3] - value[:, 3:]).ravel() / 2)


def test_a_mistake_is_reported_where_it_is_made_and_building_can_go_on():
    net = GraphBuilder()
    x = net.input("x", ("batch", 6))
    with pytest.raises(GraphError, match=r"MatMul 'matmul_0' cannot take float32\[\?,6\], float32\[5,2\]"):
        net.op("MatMul", x, net.weights(5, 2))
    graph = net.finish(net.dense(x, 2), shapes={"batch": 3})
    assert types(graph) == ["MatMul", "Add"]
    assert graph.operands[graph.outputs[0]].shape == (3, 2)


def test_building_after_finish_is_a_phase_error():
    net = GraphBuilder()
    y = net.op("Relu", net.input("x", (2,)))
    net.finish(y)
    for build in (
        lambda: net.op("Neg", y),
        lambda: net.input("z", (1,)),
        lambda: net.constant(1),
        lambda: net.finish(y),
    ):
        with pytest.raises(PhaseError, match="left the building phase"):
            build()


def test_an_operand_of_another_builder_is_refused():
    with pytest.raises(GraphError, match="belongs to another graph"):
        GraphBuilder().op("Relu", GraphBuilder().input("x", (2,)))


def test_the_seed_decides_the_weights_and_the_digest():
    def build(seed):
        net = GraphBuilder(seed=seed)
        return net.finish(net.dense(net.input("x", (1, 4)), 4)).digest

    assert build(1) == build(1) != build(2)
