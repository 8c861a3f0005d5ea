"""Links, saved set-ups and uploads, between people and between servers."""

import base64
import hashlib
import json
import random
import zlib
from pathlib import Path

import onnx
import pytest

import engine
from engine.backends.described import EXAMPLES as CHIPS
from engine.errors import FileFormatError
from engine.examples import EXAMPLES
from engine.plan.saving import plan_text
from engine.shapes.questions import answered_bounds
from engine.workbench import controls, describing, links
from engine.workbench.person import Person
from engine.workbench.saved import saved_text
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource, from_path
from engine.workbench.view import View
from engine.workbench.visits import Visitor, address
from tests.formats.tflite.test_converter_habits import two_signatures
from tests.views.models import hostile_model
from tests.workbench.people import TEXT, essence, opened, settled, table

pytestmark = pytest.mark.usefixtures("empty_home")
SAVED = Path(__file__).parents[1] / "plan" / "saved"


@pytest.fixture
def other_server(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("GLASSRUN_HOME", str(tmp_path / "other"))


@pytest.fixture
def space():
    """With a text graph, an edited chip, imported times, a pin, a selection and a page's own state."""
    space = opened(name="mine", text=TEXT)
    describing.upload_chip(space, "gpu.toml", CHIPS["gpu"].read_bytes() + b"Erf = {}\n")
    controls.import_times(space, table("dla,Conv,8,70"))
    space.choose_backends(["numpy", "gpu", "dla"])
    settled(space).change("pin", pins={0: "dla"})
    space.put("lesson", [1, 2])
    settled(space).focus.selection = "@2"
    assert space.plan.lowered.backends[0].name == "dla"
    return space


def arrive(query, paths=False):
    return Visitor().arrive(query, paths)


def packed(data):
    return {"setup": base64.urlsafe_b64encode(zlib.compress(json.dumps(data).encode())).decode()}


def test_a_link_to_a_text_graph_works_on_another_server(space, other_server):
    link, expected = address(space, with_tables=True), essence(space)
    other_server()
    copy = arrive(link)
    assert essence(copy) == expected
    assert (copy.focus.selection, copy.get("lesson", [], list[int]), copy.built.notes) == ("@2", [1, 2], ())


def test_times_that_a_link_lacks_are_named(space, other_server):
    link = address(space)
    other_server()
    assert "imported times is not on this server" in arrive(link).built.notes[0]


def test_a_saved_set_up_opens_its_own_model_anywhere_and_in_python(space, other_server):
    saved, expected = saved_text(space).encode(), essence(space)
    other_server()
    controls.open_files(reader := opened("diamond"), {"mine.json": saved})
    assert (essence(settled(reader)), reader.focus.selection) == (expected, "@2")
    assert engine.open_plan(saved, reader.source.graph).to_dict() == expected[0]


def test_links_and_saved_set_ups_keep_the_bounds(other_server):
    space = opened("decoder")
    controls.reshape(space, {}, answered_bounds("past_sequence_length=90, sequence_length = 12"))
    bounds, arena_bytes = settled(space).plan.model.bounds, space.plan.arena_bytes
    assert bounds == {"past_sequence_length": 90, "sequence_length": 12}
    link, saved = address(space), saved_text(space).encode()
    other_server()
    controls.open_files(reader := opened("diamond"), {"mine.json": saved})
    for plan in (arrive(link).plan, settled(reader).plan, engine.open_plan(saved, engine.example("decoder"))):
        assert (plan.model.bounds, plan.arena_bytes) == (bounds, arena_bytes)


def test_a_saved_plan_of_version_1_opens_with_its_model():
    space = opened("diamond")
    controls.open_files(space, {"plan.json": (SAVED / "version_1.json").read_bytes()})
    assert "another model" in settled(space).error
    controls.open_files(space, {path.name: path.read_bytes() for path in SAVED.iterdir()})
    expected = engine.open_plan(SAVED / "version_1.json", engine.load(SAVED / "model.txt"))
    assert settled(space).plan.to_dict() == expected.to_dict()


def test_a_saved_plan_of_version_1_opens_its_example():
    plan, space = engine.compile(engine.example("reflect_padding"), ["gpu"], scheduler="heft"), opened("diamond")
    controls.open_files(space, {"plan.json": plan_text(plan).encode()})
    assert settled(space).plan.to_dict() == plan.to_dict()


@pytest.mark.parametrize("is_forgotten", [True, False])
def test_a_link_whose_model_is_gone_keeps_the_rest_and_takes_the_file(other_server, is_forgotten):
    space, data = opened("mobilenet_int8"), EXAMPLES["mobilenet_int8"].file()
    space.choose_backends(["numpy", "npu"])
    controls.open_files(space, {"mine.tflite": data})
    settled(space).change("pin", pins={0: "numpy"})
    link, expected = address(settled(space)), essence(space)
    if is_forgotten:
        controls.forget(space, *space.person.own.uploads)
        assert space.built.problem
    else:
        other_server()
    reader = arrive(link)
    assert reader.built.problem == "mine.tflite is not on this server."
    controls.open_files(reader, {"mine (1).tflite": data})
    assert essence(settled(reader)) == expected


def test_only_a_server_on_loopback_reads_a_path(tmp_path):
    (tmp_path / "m.txt").write_text(TEXT)
    setup = Setup(from_path(str(tmp_path / "m.txt")))
    link = {"setup": links.to_link(setup, View(), Person())}
    local = arrive(link, paths=True)
    assert local.plan.model.name == "m"
    assert arrive(link).built.problem == "m.txt is not on this server."
    controls.open_files(remote := opened("diamond"), {"saved.json": saved_text(local).encode()})
    assert settled(remote).built.problem == "m.txt is not on this server."

    named = Setup(ModelSource(example="diamond"), backends=(str(CHIPS["gpu"]),))
    assert "not in a file that it names" in arrive({"setup": links.to_link(named, View(), Person())}).built.notes[0]


def test_a_shared_server_opens_its_own_model_without_telling_the_path(tmp_path, monkeypatch):
    (tmp_path / "m.txt").write_text(TEXT)
    monkeypatch.setenv("GLASSRUN_MODEL", str(tmp_path / "m.txt"))
    space = arrive({})
    assert arrive(address(space)).plan.model.name == "m"
    assert tmp_path.name not in saved_text(space)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"setup": "eJwli0EKgCAUBe"}, "cut off"),
        ({"setup": "é"}, "cut off"),
        ({"setup": "kept-../x"}, "not on this server"),
        ({"model": "nothing"}, "does not exist"),
        (packed(" " * (links.MOST_UNPACKED + 1)), "cut off"),
        (packed({"version": links.VERSION + 1}), "Upgrade"),
        (packed({"version": 1, "setup": {"model": {"files": [{"name": "", "id": "../x", "digest": ""}]}}}), "id"),
    ],
    ids=range(7),
)
def test_a_bad_link_says_why_and_leaves_the_last_work(query, cause):
    (visitor := Visitor()).save(opened("diamond"))
    space = Visitor(visitor.id).arrive(query, paths=False)
    assert cause in space.error
    assert space.source.example == "diamond"


def test_a_set_up_too_long_for_a_link_is_kept_on_the_server():
    space = opened(name="long", text=f"# {random.Random(0).randbytes(20_000).hex()}\n{TEXT}")
    for step in range(3):
        space.put("step", step)
        link = address(space)
    assert len(link["setup"]) < 200
    assert (arrive(link).setup, arrive(link).get("step", 0)) == (space.setup, 2)
    assert len(space.person.own.claims) == 1  # another view of it is not another file


def test_a_browser_goes_on_with_its_history_and_a_link_can_be_undone(space):
    (visitor := Visitor(space.person.id)).save(space)
    assert Visitor(visitor.id).arrive(address(space), paths=False).history == space.history
    again = Visitor(visitor.id).arrive({"model": "diamond"}, paths=False)
    again.undo()
    assert essence(settled(again)) == essence(space)


def test_equal_uploads_are_kept_once_under_an_id_that_their_hash_does_not_give(other_server):
    first = Person().upload("a", b"a" * 100)
    assert Person().upload("again", b"a" * 100).path == first.path
    assert first.id not in hashlib.sha256(b"a" * 100).hexdigest()
    other_server()
    assert Person().upload("a", b"a" * 100).id != first.id


def test_weights_uploaded_later_join_their_model(tmp_path):
    onnx.save(hostile_model(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    controls.open_files(space := opened("diamond"), {"m.onnx": (tmp_path / "m.onnx").read_bytes()})
    settled(space).change("heft", scheduler="heft")
    assert "Weights are missing" in settled(space).plan.model.notes[0]
    controls.open_files(space, {"w.bin": (tmp_path / "w.bin").read_bytes()})
    assert [list(x.data) for x in settled(space).plan.model.operands.values() if x.constant] == [[0, 1, 2, 3]]
    assert space.plan.options.scheduler == "heft"


@pytest.mark.parametrize(("right", "wrong", "line"), [("Erf", "Erff", 3), ("x:", "x", 1), ("input", "inptu", 1)])
def test_a_mistake_in_an_uploaded_text_graph_gets_its_line(right, wrong, line):
    controls.open_files(space := opened("diamond"), {"graph.txt": TEXT.replace(right, wrong).encode()})
    assert f"graph.txt cannot be opened. Line {line}:" in settled(space).error


def test_another_signature_can_be_opened():
    controls.open_files(space := opened("diamond"), {"two.tflite": two_signatures()})
    assert (settled(space).source.signatures, len(space.plan.model.outputs)) == (("negate", "split"), 1)
    controls.use_signature(space, "split")
    assert len(arrive(address(settled(space))).plan.model.outputs) == 2


def test_a_damaged_saved_set_up_is_refused(space):
    with pytest.raises(FileFormatError, match=r"mine\.json cannot be opened"):
        controls.open_files(space, {"mine.json": saved_text(space).encode()[:900]})
