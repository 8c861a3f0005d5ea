from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.backends import Refusal, resolve
from engine.frontend.builder import GraphBuilder
from engine.ir import Unit
from engine.timing import ExecTime, Source, Time, Work, imported_backends, permute_time, unit_time, work
from engine.timing.costs import permute_key
from engine.timing.keys import timing_key
from tests.timing.graphs import as_unit, convolution, elementwise

NUMPY = resolve("numpy")


def measured(*pairs):
    return ExecTime(timing_key(unit).record("numpy", [us], Source.MEASURED) for unit, us in pairs)


def strided(*strides):
    net = GraphBuilder()
    return as_unit(net.finish(net.op("Conv", net.input("x", (1, 4, 8, 8)), net.weights(4, 4, 1, 1), strides=strides)))


def test_two_convolutions_of_equal_bytes_keep_their_own_times():
    across, down = strided(1, 2), strided(2, 1)
    assert timing_key(across).size == timing_key(down).size
    times = measured((across, 10), (down, 30))
    assert unit_time(times, strided(1, 2), NUMPY) == Time(10, Source.MEASURED)
    assert unit_time(times, strided(2, 1), NUMPY) == Time(30, Source.MEASURED)
    assert unit_time(measured((across, 10)), down, NUMPY) == Time(10, Source.INTERPOLATED)


def test_lookups_go_from_the_series_to_the_estimate():
    def relu(size):
        return as_unit(elementwise("Relu", size=size))

    times = measured((relu(100), 10.5), (relu(300), 30.5))
    assert unit_time(times, relu(200), NUMPY) == Time(20.5, Source.INTERPOLATED)
    assert unit_time(times, relu(301), NUMPY).source is Source.ESTIMATED
    assert unit_time(times, as_unit(elementwise("Tanh", size=100)), NUMPY).source is Source.ESTIMATED


def test_one_models_switches_are_not_charged_to_another(opencl):
    small, between, large = (as_unit(elementwise("Relu", size=size)).lead.input() for size in (100, 200, 300))
    copies = [permute_key(x, "opencl").record("numpy", [x.size + 500], Source.MEASURED) for x in (small, large)]
    times = ExecTime(replace(copy, switch_us=500) for copy in copies)
    assert permute_time(times, small, NUMPY, opencl) == Time(600, Source.MEASURED)
    assert permute_time(times, between, NUMPY, opencl) == Time(200, Source.INTERPOLATED)


def test_depthwise_convolutions_have_a_series_of_their_own():
    times = measured((as_unit(convolution()), 100))
    assert unit_time(times, as_unit(convolution(group=8)), NUMPY).source is Source.ESTIMATED


def test_not_implemented_for_one_member_refuses_the_unit():
    times = ExecTime()
    times.record_not_implemented("numpy", "Relu")
    refusal = unit_time(times, as_unit(convolution(relu=True)), NUMPY)
    assert refusal == Refusal("Relu: not implemented, says the ExecTime table of numpy", whole_type=True)


def test_not_implemented_does_not_spread_to_types_that_onert_calls_alike():
    times = ExecTime()
    times.record_not_implemented("numpy", "Reshape")
    assert isinstance(unit_time(times, as_unit(elementwise("Flatten")), NUMPY), Time)


def test_work_counts_multiply_adds_twice_and_leaves_out_fused_intermediates():
    image, weights = 8 * 16 * 16, 8 * 8 * 3 * 3
    nbytes = 4 * (2 * image + weights + 8)
    assert work(as_unit(convolution())) == Work(2 * image * 8 * 9, nbytes)
    assert work(as_unit(convolution(relu=True))) == Work(2 * image * 8 * 9 + image, nbytes)
    assert work(as_unit(convolution(group=8))).flops == 2 * image * 9


@pytest.mark.parametrize(
    ("type", "left", "right", "attributes", "multiply_adds"),
    [
        ("MatMul", (2, 3, 5), (5, 7), {}, 2 * 3 * 5 * 7),
        ("Gemm", (3, 5), (7, 5), {"transB": 1}, 3 * 5 * 7),
        ("Gemm", (5, 3), (5, 7), {"transA": 1}, 3 * 5 * 7),
        ("ConvTranspose", (1, 3, 4, 4), (3, 5, 2, 2), {"strides": (2, 2)}, 3 * 4 * 4 * 5 * 2 * 2),
    ],
)
def test_work_of_products(type, left, right, attributes, multiply_adds):
    net = GraphBuilder()
    graph = net.finish(net.op(type, net.input("x", left), net.weights(*right), **attributes))
    assert work(as_unit(graph)).flops == 2 * multiply_adds


@pytest.mark.parametrize(("window", "flops"), [((2, 3), 6 * 256), ("wide", 256), (7, 256), ((2, "3"), 256)])
def test_a_custom_operation_may_mean_anything_by_kernel_shape(window, flops):
    node = as_unit(elementwise("Relu")).lead
    custom = replace(node, operation=replace(node.operation, type="acme.Blur", attributes={"kernel_shape": window}))
    assert work(Unit.single(custom)).flops == flops


def test_a_gather_reads_only_the_rows_that_it_takes():
    net = GraphBuilder()
    graph = net.finish(net.op("Gather", net.weights(1000, 16), net.input("ids", (2,), np.int64)))
    assert work(as_unit(graph)) == Work(0, 2 * 8 + 2 * (2 * 16 * 4))


@pytest.fixture
def phone():
    times = ExecTime()
    for backend, us in (("cpu", 100), ("acl_cl", 10)):
        times.record(backend, "Conv2D", timing_key(as_unit(convolution())).size, us)
        times.record(backend, "Logistic", 1000, us / 10)
    times.record("cpu", "Tanh", 1000, 7)
    times.record("ruy", "Conv2D", 1000, 50)
    times.record_not_implemented("ruy", "Tanh")
    times.record_permute("cpu", "acl_cl", 1000, 33)
    return times


def test_imported_backends_know_whose_memory_they_use(phone):
    memories = {name: backend.memory for name, backend in imported_backends(phone).items()}
    assert memories == {"cpu": "numpy", "acl_cl": "acl_cl", "ruy": "numpy"}


def test_a_fused_unit_costs_the_sum_of_its_members(phone):
    cpu = imported_backends(phone)["cpu"]
    assert unit_time(phone, as_unit(elementwise("Sigmoid", "Tanh", size=125)), cpu) == Time(17, Source.IMPORTED)
    assert unit_time(phone, as_unit(convolution(relu=True)), cpu) == Time(100, Source.IMPORTED)


def test_an_imported_backend_says_why_it_refuses(phone):
    backends, tanh = imported_backends(phone), as_unit(elementwise("Tanh")).lead
    assert backends["cpu"].refusal(tanh) is None
    assert "Tanh: not implemented" in backends["ruy"].refusal(tanh).reason
    assert "Tanh: never measured" in backends["acl_cl"].refusal(tanh).reason


def test_imported_permutes_know_host_memory_as_cpu(phone):
    device, operand = imported_backends(phone)["acl_cl"], as_unit(elementwise("Tanh", size=250)).lead.input()
    assert permute_time(phone, operand, NUMPY, device) == Time(33, Source.IMPORTED)
    assert permute_time(phone, operand, device, NUMPY) == Time(2 * 1000 / 400, Source.ESTIMATED)


def test_a_table_alone_is_enough_to_plan_and_to_run(phone):
    graph = convolution(relu=True)
    plan = engine.compile(graph, ["cpu", "acl_cl"], phone, scheduler="acl_cl")
    assert [plan.lowered.label(index) for index in plan.lowered.order] == ["Permute", "Conv+Relu", "Permute"]
    assert plan.predicted_us == pytest.approx(33 * graph.operands[graph.inputs[0]].nbytes / 1000 + 10 + 2 * 8192 / 400)
    inputs = engine.random_inputs(graph)
    np.testing.assert_equal(plan.run(inputs), engine.compile(graph, ["numpy"]).run(inputs))


def test_only_numpy_pays_for_rescaling_each_integer_result():
    net = GraphBuilder()
    scale, zero = np.float32(0.1), np.int8(0)
    x, weights = net.input("x", (100, 8), np.int8), np.ones((8, 50), np.int8)
    unit = as_unit(net.finish(net.op("QLinearMatMul", x, scale, zero, weights, scale, zero, scale, zero)))
    extra_us = NUMPY.overheads.requantize_us + 100 * 50 * NUMPY.overheads.requantize_ns / 1000
    assert extra_us > 0
    assert unit_time(ExecTime(), unit, NUMPY).us == pytest.approx(work(unit).us(NUMPY.rates) + extra_us)
    assert work(unit).overhead_us(resolve("npu").overheads) == 0
    assert work(as_unit(convolution())).overhead_us(NUMPY.overheads) == 0


@pytest.mark.parametrize(("direction", "ways"), [("forward", 1), ("bidirectional", 2)])
def test_a_recurrent_layer_is_estimated_by_its_time_steps(direction, ways):
    net = GraphBuilder()
    x, weights = net.input("x", (7, 1, 3)), (net.weights(ways, 4, 3), net.weights(ways, 4, 4))
    unit = as_unit(net.finish(net.op("RNN", x, *weights, hidden_size=4, direction=direction)))
    assert work(unit).overhead_us(NUMPY.overheads) == 7 * ways * NUMPY.overheads.step_us
