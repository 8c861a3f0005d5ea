"""Where `verify` says that NaNs and infinities begin, and which of them it calls a problem."""

import numpy as np
import pytest

import engine

INF = np.inf
MASK = np.float32([0, -INF])


def verified(build, x):
    net = engine.GraphBuilder()
    x = np.float32(x)
    graph = net.finish(net.op("Identity", build(net, net.input("x", x.shape)), name="y"))
    return engine.verify(graph, {"x": x}, ["numpy"])


def chain(*types):
    def build(net, x):
        for type in types:
            x = net.op(type, x)
        return x

    return build


def fused(net, x):
    shifted = net.op("Add", net.op("Conv", x, np.ones((1, 1, 1, 1), "f")), 0.5)
    return net.op("Tanh", net.op("Mul", net.op("Sqrt", shifted), 0.5))


def negative_variance(net, x):
    one = np.ones(1, "f")
    return net.op("BatchNormalization", net.op("Conv", x, np.ones((1, 1, 1, 1), "f")), one, one, one, -one)


def overflowing_softmax(net, x):
    powers = net.op("Exp", x)
    return net.op("Div", powers, net.op("ReduceSum", powers))


def guarded_root(net, x):
    return net.op("Where", net.op("Less", x, 0.0), 0.0, net.op("Sqrt", x))


@pytest.mark.parametrize(
    ("build", "x", "culprit", "problem"),
    [
        (fused, [[[[-1, 1]]]], "@2 Sqrt", "makes a NaN"),
        (lambda net, x: net.op("Mul", x, net.op("Sqrt", -1.0)), [1], "@0 Sqrt", "makes a NaN"),
        (negative_variance, [[[[1, 2]]]], "@1 BatchNormalization", "makes a NaN"),
        (chain("Neg", "Sqrt", "ArgMax"), [1, -1], "@1 Sqrt", "makes a NaN"),
        (chain("Neg", "Exp", "Abs"), [-200], "@1 Exp", "makes an infinity, which reaches the output 'y'"),
        (overflowing_softmax, [200, 1], "@0 Exp", "makes an infinity, which leads to a NaN at @2 Div"),
        (lambda net, x: net.op("Add", x, net.op("Log", 0.0)), [1], "@0 Log", "makes an infinity, which reaches"),
        (lambda net, x: net.op("Exp", net.op("Add", x, MASK)), [200, 1], "@1 Exp", "makes an infinity"),
        (lambda net, x: net.op("Softmax", net.op("Add", x, -INF)), [1, 2], "@1 Softmax", "makes a NaN"),
    ],
)
def test_the_file_s_own_operation_is_named(build, x, culprit, problem):
    result = verified(build, x)
    assert f"{result.first_problem.operation} {result.first_problem.label}" == culprit
    assert str(result).startswith(f"{culprit} on numpy is the first that goes wrong: it {problem}")


@pytest.mark.parametrize(
    ("build", "x", "sentence"),
    [
        (chain("Abs", "Sqrt"), [np.nan, 1], "The input 'x' holds a NaN."),
        (chain("Abs"), [INF], "The input 'x' holds an infinity."),
        (chain("Softmax"), [INF, 1], "The input 'x' holds an infinity. After it, @0 Softmax on numpy is the first"),
        (lambda net, x: net.op("Mul", x, net.constant(np.nan, "w")), [1], "The constant 'w' holds a NaN."),
        (lambda net, x: net.op("MatMul", x, net.constant([[INF]], "w")), [[1]], "The constant 'w' holds an infinity."),
    ],
)
def test_an_input_or_a_constant_is_blamed_for_what_it_holds(build, x, sentence):
    result = verified(build, x)
    assert result.first_problem.operation is None
    assert str(result).startswith(sentence)
    assert sentence.startswith(result.first_problem.subject)


@pytest.mark.parametrize(
    ("build", "x", "note"),
    [
        (lambda net, x: net.op("Softmax", net.op("Add", x, net.constant(MASK, "m"))), [1, 2], "at the constant 'm'"),
        (lambda net, x: net.op("Add", x, net.constant(MASK, "m")), [1, 2], "'m', and reaches the output 'y'"),
        (lambda net, x: net.op("Clip", net.op("Log", x), -10.0), [0], "infinity that begins at @0 Log, and does not"),
        (lambda net, x: net.op("Add", x, net.op("ConstantOfShape", [1], value=MASK[1:])), [1], "@0 ConstantOfShape"),
        (chain("Softmax"), MASK, "infinity that begins at the input 'x', and does not reach the outputs"),
        (guarded_root, [-1, 4], "No output holds a NaN. There is nothing"),
        (guarded_root, [-1, 4], "NaN that begins at @1 Sqrt, and does not reach the outputs"),
    ],
)
def test_a_healthy_model_passes_and_is_told_where_they_begin(build, x, note):
    result = verified(build, x)
    assert result.first_problem is None
    assert note in str(result)


def test_the_open_end_of_a_clip_is_not_mentioned():
    assert verified(lambda net, x: net.op("Clip", x, 0.0, INF), [1]).notes == ()


def test_a_nan_that_only_folding_makes_is_a_problem():
    def build(net, x):
        return net.op("Mul", net.op("Conv", x, np.full((1, 1, 1, 1), 1e30, "f")), 1e30)

    first = verified(build, [[[[0]]]]).first_problem
    assert (first.label, first.problem) == ("Conv", "makes a NaN")


def test_a_user_s_function_is_named():
    engine.register("test.MakesNan", lambda x: x * np.nan)
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Relu", net.op("test.MakesNan", net.input("x", (2,)))))
    assert str(engine.verify(graph, backends=["numpy"])).startswith("@0 test.MakesNan on fake is the first")


def test_a_nan_is_followed_through_a_sequence():
    result = verified(lambda net, x: net.op("SequenceAt", net.op("SequenceConstruct", x, x), 0), [np.nan])
    assert str(result) == "The input 'x' holds a NaN."
