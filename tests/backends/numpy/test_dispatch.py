"""What the dispatcher does around every kernel."""

import dataclasses
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import engine
from engine.backends.numpy import NumpyBackend, evaluate
from engine.backends.numpy.kernels import convolution
from engine.backends.numpy.packing import packed
from engine.backends.numpy.registry import PLAIN, Prepared, operator
from engine.errors import LimitError, RunError, UnimplementedError
from engine.frontend.builder import GraphBuilder
from engine.ir import UNKNOWN, Node, Role
from tests.backends.numpy.nodes import node_of
from tests.backends.numpy.oracle import normal

X = normal(1, 2, 4, 4)


def test_an_unknown_type_is_refused_as_a_whole():
    refusal = NumpyBackend().refusal(node_of("Mystery", X))
    assert (refusal.reason, refusal.whole_type) == ("numpy has no kernel for Mystery", True)
    with pytest.raises(UnimplementedError, match="no kernel for Mystery"):
        evaluate(node_of("Mystery", X), [X])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (node_of("Relu", X, slope=2), "does not understand the attribute slope"),
        (node_of("Relu", X, out=1), "does not understand the attribute out"),
        (node_of("MaxPool", X, kernel_shape=(2, 2), tiles=2), "does not understand the attribute tiles"),
        (node_of("Add", X, X, activation="SignBit"), "does not understand the attribute activation"),
        (node_of("Concat", X, X), "the attribute axis is missing"),
        (node_of("Pad", X, mode="mirror"), "mode='mirror' is not one of constant"),
        (node_of("Softmax", X, opset=11), "not that of opset 11"),
        (node_of("Exp", X.astype(ml_dtypes.float8_e5m2)), "does not compute with float8_e5m2"),
        (node_of("LSTM", X, activations=(1, 2, 3)), "make no sense"),
    ],
)
def test_a_refusal_gives_its_reason_and_spares_the_type(node, reason):
    refusal = NumpyBackend().refusal(node)
    assert reason in refusal.reason
    assert not refusal.whole_type


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize(("name", "low", "high"), [("Relu", 0, None), ("Relu6", 0, 6), ("ReluN1To1", -1, 1)])
def test_a_fused_activation_follows_any_kernel(dtype, name, low, high):
    x = np.arange(-9, 9).astype(dtype)
    (y,) = evaluate(node_of("Identity", x, activation=name), [x])
    np.testing.assert_array_equal(y, np.arange(-9, 9).clip(low, high).astype(dtype), strict=True)
    np.testing.assert_array_equal(x, np.arange(-9, 9))


@pytest.mark.parametrize("type", ["Identity", "Transpose", "Flatten", "Sum", "SequenceConstruct"])
def test_results_are_dense_and_outlive_their_inputs(type):
    (result,) = evaluate(node_of(type, X), [X])
    for array in result if isinstance(result, list) else [result]:
        assert array.flags.c_contiguous
        assert not np.shares_memory(array, X)


def test_a_failure_names_the_operation_and_its_inputs():
    arrays = [X, np.array([7])]
    with pytest.raises(RunError, match=r"@0 Gather failed on float32\[1, 2, 4, 4\], int64\[1\]: index 7 is out of"):
        evaluate(node_of("Gather", *arrays), arrays)


@pytest.mark.parametrize(
    ("type", "arrays"),
    [
        ("ConstantOfShape", [np.array([1 << 30, 1 << 30])]),
        ("Expand", [X, np.array([1 << 40, 1, 1, 1])]),
        ("Tile", [X, np.array([1 << 40, 1, 1, 1])]),
        ("Pad", [X, np.array([1 << 40] + [0] * 7)]),
        ("Range", [np.array(0), np.array(1 << 50), np.array(1)]),
        ("OneHot", [X, np.array(1 << 40), np.array([0, 1])]),
        ("Resize", [X, np.zeros(0), np.float32([1, 1, 1e6, 1e6])]),
    ],
)
def test_an_absurd_size_from_data_is_stopped_before_it_is_allocated(type, arrays):
    with pytest.raises(LimitError, match="over the limit"):
        evaluate(node_of(type, *arrays), arrays)


def test_a_kernel_that_prepares_is_specialised_for_each_shape_that_a_dynamic_input_takes(monkeypatch):
    monkeypatch.setitem(PLAIN, "Rows", None)
    seen = []

    @operator("Rows", prepares=True)
    def rows(node):
        seen.append(node.input().shape)
        return Prepared(lambda x, out=None: np.int64(node.input().shape[0]))

    node = node_of("Rows", np.zeros(1))
    node = Node(node.operation, (dataclasses.replace(node.input(), shape=(UNKNOWN,)),), node.outputs)
    kernel = engine.backends.numpy.dispatch.prepare(node)
    assert [kernel.run(np.zeros(count))[0] for count in (3, 5, 3)] == [3, 5, 3]
    assert seen == [(3,), (5,)]


def test_plans_of_one_model_share_its_packed_weights(monkeypatch):
    packings = []
    pack_filters = convolution.pack_filters
    monkeypatch.setattr(convolution, "pack_filters", lambda *given: packings.append(1) or pack_filters(*given))
    builder = GraphBuilder()
    half = builder.op("Conv", builder.input("x", X.shape, np.float16), normal(3, 2, 3, 3, dtype=np.float16))
    plan = engine.compile(builder.finish(half), backends=["numpy"])
    for each in (plan, plan, plan.replan(planner="bump")):
        each.run({"x": X.astype(np.float16)})
    assert len(packings) == 1


def test_packed_weights_go_with_their_operand():
    operand = dataclasses.replace(node_of("Relu", X).input(), role=Role.CONSTANT, data=X)
    negated = weakref.ref(packed(operand, X, np.negative))
    assert packed(operand, X, np.negative) is negated()
    np.testing.assert_array_equal(packed(operand, X + 1, np.negative), -X - 1)
    del operand
    gc.collect()
    assert negated() is None
