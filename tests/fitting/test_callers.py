"""A copy serves whoever called the original, or says what has changed for them. LiteRT judges."""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.records import Operator, Subgraph
from engine.formats.tflite.writer import write
from engine.ir import Quantization
from engine.rewrites.channels import ChannelSplit, split_channels
from engine.rewrites.tiling import Tiling, tile
from tests.fitting.test_faults import quantized_inside
from tests.fitting.test_rewrite import add_metadata, unpacked
from tests.rewrites.networks import Network
from tests.tflite_models import edited, file_of, invoke, litert, single, tensor
from tests.vela.test_rewrites import BY_NAME, CASES


def freed(graph, axes):
    """The file, with these axes of every computed tensor free."""
    tensors = [
        each
        if each.data is not None
        else replace(each, signature=tuple(-1 if n in axes else extent for n, extent in enumerate(each.shape)))
        for each in graph.tensors
    ]
    return file_of(replace(graph, tensors=tensors))


def wide_inside():
    net = Network((1, 24, 24, 3))
    net.file(net.conv(net.conv(net.conv(net.input, 32)), 2))
    return net.graph


def run_at(data, shape):
    """Raises RuntimeError if the file's signature forbids the shape."""
    interpreter = litert(data)
    [port] = interpreter.get_input_details()
    interpreter.resize_tensor_input(port["index"], shape, strict=True)
    interpreter.allocate_tensors()
    return invoke(interpreter, [np.random.default_rng(0).integers(0, 100, shape).astype(port["dtype"])])


@pytest.mark.parametrize("padded", [False, True])
def test_tiles_keep_a_free_batch(padded):
    data = freed(wide_inside(), [0])
    copy = write(tile(open_model(data), Tiling(0, 3, (0, 9, 24), (0, 12, 24), padded)))
    np.testing.assert_array_equal(*(run_at(each, (3, 24, 24, 3)) for each in (copy, data)), strict=True)


def test_tiles_keep_a_batch_that_only_the_input_declares_free():
    graph = wide_inside()
    graph.tensors[0] = replace(graph.tensors[0], signature=(-1, 24, 24, 3))
    data = file_of(graph)
    copy = write(tile(open_model(data), Tiling(1, 3, (0, 9, 24), (0, 24))))
    np.testing.assert_array_equal(*(run_at(each, (3, 24, 24, 3)) for each in (copy, data)), strict=True)


def test_groups_of_channels_keep_every_size_free():
    data = freed(wide_inside(), [0, 1, 2])
    copy = write(split_channels(open_model(data), ChannelSplit(0, 2, 12)))
    np.testing.assert_array_equal(*(run_at(each, (2, 48, 40, 3)) for each in (copy, data)), strict=True)


def test_tiles_fix_a_free_image_size_and_say_so():
    data = freed(wide_inside(), [1, 2])
    result = engine.fit(data, search=True)
    assert {"tile", "fix-shapes"} <= {change.name for change in result.rewrites}
    assert any("shapes are fixed" in note for note in result.notes)
    np.testing.assert_array_equal(*(run_at(each, (1, 24, 24, 3)) for each in (result.data, data)), strict=True)
    with pytest.raises(RuntimeError, match="ResizeInputTensorStrict"):
        run_at(result.data, (1, 48, 48, 3))


@pytest.mark.parametrize(("name", "graph"), CASES)
def test_a_substitute_keeps_a_free_batch(name, graph):
    data, shape = freed(graph, [0]), (3, *graph.tensors[graph.inputs[0]].shape[1:])
    copy, _ = BY_NAME[name].applied(open_model(data), range(len(graph.operators)))
    assert [change.name for change in copy.changes] == [name]
    (before,), (after,) = (run_at(each, shape) for each in (data, write(copy)))
    assert after.shape == before.shape
    np.testing.assert_allclose(after.astype(float), before, atol=0 if BY_NAME[name].exact else 1)


@pytest.mark.parametrize(("name", "graph"), [case for case in CASES if case[0] in ("split-resize", "transpose-blocks")])
def test_a_substitute_that_holds_the_image_s_size_fixes_it(name, graph):
    copy, _ = BY_NAME[name].applied(open_model(freed(graph, [1, 2])), [0])
    assert [change.name for change in copy.changes] == [name, "fix-shapes"]
    [port] = litert(write(copy)).get_input_details()
    assert port["shape_signature"].tolist() == port["shape"].tolist()


@pytest.mark.parametrize(
    ("options", "kept"), [({"cut": ["%2"]}, False), ({"integer_io": True}, False), ({"strip": True}, True)]
)
def test_metadata_about_the_ports_stays_only_while_they_do(options, kept):
    def describe(model):
        add_metadata(model, "TFLITE_METADATA", b"float inputs, normalised by 127.5")
        add_metadata(model, "licence", b"kept")

    result = engine.rewrite(edited(quantized_inside(Operator("RELU", (1,), (2,))), describe), **options)
    names = [entry.name for entry in unpacked(result.data).metadata]
    assert names == ([b"TFLITE_METADATA", b"licence"] if kept else [b"licence"])
    assert (b"normalised" in result.data) == kept
    assert ("TFLITE_METADATA" in result.changes[0].caller) != kept


def test_a_port_with_a_scale_for_each_channel_gets_no_formula_with_one_scale():
    integers = tensor((1, 2), np.int8, Quantization((0.5, 4.0), (0, 0), 1))
    operators = [Operator("QUANTIZE", (0,), (1,)), Operator("DEQUANTIZE", (1,), (2,))]
    data = file_of(Subgraph("main", [tensor((1, 2)), integers, tensor((1, 2))], operators, (0,), (2,)))
    assert engine.rewrite(data, integer_io=True).data == data


def test_an_image_whose_size_is_a_placeholder_does_not_fit():
    image = tensor((1, 1, 1, 3), signature=(-1, -1, -1, 3))
    result = engine.fit(file_of(single("RELU", [image], [image])), "64k")
    assert not result.fits
    assert "[1, 1, 1, 3] of input 0 is a placeholder" in result.failure


def test_shapes_that_do_not_agree_are_a_failure_and_not_a_note(without_micro):
    inputs = [tensor((1, 3), signature=(1, -1)), tensor((1, 4), signature=(1, -1))]
    result = engine.fit(file_of(single("ADD", inputs, [inputs[1]], fused_activation_function=0)))
    assert not result.fits
    assert "declared shapes do not agree" in result.failure


def test_the_computed_arena_holds_the_resource_variables(micro, request):
    x, named = tensor((5000,)), {"container": "", "shared_name": "last"}
    operators = [
        Operator("VAR_HANDLE", (), (1,), named),
        Operator("ASSIGN_VARIABLE", (1, 0), ()),
        Operator("READ_VARIABLE", (1,), (2,)),
    ]
    data = file_of(Subgraph("main", [x, tensor((), object), x], operators, (0,), (2,)))
    measured = engine.fit(data, cpu="host")
    request.getfixturevalue("without_micro")
    assert measured.arena_source != "computed"
    assert engine.fit(data, cpu="host").arena_bytes == pytest.approx(measured.arena_bytes, rel=0.03)
