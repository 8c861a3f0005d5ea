"""Nothing that is a person's own is lost, or shown to anybody else."""

import io
import json
import os
import zlib
from base64 import urlsafe_b64decode
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from engine.backends.described import SHIPPED
from engine.common.cache import DiskCache
from engine.errors import FileFormatError, InputError, LimitError
from engine.examples import EXAMPLES
from engine.reasons import advise
from engine.views.parts.spread import time_notes
from engine.workbench import controls, describing, ethos_u, jobs, person, uploads
from engine.workbench.chip_form import with_value
from engine.workbench.graph_text import apply_text, graph_draft
from engine.workbench.labels import use_labels
from engine.workbench.saved import saved_text
from engine.workbench.second_model import open_second, use_samples
from engine.workbench.sharing import COMPARED, TWO_MODELS, shared_names
from engine.workbench.sources import ModelSource, from_uploads
from engine.workbench.visits import address
from engine.workbench.workspace import MEASURING
from tests.vela.test_plans import BOARD
from tests.workbench.people import TEXT, Tab, onnx_file, settled, table

pytestmark = pytest.mark.usefixtures("empty_home")


def npy(value):
    np.save(file := io.BytesIO(), np.full((1, 4), value, np.float32))
    return file.getvalue()


def text_of(link):
    return zlib.decompress(urlsafe_b64decode(link["setup"] + "==")).decode()


def example(space, name):
    controls.open_model(space, ModelSource(example=name))
    return settled(space)


def stored_files():
    return sorted(path.name for path in uploads.folder().glob("[!.]*"))


@pytest.fixture
def busy():
    """A tab with a file in every place that takes one."""
    tab = Tab().upload("first.onnx", onnx_file(1))
    space = tab.space
    controls.use_inputs(space, {"input.npy": npy(1)})
    use_labels(settled(space), {"labels.txt": b"cat\ndog\nfox\nowl"})
    open_second(settled(space), from_uploads({"second.onnx": onnx_file(2)}, space.upload))
    use_samples(settled(space), {"sample.npy": npy(2)})
    describing.add_chip(settled(space))
    describing.rename_chip(settled(space), "chip", "secret-chip")
    space.put(COMPARED, TWO_MODELS)
    return tab.done()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("Overview", ["first.onnx"]),
        ("Tensors", ["first.onnx", "input.npy", "labels.txt"]),
        ("Verify", ["first.onnx", "input.npy"]),
        ("Compare", ["first.onnx", "second.onnx", "sample.npy"]),
        ("Lessons", []),
    ],
)
def test_a_link_holds_and_lists_just_the_files_that_its_view_needs(busy, page, names):
    link = address(busy.space, page, with_tables=True)
    assert shared_names(busy.space.setup, busy.space.view, page) == names
    for file in busy.space.person.own.uploads:
        assert (file.name in text_of(link)) == (file.id in text_of(link)) == (file.name in names)
    assert "secret-chip" not in text_of(link)
    assert Tab(query=link, page=page).names == set(names)
    setup = busy.space.setup
    assert busy.reload(page).space.setup == setup


@pytest.mark.parametrize("page", ["Overview", "Tensors", "Compare"])
def test_a_link_to_an_example_holds_no_earlier_upload(busy, page):
    link = address(example(busy.space, "diamond"), page, with_tables=True)
    assert "without your second model" in busy.space.notice
    for file in busy.space.person.own.uploads:
        for text in (text_of(link), saved_text(busy.space)):
            assert file.id not in text
            assert file.name.partition(".")[0] + "." not in text


def test_forget_removes_one_claim_and_the_last_takes_the_file():
    teacher, twin = Tab().upload("handout.onnx", onnx_file(1)), Tab().upload("mine.onnx", onnx_file(1))
    link = address(teacher.space)
    student = Tab(query=link).done()
    student.forget("handout.onnx")
    assert "stays for its other owners" in student.space.notice
    assert student.reload().space.built.problem == "handout.onnx is not on this server."
    late = Tab(query=link).done()
    teacher.forget("handout.onnx")
    twin.forget("mine.onnx")
    assert late.reload().space.built.problem is None
    late.forget("handout.onnx")
    assert "gone from the server" in late.space.notice
    assert stored_files() == []


def test_a_second_tab_lets_go_of_a_forgotten_file_and_its_reload_does_not_claim_it_again():
    first, _other = Tab().upload("m.onnx", onnx_file(1)), Tab().upload("m.onnx", onnx_file(1))
    second, third = first.new_tab().done(), first.new_tab().done()
    first.forget("m.onnx")
    assert second.done().space.built.problem
    assert third.reload().space.built.problem
    assert third.names == set()
    first.upload("m.onnx", onnx_file(1))
    assert second.done().space.built.problem is None


def test_the_last_claim_takes_all_that_was_made_from_a_model(empty_home):
    tab = Tab().upload("pose.tflite", EXAMPLES["keypoints_int8"].file())
    ethos_u.choose_chip(tab.space, "ethos-u55-128")
    rewrite = next(advice for advice in advise(tab.done().space.plan) if "model" in advice.changes)
    tab.space.change("rewrite", **rewrite.changes)
    assert tab.done().names == {"pose.tflite", "pose-rewritten.tflite"}
    assert controls.forgetting_takes(tab.space, tab.file("pose.tflite")) == ["its changed copy pose-rewritten.tflite"]
    assert list(empty_home.glob("cache/vela/*/*"))
    tab.forget("pose.tflite")
    assert (tab.names, stored_files(), list(empty_home.glob("cache/vela/*/*"))) == (set(), [], [])


def test_what_a_running_job_caches_after_a_forget_goes_too():
    tab, cache, may_end, is_purged = Tab().upload("m.onnx", onnx_file(1)), DiskCache("late", 1000), Event(), Event()
    file, started = tab.file("m.onnx"), Event()

    def work(_):
        started.set()
        may_end.wait(60)
        cache.put("key", b"compiled", file.digest)

    tab.space.start(MEASURING, "Compiling", work, print)
    assert started.wait(60)
    controls.forget(tab.space, file)
    jobs.after_running_jobs(is_purged.set)
    may_end.set()
    assert is_purged.wait(60)
    for _ in range(600):  # the two waiting threads wake in any order
        if cache.get("key", file.digest) is None:
            return
        may_end.clear()
        may_end.wait(0.1)
    pytest.fail("the entry stayed")


def test_forget_takes_the_draft_of_a_models_text(empty_home):
    tab = Tab().upload("m.onnx", onnx_file(1))
    graph_draft(tab.space).write("# confidential")
    tab.forget("m.onnx")
    assert "unapplied edits" in tab.space.notice
    assert not any(b"confidential" in path.read_bytes() for path in empty_home.rglob("*") if path.is_file())


def test_a_doubt_names_no_model_and_shows_only_where_its_times_are_used(empty_home):
    tab = Tab().upload("secret.onnx", onnx_file(1))
    tab.space.choose_backends(["numpy"])
    controls.measure(settled(tab.space))
    tab.done()
    (store,) = empty_home.glob("exec-time/numpy*.json")
    busy = "The machine was too busy when secret was measured: on numpy, it was. The times may be too long."
    content = json.loads(store.read_text())
    store.write_text(json.dumps(content | {"doubts": {busy: list(range(len(content["records"])))}}))
    other = Tab(query={"model": "diamond"}).space
    assert not [note for note in time_notes(other.plan) if "busy" in note]
    assert "secret" not in saved_text(other)
    same = Tab().upload("mine.onnx", onnx_file(1))
    same.space.choose_backends(["numpy"])
    assert busy.replace("secret was", "these times were") in time_notes(same.done().space.plan)


def test_a_link_or_a_saved_set_up_neither_holds_nor_replaces_what_is_ones_own():
    teacher, student = Tab(query={"model": "diamond"}), Tab().done()
    for tab, answer in ((teacher, "the answer"), (student, "my guess")):
        tab.space.person.put("lesson heft", answer)
        graph_draft(example(tab.space, "diamond")).write(f"# {answer}")
    link, saved = address(teacher.space, "Lessons"), saved_text(teacher.space)
    assert "the answer" not in text_of(link) + saved
    space = student.new_tab(link, "Lessons").space
    controls.open_files(space, {"set-up.json": saved.encode()})
    assert (settled(space).person.get("lesson heft", ""), graph_draft(space).text) == ("my guess", "# my guess")


def test_a_click_in_an_older_tab_undoes_nothing():
    older = Tab(query={"model": "diamond"}).done()
    newer = older.new_tab().done()
    describing.add_chip(newer.space)
    newer.done().space.person.put("lesson heft", "done")
    older.space.focus.selection = "@1"
    space = older.done().new_tab().space
    assert (space.history, space.person.get("lesson heft", "")) == (newer.space.history, "done")
    example(older.space, "reflect_padding")
    assert "chip" in older.done().new_tab().space.chips
    assert newer.reload().space.history == space.history


def test_tabs_that_write_at_once_lose_nothing():
    def write(tab):
        me = person.Person("a" * 32)
        for number in range(10):
            me.put(f"{tab} {number}", number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(person.Person("a" * 32).own.values) == 40


def test_a_home_that_cannot_be_written_says_so_and_the_tab_goes_on(empty_home):
    empty_home.write_text("a file, where a folder should be")
    space = Tab().space
    space.person.put("lesson heft", "done")
    assert space.person.get("lesson heft", "") == "done"
    assert "cannot be saved" in space.person.problem
    with pytest.raises(FileFormatError, match=r"m\.onnx cannot be kept"):
        controls.open_files(space, {"m.onnx": onnx_file(1)})


def test_a_duplicated_tab_leaves_the_originals_history_alone():
    original = Tab(query={"model": "diamond"}).done()
    duplicate = original.new_tab(original.query())
    example(duplicate.space, "reflect_padding")
    duplicate.done()
    original.space.change("heft", scheduler="heft")
    original.done()
    assert original.reload().space.setup.scheduler == "heft"
    assert duplicate.reload().space.source.example == "reflect_padding"


def test_a_links_chip_never_overwrites_ones_own_of_that_name():
    sender, tab = Tab(query={"model": "diamond"}), Tab(query={"model": "diamond"})
    for space, gflops in ((sender.space, 1), (tab.space, 2)):
        describing.add_chip(space)
        draft = describing.chip_draft(settled(space), "chip")
        draft.write(with_value(draft.text, "gflops", gflops))
        describing.apply_draft(space, "chip")
    mine = tab.done().space.chips["chip"]
    space = tab.new_tab(address(sender.done().space)).space
    assert describing.namesakes(space) == ["chip"]
    describing.rename_chip(space, "chip", "theirs")
    assert settled(space).person.own.chips.keys() == {"chip", "theirs"}
    space.undo()
    describing.use_own_chip(settled(space), "chip")
    assert settled(space).setup.chips == space.person.own.chips == {"chip": mine}


def test_ones_own_chip_outlasts_start_afresh_and_its_deletion_can_be_undone():
    space = Tab(query={"model": "diamond"}).space
    describing.add_chip(space)
    controls.start_afresh(settled(space))
    settled(space).choose_backends(["numpy", "chip"])
    assert "chip" in settled(space).plan.candidates.backends
    space.undo()
    describing.remove_chip(settled(space), "chip")
    assert describing.described_names(settled(space)) == list(SHIPPED)
    space.undo()
    assert list(space.person.own.chips) == ["chip"]


def test_each_model_has_its_draft_and_a_discarded_one_comes_back():
    tab = Tab()
    for name in ("diamond", "reflect_padding"):
        graph_draft(example(tab.space, name)).write(f"# {name}")
    draft = graph_draft(example(tab.space, "diamond"))
    assert draft.text == "# diamond"
    draft.discard()
    assert not draft.is_changed
    graph_draft(tab.done().reload().space).restore()
    assert draft.text == "# diamond"


def test_typing_in_a_stale_tab_sets_the_other_tabs_text_aside():
    first = Tab(query={"model": "diamond"}).done()
    stale = graph_draft(first.new_tab().space)
    graph_draft(first.space).write("# first")
    stale.write("# second")
    stale.write("# second, more")
    stale.restore()
    assert stale.text == "# first"


def test_a_person_at_the_limit_is_refused_and_nobody_loses_a_file(monkeypatch):
    tab = Tab(query={"model": "diamond"})
    controls.import_times(tab.space, table("dla,Conv,8,70"))
    tab.done()
    before = stored_files()
    monkeypatch.setattr(person, "MOST_BYTES", 250)
    for number in range(5):
        hoarder = person.Person()
        hoarder.upload("a", bytes([number]) * 200)
        with pytest.raises(LimitError, match="Forget some"):
            hoarder.upload("b", b"b" * 100)
    assert len(stored_files()) == len(before) + 5
    assert tab.reload().space.built.notes == ()


@pytest.mark.parametrize("name", ["{id}.json", "{id}/own.json", "{id}/tab-00000000.json"])
def test_a_visit_of_a_newer_version_is_left_as_it_is(empty_home, name):
    id, content = "a" * 32, b'{"version": 99, "history": "in another form"}'
    path = empty_home / "visits" / name.format(id=id)
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    tab = Tab(id, {"tab": "00000000"})
    tab.space.person.put("welcomed", True)
    example(tab.space, "diamond")
    assert tab.done().space.person.get("welcomed", False)
    assert path.read_bytes() == content
    assert ("later Glassrun" in (tab.space.person.problem or "")) == name.endswith("own.json")


def test_a_record_that_no_browser_can_ask_for_expires_with_its_claims():
    gone, recent = Tab().upload("a.onnx", onnx_file(1)), Tab().upload("b.onnx", onnx_file(2))
    os.utime(gone.space.person.folder, (0, 0))
    Tab()
    assert (gone.space.person.folder.exists(), stored_files()) == (False, [recent.file("b.onnx").id])


def test_a_refused_upload_leaves_nothing():
    tab = Tab().upload("good.onnx", onnx_file(1))
    space, before = tab.space, stored_files()
    assert "cannot be opened" in tab.upload("bad.onnx", onnx_file(2)[:30]).space.error
    open_second(space, from_uploads({"bad.tflite": b"\0\1\2\3" * 9}, space.upload))
    assert "cannot be opened" in tab.done().space.error
    with pytest.raises(InputError, match=r"bad\.npy"):
        controls.use_inputs(space, {"bad.npy": npy(1)[:70]})
    assert (tab.done().names, stored_files()) == ({"good.onnx"}, before)


def test_a_partial_file_is_removed_and_a_damaged_one_is_repaired():
    tab = Tab().upload("m.onnx", onnx_file(1))
    tab.space.change("pin", pins={0: "numpy"})
    (partial := uploads.folder() / ".killed.part").write_bytes(b"half")
    tab.done().file("m.onnx").path.write_bytes(onnx_file(2))
    assert "damaged" in tab.reload().space.built.problem
    assert not partial.exists()
    space = tab.upload("m.onnx", onnx_file(1)).space
    assert (space.built.problem, space.plan.options.pins) == (None, {0: "numpy"})


def test_pins_that_wait_follow_their_operations_through_a_rewrite():
    space = Tab(query={"model": "keypoints_int8"}).space
    model = space.plan.model
    pins = {node.index: "npu" for node in model.nodes() if node.type == "Conv"}
    space.edit("pin", space.setup.replace(pins={str(index): name for index, name in pins.items()}))
    changes = [advice.changes for advice in advise(settled(space).plan) if "model" in advice.changes]
    space.change("rewrite", **changes[0])
    new = settled(space).plan.model

    def written(graph, keys):
        return {graph.operands[graph.operations[int(str(key)[1:])].writes[0]].name for key in keys}

    assert new is not model
    assert set(space.setup.pins) != set(map(str, pins))
    assert written(new, space.setup.pins) <= written(model, pins)
    assert len(space.setup.pins) == len(pins) or "pin" in space.notice


def test_editing_the_text_keeps_pins_and_shapes_or_says_what_went():
    space = Tab().upload("graph.txt", TEXT.encode()).space
    controls.reshape(space, {"x": (2, 8, 16, 16)})
    settled(space).change("pin", pins={1: "numpy", 3: "numpy"})
    draft = graph_draft(settled(space))
    draft.write(TEXT.replace("a = Conv(x", "r = Relu(x)\na = Conv(r"))
    apply_text(space, draft)
    assert (settled(space).setup.pins, space.setup.shapes) == ({"@2": "numpy", "@4": "numpy"}, {"x": (2, 8, 16, 16)})
    assert space.notice is None
    draft = graph_draft(space)
    draft.write(draft.text.replace("Erf", "Tanh").replace("[n,", "[1,"))
    apply_text(space, draft)
    assert settled(space).setup.pins == {"@4": "numpy"}
    assert "a pin and the shapes" in space.notice


@pytest.mark.parametrize(
    ("name", "data"), [("m.onnx", onnx_file(1)), ("graph.txt", TEXT.encode())], ids=["file", "text"]
)
def test_uploading_the_same_file_again_changes_nothing(name, data):
    tab = Tab().upload(name, data)
    tab.space.change("pin", pins={0: "numpy"}, scheduler="heft")
    history = tab.done().space.history
    assert tab.upload(name, data).space.history == history


def test_start_afresh_says_what_it_left_out_and_a_refused_pin_can_be_removed():
    space = Tab(query={"model": "reflect_padding"}).space
    space.edit("pin", space.setup.with_backends(["numpy", "npu"]).replace(pins={"@0": "npu"}))
    assert list(settled(space).built.refused_pins) == ["@0"]
    controls.start_afresh(space)
    assert "a pin and your choice of backends" in settled(space).notice
    space.undo()
    controls.unpin(settled(space), "@0")
    assert (settled(space).setup.pins, space.built.refused_pins) == ({}, {})


def test_another_size_of_ethos_u_is_on_the_same_board_and_clearing_it_brings_the_backends_back():
    space = Tab(query={"model": "keypoints_int8"}).space
    space.choose_backends(["numpy", "npu"])
    ethos_u.choose_chip(settled(space), "ethos-u55-128")
    assert "get npu back" in settled(space).notice
    ethos_u.use_config(space, ethos_u.chosen_chip(space), BOARD.encode())
    ethos_u.change_settings(space, ethos_u.chosen_chip(space), "limit", arena_cache_size=300_000)
    ethos_u.choose_chip(space, "ethos-u55-64")
    assert settled(space).error is None
    chip = ethos_u.chosen_chip(space)
    assert (chip.name, chip.config, chip.system_config, chip.arena_cache_size) == (
        "ethos-u55-64",
        BOARD,
        "Slow",
        300_000,
    )
    ethos_u.choose_chip(space, None)
    assert settled(space).setup.backends == ("numpy", "npu")


def test_keep_mine_holds_when_the_model_is_opened_again():
    mine, theirs = Tab(query={"model": "diamond"}), Tab(query={"model": "diamond"})
    theirs.space.choose_backends(["numpy"])
    controls.measure(settled(theirs.space))
    theirs.done()
    assert controls.has_newer_times(mine.space)
    controls.keep_my_times(mine.space)
    for space in (example(example(mine.space, "reflect_padding"), "diamond"), mine.new_tab({"model": "diamond"}).space):
        assert (len(space.plan.options.times), controls.has_newer_times(space)) == (0, False)
    controls.use_newer_times(space)
    assert len(example(example(space, "reflect_padding"), "diamond").plan.options.times)
