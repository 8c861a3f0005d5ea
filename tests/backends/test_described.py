import numpy as np
import pytest

import engine
from engine.backends import resolve
from engine.backends.described import EXAMPLES, parse_description, read_description
from engine.errors import FileFormatError
from engine.frontend.builder import GraphBuilder
from engine.ir import Layout
from engine.timing import ExecTime, Source

VERSION_1 = """
version = 1
name = "chip"
about = "Invented for this test"
layout = "NHWC"
dtypes = ["float32"]
max_rank = 4
gflops = 100
memory_gbps = 10
launch_us = 5
link_gbps = 2
link_us = 30
memory_bytes = 1_000_000

[operations]
Relu = {}
Neg = { dtypes = ["int32"], max_rank = 2 }
Pad = { attributes = { mode = ["constant", "edge"] } }
LeakyRelu = { attributes = { alpha = [0.1] } }

[operations.Conv]
gflops = 2
attributes.strides = [1, 2]
"""
CHIP = parse_description(VERSION_1)


def graph_of(type, *constants, shape=(1, 4, 8, 8), dtype=np.float32, **attributes):
    net = GraphBuilder()
    return net.finish(net.op(type, net.input("x", shape, dtype), *constants, **attributes))


def node_of(*arguments, **keywords):
    return next(graph_of(*arguments, **keywords).nodes())


FILTERS, PADS = np.ones((4, 4, 1, 1), np.float32), [0, 0, 1, 1, 0, 0, 1, 1]
REFUSED = [
    (node_of("Tanh"), "chip has no Tanh", "Tanh"),
    (node_of("Relu", dtype=np.float16), "chip runs Relu on float32, not on float16", "float16 Relu"),
    (node_of("Relu", shape=(1, 2, 3, 4, 5)), "chip runs Relu up to rank 4, not at rank 5", "rank-5 Relu"),
    (node_of("Neg"), "chip runs Neg on int32, not on float32", "float32 rank-4 Neg"),
    (node_of("Pad", PADS, mode="reflect"), "chip runs Pad with mode constant or edge, not reflect", "reflect Pad"),
    (node_of("Conv", FILTERS, strides=(1, 3)), "chip runs Conv with strides 1 or 2, not 3", "Conv with strides 3"),
]


def test_version_1_is_read():
    assert (CHIP.name, CHIP.layout, CHIP.capacity, CHIP.emulated) == ("chip", Layout.NHWC, 10**6, True)
    accepted = [
        node_of("Pad", PADS),
        node_of("Conv", FILTERS, strides=(2, 1)),
        node_of("Neg", shape=(2, 2), dtype=np.int32),
        node_of("LeakyRelu", alpha=float(np.float32(0.1))),
    ]
    assert list(map(CHIP.refusal, accepted)) == [None] * 4


@pytest.mark.parametrize(("node", "reason", "missing"), REFUSED)
def test_a_refusal_names_what_failed_and_can_be_lifted(node, reason, missing):
    assert CHIP.refusal(node).reason == reason
    assert CHIP.refusal(node).whole_type == (node.type == "Tanh")
    assert CHIP.missing_for(node) == missing
    wider = CHIP.supporting(node)
    assert [other for other, _, _ in REFUSED if wider.refusal(other) is None] == [node]
    assert parse_description(wider.to_toml()) == wider != CHIP


def test_an_absent_attribute_is_judged_by_its_default():
    only_reflects = CHIP.replace(operations={"Pad": {"attributes": {"mode": "reflect"}}})
    assert "not constant" in only_reflects.refusal(node_of("Pad", PADS)).reason


def test_dynamic_shapes_are_refused():
    net = GraphBuilder()
    *_, negate = net.finish(net.op("Neg", net.op("NonZero", net.input("x", (4,))))).nodes()
    assert "known before the run" in CHIP.supporting(negate).refusal(negate).reason


def test_changes_give_new_values():
    faster = CHIP.replace(link_gbps=8, memory_bytes=None)
    assert (faster.rates.link_gbps, faster.capacity, CHIP.rates.link_gbps) == (8, None, 2)
    assert faster.identity != CHIP.identity
    assert CHIP.without("Relu").refusal(node_of("Relu")).whole_type
    assert len({CHIP, parse_description(VERSION_1), faster}) == 2
    with pytest.raises(FileFormatError, match="link_gbps must be a number"):
        CHIP.replace(link_gbps=0)


def test_times_follow_from_the_description_whatever_a_table_says():
    times = ExecTime()
    times.record("chip", "Conv", 100, 1)
    plan = engine.compile(graph_of("Conv", FILTERS), ["numpy", CHIP], times, scheduler="chip")
    permute_us = 30 + 1024 / 2000 + 2 * 1024 / 10_000  # the link, and re-laying NCHW as NHWC
    compute_us = 5 + 2 * 256 * 4 / 2000
    assert [span.us for span in plan.timeline.values()] == pytest.approx([permute_us, compute_us, permute_us])
    assert {span.source for span in plan.timeline.values()} == {Source.DESCRIBED}


@pytest.mark.parametrize(
    ("example", "chip"),
    [("branching_cnn", "gpu"), ("small_unet", "gpu"), ("mobilenet_int8", "npu"), ("mobilenet_int8", "dsp")],
)
def test_plans_run_on_the_host_kernels(example, chip):
    graph = engine.example(example)
    plan, inputs = engine.compile(graph, ["numpy", chip], scheduler=chip), engine.random_inputs(graph)
    assert sum(backend.name == chip for backend in plan.placement.backends.values()) > len(plan.lowered.units) / 2
    expected = engine.compile(graph, ["numpy"]).run(inputs)
    for name, value in plan.run(inputs, poison=True).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-5, atol=1e-5)
    assert all(event.emulated for event in plan.trace(inputs).events if event.backend == chip)


def test_a_state_is_kept_between_runs(shared_data):
    graph = engine.load(shared_data / "tflite" / "tflm_trained_lstm.tflite")
    chip = CHIP.supporting(*graph.nodes())
    on_chip, on_host = engine.compile(graph, [chip], scheduler="chip"), engine.compile(graph, ["numpy"])
    assert set(on_chip.placement.backends.values()) == {chip}
    inputs = engine.random_inputs(graph)
    first, second = ([*on_chip.run(inputs).values()] for _ in range(2))
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first, second], [[*on_host.run(inputs).values()] for _ in range(2)], rtol=1e-5)


def test_the_npu_refuses_only_the_reflect_pads_of_the_example():
    npu = resolve("npu")
    assert {npu.missing_for(node) for node in engine.example("mobilenet_int8").nodes() if npu.refusal(node)} == {
        "reflect Pad"
    }


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_say_that_they_are_fictional(name):
    chip = read_description(EXAMPLES[name])
    assert chip.name == name
    assert "fictional" in chip.description.about
    assert parse_description(chip.to_toml()) == chip


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_however_it_was_saved(encoding):
    text = "# launch in µs\n" + VERSION_1.replace("NHWC", "nhwc").replace("link_us", "Link-US")
    assert parse_description(text.replace("\n", "\r\n").encode(encoding)) == CHIP


def test_operations_may_be_a_plain_list():
    chip = parse_description('name="c"\ngflops=1\nmemory_gbps=1\nlink_gbps=1\noperations=["Relu"]')
    assert chip.refusal(node_of("Relu", dtype=np.float16)) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 3", r"version 3.*Upgrade"),
        ("gflops = 100", "gflops = 100 G", "line 8"),
        ("gflops = 100", 'gflops = "100"', "gflops must be a number"),
        ("gflops = 100", "gflops = nan", "gflops must be a number"),
        ("gflops = 100", "", "lacks the key 'gflops'"),
        ("link_gbps", "link_gps", "link_gps is unknown. Did you mean link_gbps"),
        ('"chip"', '"numpy"', "name must be one word"),
        ('"chip"', '"best"', "name must be one word"),
        ('"NHWC"', '"HWC"', 'layout must be "NCHW" or "NHWC"'),
        ('["int32"]', '["int33"]', "operations.Neg.dtypes holds the unknown dtype 'int33'"),
        ("Relu = {}\nNeg", "CONV_2D = {}\nNeg", "operations.CONV_2D is no operation type. Did you mean Conv"),
        ("Relu = {}\nNeg", "launch_us = 3\nNeg", "Move it above"),
        ("Relu = {}\nNeg", "Relu = 3\nNeg", "operations.Relu must be a table"),
        ("attributes.strides", "strides", "operations.Conv.strides is unknown"),
        ("attributes.strides", "attributes.stride", "Conv has no attribute stride. Did you mean strides"),
        ("[1, 2]", '["1", "2"]', "operations.Conv.attributes.strides must be a list of numbers without quotes"),
        ("[1, 2]", '"1, 2"', "operations.Conv.attributes.strides must be a list of numbers without quotes"),
        ("Relu = {}\nNeg", "Resize.attributes.mode = [1]\nNeg", "Resize.attributes.mode must be a list of words"),
        ("Relu = {}\nNeg", '"a.Warp".attributes.strides = ["1"]\nNeg', "a.Warp.attributes.strides must be a list of n"),
        ("[1, 2]", "[]", "operations.Conv.attributes.strides must be a list"),
    ],
)
def test_mistakes_name_their_key_or_line(old, new, message):
    with pytest.raises(FileFormatError, match=message):
        parse_description(VERSION_1.replace(old, new))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileFormatError, match=r"absent\.toml: No such file"):
        read_description(tmp_path / "absent.toml")


def test_numpys_floats_and_whole_floats_are_numbers():
    chip = CHIP.replace(link_gbps=np.float64(2.5), memory_bytes=1e6)
    assert (chip.rates.link_gbps, chip.capacity) == (2.5, 1_000_000)


def listing(type):
    return f'name="c"\ngflops=1\nmemory_gbps=1\nlink_gbps=1\noperations=["{type}"]'


@pytest.mark.parametrize(
    ("typed", "intended"),
    [
        ("tflite.FulyConnected", "tflite.FullyConnected"),
        ("tflite.FULLY_CONNECTED", "tflite.FullyConnected"),
        ("tflit.Quantize", "tflite.Quantize"),
        ("tflite.CONV_2D", "Conv"),
        ("com.microsoft.FusedCnv", "com.microsoft.FusedConv"),
        ("ai.onnx.Relu", "Relu"),
    ],
)
def test_a_misspelt_type_with_a_prefix_gets_a_suggestion(typed, intended):
    with pytest.warns(UserWarning, match=rf"lists {typed}, which is unknown. Did you mean {intended}\?"):
        assert list(parse_description(listing(typed)).description.operations) == [typed]


def test_the_fallback_that_a_misspelt_type_causes_names_it():
    refusal = CHIP.replace(operations=["onnx.Relu"]).refusal(node_of("Relu"))
    assert "it lists onnx.Relu, which may be a misspelling" in str(refusal)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("type", ["acme.Conv", "tflite.edgetpu-custom-op", "tflite.Quantize", "ai.onnx.ml.ZipMap"])
def test_a_custom_or_known_type_opens_without_a_warning(type):
    assert list(parse_description(listing(type)).description.operations) == [type]


@pytest.mark.parametrize(("typed", "intended"), [("DEPTHWISE_CONV_2D", "DepthwiseConv"), ("FULLY_CONNECTED", "Gemm")])
def test_another_runtimes_name_for_a_layer_gets_onnxs_as_a_suggestion(typed, intended):
    with pytest.raises(FileFormatError, match=f"Did you mean {intended}"):
        CHIP.replace(operations=[typed])
