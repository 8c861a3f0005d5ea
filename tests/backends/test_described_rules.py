"""What version 2 of a description adds, and the description of LiteRT's GPU delegate."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import engine
from engine.backends import resolve
from engine.backends.described import parse_description
from engine.errors import FileFormatError, OptionError
from engine.frontend.builder import GraphBuilder
from engine.ir import Quantization
from engine.passes import simplify
from engine.plan.saving import plan_text
from engine.reasons.summary import compare_schedulers
from engine.views.parts.what_if import operation_offers
from tests.backends.test_described import node_of
from tests.tflite_models import constant, file_of, single, tensor

VERSION_2 = """
version = 2
name = "chip"
gflops = 100
memory_gbps = 10
link_gbps = 2
memory = "host"
max_partitions = 2
per_channel = false
limits = { batch = 1, dimension = { min = 1, max = 64 } }

[operations]
Relu = {}
Tanh = { limits = { dimension = { max = 100 } } }
LeakyRelu = { attributes = { alpha = { min = 0, max = 0.1 } } }
Resize = { limits = { scale = [2, 4] } }
Gemm = { constant_inputs = [1] }
DepthwiseConv = { gflops = 1, limits = { depth_multiplier = 1, kernel_area = { max = 25 } } }

[operations.Conv]
attributes.strides = { min = 1, max = 3 }
limits.dilated_kernel_height = { max = 4 }
limits.output_channels = { multiple_of = 4 }
"""
CHIP = parse_description(VERSION_2)


def ones(*shape):
    return np.ones(shape, np.float32)


def dense_model(shape=(1, 8), scales=None, computed=False):
    dtype, steps = (np.int8, Quantization((0.5,), (0,))) if scales else (np.float32, None)
    weights = constant(np.ones((2, 8)), dtype, scales and Quantization(scales, (0,) * len(scales)))
    inputs = [tensor(shape, dtype, steps), tensor((2, 8)) if computed else weights]
    return engine.load(file_of(single("FULLY_CONNECTED", inputs, [tensor((1, 2), dtype, steps)])))


def dense(*arguments, **keywords):
    return next(dense_model(*arguments, **keywords).nodes())


def resize(factor):
    """As planning sees it: the pooling before it shows that its tensors are images."""
    net = GraphBuilder()
    x = net.op("MaxPool", net.input("x", (1, 4, 8, 8)), kernel_shape=(1, 1))
    graph = net.finish(net.op("Resize", x, None, np.float32([1, 1, factor, factor])))
    return list(simplify(graph)[-1].graph.nodes())[-1]


REFUSED = [
    (node_of("Relu", shape=(65,)), "Relu with dimension from 1 to 64, not 65"),
    (node_of("Tanh", shape=(101,)), "Tanh with dimension up to 100, not 101"),
    (node_of("LeakyRelu", alpha=0.25), "LeakyRelu with alpha from 0 to 0.1, not 0.25"),
    (node_of("Conv", ones(4, 4, 1, 1), shape=(2, 4, 8, 8)), "Conv with batch 1, not 2"),
    (node_of("Conv", ones(4, 4, 1, 1), strides=(1, 4)), "Conv with strides from 1 to 3, not 4"),
    (node_of("Conv", ones(4, 4, 3, 1), dilations=(2, 1)), "Conv with dilated kernel height up to 4, not 5"),
    (node_of("Conv", ones(6, 4, 1, 1)), "Conv with output channels in multiples of 4, not 6"),
    (node_of("Conv", ones(8, 1, 3, 3), group=4), "DepthwiseConv with depth multiplier 1, not 2"),
    (node_of("Conv", ones(4, 1, 7, 7), group=4), "DepthwiseConv with kernel area up to 25, not 49"),
    (resize(3), "Resize with scale 2 or 4, not 3"),
    (dense(computed=True), "Gemm only if its input 1 is a constant"),
    (dense(scales=(0.5, 0.25)), "Gemm with one scale for a tensor, not one for each channel"),
]


def test_what_is_within_the_limits_runs():
    accepted = [
        node_of("Relu", shape=(64,)),
        node_of("Tanh", shape=(100,)),
        node_of("LeakyRelu", alpha=float(np.float32(0.1))),
        node_of("Conv", ones(8, 4, 1, 3), strides=(3, 1), dilations=(1, 2)),
        node_of("Conv", ones(4, 1, 5, 5), group=4, strides=(4, 4)),
        resize(4),
        dense(scales=(0.5,)),
    ]
    assert [refusal for refusal in map(CHIP.refusal, accepted) if refusal] == []
    assert [CHIP.rates_for(node).gflops for node in accepted[3:5]] == [100, 1]
    assert parse_description(CHIP.to_toml()) == CHIP


@pytest.mark.parametrize(("node", "reason"), REFUSED)
def test_a_refusal_names_the_limit_and_lifting_it_lifts_no_other(node, reason):
    assert CHIP.refusal(node).reason == f"chip runs {reason}"
    wider = CHIP.supporting(node)
    assert [other for other, _ in REFUSED if wider.refusal(other) is None] == [node]
    assert parse_description(wider.to_toml()) == wider


def test_conv_covers_depthwise_convolutions_unless_they_are_refused():
    depthwise, plain = node_of("Conv", ones(4, 1, 3, 3), group=4), node_of("Conv", ones(4, 4, 3, 3))
    both = CHIP.replace(operations=["Conv"])
    assert both.refusal(depthwise) is None
    for chip in (both.without("DepthwiseConv"), CHIP.replace(operations={"Conv": {}, "DepthwiseConv": False})):
        again = parse_description(chip.to_toml())
        assert (again.refusal(plain), again.refusal(depthwise).reason) == (None, "chip has no DepthwiseConv")
    assert CHIP.without("Conv").refusal(depthwise).whole_type


@pytest.mark.parametrize("listed", [["Gemm"], ["tflite.FullyConnected"], ["Gemm", "tflite.FullyConnected"]])
def test_either_name_covers_every_fully_connected_layer(listed):
    chip = parse_description(f'version=1\nname="c"\ngflops=1\nmemory_gbps=1\nlink_gbps=1\noperations={listed}')
    layers = [dense(), dense((1, 2, 4))]
    assert [layer.type for layer in layers] == ["Gemm", "tflite.FullyConnected"]
    for layer in layers:
        assert chip.refusal(layer) is None
        assert chip.without(layer.type).refusal(layer).whole_type
        assert chip.without("Gemm").refusal(layer).reason == "c has no Gemm"
    assert (chip.refusal(node_of("Gemm", ones(8, 2), shape=(1, 8))) is None) == ("Gemm" in listed)


def test_a_plan_in_which_gemm_stands_in_reopens():
    graph = dense_model((1, 2, 4))
    plan = engine.compile(graph, [resolve("gpu").replace(operations=["Gemm"])])
    assert "gpu" in [each.name for each in engine.open_plan(plan_text(plan).encode(), graph).lowered.backends.values()]


def test_a_plan_saved_with_version_1_keeps_its_fallback():
    graph, chip = (
        dense_model((1, 2, 4)),
        resolve("gpu").replace(operations={"Gemm": {}, "tflite.FullyConnected": False}),
    )
    saved = json.loads(plan_text(engine.compile(graph, [chip])))
    saved["backends"][0] |= {"version": 1, "operations": {"Gemm": {}}}
    reopened = engine.open_plan(json.dumps(saved).encode(), graph)
    assert [backend.name for backend in reopened.lowered.backends.values()] == ["numpy"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "version = 1", "memory came with version 2. Write version = 2"),
        ("batch = 1", "bach = 1", "limits.bach is unknown. Did you mean batch"),
        ("batch = 1", 'batch = "1"', "limits.batch must be a list of numbers"),
        ("min = 1, max = 3", "min = 3, max = 1", "Conv.attributes.strides must be a range whose min is at most"),
        ("min = 1, max = 3", "mim = 1", "strides.mim is unknown. Did you mean min"),
        ("max = 25", 'max = "25"', "kernel_area.max must be a"),
        ("max = 25", "max = nan", "kernel_area must be a range"),
        ("multiple_of = 4", "multiple_of = 0", "multiple_of must be a whole number of at least 1"),
        ("limits = { scale = [2, 4] }", "attributes.mode = { max = 1 }", "mode must be a list of words"),
        ("inputs = [1]", 'inputs = ["weights"]', "constant_inputs must be a list of inputs' positions"),
        ("max_partitions = 2", "max_partitions = 0", "max_partitions must be a whole number of at least 1"),
    ],
)
def test_mistakes_name_their_key(old, new, message):
    with pytest.raises(FileFormatError, match=message):
        parse_description(VERSION_2.replace(old, new))


def chain(letters):
    """The chip runs each R, and not the S."""
    net = GraphBuilder()
    x = net.input("x", (8, 8))
    for letter in letters:
        x = net.op({"R": "Tanh", "S": "Softmax"}[letter], x)
    return net.finish(x)


def on_chip(plan):
    units = (unit for index, unit in plan.lowered.units.items() if plan.lowered.backends[index].name == "chip")
    return sorted(int(member.index) for unit in units for member in unit.members)


def test_only_the_largest_partitions_are_taken_and_a_pin_cuts_one():
    graph = chain("RSRRRRRSRRR")
    plan = engine.compile(graph, [CHIP])
    assert on_chip(plan) == [2, 3, 4, 5, 6, 8, 9, 10]
    assert plan.candidates.refusals(0)["chip"].reason == "chip takes at most 2 partitions, and this is in a smaller one"
    assert on_chip(engine.open_plan(plan_text(plan).encode(), graph)) == on_chip(plan)
    assert on_chip(plan.replan(backends=[CHIP.replace(max_partitions=1)], pins={4: "numpy"})) == [8, 9, 10]
    assert sum(part.backend.name == "chip" for part in engine.partitions(graph, [CHIP])) == 2
    with pytest.raises(OptionError, match="at most 2 partitions"):
        plan.replan(pins={0: "chip"})


@pytest.mark.parametrize("seed", range(10))
def test_no_scheduler_cuts_a_partition_where_the_cpu_is_quicker(seed):
    chance, net = random.Random(seed), GraphBuilder()
    values = [net.input("x", (64, 64))]
    for _ in range(16):
        type = chance.choice(["Tanh", "Tanh", "Add", "Relu", "Softmax"])
        values.append(net.op(type, *chance.choices(values[-3:], k=1 + (type == "Add"))))
    graph = net.finish(*values[-3:])
    free = CHIP.replace(max_partitions=None, operations={"Tanh": {}, "Add": {}, "Relu": {"gflops": 0.01}})
    chip = free.replace(max_partitions=1)
    whole = on_chip(engine.compile(graph, [chip]))
    for scheduler in ("best", "heft", "numpy"):
        plan = engine.compile(graph, ["numpy", chip], scheduler=scheduler)
        assert on_chip(plan) in ([], whole)
        assert sum(part.backend.name == "chip" for part in plan.partitions) <= 1
    alone = next(each for each in compare_schedulers(plan.replan(scheduler="chip")) if each.scheduler == "numpy")
    assert alone.predicted_us == pytest.approx(plan.predicted_us)


def test_the_gpu_delegate_says_that_its_rates_are_placeholders():
    assert "rates are placeholders" in resolve("litert-gpu").description.about


@pytest.mark.parametrize("backends", ["litert-gpu", "numpy,litert-gpu"])
@pytest.mark.parametrize(
    ("model", "gpu", "cpu"),
    [
        ("coral_movenet_single_pose_lightning_ptq", 112, 45),
        ("coral_deeplabv3_mnv2_dm05_pascal_quant", 71, 1),
        ("coral_traffic_model", 184, 1),
    ],
)
def test_the_gpu_delegate_splits_models_as_the_real_one_reports(shared_data, backends, model, gpu, cpu):
    lowered = engine.compile(engine.load(shared_data / "tflite" / f"{model}.tflite"), backends).lowered
    places = Counter(lowered.backends[i].name for i, unit in lowered.units.items() for _ in unit.operation.origins)
    assert places == {"litert-gpu": gpu, "numpy": cpu}


def test_an_operation_in_a_partition_too_many_offers_to_lift_the_limit():
    plan = engine.compile(chain("RSRRSRR"), [CHIP], policy="debug")
    (offer,) = (cell for cell in operation_offers(plan, 0) if cell.text.startswith("If chip"))
    assert offer.text == "If chip took every partition"
    assert on_chip(plan.replan(**offer.action.changes)) == [0, 2, 3, 5, 6]
