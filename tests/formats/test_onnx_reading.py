import hashlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import engine
from engine.errors import GlassrunError, ModelError
from engine.passes import simplify
from tests.onnx_models import assert_close, assert_runs_like_onnxruntime, floats, model, operand, oracle, run, types

X = {"x": floats(1, 2, 5, 5)}


def clean():
    text = """(float[1,2,5,5] x) => (float[1,3,3,3] y) {
        c = Conv(x, w, b)
        r = Relu(c)
        s = Sigmoid(c)
        y = Mul(r, s)
    }"""
    return model(text, w=floats(3, 2, 3, 3), b=floats(3))


def rename(proto, names):
    for node in proto.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for tensor in proto.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)


def reverse_nodes(proto):
    proto.graph.node.reverse()


def name_nodes_alike(proto):
    for node in proto.graph.node:
        node.name = "layer"


def use_odd_names(proto):
    rename(proto, {"c": 'a:0 "b" <c>', "r": "畳み込み/שלום", "s": " ", "w": "{0}%s\n"})


def list_initializers_as_inputs(proto):
    proto.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in proto.graph.initializer
    )


def list_ports_twice(proto):
    proto.graph.input.append(proto.graph.input[0])
    proto.graph.output.append(proto.graph.output[0])


def compute_in_place(proto):
    proto.graph.node[2].output[0] = proto.graph.node[3].input[1] = "c"


def declare_stale_shapes(proto):
    proto.graph.value_info.append(helper.make_tensor_value_info("c", onnx.TensorProto.INT8, [7, 7]))
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 99


def spell_out_the_domain(proto):
    proto.opset_import[0].domain = "ai.onnx"
    for node in proto.graph.node:
        node.domain = "ai.onnx"


def add_omitted_operands(proto):
    proto.graph.node[1].input.append("")
    proto.graph.node[1].output.append("")


def write_minus_one_for_the_batch(proto):
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


def store_weights_as_lists(proto):
    for tensor in proto.graph.initializer:
        tensor.float_data.extend(numpy_helper.to_array(tensor).ravel())
        tensor.ClearField("raw_data")


def store_the_bias_sparsely(proto):
    values = proto.graph.initializer.pop()
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(np.arange(3)), [3]))


@pytest.mark.parametrize(
    "mess",
    [
        reverse_nodes,
        name_nodes_alike,
        use_odd_names,
        list_initializers_as_inputs,
        list_ports_twice,
        compute_in_place,
        declare_stale_shapes,
        spell_out_the_domain,
        add_omitted_operands,
        write_minus_one_for_the_batch,
        store_weights_as_lists,
        store_the_bias_sparsely,
    ],
)
def test_ordinary_mess_gives_the_clean_result(mess):
    proto = clean()
    mess(proto)
    assert_close(run(engine.load(proto), X), oracle(clean())(X))


def test_names_that_are_not_utf8_still_open():
    proto = clean()
    rename(proto, {"c": "café"})
    data = proto.SerializeToString().replace("é".encode(), b"\xe9\xe9")
    assert_close(run(engine.load(data), X), oracle(clean())(X))


@pytest.mark.parametrize("name", ["model.ONNX", "model.tflite", "model"])
def test_the_content_decides_the_format(tmp_path, name):
    data = clean().SerializeToString()
    (tmp_path / name).write_bytes(data)
    graph = engine.load(str(tmp_path / name))
    assert (graph.format, graph.name, graph.path) == ("onnx", "model", tmp_path / name)
    assert graph.digest == hashlib.sha256(data).hexdigest()


def test_operations_keep_the_index_that_they_have_in_the_file():
    proto = model("(float[2] x) => (y) { y = Add(r, c) c = Constant<value_floats=[1.0,2.0]>() r = Relu(x) }")
    graph = engine.load(proto)
    assert [(int(op.index), op.origins[0].index, op.type) for op in graph.operations.values()] == [
        (2, 2, "Relu"),
        (0, 0, "Add"),
    ]
    assert operand(graph, "c").data.tolist() == [1, 2]


def test_an_input_or_a_constant_may_be_an_output():
    proto = model(
        "(float[2] x) => (float[2] x, float[3] c, y, z, k) { y = Identity(x) z = Identity(y) k = Neg(c) }", c=floats(3)
    )
    assert_runs_like_onnxruntime(proto)


def test_strings_and_sequences_are_dynamic_objects():
    text = """(string[2] words, float[4,3] x) => (joined, row) {
        joined = StringConcat(words, words)
        rows = SplitToSequence<keepdims=0>(x)
        row = SequenceAt(rows, position)
    }"""
    graph = engine.load(model(text, 20, position=2))
    assert [operand(graph, name).type_text for name in ("joined", "rows", "row")] == [
        "object[2]",
        "object[...]",
        "float32[3]",
    ]
    outputs = engine.compile(graph).run({"words": ["a", "é"], "x": floats(4, 3)})
    assert outputs["joined"].tolist() == ["aa", "éé"]
    np.testing.assert_array_equal(outputs["row"], floats(4, 3)[2])


FUNCTIONS = """
<domain: "local", opset_import: ["" : 18]>
Leaky <slope: float = 0.5> (a, top) => (b, same) {
    l = LeakyRelu<alpha: float = @slope>(a)
    b = Clip(l, , top)
    same = Identity(a)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <steep> (a) => (b) {
    l, unused = local.Leaky<slope: float = @steep>(a)
    one = Constant<value_float=1.0>()
    b, other = local.Leaky(l, one)
}"""


def test_the_models_functions_are_inlined_with_their_attributes_and_omitted_inputs():
    proto = model("(float[20] x) => (y) { a = local.Twice<steep=3.0>(x) y = Neg(a) }", functions=FUNCTIONS)
    x = floats(20) * 3
    graph = engine.load(proto)
    np.testing.assert_allclose(run(graph, {"x": x})["y"], -np.minimum(np.where(x < 0, 1.5 * x, x), 1), rtol=1e-6)
    assert {op.origins[0].type for op in graph.operations.values()} == {"local.Twice", "Neg"}
    assert graph.operations[1].type == "Neg"


def test_an_operator_without_a_kernel_becomes_its_definition(monkeypatch):
    from engine.backends.numpy.registry import PLAIN

    monkeypatch.delitem(PLAIN, "Mish")
    monkeypatch.delitem(PLAIN, "Softplus")
    graph = assert_runs_like_onnxruntime(model("(float[2,5] x) => (y) { y = Mish(x) }"))
    assert "Tanh" in types(graph)
    assert not {"Mish", "Softplus"} & set(types(graph))
    assert {op.origins[0].type for op in graph.operations.values()} == {"Mish"}


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(clean(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(proto.SerializeToString())


def test_external_weights_are_found_beside_the_model(saved):
    assert_close(run(engine.load(saved), X), oracle(clean())(X))


def test_external_weights_may_be_uploaded_with_the_model(saved):
    relocate(saved, "data\\weights.bin")
    graph = engine.load(saved.read_bytes(), external={"weights.bin": saved.with_name("weights.bin").read_bytes()})
    assert_close(run(graph, X), oracle(clean())(X))


def test_a_download_cache_of_links_opens(saved, tmp_path):
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / name).symlink_to(saved.with_name(name))
    assert_close(run(engine.load(tmp_path / "model.onnx"), X), oracle(clean())(X))


def test_without_its_weights_a_model_is_planned_the_same_but_not_run(saved):
    whole = engine.compile(engine.load(saved), backends=["numpy"])
    saved.with_name("weights.bin").unlink()
    graph = engine.load(saved)
    assert "'weights.bin'" in graph.notes[0]
    plan = engine.compile(graph, backends=["numpy"])
    assert plan.to_dict()["arenas"] == whole.to_dict()["arenas"]
    with pytest.raises(GlassrunError, match=r"(?i)weights.* missing|missing.* weights"):
        plan.run(X)


def test_missing_weights_fold_as_present_ones_do(tmp_path):
    text = "(float[1,2,5,5] x) => (y) { v = Cast<to=1>(w) c = Conv(x, v) y = BatchNormalization(c, s, s, s, s) }"
    proto = model(text, w=floats(3, 2, 3, 3).astype(np.float16), s=np.ones(3, np.float32))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (node,) = simplify(engine.load((tmp_path / "m.onnx").read_bytes()))[-1].graph.nodes()
    assert [(x.constant, x.data) for x in node.inputs[1:]] == [(True, None)] * 2


@pytest.mark.parametrize(
    "location", ["../outside.bin", "..\\outside.bin", "{tmp}/outside.bin", "C:\\outside.bin", "link"]
)
def test_weights_outside_the_models_folder_are_refused(saved, tmp_path, location):
    saved.with_name("weights.bin").rename(tmp_path / "outside.bin")
    saved.with_name("link").symlink_to(tmp_path / "outside.bin")
    relocate(saved, location.format(tmp=tmp_path))
    with pytest.raises(ModelError, match="outside its own folder"):
        engine.load(saved)


def test_a_truncated_weights_file_is_named(saved):
    saved.with_name("weights.bin").write_bytes(b"1234")
    with pytest.raises(ModelError, match=r"'weights\.bin', which has 4\. That file is truncated"):
        engine.load(saved)
