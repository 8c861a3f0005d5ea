"""A model in a C source opens as the file that it holds."""

import pytest

import engine
from engine.errors import ModelError
from tests.tflite_models import file_of, single, tensor

DATA = file_of(single("NEG", [tensor((4,))], [tensor((4,))]))


def source(spelling="0x{:02x}", between=", "):
    numbers = between.join(map(spelling.format, DATA))
    return (
        f"/* {{ © */\nint sizes[] = {{1, 300}};\nnamespace a {{ const char g_model[] = {{ // }}\n{numbers},\n}}; }}\n"
    )


@pytest.mark.parametrize(
    "content",
    [source().encode(), source("0X{:02X}", ",\r\n").encode("utf-16"), source("{}", ",").encode("utf-8-sig")],
    ids=["xxd", "UTF-16", "decimal"],
)
def test_it_opens_and_is_judged_as_its_file(tmp_path, monkeypatch, content):
    monkeypatch.setattr("engine.backends.micro.trials.find_spec", lambda _: None)
    (path := tmp_path / "model.cc").write_bytes(content)
    graph = engine.load(path)
    assert (graph.format, graph.file, graph.digest) == ("tflite", DATA, engine.load(DATA).digest)
    assert engine.fit(path).data == DATA


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (source()[:-40], "ends inside the model's array"),
        (source() * 2, "holds 2 models"),
        (source().replace(",\n}", ", 0x100 }"), "'0x100', which is not a byte"),
    ],
)
def test_a_damaged_source_is_refused_with_the_cause(text, cause):
    with pytest.raises(ModelError, match=cause):
        engine.load(text.encode())
