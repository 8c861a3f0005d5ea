import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import engine
from tests.cli.conftest import MODEL


def test_plan_prints_a_summary_with_the_source_of_its_times(glassrun):
    status, out, _ = glassrun("plan example:reflect_padding --backends numpy,dsp --explain")
    assert status == 0
    assert "14 operations as 10 units" in out
    assert "estimated" in out
    assert "If dsp ran float32 Conv" in out


def test_plan_json_is_all_that_stdout_holds_and_obeys_the_options(glassrun):
    result = glassrun("plan model.txt --json --shape x=3,4 --backends numpy,gpu --pin Relu=gpu --pin 1=numpy")
    plan = json.loads(result.out)
    assert [step["backend"] for step in plan["operations"] if step["type"] != "Permute"] == ["gpu", "numpy"]
    assert {tuple(operand["shape"]) for operand in plan["operands"]} == {(3, 4)}


def test_run_reads_and_writes_npz_under_any_names(glassrun):
    np.savez("in.npz", x=np.float32([[-1, 0, 0, 0], [1, 1, 1, 1]]))
    assert glassrun("run model.txt --backends numpy --inputs in.npz --outputs out.npz").status == 0
    with np.load("out.npz") as outputs:
        assert outputs.files == ["file", "h"]
        np.testing.assert_allclose(outputs["file"], np.full((2, 4), 0.25))


def test_run_says_that_its_inputs_are_random_and_what_was_emulated(glassrun):
    _, out, err = glassrun("run model.txt --backends gpu")
    assert "on gpu (emulated on the host)" in out
    assert "random, from seed 0" in err


def test_profile_stores_times_that_plan_and_export_then_use(glassrun, tmp_path):
    assert glassrun("profile model.txt --backends numpy").status == 0
    plan = json.loads(glassrun("plan model.txt --backends numpy --json").out)
    assert {step["time_source"] for step in plan["operations"]} == {"measured"}
    glassrun("export model.txt --backends numpy --format exec-time --output exec_time.json")
    assert "Softmax" in json.loads((tmp_path / "exec_time.json").read_text())["cpu"]


def test_an_imported_table_gives_backends_to_plan_for(glassrun, tmp_path):
    table = {"cpu": {"ReLU": {"0": [[32, 50]]}, "Softmax": {"0": [[32, 5]]}}, "ruy": {"ReLU": {"0": [[32, 9]]}}}
    (tmp_path / "phone.json").write_text(json.dumps(table))
    glassrun("export model.txt --times phone.json --format onert-map --output map.txt")
    assert (tmp_path / "map.txt").read_text() == "0=ruy;1=cpu\n"


def test_verify_exits_1_on_a_nan(glassrun):
    assert glassrun("verify model.txt --backends gpu").status == 0
    np.savez("in.npz", x=np.full((1, 4), np.inf, np.float32))
    status, out, _ = glassrun("verify model.txt --backends gpu --inputs in.npz")
    assert status == 1
    assert "@1 Softmax on numpy is the first that goes wrong: it makes a NaN" in out


def test_schedule_gives_the_designed_json(glassrun, tmp_path):
    tasks = [{"id": "a", "cost": {"P": 2, "Q": 1}}, {"id": "b", "cost": {"P": 1, "Q": 9}}]
    problem = {"processors": ["P", "Q"], "tasks": tasks, "edges": [{"from": "a", "to": "b", "cost": 5}]}
    (tmp_path / "tasks.json").write_text(json.dumps(problem))
    found = json.loads(glassrun("schedule tasks.json --scheduler optimal --json").out)
    assert (found["makespan"], found["lower_bound"], found["optimal"]) == (3, 3, True)
    assert found["tasks"][1] == {"id": "b", "processor": "P", "start": 2, "end": 3}
    assert "Makespan 7: the lower bound is" in glassrun("schedule tasks.json --scheduler heft").out


@pytest.mark.parametrize(("capacity", "status"), [(12, 0), (11, 1)])
def test_alloc_writes_its_best_plan_whether_or_not_it_fits(glassrun, tmp_path, capacity, status):
    (tmp_path / "in.csv").write_text("id,lower,upper,size\na,0,2,8\nb,1,3,4\nc,2,4,8\n")
    result = glassrun(f"alloc in.csv --capacity {capacity} --output out.csv")
    assert (result.status, "No plan can fit" in result.err) == (status, bool(status))
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert max(int(row["offset"]) + int(row["size"]) for row in rows) == 12


@pytest.mark.parametrize(
    ("format", "check"),
    [
        ("dot", lambda text: text.startswith("digraph") and "Permute" in text),
        ("svg", lambda text: "Permute" in "".join(ElementTree.fromstring(text).itertext())),
        ("html", lambda text: text.startswith("<!doctype html>") and "Permute" in text),
        ("trace", lambda text: sum(event["ph"] == "X" for event in json.loads(text)["traceEvents"]) == 10),
        ("buffers", lambda text: text.startswith("id,lower,upper,size,offset\n")),
    ],
)
def test_export(glassrun, tmp_path, format, check):
    assert glassrun(f"export model.txt --backends gpu --format {format} --output out").status == 0
    assert check((tmp_path / "out").read_text(encoding="utf-8"))


def test_an_exported_plan_reopens(glassrun):
    options = "--backends numpy,gpu --scheduler gpu --shape n=5"
    glassrun(f"export model.txt {options} --format plan --output saved.json")
    assert glassrun("plan model.txt --saved saved.json --json").out == glassrun(f"plan model.txt {options} --json").out


def test_the_tflite_micro_export_is_a_model_with_a_smaller_arena(glassrun):
    status, out, _ = glassrun("export example:mobilenet_int8 --format tflite-micro --output planned.tflite")
    assert status == 0
    assert "instead of" in out
    assert len(engine.load("planned.tflite").operations) == len(engine.example("mobilenet_int8").operations)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan absent.onnx", "absent.onnx"),
        ("plan example:nothing", "no example called 'nothing'"),
        ("plan model.txt --shape x", "--shape takes NAME=VALUE"),
        ("plan model.txt --shape x=1,a", "'a' is not one"),
        ("plan model.txt --shape y=1,4", "'y'"),
        ("plan model.txt --backends cuda", "no backend 'cuda'"),
        ("plan model.txt --backends numpy --budget numpy=1", "budget"),
        ("run model.txt --backends numpy --inputs absent.npz", "absent.npz"),
        ("run model.txt --outputs absent/out.npz", "there is no folder absent"),
        ("export model.txt --format dot --output model.txt", "a file that this command reads"),
        ("export model.txt --format tflite-micro --output out", "TFLite"),
        ("schedule model.txt", "model.txt"),
        ("alloc model.txt --output out.csv", "model.txt"),
        ("app absent.onnx", "There is no file absent.onnx"),
    ],
)
def test_a_mistake_is_one_message_and_changes_nothing(glassrun, tmp_path, line, message):
    status, out, err = glassrun(line)
    assert (status, out) == (1, "")
    assert message in err.partition("glassrun: ")[2]
    assert (tmp_path / "model.txt").read_text() == MODEL


def test_names_cannot_steer_the_terminal(glassrun, tmp_path):
    from onnx import TensorProto, helper, save

    name = "[bold]\x1b[2J"
    x, y = (helper.make_tensor_value_info(text, TensorProto.FLOAT, [1]) for text in ("x", name))
    save(helper.make_model(helper.make_graph([helper.make_node("Neg", ["x"], [name])], "g", [x], [y])), "odd.onnx")
    assert r"[bold]\x1b[2J" in glassrun("run odd.onnx --backends numpy").out


def test_without_a_device_everything_runs_on_numpy_and_says_why(tmp_path):
    def glassrun(*arguments):
        environment = os.environ | {"GLASSRUN_DEVICE": "no such device", "GLASSRUN_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "engine", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)

    assert re.search("^opencl +no ", glassrun("devices").stdout, re.MULTILINE)
    ran = glassrun("run", "example:diamond")
    assert (ran.returncode, "1 on numpy" in ran.stdout, "opencl cannot be used" in ran.stderr) == (0, True, True)
    refused = glassrun("run", "example:diamond", "--scheduler", "opencl")
    assert (refused.returncode, "Traceback" in refused.stderr, "OpenCL" in refused.stderr) == (1, False, True)


def test_measured_latencies_come_with_their_spread(glassrun):
    assert "±" not in glassrun("plan model.txt --backends numpy").out
    assert "one sample" in glassrun("run model.txt --backends numpy").out
    for line in ("run model.txt --repeat 5", "profile model.txt", "plan model.txt"):
        assert re.search(r"\d [µm]?s ± [\d.]+%", glassrun(f"{line} --backends numpy").out)


def test_the_version_is_the_newest_in_the_changelog(glassrun):
    changelog = (Path(engine.__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    newest = re.search(r"^## (\S+)", changelog, re.MULTILINE)[1]
    assert glassrun("--version") == (0, f"glassrun {newest}\n", "")


def test_alloc_keeps_the_offsets_of_its_file_unless_told_otherwise(glassrun, tmp_path):
    (tmp_path / "in.csv").write_text("id,lower,upper,size,offset\na,0,2,8,100\nb,1,3,4,\n")
    assert "108 bytes: proven optimal.\nThat is with 1 offset kept" in glassrun("alloc in.csv --output out.csv").out
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ["a,0,2,8,100", "b,1,3,4,0"]
    assert "12 bytes" in glassrun("alloc in.csv --afresh --output out.csv").out


def test_verify_exits_1_if_a_named_backend_computes_nothing(glassrun, opencl, tmp_path):
    (tmp_path / "sparse.txt").write_text("input x: float32[4]\ny = NonZero(x)\noutput y\n")
    status, _, err = glassrun("verify sparse.txt --backends opencl")
    assert status == 1
    assert "opencl computed no tensor" in err
