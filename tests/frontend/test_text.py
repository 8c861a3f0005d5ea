import contextlib
import random

import numpy as np
import pytest

import engine
from engine.errors import GlassrunError, ModelError, OptionError
from engine.frontend.text import parse, to_text
from tests.onnx_models import floats, model, run, types

VERSION_1 = """version 1
# Every kind of line.
input x: float32[batch,4]
input gain: float32[]
half = 0.5
left, right = Split(x, axis=1, num_outputs=2)  # two outputs
capped = Clip(left, none, half)
mixed = MatMul(right, [[1.0, 0], [0, -2]])
scaled = Mul(mixed, gain)
rank = ArgMax(x, axis=-1, keepdims=0)
small = Cast(rank, to=6)
next = Add(small, int32(1))
padded = Pad(capped, [0,1,0,0], mode="edge")
output padded, scaled
output next
"""


def check_version_1(graph):
    outputs = run(graph, {"x": np.float32([[1, -1, 2, 3]]), "gain": 2.0})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "padded": [[0.5, 0.5, -1]],
        "scaled": [[4, -12]],
        "next": [4],
    }


def test_the_frozen_sample_runs_and_survives_printing():
    check_version_1(parse(VERSION_1))
    check_version_1(parse(to_text(parse(VERSION_1))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_loads_however_it_was_saved(tmp_path, encoding):
    typed = VERSION_1.replace('"edge"', "“edge”").replace("\n", "  \r\n\t")
    (tmp_path / "graph.txt").write_bytes(typed.encode(encoding))
    graph = engine.load(tmp_path / "graph.txt")
    assert graph.format == "text"
    check_version_1(graph)


@pytest.mark.parametrize("name", ["branching_cnn", "diamond", "residual_block", "small_unet", "transformer"])
def test_a_teaching_graph_comes_back_with_the_same_structure(name):
    def structure(graph):
        return [(n.type, dict(n.attributes), [x.type_text for x in n.operands]) for n in graph.nodes()]

    graph = engine.example(name)
    again = parse(to_text(graph))
    assert structure(again) == structure(graph)
    assert np.isfinite(next(iter(run(again, engine.random_inputs(again)).values()))).all()


def test_odd_names_are_printed_as_distinct_identifiers():
    proto = model("(float[2] x) => (y) { a = Neg(x) b = Abs(a) y = Add(a, b) }")
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = [{"a": "if:", "b": "if/"}.get(name, name) for name in names]
    graph = parse(to_text(engine.load(proto)))
    assert types(graph) == ["Neg", "Abs", "Add"]
    np.testing.assert_array_equal(run(graph, {"x": floats(2)})["y"], np.abs(floats(2)) - floats(2))


def test_what_the_text_cannot_hold_is_refused():
    with pytest.raises(OptionError, match="cannot be written as text"):
        to_text(engine.example("mobilenet_int8"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y = relu(x)", "no operator called 'relu'. Did you mean 'Relu'"),
        ("y = Relu(X)", "'X' is not defined above this line. Did you mean 'x'"),
        ("y = Relu(x", "Cannot read `y = Relu\\(x`"),
        ("x = Relu(x)", "'x' is already defined"),
        ("y = Softmax(x, axes=1)", "Softmax has no attribute 'axes'. It has: axis"),
        ("y = Softmax(x, axis=0, axis=1)", "gives an attribute twice"),
        ("y = Gather(x, int32([0.5]))", r"\[0.5\] is not a int32 array: that type cannot hold its values"),
        ("y = Relu(Neg(x))", "Give each operation a line"),
        ("y = MatMul(x, random[3,3])", r"cannot take float32\[1,4\], float32\[3,3\]"),
        ("y = Add(x, random[99999,99999])", "over the limit"),
        ("input z: float[1]", "no dtype called 'float'"),
        ("input z [1]", "Write an input as"),
        ("y = x + 1", "Expected a number"),
        ("import os", "Expected `input x"),
        ("y = __import__('os').getcwd()", "Expected an operator's name"),
        ("version 2", "Upgrade Glassrun"),
    ],
)
def test_a_mistake_names_its_line(line, cause):
    with pytest.raises(ModelError, match=f"^Line 3: .*{cause}"):
        parse(f"input x: float32[1,4]\n\n{line}\noutput y")


def test_random_typing_gives_a_graph_or_a_glassrun_error():
    parsed = 0
    for seed in range(400):
        rng, text = random.Random(seed), list(VERSION_1)
        for _ in range(2):
            text[rng.randrange(len(text))] = rng.choice(["", *"0x-.,*[]()='\n", "[]", "1e999", "9" * 30, "none"])
        with contextlib.suppress(GlassrunError):
            parsed += bool(parse("".join(text)))
    assert 0 < parsed < 400


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("Relu(x, x)", "it has 1 input, not 2"),
        ("Conv(x)", "it has at least 2 inputs, not 1"),
        ("Gemm(x, x, x, x)", "it has at most 3 inputs, not 4"),
        ("Softmax(x, axis=[1])", "its attribute axis must be a whole number"),
        ("Transpose(x, perm=3)", "its attribute perm must be a list of whole numbers"),
        ("LeakyRelu(x, alpha='a')", "its attribute alpha must be a number"),
        ("Concat(x, x)", "it needs the attribute axis, a whole number"),
        ("Add(x, ids)", "its inputs 1 and 2 must have the same dtype"),
        ("Sigmoid(ids)", "its input 1 cannot be int64, and may be float16, float32, float64"),
    ],
)
def test_a_typed_mistake_is_named_in_plain_words(call, cause):
    with pytest.raises(ModelError, match=f"^Line 3: .*: {cause}.$"):
        parse(f"input x: float32[1,4]\ninput ids: int64[1,4]\ny = {call}\noutput y")
