"""`diff --tensors`, on what LiteRT and onnxruntime compute."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnx
import pytest

import engine
from tests.diffing.damage import damaged_onnx, damaged_tflite, residual_onnx
from tests.diffing.models import OnnxModel
from tests.diffing.quantising import quantised
from tests.rewrites.networks import bottlenecks
from tests.tflite_models import invoke, litert

X = np.random.default_rng(0).standard_normal((1, 8, 8, 8), np.float32)


def onnxruntime_tensors(data, x=X):
    model = onnx.load_from_string(data)
    names = [name for node in model.graph.node for name in node.output]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    return {"x": x, **dict(zip(names, session.run(None, {"x": x}), strict=True))}


def litert_tensors(data, resolver):
    peer, graph = litert(data, resolver, experimental_preserve_all_tensors=True), engine.load(data)
    invoke(peer, engine.random_inputs(graph).values())
    written = [index for operator in peer._get_ops_details() for index in operator["outputs"]]
    return {int(index): peer.get_tensor(int(index)) for index in (*graph.inputs, *written)}


@pytest.fixture
def compare(glassrun):
    Path("dump").mkdir()

    def call(model, tensors, options="--fail-on faults=0"):
        Path("model").write_bytes(model)
        for name, value in tensors.items():
            Path("dump", name).parent.mkdir(parents=True, exist_ok=True)
            np.save(f"dump/{name}", value) if name.endswith(".npy") else value.tofile(f"dump/{name}")
        status, out, _ = glassrun(f"diff model --tensors dump --json {options}")
        return status, json.loads(out)

    return call


def as_npy(tensors):
    return {f"{name}.npy": value for name, value in tensors.items()}


@pytest.mark.parametrize("stride", [1, 4, 100])
@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_litert_agrees_until_a_layer_is_damaged(compare, resolver, stride):
    model = bottlenecks(24)

    def raw_dump(data):
        first, *rest = litert_tensors(data, resolver).items()
        kept = [first, *rest[:-2:stride], *rest[-2:]]  # the last two are the outputs
        return {f"tensor_{index:03}.bin": value for index, value in kept}

    assert compare(model, raw_dump(model))[0] == 0
    damaged, layer = damaged_tflite(model, np.random.default_rng(2))
    status, answer = compare(model, raw_dump(damaged))
    assert status == 1
    assert layer in answer["first_fault"]["operations"]
    assert (answer["first_fault"]["operations"] == [layer]) == (stride == 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_fault_is_told_from_what_inherits_it(compare, seed):
    model = residual_onnx()
    damaged, layer = damaged_onnx(model, np.random.default_rng(seed))
    status, answer = compare(model, as_npy(onnxruntime_tensors(damaged)), "--fail-on sqnr=40")
    verdicts = [tensor["verdict"] for tensor in answer["tensors"]]
    assert (status, answer["first_fault"]["operations"]) == (1, [layer])
    assert set(verdicts[:layer]) <= {"equal", "rounding"}
    assert set(verdicts[layer + 1 :]) == {"inherited"}


@pytest.mark.parametrize("stride", [1, 5])
def test_a_clean_quantised_dump_from_onnxruntime_passes(compare, stride):
    model = quantised(residual_onnx(), [{"x": X}])
    first, *rest = onnxruntime_tensors(model).items()
    tensors = dict([first, *rest[::-stride]])
    status, answer = compare(model, as_npy(tensors), "--fail-on faults=0,sqnr=30")
    assert (status, answer["first_fault"]) == (0, None)


def test_a_gap_is_named_as_a_span_and_inputs_may_come_apart(glassrun):
    Path("model.onnx").write_bytes(residual_onnx())
    tensors = onnxruntime_tensors(residual_onnx())
    np.savez("dump.npz", y4=tensors["y4"].astype(np.float16), y9=-tensors["y9"])
    np.save("x.npy", X)
    status, out, _ = glassrun("diff model.onnx --tensors dump.npz --inputs x.npy")
    assert status == 0
    assert "the span from @5 Conv 'Conv5' to @9 Relu 'Relu9' (5 operations)" in out
    assert "Not checked, since the dump has no tensor from there on: @10" in out
    np.savez("dump.npz", y4=tensors["y4"])
    line = "diff model.onnx --tensors dump.npz --inputs x.npy --fail-on"
    assert glassrun(f"{line} faults=0").status == 0
    assert "cannot be checked. The dump lacks the output" in glassrun(f"{line} sqnr=30").err


def test_another_input_on_the_device_is_the_first_fault(compare):
    np.save("x.npy", X)
    _, answer = compare(residual_onnx(), as_npy(onnxruntime_tensors(residual_onnx(), X / 2)), "--inputs x.npy")
    assert [tensor["name"] for tensor in answer["tensors"] if tensor["verdict"] == "fault"] == ["x"]


def two_layers(first="/net/act.0/Relu:1", second="last"):
    model = OnnxModel(x=X.shape)
    return model.file(model.node("Neg", second, model.node("Relu", first, "x")))


@pytest.mark.parametrize(
    "mangled",
    [
        lambda name: re.sub(r"\W", "_", name),
        lambda name: name.replace("/", "-").lower(),
        lambda name: quote(name, safe=""),
        lambda name: name.lstrip("/"),
        lambda name: "007_" + name.replace("/", "__"),
        lambda name: "op_0",
    ],
)
def test_names_are_found_as_file_names_spell_them(compare, mangled):
    name = "/net/act.0/Relu:1_out"
    status, answer = compare(two_layers(), {"input_0.raw": X, f"{mangled(name)}.bin": X.clip(0)})
    assert (status, [(tensor["name"], tensor["verdict"]) for tensor in answer["tensors"]]) == (0, [(name, "equal")])


def test_a_tensor_that_a_plan_would_fold_away_is_compared(compare):
    model = OnnxModel(x=X.shape)
    data = model.file(model.node("Identity", "copy", model.node("Identity", "inner", model.node("Neg", "neg", "x"))))
    _, answer = compare(data, {"x.npy": X, "neg_out.npy": -X, "inner_out.npy": X, "copy_out.npy": X})
    assert [tensor["verdict"] for tensor in answer["tensors"]] == ["equal", "fault", "inherited"]


def test_dumped_weights_are_left_out_with_a_note(compare):
    model = bottlenecks(24)
    tensors = {f"{index}.bin": value for index, value in litert_tensors(model, "BUILTIN_REF").items()}
    weights = litert(model)._get_ops_details()[0]["inputs"][1]
    status, answer = compare(model, tensors | {f"{weights}.bin": X})
    assert status == 0
    assert f"are not compared: 1 tensor, such as {weights}.bin" in answer["notes"][0]


def test_nans_on_both_sides_pass_no_gate(compare):
    nans = np.full_like(X, np.nan)
    status, answer = compare(two_layers(), {"x.npy": nans, "last_out.npy": nans})
    assert status == 1
    assert "cannot be checked" in answer["failures"][0]


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({}, "holds no tensors"),
        ({"x.npy": X}, "holds no result of a layer"),
        ({"op_1.npy": X}, "lacks the input"),
        ({"x.npy": X, "op_1.bin": X[0, 0]}, "op_1.bin has 256 bytes, but"),
        ({"x.npy": X, "op_1.npy": X.reshape(2, -1)}, "has the shape [2, 256]"),
        ({"x.npy": X, "op_1.npy": X.astype(np.int8)}, "holds int8"),
        ({"x.npy": X, "a_b_out.npy": X}, "is ambiguous"),
        ({"x.npy": X, "a.b_outs.npy": X}, "matches a.b_outs.npy. The closest name is 'a.b_out'"),
        ({"x.npy": X, "x.bin": X}, "both hold"),
        ({"x.npy": np.array([{}])}, "pickled"),
        ({"x.pkl": X}, "is a pickle"),
    ],
)
def test_a_bad_dump_is_refused_with_its_cause(compare, tensors, cause):
    status, answer = compare(two_layers("a/b", "a.b"), tensors)
    assert status == 1
    assert cause in answer["error"]


@pytest.mark.parametrize("options", ["", "model.txt --tensors .", "--tensors . --fail-on latency=5%"])
def test_it_takes_a_second_model_or_a_dump_and_only_the_gates_that_apply(glassrun, options):
    status, _, err = glassrun(f"diff model.txt {options}")
    assert status == 1
    assert re.search("either a second model|knows no limit 'latency'", err)
