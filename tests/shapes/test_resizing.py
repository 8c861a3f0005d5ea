"""Given shapes may change dimensions that the file fixes."""

import numpy as np
import pytest

import engine
from engine.errors import InputError, OptionError
from engine.ir import UNRANKED
from engine.shapes import infer_shapes
from tests.onnx_models import assert_close, floats, model, operand, oracle, run
from tests.tflite_models import assert_agrees, constant, file_of, invoke, litert, single, tensor


def network(declared, target=(-1, 4)):
    text = f"(float[{declared}] x) => (y) {{ c = Conv(x, w) p = GlobalAveragePool(c) y = Reshape(p, target) }}"
    return model(text, w=floats(4, 3, 3, 3), target=target)


@pytest.mark.parametrize("declared", ["1,3,8,8", "N,3,8,8"])
def test_an_onnx_model_follows(declared):
    x = floats(2, 3, 11, 6)
    expected = oracle(network("N,3,H,W"))({"x": x})
    for graph in (
        engine.load(network(declared), {"x": x.shape}),
        infer_shapes(engine.load(network(declared)), {"x": x.shape}),
    ):
        assert_close(run(graph, {"x": x}), expected)


def test_a_run_takes_only_the_planned_size_of_a_fixed_dimension():
    fixed = engine.compile(engine.load(network("N,3,8,8")), ["numpy"])
    with pytest.raises(InputError, match=r"must be float32\[N,3,8,8\], but has the shape \[1, 3, 9, 9\]"):
        fixed.run({"x": floats(1, 3, 9, 9)})
    resized = engine.compile(infer_shapes(fixed.model, {"x": (1, 3, 9, 9)}), ["numpy"])
    assert resized.run({"x": floats(5, 3, 9, 9)})["y"].shape == (5, 4)
    with pytest.raises(InputError, match=r"must be float32\[N,3,9,9\], but has the shape \[1, 3, 8, 8\]"):
        resized.run({"x": floats(1, 3, 8, 8)})


def test_a_saved_plan_keeps_the_new_size(tmp_path):
    engine.compile(engine.load(network("1,3,8,8"), {"x": (2, 3, 9, 9)}), ["numpy"]).save(tmp_path / "plan.json")
    opened = engine.open_plan(tmp_path / "plan.json", engine.load(network("1,3,8,8")))
    assert opened.run({"x": floats(2, 3, 9, 9)})["y"].shape == (2, 4)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((2, 3, 8, 8), r"@2 Reshape .* 8 elements cannot take the shape \[1, 4\]"),
        ((1, 5, 8, 8), "@0 Conv .* its weights are for 3 input channels, not 5"),
    ],
)
def test_an_onnx_model_that_cannot_follow_names_the_operation(shape, cause):
    with pytest.raises(OptionError, match=rf"declares float32\[1,3,8,8\], and its operations do not follow.* {cause}"):
        engine.load(network("1,3,8,8", target=(1, 4)), {"x": shape})


def test_the_declared_shape_of_an_unknown_operation_does_not_survive():
    proto = model("(float[N,4] x) => (y) <float[N,4] c> { c = local.Halve(x) y = Relu(c) }")
    assert operand(engine.load(proto, {"x": (2, 6)}), "y").shape == UNRANKED


FILTERS = constant(floats(4, 3, 3, 2), np.float32)
STRIDES = {"stride_h": 2, "stride_w": 2}


def test_a_tflite_model_follows_as_in_litert():
    inputs = [tensor((1, 8, 8, 2)), FILTERS, constant(floats(4), np.float32)]
    data = file_of(single("CONV_2D", inputs, [tensor((1, 4, 4, 4))], **STRIDES))
    x, interpreter = floats(3, 11, 6, 2), litert(data)
    interpreter.resize_tensor_input(0, x.shape)
    interpreter.allocate_tensors()
    (y,) = run(engine.load(data, {"t0": x.shape}), {"t0": x}).values()
    assert_agrees(y, *invoke(interpreter, [x]))


def rnn():
    weights = [constant(floats(*shape), np.float32) for shape in ((3, 2), (3, 3), (3,))]
    return single("RNN", [tensor((1, 2)), *weights, tensor((1, 3), variable=True)], [tensor((1, 3))])


@pytest.mark.parametrize(
    ("graph", "shapes", "cause"),
    [
        (rnn(), {"t0": (2, 2)}, r"its state of shape \[1, 3\] does not fit a batch of 2"),
        (
            single("TRANSPOSE_CONV", [constant([1, 8, 8, 4]), FILTERS, tensor((1, 4, 4, 2))], [tensor()], **STRIDES),
            {"t2": (1, 6, 6, 2)},
            r"fixed to an image of \[4, 4\], not \[6, 6\]",
        ),
    ],
)
def test_a_tflite_model_that_cannot_follow_names_the_cause(graph, shapes, cause):
    with pytest.raises(OptionError, match=cause):
        engine.load(file_of(graph), shapes)


def test_fitting_does_not_change_a_fixed_dimension():
    with pytest.raises(InputError, match=r"must be float32\[1,3,8,8\], but has the shape \[2, 3, 8, 8\]"):
        engine.compile(engine.load(network("1,3,8,8")), ["numpy"]).fitting({"x": floats(2, 3, 8, 8)})


def test_a_run_plans_again_for_another_batch_of_strings():
    text = """(string[n] x) => (y) {
        codes = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_floats=[1.0, 2.0]>(x)
        y = Add(codes, codes)
    }"""
    assert run(engine.load(model(text)), {"x": np.array(["b", "z", "a"])})["y"].tolist() == [4, 0, 2]
