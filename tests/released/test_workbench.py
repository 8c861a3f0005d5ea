"""What the app of an earlier release stored for one person: links, set-up files, a visit and its uploads.

They first worked on a text graph, with chips, imported times, pins, drafts and every lesson. Then they uploaded two
ONNX models with inputs and labels, and took their last change back.
"""

import base64
import json
import zlib

import msgspec
import numpy as np
import pytest

from engine.lessons import LESSONS
from engine.lessons.playground import Playground
from engine.workbench import controls, describing
from engine.workbench.graph_text import graph_draft
from engine.workbench.labels import labels_in_use
from engine.workbench.personal import Personal
from engine.workbench.second_model import comparison
from engine.workbench.uploads import files_in
from engine.workbench.visits import Visitor
from tests.released.files import SECOND, SENTENCES, assert_holds, stored
from tests.workbench.people import settled

pytestmark = pytest.mark.usefixtures("empty_home")
TIMES = ("predicted_us", "lower_bound_us", "start_us", "end_us", "time_source", "time_sources")
VISITOR = "0123456789abcdef0123456789abcdef"
LINKS = stored(SECOND / "links.json")
VISIT = stored(SECOND / "home" / "visits" / f"{VISITOR}.json")


@pytest.fixture
def old_home(empty_home):
    """The server's folder as the release left it. Files that are not text are kept here in base64."""
    for path in (SECOND / "home").glob("*/*"):
        copy = empty_home / path.parent.name / path.name.removesuffix(".base64")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(base64.decodebytes(path.read_bytes()) if path.suffix == ".base64" else path.read_bytes())


def assert_has_plan(space, name):
    assert (space.error, space.built.problem) == (None, None)
    released = stored(SECOND / f"{name}.to_dict.json")
    if name == "text":  # its Erf has four times the bytes of the table's record, whose 4.5 µs the release took
        assert space.plan.predicted_us == pytest.approx(released["predicted_us"] + 3 * 4.5)
        assert_holds(space.plan.to_dict(), released, (*SENTENCES, *TIMES))
    else:
        assert_holds(space.plan.to_dict(), released, SENTENCES)
    assert space.plan.options.times.lookup("board", "Conv", 1024).us == 30
    assert space.setup.chips.keys() == {"chip", "chip-2", "ethos-u55-128"}
    assert json.loads(space.setup.chips["ethos-u55-128"].text)["optimise"] == "Size"
    assert (space.get("fit ram", 0), space.get("logarithmic times", False)) == (256, True)


def assert_is_the_text_graph(space):
    assert_has_plan(space, "text")
    assert (space.setup.pins, space.setup.budgets) == ({"@0": "chip", "Erf": "board"}, {"sram": 65536})
    assert (space.setup.scheduler, space.setup.executor, space.focus.selection) == ("heft", "parallel", "@2")
    assert "Tanh" in space.setup.second.model.text


def assert_is_the_uploaded_model(space):
    assert_has_plan(space, "uploaded")
    assert space.focus.selection == "@1"
    np.testing.assert_array_equal(space.inputs.arrays["x"], np.arange(8).reshape(2, 4) / 8)
    assert list(labels_in_use(space)[0]) == ["cat", "dog", "fox", "owl"]
    assert space.plan_of(space.setup.kept).predicted_us == space.plan.predicted_us
    job = comparison(space)
    job.start()
    assert job.finished(wait=60)
    assert [plan.model.name for plan in job.result.plans] == ["second", "first"]


def test_a_short_link_opens_on_any_server():
    assert_is_the_text_graph(Visitor().arrive(LINKS["short"], False))


@pytest.mark.usefixtures("old_home")
def test_a_long_link_opens_on_its_server():
    assert LINKS["long"]["setup"].startswith("kept-")
    space = Visitor().arrive(LINKS["long"], False)
    assert (space.error, space.plan.model.name, len(space.plan.model.operations)) == (None, "long", 4)
    assert space.setup.model.text.count("#") == 165


@pytest.mark.usefixtures("old_home")
def test_a_link_to_uploads_opens_whole_for_their_owner():
    assert_is_the_uploaded_model(Visitor(VISITOR).arrive(LINKS["uploaded"], False))


@pytest.mark.usefixtures("old_home")
@pytest.mark.parametrize(("page", "names"), [("Overview", set()), ("Tensors", {"x.npy", "labels.txt"})])
def test_a_link_hands_out_only_the_files_that_its_view_uses(page, names):
    space = Visitor().arrive(LINKS["uploaded"], False, page)
    assert_has_plan(space, "uploaded")
    names |= {"first.onnx", "The table of imported times"}
    assert {file.name for file in space.person.own.uploads} == names
    assert {file.name for file in files_in(space.history)} == names | {"The table of measurements"}
    assert space.person.own.replace(claims={}) == Personal()  # no lesson, draft or chip
    assert not [key for key in space.view.values if key.startswith(("lesson ", "chip ", "graph text"))]


@pytest.mark.usefixtures("old_home")
@pytest.mark.parametrize("page", ["Overview", "Compare"])
def test_a_link_hands_out_the_second_model_only_where_it_is_compared(page):
    old = json.loads(zlib.decompress(base64.urlsafe_b64decode(LINKS["uploaded"]["setup"] + "==")))
    old["view"]["compared"] = "Two models"
    link = {"setup": base64.urlsafe_b64encode(zlib.compress(json.dumps(old).encode())).decode()}
    names = {file.name for file in Visitor().arrive(link, False, page).person.own.uploads}
    assert names & {"second.onnx", "sample.npy"} == ({"second.onnx", "sample.npy"} if page == "Compare" else set())


@pytest.mark.usefixtures("old_home")
@pytest.mark.parametrize("has_visit", [True, False])
def test_whoever_opens_an_old_link_cannot_take_its_file_away(empty_home, has_visit):
    if not has_visit:
        (empty_home / "visits" / f"{VISITOR}.json").unlink()
    space = Visitor().arrive(LINKS["uploaded"], False)
    controls.forget(space, space.setup.model.files[0])
    assert space.built.problem
    assert_has_plan(Visitor().arrive(LINKS["uploaded"], False), "uploaded")


@pytest.mark.usefixtures("old_home")
def test_the_owner_of_an_old_upload_can_remove_it():
    space = Visitor(VISITOR).arrive({}, False)
    (file,) = space.setup.model.files
    controls.forget(space, file)
    assert not file.path.exists()


def open_setup(name, visitor=None):
    space = Visitor(visitor).arrive({"model": "diamond"}, False)
    controls.open_files(space, {name: (SECOND / name).read_bytes()})
    return settled(space)


def test_a_set_up_file_opens_on_any_server():
    assert_is_the_text_graph(open_setup("text.setup.json"))


@pytest.mark.usefixtures("old_home")
def test_a_set_up_file_finds_its_uploads():
    assert_is_the_uploaded_model(open_setup("uploaded.setup.json", VISITOR))


@pytest.mark.usefixtures("old_home")
def test_a_visit_goes_on_with_its_uploads_and_lessons():
    space = Visitor(VISITOR).arrive({}, False)
    assert_is_the_uploaded_model(space)
    uploaded = {"first.onnx", "second.onnx", "x.npy", "sample.npy", "labels.txt", "The table of imported times"}
    assert {file.name for file in space.person.own.uploads} >= uploaded
    assert space.person.get("welcomed", False)
    for name, kind in {"playground": Playground, **{lesson.name: lesson.attempt for lesson in LESSONS}}.items():
        attempt = json.loads(msgspec.json.encode(space.person.get(f"lesson {name}", kind())))
        assert attempt == ({} if name == "cache" else VISIT["view"][f"lesson {name}"])  # that lesson is newer


@pytest.mark.usefixtures("old_home")
def test_a_visit_keeps_its_undo_history_and_its_drafts():
    Visitor(VISITOR).arrive({}, False)  # the second arrival reads what the first has migrated
    space = Visitor(VISITOR).arrive({}, False)
    assert [change.what for change in space.history.past] == [change["what"] for change in VISIT["history"]["past"]]
    assert "gflops = 750" in describing.chip_draft(space, "chip").text
    space.redo()
    assert settled(space).plan.options.planner == "bump"
    for _ in range(8):
        space.undo()
    assert_has_plan(settled(space), "text")
    assert graph_draft(space).text.endswith("# half typed\n")
