"""Sizes that depend on data get a bound, and a size past it still gives the right result."""

import numpy as np
import pytest
from onnx import TensorProto

import engine
from tests.backends.opencl.cases import Net, assert_close, oracle


def vocoder():
    """The frames are a sum of durations, as in VITS."""
    net = Net(17)
    total = net.ReduceSum(net.input(value=np.array([3, 4])), keepdims=0)
    times = net.Cast(net.Range(0, total, 1), to=TensorProto.FLOAT)
    again = net.Range(0.0, net.Cast(net.Squeeze(net.Shape(times)), to=TensorProto.FLOAT), 1.0)
    signal = net.Unsqueeze(net.Sin(net.Add(times, again)), [0, 1])
    signal = net.Add(signal, net.ConstantOfShape(net.Shape(signal)))
    net.outputs["y"] = [net.ConvTranspose(signal, net.weights(1, 2, 4), strides=(2,), pads=(1, 1))]
    return net


def detector():
    net = Net(17)
    chosen = net.Squeeze(net.NonZero(net.input(value=np.array([True, False, True, True]))), [0])
    net.outputs["y"] = [net.MatMul(net.Gather(net.input(4, 3), chosen), net.weights(3, 2))]
    return net


def planned(net, **options):
    return engine.compile(engine.load(net.model()), ["numpy"], **options)


def assert_agrees(plan, net, first, **options):
    inputs = net.inputs | {"x0": np.array(first)}
    for name, expected in oracle(net.model(), inputs).items():
        assert_close(plan.run(inputs, **options)[name], expected)


@pytest.mark.parametrize("executor", ["linear", "dataflow", "parallel"])
def test_the_bound_grows(executor):
    net = vocoder()
    plan = planned(net, executor=executor, reorder=True)
    (symbol,) = plan.graph.symbols
    assert not any(operand.dynamic for operand in plan.graph.operands.values())
    for durations in ([3, 4], [symbol.bound, 0], [symbol.bound, 1], [1, 0], [5000, 9]):
        assert_agrees(plan, net, durations)
        assert_agrees(plan, net, durations, poison=True)


def test_a_bound_that_passes_the_budget_does_not_stop_the_run():
    net = vocoder()
    assert_agrees(planned(net, budgets={"numpy": planned(net).arena_bytes}), net, [5000, 9])


def test_a_count_may_be_zero():
    net = detector()
    plan = planned(net)
    assert [unit.varies for unit in plan.lowered.units.values() if unit.lead.type == "MatMul"] == [True]
    assert plan.run(net.inputs | {"x0": np.zeros(4, bool)})[net.outputs["y"][0]].shape == (0, 2)
    assert_agrees(plan, net, [True, False, False, True])


def test_arithmetic_on_a_dynamic_shape_stays_on_the_host(opencl):
    net = Net(17)
    chosen = net.NonZero(net.input(value=np.array([True, False, True])))
    net.outputs["y"] = [net.ConstantOfShape(net.Add(net.Shape(chosen), [1, 1]))]
    plan = engine.compile(engine.load(net.model()), ["numpy", opencl], scheduler="opencl")
    (add,) = (index for index, unit in plan.lowered.units.items() if unit.label == "Add")
    assert "shape of a dynamic tensor" in plan.candidates.refusals(add)["opencl"].reason


def test_the_fitting_plan_has_the_size_of_the_inputs():
    net = vocoder()
    assert [symbol.size for symbol in planned(net).fitting(net.inputs).graph.symbols] == [7]
    assert engine.verify(engine.load(net.model()), net.inputs, ["numpy", "npu"]).first_problem is None
