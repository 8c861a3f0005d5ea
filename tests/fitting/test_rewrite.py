"""The writer loses nothing, and `engine.rewrite` changes only what it says. LiteRT's schema and kernels judge."""

import io
import zipfile

import numpy as np
import pytest

import engine
from engine.errors import ModelError, OptionError
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.records import Operator
from engine.formats.tflite.writer import write
from tests.rewrites.networks import Network, bottlenecks, require_same_outputs
from tests.tflite_models import edited, file_of, invoke, litert, running_sum, single, tensor

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data), 0)


def plain(value):
    """Every field of every table, as values that can be compared."""
    if isinstance(value, np.ndarray):
        return value.tobytes() or None
    if isinstance(value, list):
        return [plain(each) for each in value] or None
    return {name: plain(each) for name, each in vars(value).items()} if hasattr(value, "__dict__") else value


def appended(data):
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def add_metadata(model, name, content):
    model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
    model.metadata = [*(model.metadata or ()), schema.MetadataT(name=name, buffer=len(model.buffers) - 1)]


def decorated():
    """A model with a signature, metadata, training ranges, an unused buffer and a file of labels."""

    def decorate(model):
        graph = model.subgraphs[0]
        inputs = [schema.TensorMapT(name="image", tensorIndex=graph.inputs[0])]
        outputs = [schema.TensorMapT(name=f"head{n}", tensorIndex=index) for n, index in enumerate(graph.outputs)]
        model.signatureDefs = [schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey="detect")]
        model.description = "made for a test"
        add_metadata(model, "author's note", b"kept")
        model.buffers.append(schema.BufferT(data=np.ones(5000, np.uint8)))
        for each in graph.tensors:
            each.name = b"a/long/name/from/training/" + each.name
            each.quantization.min, each.quantization.max = [-1.0], [1.0]

    stream = io.BytesIO(edited(bottlenecks(64), decorate))
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return stream.getvalue()


def require_written_as_read(data):
    copy = write(open_model(data))
    assert plain(unpacked(copy)) == plain(unpacked(data))
    assert appended(copy) == appended(data)


def custom():
    return file_of(single("MyDetector", [tensor((4,))], [tensor((4,))], custom_options=b"\x00\xffoptions"))


@pytest.mark.parametrize("made", [decorated, running_sum, custom])
def test_a_file_is_written_as_it_was_read(made):
    require_written_as_read(made())


def test_public_models_are_written_as_they_were_read(shared_data):
    paths = sorted((shared_data / "tflite").glob("*.tflite"))
    assert paths
    for path in paths:
        require_written_as_read(path.read_bytes())


def test_a_tiled_copy_keeps_its_signature_its_metadata_and_its_labels():
    data = decorated()
    result = engine.fit(data, search=True)
    assert {"tile", "split-channels"} & {change.name for change in result.rewrites}
    model, image = unpacked(result.data), np.random.default_rng(0).integers(-128, 128, (1, 64, 64, 3), np.int8)
    assert {each.name: model.buffers[each.buffer].data.tobytes() for each in model.metadata}[
        b"author's note"
    ] == b"kept"
    assert (model.description, appended(result.data)) == (b"made for a test", {"labels.txt": b"cat\ndog\n"})
    before, after = (litert(each).get_signature_runner("detect")(image=image) for each in (data, result.data))
    np.testing.assert_equal(after, before)


def test_what_cannot_be_carried_is_refused():
    data = edited(bottlenecks(8), lambda model: add_metadata(model, "COMPRESSION_METADATA", b"1234"))
    with pytest.raises(ModelError, match=r"COMPRESSION_METADATA.*cannot carry"):
        engine.rewrite(data, strip=True)


def test_strip_saves_flash_and_keeps_what_a_caller_uses():
    data = decorated()
    copy = engine.rewrite(data, strip=True).data
    graph = unpacked(copy).subgraphs[0]
    assert len(copy) < len(data) - 5000 - 26 * (len(graph.tensors) - 3)
    assert {n for n, each in enumerate(graph.tensors) if each.name} == {*graph.inputs, *graph.outputs}
    assert litert(copy).get_signature_list() == litert(data).get_signature_list()
    assert appended(copy) == appended(data)
    assert require_same_outputs(data, copy)


@pytest.mark.parametrize("place", ["t6", "%6", 6])
def test_a_cut_model_gives_the_original_s_inner_tensor(place):
    data, image = bottlenecks(16), np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 3), np.int8)
    whole = litert(data, experimental_preserve_all_tensors=True)
    invoke(whole, [image])
    result = engine.rewrite(data, cut=[place])
    np.testing.assert_array_equal(*invoke(litert(result.data), [image]), whole.get_tensor(6), strict=True)
    assert len(unpacked(result.data).subgraphs[0].operators) == 2
    assert "'t6', int8[1, 8, 8, 48] with scale 0.03125" in result.changes[0].caller
    assert result.comparison.identical


def test_a_cut_at_an_unknown_tensor_suggests_a_name():
    with pytest.raises(OptionError, match=r"writes a tensor 't66'.*Did you mean 't6'"):
        engine.rewrite(bottlenecks(16), cut=["t66"])


def test_the_formulas_of_integer_io_give_the_float_model_s_outputs():
    net = Network((1, 8, 8, 3))
    inner, (x, y) = net.conv(net.input, 3), (net.graph.add(tensor((1, 8, 8, 3))) for _ in range(2))
    net.graph.inputs = (x,)
    net.graph.operators = [
        Operator("QUANTIZE", (x,), (net.input,)),
        *net.graph.operators,
        Operator("DEQUANTIZE", (inner,), (y,)),
    ]
    data, image = net.file(y), np.random.default_rng(0).standard_normal((1, 8, 8, 3), np.float32)
    into, out_of = (net.graph.tensors[n].quantization.zero_point[0] for n in (net.input, inner))
    result = engine.rewrite(data, integer_io=True)
    assert f"round(x / 0.03125){into:+d}" in result.changes[0].caller
    assert f"(q{-out_of:+d}) * 0.03125" in result.changes[0].caller
    (q,) = invoke(litert(result.data), [np.clip(np.round(image / 0.03125) + into, -128, 127).astype(np.int8)])
    np.testing.assert_array_equal((q.astype(int) - out_of) * 0.03125, *invoke(litert(data), [image]))


def test_a_rewrite_with_nothing_to_do_says_so():
    result = engine.rewrite(bottlenecks(8), integer_io=True)
    assert (result.data, result.changes) == (bottlenecks(8), ())
    assert "their types stay" in result.notes[0]
