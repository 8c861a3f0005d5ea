"""The files that the engine and the command line of earlier releases wrote."""

import tomllib

import pytest

import engine
from engine.backends.described import read_description
from engine.frontend.text import to_text
from engine.memory import buffers_csv, read_buffers
from engine.plan.saving import REPLANNED
from engine.schedule import read_tasks, schedule, schedule_dict
from tests.released.files import FIRST, RELEASES, SECOND, SENTENCES, assert_holds, stored


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def model(release):
    return engine.load(release / "model.txt")


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_the_store(release, backend):
    (path,) = (release / "store").glob(f"{backend}-*.json")
    content = stored(path)
    assert backend in {record["backend"] for record in content["records"]}
    assert_holds(engine.ExecTime.from_dict(content).rows(), content["records"])


@pytest.mark.parametrize("name", ["times.json", "times.csv"])
def test_exported_times(release, name):
    times = engine.ExecTime.load(release / name)
    assert times.backends == ["board", "numpy", "opencl"]
    records = stored(release / "times.json")["records"]
    # Reading a file marks all its times as imported.
    assert_holds(times.rows(), [without(record, "source", "from_file") for record in records])


@pytest.mark.parametrize(
    ("path", "version"), [(FIRST / "chip.toml", 1), (SECOND / "chip-1.toml", 1), (SECOND / "chip-2.toml", 2)]
)
def test_a_description(path, version):
    released = tomllib.loads(path.read_text(encoding="utf-8"))
    assert released["version"] == version
    assert_holds(read_description(path).to_dict(), without(released, "version"))


@pytest.mark.parametrize("kind", ["described", "imported", "measured"])
def test_a_saved_plan(release, kind, model, request, tmp_path):
    if kind == "measured":
        request.getfixturevalue("opencl")
    plan = engine.open_plan(release / f"{kind}.plan.json", model)
    assert plan.model.notes == model.notes
    plan.save(tmp_path / "again.json")
    assert_holds(stored(tmp_path / "again.json"), stored(release / f"{kind}.plan.json"), reworded={"version"})


def test_to_dict(release, model):
    plan = engine.open_plan(release / "described.plan.json", model)
    assert_holds(plan.to_dict(), stored(release / "described.to_dict.json"), SENTENCES)


def test_a_saved_plan_for_an_ethos_u_and_its_to_dict(tmp_path):
    plan = engine.open_plan(SECOND / "ethos-u.plan.json", engine.example("keypoints_int8"))
    assert REPLANNED not in plan.model.notes
    assert_holds(plan.to_dict(), stored(SECOND / "ethos-u.to_dict.json"), SENTENCES)
    plan.save(tmp_path / "again.json")
    # Its arenas are the host's, for the emulation. Vela's are in to_dict().
    assert_holds(stored(tmp_path / "again.json"), without(stored(SECOND / "ethos-u.plan.json"), "arenas"), {"version"})


def test_a_text_graph(release, model):
    assert len(model.operations) == 4
    assert to_text(model) == (release / "model.txt").read_text(encoding="utf-8")


def test_a_task_file_and_its_schedule():
    problem = read_tasks(FIRST / "tasks.json")
    found = schedule_dict(problem, schedule(problem, "heft"))
    slots = [tuple(task.values()) for task in found["tasks"]]
    assert slots == [("load", "little", 0, 1.5), ("2", "big", 4.5, 6.5), ("store", "little", 7, 8)]
    assert_holds(found, stored(SECOND / "schedule.json"))


def test_a_buffer_csv():
    buffers = read_buffers(FIRST / "buffers.csv")
    found = [(buffer.id, buffer.size, buffer.lower, buffer.upper) for buffer in buffers]
    assert found == [("%0", 768, 0, 1), ("@1, out", 1024, 0, 2), ("#2", 256, 1, 3)]
    assert buffers_csv(buffers, [1024, 0, 1024]) == (FIRST / "buffers.csv").read_text(encoding="utf-8")


def test_a_comparison_of_two_models():
    path = SECOND / "model.txt"
    changed = engine.load(path.read_bytes().replace(b"Erf", b"Tanh"))
    found = engine.diff(engine.load(path), changed, backends=["numpy"], times=engine.ExecTime())
    assert_holds(found.to_dict(), stored(SECOND / "diff.json") | {"version": 2}, SENTENCES, tolerance=1e-4)
