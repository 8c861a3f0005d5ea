"""Most of these run on a made-up clock that only kernels advance, so that every figure is exact."""

import itertools
import threading

import pytest
from filelock import FileLock
from onnx import TensorProto, helper

import engine
from engine.frontend.builder import GraphBuilder
from engine.measure.measuring import profiling_turn
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, Source
from tests.measure.made_up_clock import DEVICE_US, HOST_US, chain, unit_us

pytestmark = pytest.mark.usefixtures("empty_home")


def placed(plan):
    return [plan.lowered.backends[index].name for index in plan.lowered.order if index in plan.lowered.units]


def test_every_unit_is_timed_on_every_backend_and_stored(backends):
    graph = chain("Softmax", "CumSum")
    times = engine.profile(graph, backends)
    assert (unit_us(times, "numpy"), unit_us(times, "device")) == (HOST_US, DEVICE_US)
    plan = engine.compile(graph, backends)
    assert placed(plan) == ["device", "numpy", "device", "device"]
    assert plan.predicted_us == 100 + 1000 + 1000 + 100
    assert {span.source for span in plan.timeline.values()} == {Source.MEASURED}


def test_a_slow_first_run_and_rare_hiccups_do_not_count(clock):
    clock.hiccups = itertools.chain([10**6], itertools.cycle([0] * 52 + [9000]))
    times = engine.profile(chain("Softmax", "CumSum"), ["numpy"])
    assert unit_us(times, "numpy") == HOST_US
    assert min(record.samples for record in times) >= 9


def test_an_interruption_in_every_run_is_counted_once_among_alike_layers(clock):
    clock.hiccups = itertools.cycle([0] * 12 + [2000])
    graph = chain(*["Softmax"] * 10)
    plan = engine.compile(graph, ["numpy"], engine.profile(graph, ["numpy"], policy="debug"), policy="debug")
    assert plan.predicted_us == pytest.approx(10 * HOST_US["Softmax"] + 2 * HOST_US["Pad"] + 2000, rel=0.01)


@pytest.mark.parametrize(("switch_us", "softmax_on"), [(200, "numpy"), (600, "device")])
def test_what_a_switch_costs_is_charged_to_the_permutes(clock, backends, switch_us, softmax_on):
    clock.switch_us = switch_us
    graph = chain("Softmax", "CumSum")
    plan = engine.compile(graph, backends, engine.profile(graph, backends))
    assert placed(plan) == ["device", softmax_on, "device", "device"]
    inputs = engine.random_inputs(graph)
    plan.run(inputs)
    assert plan.predicted_us == pytest.approx(plan.trace(inputs).total_us)


def test_only_the_refusal_of_a_whole_type_is_not_implemented(backends):
    net = GraphBuilder()
    reflected = net.op("Pad", net.input("x", (1, 4)), [0, 1, 0, 1], mode="reflect")
    times = engine.profile(net.finish(net.op("Hardmax", reflected)), backends)
    assert times.lookup("device", "Hardmax", 1) is NOT_IMPLEMENTED
    assert times.lookup("device", "Pad", 1) is NEVER_MEASURED


@pytest.mark.parametrize("chosen", [["numpy", "gpu"], ["gpu"]])
def test_a_described_backend_is_never_timed(clock, chosen):
    times = engine.profile(chain("Softmax"), chosen)
    assert unit_us(times, "numpy") == {"Pad": 700, "Softmax": 1000}
    assert times.backends == ["numpy"]
    assert not any(record.destination for record in times)


def test_what_surrounds_an_unknown_operation_is_timed(clock):
    nodes = [
        helper.make_node("Softmax", ["x"], ["a"]),
        helper.make_node("Mystery", ["a"], ["b"], domain="acme"),
        helper.make_node("Hardmax", ["b"], ["y"]),
    ]
    x, b, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 4)) for name in "xby")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], value_info=[b]), opset_imports=opsets)
    times = engine.profile(engine.load(model), ["numpy"])
    assert unit_us(times, "numpy") == {"Softmax": 1000, "Hardmax": 300, "acme.Mystery": None}
    assert "no backend runs @1 acme.Mystery" in times.notes[0]


def test_data_dependent_shapes_are_timed():
    net = GraphBuilder()
    graph = net.finish(net.op("Neg", net.op("NonZero", net.input("x", ("batch", 4)))))
    plan = engine.compile(graph, ["numpy"], engine.profile(graph, ["numpy"]))
    assert [span.source for span in plan.timeline.values()] == [Source.MEASURED] * 2


def test_opencl_is_timed_with_its_permutes(opencl):
    net = GraphBuilder()
    graph = net.finish(net.op("Softmax", net.input("x", (1, 64))))
    fractions = []
    times = engine.profile(graph, ["numpy", opencl], lambda fraction, doing: fractions.append(fraction))
    plan = engine.compile(graph, ["numpy", opencl], times, scheduler="opencl")
    assert [(span.source, span.us > 0) for span in plan.timeline.values()] == [(Source.MEASURED, True)] * 3
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


class CancelledError(Exception):
    pass


def cancel(fraction, doing):
    raise CancelledError(doing)


def test_waiting_for_another_thread_can_be_cancelled_and_the_turn_is_handed_on():
    holding, release = threading.Event(), threading.Event()

    def hold():
        with profiling_turn(cancel):
            holding.set()
            release.wait()

    other = threading.Thread(target=hold)
    other.start()
    holding.wait()
    with pytest.raises(CancelledError, match="Waiting for another"):
        engine.profile(chain(), ["numpy"], cancel)
    assert len(engine.profile(chain(), ["numpy"], lambda fraction, doing: release.set())) == 2
    other.join()


def test_another_process_is_waited_for(empty_home):
    empty_home.mkdir()
    with FileLock(empty_home / "profiling.lock"), pytest.raises(CancelledError, match="Waiting for another"):
        engine.profile(chain(), ["numpy"], cancel)
