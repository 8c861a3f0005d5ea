import io
import random
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper
from PIL import Image

import engine
from engine.errors import GlassrunError, InputError, LimitError, OptionError
from engine.inputs import check_inputs, random_inputs, read_inputs
from engine.ir import Quantization
from tests.onnx_models import floats, model

X, IDS = floats(1, 3, 2, 4), np.array([[1, 2]])


def taking(declared, **quantization):
    """A model that takes these inputs."""
    graph = engine.load(model(f"({declared}) => (y) {{ y = Shape({declared.split()[-1]}) }}"))
    if not quantization:
        return graph
    quantised = replace(graph.operands[graph.inputs[0]], quantization=Quantization(**quantization))
    return graph.with_operations(graph.operations.values(), [quantised])


@pytest.fixture(scope="module")
def graph():
    return taking("float[1,3,2,4] x, int64[1,N] ids")


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def picture(colour=(255, 0, 51), size=(8, 6), format="PNG"):
    return saved(Image.new("RGB", size, colour).save, format)


def test_harmless_dtype_differences_are_converted(graph):
    checked = check_inputs(graph, {"ids": [[1.0, 2.0, 3.0]], "x": X.astype(">f8")})
    assert [(name, value.dtype) for name, value in checked.items()] == [("x", np.float32), ("ids", np.int64)]
    np.testing.assert_array_equal(checked["x"], X)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X}, r"No value is given for 'ids'\. The model takes 'x' float32\[1,3,2,4\], 'ids' int64\[1,N\]"),
        ({"x": X, "ids": IDS, "z": X}, "no input called 'z'"),
        ({"x": X[0], "ids": IDS}, r"must be float32\[1,3,2,4\], but has the shape \[3, 2, 4\]\. Add a batch axis"),
        ({"x": X.transpose(0, 2, 3, 1), "ids": IDS}, r"x\.transpose\(0, 3, 1, 2\)"),
        ({"x": X, "ids": IDS / 2}, r"must be int64\[1,N\], but is float64"),
        ({"x": X.astype(float) * 1e300, "ids": IDS}, "cannot hold"),
        ({"x": "text", "ids": IDS}, "but is str"),
        ({"x": X, "ids": [[1], [1, 2]]}, "not an array"),
        ([X, IDS], "a dict by name"),
    ],
)
def test_a_wrong_input_says_what_was_expected(graph, inputs, cause):
    with pytest.raises(InputError, match=cause):
        check_inputs(graph, inputs)


def test_real_values_for_a_quantised_input_are_refused_with_the_formula():
    with pytest.raises(InputError, match=r"round\(x / 0\.5\) \+ 3, clipped to \[-128, 127\]"):
        check_inputs(taking("int8[2] x", scale=(0.5,), zero_point=(3,)), {"x": np.zeros(2)})


def test_random_inputs_are_seeded_and_make_sense():
    text = """(int64[1,99] ids, int64[1,99] attention_mask, int64 sr, int32[1] lengths, uint8[999] pixels) => (y) {
        flat = Flatten(ids)
        y = Gather(table, flat)
    }"""
    graph = engine.load(model(text, table=floats(3, 2)))
    inputs = random_inputs(graph)
    assert [np.unique(inputs[name]).tolist() for name in list(inputs)[:4]] == [[0, 1, 2], [1], [16000], [99]]
    assert (inputs["pixels"].min(), inputs["pixels"].max()) == (0, 255)
    assert (random_inputs(graph)["ids"] == inputs["ids"]).all()
    assert (random_inputs(graph, seed=1)["ids"] != inputs["ids"]).any()


@pytest.mark.parametrize(
    "files",
    [
        ("in.npz", saved(np.savez, ids=IDS, x=X)),
        ("IN.ZIP", saved(np.savez_compressed, X, IDS)),
        [("ids.npy", saved(np.save, IDS)), ("other.npy", saved(np.save, np.asfortranarray(X)))],
        {"ids": ("x.npy", saved(np.save, IDS)), "x": ("a.npz", saved(np.savez, anything=X))},
        [
            ("input_0.pb", numpy_helper.from_array(IDS, "ids").SerializeToString()),
            ("input_1.pb", numpy_helper.from_array(X).SerializeToString()),
        ],
    ],
    ids=["npz", "unnamed npz", "npy", "by name", "pb"],
)
def test_each_tensor_finds_its_input(graph, files):
    np.testing.assert_equal(read_inputs(graph, files).arrays, {"x": X, "ids": IDS})


def test_a_picture_is_resized_and_the_notes_say_how(graph, tmp_path):
    (tmp_path / "photo.JPG").write_bytes(picture())
    inputs = read_inputs(graph, tmp_path / "photo.JPG", fill=True)
    np.testing.assert_allclose(inputs.arrays["x"], np.broadcast_to(np.reshape([1, 0, 0.2], (3, 1, 1)), X.shape))
    assert inputs.notes == (
        "'x' is from photo.JPG: 8×6 resized to 4×2, RGB, scaled to 0..1 (a guess, as the model does not say), NCHW.",
        "'ids' is seeded random data.",
    )


@pytest.mark.parametrize(
    ("declared", "quantization", "scaling", "pixel"),
    [
        ("float[1,5,5,3] x", {}, "signed", [1, -1, -0.6]),
        ("float[5,5,3] x", {}, "imagenet", [(1 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225]),
        ("float[1,5,5,1] x", {}, "raw", [82]),
        ("uint8[1,5,5,3] x", {}, None, [255, 0, 51]),
        ("int8[1,5,5,3] x", {"scale": (0.01,), "zero_point": (5,)}, None, [127, -128, -77]),
        ("int8[1,5,5,3] x", {"scale": (0.01,), "zero_point": (5,)}, "unit", [105, 5, 25]),
    ],
)
def test_scalings(declared, quantization, scaling, pixel):
    array = read_inputs(taking(declared, **quantization), ("p.png", picture()), scaling).arrays["x"]
    np.testing.assert_allclose(array.reshape(25, -1)[7], pixel, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        (b"", InputError, "not a .npy, .npz or ONNX .pb file, or a picture"),
        (saved(np.save, np.array([{}])), InputError, "pickled Python objects"),
        (saved(np.save, X)[:-9], InputError, "cannot be read as numpy arrays"),
        (saved(np.save, X).replace(b"(1, 3, 2, 4), }      ", b"(9999999,9999999), } "), LimitError, "over the limit"),
        (saved(np.savez, image=X), InputError, "gives 'image', which is not an input. The model takes 'x'"),
        (saved(np.savez, X, X, X), InputError, "more tensors than there are inputs"),
        (picture(size=(300, 300))[:-200], InputError, "picture f cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(graph, content, error, cause):
    with pytest.raises(error, match=cause):
        read_inputs(graph, ("f", content))


def test_an_unknown_scaling_lists_the_known(graph):
    with pytest.raises(OptionError, match="Choose from unit, signed, imagenet, raw"):
        read_inputs(graph, ("p.png", picture()), "loud")


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_raises_a_glassrun_error(graph):
    samples = [saved(np.save, X), saved(np.savez_compressed, x=X), numpy_helper.from_array(X).SerializeToString()]
    samples += [picture(format=format) for format in ("PNG", "JPEG", "BMP")]
    refused = 0
    for seed in range(1200):
        rng = random.Random(seed)
        data = bytearray(rng.choice(samples))
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            read_inputs(graph, ("f", bytes(data)), fill=True)
        except GlassrunError:
            refused += 1
    assert 0 < refused < 1200


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "background"), [(0, "white"), (255, "black")])
def test_a_drawing_on_a_transparent_picture_shows(mode, ink, background):
    stroke = np.eye(4, dtype=np.uint8)
    drawing = Image.fromarray(np.dstack([np.full((4, 4, 3), ink, np.uint8), 255 * stroke]))
    inputs = read_inputs(taking("float[1,1,4,4] x"), ("digit.png", saved(drawing.convert(mode).save, "PNG")), "unit")
    np.testing.assert_allclose(inputs.arrays["x"][0, 0], stroke if ink else 1 - stroke, atol=0.01)
    assert f"L on {background}, scaled to 0..1, NCHW" in inputs.notes[0]
