import numpy as np
import pytest

import engine
from engine.errors import GraphError, PhaseError
from engine.ir import Builder, Layout, Operand, OperandIndex, OperationIndex, Phase, Role


def with_operands(*names):
    builder = Builder()
    return builder, *(builder.add_operand(name, (2,), np.float32) for name in names)


def square_then_negate():
    builder, x, square, y = with_operands("x", "square", "y")
    builder.add_operation("Neg", [square], [y])
    builder.add_operation("Mul", [x, x], [square])
    return builder, builder.finish([x], [y, square])


def test_indices_are_written_with_their_sigils():
    assert f"{OperationIndex(3)} {OperandIndex(7)} {[OperandIndex(1)]}" == "@3 %7 [%1]"


def test_finishing_fills_in_one_def_and_a_set_of_uses():
    _, graph = square_then_negate()
    assert graph.defs == {1: 1, 2: 0}
    assert graph.uses == {0: {1}, 1: {0}, 2: set()}


def test_operations_given_out_of_order_keep_their_indices_but_iterate_in_a_running_order():
    _, graph = square_then_negate()
    assert list(graph.operations) == [1, 0]


def test_a_cycle_is_named_without_what_merely_hangs_on_it():
    builder, x, a, b, c, y = with_operands("x", "a", "b", "c", "y")
    builder.add_operation("Abs", [c], [y])
    builder.add_operation("Add", [x, c], [a], name="first")
    builder.add_operation("Relu", [a], [b])
    builder.add_operation("Neg", [b], [c])
    with pytest.raises(GraphError, match=r"cycle: @3 Neg -> @1 Add 'first' -> @2 Relu -> @3 Neg\."):
        builder.finish([x], [y])


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([([0, 1], [2])], r"%1 'a' is dangling.*read by @0"),
        ([([0], [2]), ([0], [2])], r"%2 'y' is defined twice, by @0 Op and by @1 Op"),
        ([([0, 9], [2])], r"@0 Op names the operand %9"),
        ([([0], [2]), ([], [0])], r"%0 'x' is a model input, yet @1 Op defines it"),
        ([([0], [1])], r"%2 'y' is dangling"),
    ],
)
def test_a_broken_graph_names_its_fault(operations, message):
    builder, x, _, y = with_operands("x", "a", "y")
    for inputs, outputs in operations:
        builder.add_operation("Op", map(OperandIndex, inputs), map(OperandIndex, outputs))
    with pytest.raises(GraphError, match=message):
        builder.finish([x], [y])


def test_a_use_before_its_def_is_refused():
    _, graph = square_then_negate()
    with pytest.raises(GraphError, match=r"@0 Neg reads %1 'square' before @1 Mul defines it"):
        graph.replace(operations=dict(reversed(graph.operations.items())))


def test_the_users_of_a_state_must_keep_the_file_s_order():
    builder = Builder()
    state = builder.add_operand("state", (1,), "float32", role=Role.STATE)
    outputs = [builder.add_operand(name, (1,), "float32") for name in "ab"]
    for output in outputs:
        builder.add_operation("Op", [state], [output])
    graph = builder.finish([], outputs)
    with pytest.raises(GraphError, match="@1 runs before @0, but they share a state"):
        graph.replace(operations=dict(reversed(graph.operations.items())))


def test_phases_go_one_way():
    builder, graph = square_then_negate()
    assert graph.phase is Phase.MODEL
    with pytest.raises(PhaseError, match="left the building phase"):
        builder.add_operand("late")
    linearized = engine.compile(graph, ["numpy"]).graph
    assert (graph.phase, linearized.phase) == (Phase.MODEL, Phase.LINEARIZED)
    with pytest.raises(PhaseError, match="linearized graph cannot go back to the model phase"):
        linearized.replace(phase=Phase.MODEL)
    with pytest.raises(PhaseError, match="Cannot compile a graph in the linearized phase"):
        engine.compile(linearized, ["numpy"])


def test_users_of_a_state_keep_the_order_of_the_file():
    builder, x, y = with_operands("x", "y")
    state = builder.add_operand("state", (2,), np.float32, role=Role.STATE)
    builder.add_operation("Assign", [state, x], [])
    builder.add_operation("Read", [state], [y])
    assert builder.finish([x], [y]).predecessors == {0: (), 1: (0,)}


@pytest.mark.parametrize(
    ("shape", "layout", "axes", "relaid"),
    [
        ((1, 3, 4, 5), Layout.NCHW, (0, 2, 3, 1), True),
        ((1, 3, 1, 1), Layout.NCHW, (0, 2, 3, 1), False),
        ((1, 3, 4, 5), Layout.NHWC, (0, 1, 2, 3), False),
        ((1, 3, 4, 5), Layout.PLAIN, (0, 1, 2, 3), False),
    ],
)
def test_only_images_change_their_order_on_a_channels_last_backend(shape, layout, axes, relaid):
    operand = Operand(OperandIndex(0), "x", shape, np.dtype(np.float32), layout=layout)
    assert (operand.axes(Layout.NHWC), operand.relaid(Layout.NHWC)) == (axes, relaid)
