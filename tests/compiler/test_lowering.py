import json

import numpy as np
import pytest

import engine
from engine.compiler.lowering import Location
from engine.errors import OptionError
from engine.ir import Layout
from tests.plans import Chip, assert_same_outputs, assert_sound, random_graph, randomly_placed


def steps(plan):
    return [(step["label"], step["backend"]) for step in plan.to_dict()["operations"]]


def fork():
    """@0 feeds @1 and @2, which share a constant."""
    net = engine.GraphBuilder()
    pooled = net.op("MaxPool", net.input("x", (1, 3, 4, 5)), kernel_shape=(1, 1))
    scale = net.weights(3, 1, 1)
    return net.finish(net.op("Mul", pooled, scale, name="left"), net.op("Add", pooled, scale, name="right"))


def test_users_on_one_backend_share_one_permute_and_constants_take_none():
    plan = engine.compile(fork(), ["numpy", Chip()], pins={0: "numpy", 1: "chip", 2: "chip"})
    permute = ("Permute", "numpy")
    assert steps(plan) == [("MaxPool", "numpy"), permute, ("Mul", "chip"), ("Add", "chip"), permute, permute]
    kinds = [plan.graph.operations[index].attributes["kind"] for index in plan.lowered.permutes]
    assert kinds == ["NCHW→NHWC", "NHWC→NCHW", "NHWC→NCHW"]
    assert_sound(plan)


def test_operands_know_their_def_and_use_factors():
    lowered = engine.compile(fork(), ["numpy", Chip()], pins={0: "chip", 1: "chip", 2: "numpy"}).lowered
    on_chip, on_host = Location("chip", Layout.NHWC), Location("numpy", Layout.NCHW)
    assert [lowered.operation_location(index) for index in (0, 2)] == [on_chip, on_host]
    for index in lowered.graph.operands:
        assert lowered.use_locations(index) == {lowered.def_location(index)}
    assert {lowered.def_location(index) for index in lowered.graph.inputs + lowered.graph.outputs} == {on_host}


def test_a_permuted_output_is_a_new_operand_under_the_old_name():
    graph = fork()
    plan = engine.compile(graph, ["numpy", Chip()], scheduler="chip")
    assert not set(plan.graph.outputs) & set(graph.operands)
    assert list(plan.run(engine.random_inputs(graph))) == ["left", "right"]


def test_a_permute_really_re_lays_the_bytes():
    chip, blocks = Chip(), []
    allocate = chip.allocate
    chip.allocate = lambda nbytes: blocks.append(allocate(nbytes)) or blocks[-1]
    net = engine.GraphBuilder()
    graph = net.finish(net.op("MaxPool", net.input("x", (1, 3, 4, 5)), kernel_shape=(1, 1)))
    plan = engine.compile(graph, ["numpy", chip], scheduler="chip")
    x = np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5)
    plan.run({"x": x})
    offset = plan.memory.offsets[plan.graph.operations[0].inputs[0]]
    np.testing.assert_array_equal(
        blocks[0].bytes[offset : offset + 240].view(np.float32), x.transpose(0, 2, 3, 1).ravel()
    )


def test_backends_that_share_host_memory_need_no_permute():
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Relu", net.op("Mystery", net.op("Neg", net.input("x", (4,))))))
    plan = engine.compile(graph, ["numpy"])
    assert steps(plan) == [("Neg", "numpy"), ("Mystery", "fake"), ("Relu", "numpy")]


def test_an_input_or_a_constant_may_be_an_output():
    net = engine.GraphBuilder()
    graph = net.finish(net.input("x", (2,)), net.constant([1.0, 2.0], "c"))
    plan = engine.compile(graph, ["numpy", Chip()], scheduler="chip")
    first = plan.run({"x": np.float32([3, 4])})
    first["c"][:] = 0
    second = plan.run({"x": np.float32([5, 6])})
    assert [first["x"].tolist(), second["x"].tolist(), second["c"].tolist()] == [[3, 4], [5, 6], [1, 2]]
    assert json.loads(json.dumps(plan.to_dict()))["operations"] == []


def test_compiling_leaves_the_graph_as_it_was():
    graph = random_graph(0)
    before = dict(graph.operands), dict(graph.operations), graph.outputs
    engine.compile(graph, ["numpy", Chip()], scheduler="chip")
    assert (graph.operands, graph.operations, graph.outputs) == before


@pytest.mark.parametrize("seed", range(12))
def test_random_placements_on_numpy_and_opencl_are_sound_and_agree(seed, opencl):
    graph = random_graph(seed, operations=8)
    inputs = engine.random_inputs(graph, seed)
    expected = engine.compile(graph, ["numpy"], policy="debug", views=False, planner="bump").run(inputs)
    base = engine.compile(graph, ["numpy", "opencl"])
    for plan in (base.replan(scheduler="opencl"), *(randomly_placed(base, attempt) for attempt in range(3))):
        assert_sound(plan)
        assert_same_outputs(plan.run(inputs), expected)
        assert_same_outputs(plan.run(inputs, poison=True), expected)
    assert base.replan(scheduler="opencl").lowered.permutes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["cuda"]}, "no backend 'cuda'. Choose from numpy, opencl"),
        ({"backends": []}, "No backend was chosen"),
        ({"executor": "eager"}, "no executor 'eager'"),
        ({"scheduler": "magic"}, "no scheduler 'magic'"),
        ({"planner": "magic"}, "no planner 'magic'"),
        ({"policy": "magic"}, "no policy 'magic'"),
        ({"views": ["magic"]}, "no kind of view 'magic'"),
        ({"times": "exec_time.json"}, "times must be an ExecTime"),
        ({"pins": {0: "npu"}}, "pin names 'npu'"),
        ({"pins": {99: "numpy"}}, "operation @99, which the model does not have"),
        ({"pins": {"Conv": "numpy"}}, "'Conv', but the model has no module, node or type of operation"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(OptionError, match=message):
        engine.compile(fork(), **{"backends": ["numpy"], **options})
