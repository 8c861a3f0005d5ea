"""The files in this folder were written by release 7fbd72e. Each must open whole, so never write them again.

Glassrun writes no task files, so tasks.json is only a file that the release read.
"""

import json
import tomllib
from pathlib import Path

import pytest

import engine
from engine.backends.described import read_description
from engine.frontend.text import to_text
from engine.memory import Buffer, buffers_csv, read_buffers
from engine.schedule import read_tasks, schedule, schedule_dict

FOLDER = Path(__file__).parent


def stored(name):
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def assert_holds(now, released, place="$"):
    """Later releases may add keys, but may not drop or change any."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{place}.{key}"
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for position, value in enumerate(released):
            assert_holds(now[position], value, f"{place}[{position}]")
    else:
        assert now == (pytest.approx(released) if isinstance(released, float) else released), place


def without_source(records):
    """A file's times may be marked as imported when it is read."""
    return [{key: value for key, value in record.items() if key != "source"} for record in records]


@pytest.fixture(scope="module")
def model():
    return engine.load(FOLDER / "model.txt")


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_the_store(backend):
    (path,) = (FOLDER / "store").glob(f"{backend}-*.json")
    content = stored(path)
    assert backend in {record["backend"] for record in content["records"]}
    assert_holds(engine.ExecTime.from_dict(content).rows(), content["records"])


@pytest.mark.parametrize("name", ["times.json", "times.csv"])
def test_exported_times(name):
    times = engine.ExecTime.load(FOLDER / name)
    assert times.backends == ["board", "numpy", "opencl"]
    assert_holds(times.rows(), without_source(stored("times.json")["records"]))


def test_a_description():
    released = tomllib.loads((FOLDER / "chip.toml").read_text(encoding="utf-8"))
    assert "acme.Warp" in released["operations"]
    assert_holds(read_description(FOLDER / "chip.toml").to_dict(), released)


@pytest.mark.parametrize("kind", ["described", "imported", "measured"])
def test_a_saved_plan(kind, model, request, tmp_path):
    if kind == "measured":
        request.getfixturevalue("opencl")
    plan = engine.open_plan(FOLDER / f"{kind}.plan.json", model)
    assert plan.model.notes == model.notes
    plan.save(tmp_path / "again.json")
    assert_holds(stored(tmp_path / "again.json"), stored(f"{kind}.plan.json"))


def test_to_dict(model):
    released = stored("described.to_dict.json")
    for operation in released["operations"]:
        del operation["reason"]  # a sentence for people, whose wording may change
    assert_holds(engine.open_plan(FOLDER / "described.plan.json", model).to_dict(), released)


def test_a_text_graph(model):
    assert [node.type for node in model.nodes()] == ["Conv", "Relu", "MaxPool", "Softmax"]
    assert to_text(model) == (FOLDER / "model.txt").read_text(encoding="utf-8")


def test_a_task_file():
    problem = read_tasks(FOLDER / "tasks.json")
    slots = [tuple(task.values()) for task in schedule_dict(problem, schedule(problem, "heft"))["tasks"]]
    assert slots == [("load", "little", 0, 1.5), ("2", "big", 4.5, 6.5), ("store", "little", 7, 8)]


def test_a_buffer_csv():
    buffers = read_buffers(FOLDER / "buffers.csv")
    assert buffers == [Buffer("%0", 768, 0, 1, 1024), Buffer("@1, out", 1024, 0, 2, 0), Buffer("#2", 256, 1, 3, 1024)]
    assert buffers_csv(buffers, [1024, 0, 1024]) == (FOLDER / "buffers.csv").read_text(encoding="utf-8")
