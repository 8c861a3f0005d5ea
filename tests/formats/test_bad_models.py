import contextlib
import random

import numpy as np
import onnx
import pytest

import engine
from engine.common import limits
from engine.errors import GlassrunError, GraphError, LimitError, ModelError, OptionError
from tests.onnx_models import floats, model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def cnn():
    text = """(float[N,2,6,6] x) => (float[N,4] y, top) {
        p = Pad<pads=[0,0,1,1,0,0,1,1]>(x)
        c = Conv<kernel_shape=[3,3], strides=[1,1], group=1>(p, w, b)
        n = BatchNormalization(c, b, b, b, v)
        k = Clip<min=0.0, max=6.0>(n)
        u = Upsample(k, scales)
        m = MaxPool<kernel_shape=[2,2], strides=[4,4]>(u)
        s = Shape(m)
        batch = Slice<starts=[0], ends=[1]>(s)
        target = Concat<axis=0>(batch, rest)
        f = Reshape(m, target)
        g = Gemm<transB=1>(f, dense, bias)
        y = Softmax(g)
        top, where = TopK<k=2>(y)
    }"""
    weights = {"w": floats(3, 2, 3, 3), "b": floats(3), "v": np.ones(3, np.float32), "dense": floats(4, 27)}
    return model(text, 9, scales=np.float32([1, 1, 2, 2]), rest=[-1], bias=floats(4), **weights)


def control_flow():
    text = """(float[2,4] x, int64[3] ids) => (y, z) {
        e = Gather(table, ids)
        t = Transpose<perm=[1,0]>(e)
        h = local.Scaled<by=2.0>(x, t)
        left, right = Split<axis=0, num_outputs=2>(h)
        total = ReduceSum<keepdims=0>(left)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (r) { r = LayerNormalization(right, gain) },
            else_branch = b () => (r) { r = Expand(total, shape) }
        >
        z = Scan(h) <num_scan_inputs=1, body = c (row) => (r) { r = Mul(row, gain) }>
    }"""
    function = """<domain: "local", opset_import: ["" : 18]>
        Scaled <by> (a, b) => (c) { c = Gemm<alpha: float = @by>(a, b) }"""
    return model(text, 18, function, table=floats(5, 4), zero=np.float32(0), gain=floats(3), shape=[1, 3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\x14\0\0\0ORTM", r"\.ort format"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"name,size\nconv,3\n", "not an ONNX, TFLite or Circle model"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not an ONNX, TFLite or Circle model"),
        (cnn().SerializeToString()[:300], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        engine.load(tmp_path / "model.onnx")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(ModelError, match=r"Cannot open .*nothing\.onnx: No such file"):
        engine.load(tmp_path / "nothing.onnx")
    with pytest.raises(ModelError, match="is a folder"):
        engine.load(tmp_path)
    with pytest.raises(OptionError, match="not a int"):
        engine.load(3)


@pytest.mark.parametrize(
    ("nodes", "error", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", GraphError, "cycle: @0 Add -> @1 Relu -> @0 Add"),
        ("y = Add(x, y)", GraphError, "cycle: @0 Add -> @0 Add"),
        ("y = Add(x, ghost)", GraphError, "'ghost' is dangling.*read by @0 Add"),
        ("a = Relu(x)", GraphError, "'y' is dangling"),
        ("y = Add(x, w)", GraphError, r"@0 Add cannot take float32\[1,2,4,4\], float32\[3,5,1,1\]"),
        ("y = Conv(x, w)", GraphError, "weights are for 5 input channels, not 2"),
        ("y = MaxPool<kernel_shape=[2,2], strides=[0,0]>(x)", GraphError, "strides.* must be positive"),
        ("y = MaxPool<kernel_shape=[5,5]>(x)", GraphError, "window is larger than its input"),
        ("y = MaxPool<kernel_shape=[5,5], strides=[3,3]>(x)", GraphError, "window is larger than its input"),
        ("y = Reshape(x, seven)", GraphError, r"32 elements cannot take the shape \[7\]"),
        ("y = Softmax<axis=9>(x)", GraphError, "@0 Softmax cannot take.*axis"),
        ("y = Conv(x)", GraphError, "@0 Conv cannot take"),
        ("y = ConstantOfShape(huge)", LimitError, "size in bytes of.*'y'.*over the limit"),
    ],
)
def test_a_broken_graph_names_the_place(nodes, error, cause):
    proto = model(f"(float[1,2,4,4] x) => (y) {{ {nodes} }}", w=floats(3, 5, 1, 1), seven=[7], huge=[1 << 30] * 2)
    with pytest.raises(error, match=cause):
        engine.load(proto)


def test_absurd_shapes_are_refused_before_anything_is_allocated():
    with pytest.raises(LimitError, match="size in bytes of %0 'x'"):
        engine.load(model("(float[1000000,1000000,1000000] x) => (y) { y = Relu(x) }"))
    proto = cnn()
    proto.graph.initializer[0].dims[:] = [1 << 40, 1 << 40]
    with pytest.raises(LimitError, match="size in bytes of 'scales'"):
        engine.load(proto)
    proto.graph.initializer[0].dims[:] = [1000]
    with pytest.raises(ModelError, match=r"data of 'scales' is not that of a float32\[1000\]"):
        engine.load(proto)


@pytest.mark.parametrize(("limit", "cause"), [("FILE_BYTES", "size in bytes of m.onnx"), ("OPERATIONS", "operations")])
def test_limits_on_the_file(tmp_path, monkeypatch, limit, cause):
    onnx.save(cnn(), tmp_path / "m.onnx")
    monkeypatch.setattr(limits, limit, 10)
    with pytest.raises(LimitError, match=f"{cause} is .*, over the limit of 10"):
        engine.load(tmp_path / "m.onnx")


def test_a_function_that_calls_itself_meets_the_nesting_limit():
    function = '<domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }'
    with pytest.raises(LimitError, match="nesting"):
        engine.load(model("(float[2] x) => (y) { y = local.Again(x) }", functions=function))


def damage_bytes(proto, rng):
    data = bytearray(proto.SerializeToString())
    for _ in range(rng.choice((1, 1, 2, 5))):
        data[rng.randrange(len(data))] = rng.choice((0, 1, 2, 127, 255, rng.randrange(256)))
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def damage_structure(proto, rng):
    """Changes that still parse, and so reach further in than most damaged bytes do."""
    node, other = rng.choice(proto.graph.node), rng.choice(proto.graph.node)
    tensor = rng.choice(proto.graph.initializer)
    number = rng.choice((-(2**63), -100, -2, -1, 0, 1, 2, 3, 7, 2**31, 2**62))
    attribute = rng.choice(node.attribute or [onnx.AttributeProto()])
    changes = [
        lambda: setattr(node, "op_type", other.op_type),
        lambda: setattr(node, "op_type", rng.choice(OPERATORS)),
        lambda: node.input.__setitem__(rng.randrange(len(node.input)), rng.choice(["", tensor.name, *other.input])),
        lambda: node.input.pop(),
        lambda: node.input.append(tensor.name),
        lambda: node.output.append("extra"),
        lambda: node.attribute.extend(list(other.attribute)),
        lambda: node.ClearField("attribute"),
        lambda: setattr(attribute, "i", number),
        lambda: setattr(attribute, "type", rng.randrange(1, 9)),
        lambda: attribute.ints.append(number),
        lambda: attribute.ints and attribute.ints.__setitem__(0, number),
        lambda: tensor.dims.append(rng.choice((0, 1, number))),
        lambda: setattr(tensor, "data_type", rng.randrange(30)),
        lambda: setattr(tensor, "raw_data", np.full(len(tensor.raw_data), number).tobytes()[: len(tensor.raw_data)]),
        lambda: setattr(rng.choice(proto.graph.input[0].type.tensor_type.shape.dim), "dim_value", number),
        lambda: setattr(proto.opset_import[0], "version", rng.choice((number, rng.randrange(30)))),
    ]
    rng.choice(changes)()
    return proto.SerializeToString()


OPERATORS = sorted(schema.name for schema in onnx.defs.get_all_schemas())


def survives(data):
    """Whether the model runs. Anything but a GlassrunError comes out as it is."""
    with contextlib.suppress(GlassrunError), np.errstate(all="ignore"):
        graph = engine.load(data)
        engine.compile(graph, backends=["numpy"]).run(engine.random_inputs(graph))
        return True
    return False


@pytest.mark.parametrize("damage", [damage_bytes, damage_structure])
@pytest.mark.parametrize("build", [cnn, control_flow])
def test_a_damaged_model_runs_or_raises_a_glassrun_error(monkeypatch, build, damage):
    monkeypatch.setattr(limits, "TENSOR_BYTES", 1 << 24)  # keeps the test small where a size is damaged
    assert survives(build().SerializeToString())
    outcomes = {survives(damage(build(), random.Random(seed))) for seed in range(250)}
    assert outcomes == {True, False}
