"""A gate on time passes only on evidence."""

import json
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import engine
from engine.timing import ExecTime, Source
from engine.timing.doubts import Doubt, doubted
from engine.timing.keys import timing_key
from tests.tflite_models import file_of, single, tensor

LOG = "--times board.log --ticks-per-second 1000000"
LOOP = """
<ir_version: 8, opset_import: ["": 17]>
model (float[4] x, int64 given) => (float[4] y) <int64 fixed = {5}, bool go = {1}> {
  y = Loop(%s, go, x) <body = turn (int64 i, bool c, float[4] a) => (bool d, float[4] b) {
    d = Identity(c)
    b = Tanh(a)
  }>
}"""


@pytest.fixture
def logged(glassrun):
    for name, width in (("narrow", 8), ("wide", 64)):
        Path(f"{name}.tflite").write_bytes(file_of(single("TANH", [tensor((1, width))], [tensor((1, width))])))
    Path("board.log").write_text('"Event","Tag","Ticks"\n0,TANH,400\n')


def refusal(result):
    assert result.status == 1
    assert "cannot be checked" in result.err
    return result.err


@pytest.mark.parametrize("own", ["", "--times-b board.log"])
def test_the_log_of_a_is_no_evidence_for_a_wider_b(glassrun, logged, own):
    assert glassrun(f"diff narrow.tflite narrow.tflite {LOG} {own} --fail-on latency=5%").status == 0
    text = refusal(glassrun(f"diff narrow.tflite wide.tflite {LOG} {own} --fail-on latency=5%"))
    assert "For B: The time of @0 Tanh comes from the profile of another model" in text


def test_each_model_is_judged_on_its_own_log(glassrun, logged):
    Path("b.log").write_text('"Event","Tag","Ticks"\n0,TANH,410\n')
    line = f"diff narrow.tflite wide.tflite {LOG} --times-b b.log --fail-on latency="
    assert glassrun(f"{line}5%").status == 0
    assert "is exceeded" in glassrun(f"{line}1%").err


def test_a_log_that_the_plan_does_not_use_or_that_contradicts_the_rate_is_no_evidence(glassrun, logged):
    assert "does not use" in refusal(glassrun(f"plan narrow.tflite {LOG} --backends numpy --max-latency 1e9"))
    Path("board.log").write_text("TANH took 400 ticks (40 ms).\n")
    assert "Check that rate" in refusal(glassrun(f"plan narrow.tflite {LOG} --max-latency 1e9"))


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("cpu,Tanh,8,5\ncpu,Tanh,1000,9", None),
        ("cpu,Tanh,8,5\ncpu,Tanh,16,9", "is extrapolated"),
        ("cpu,Conv,8,5", "this computer's stands in"),
    ],
)
def test_a_table_must_cover_the_model(glassrun, logged, rows, reason):
    Path("table.csv").write_text(f"backend,operation,size,us\n{rows}\n")
    for line in ("plan narrow.tflite --max-latency 1e9", "diff narrow.tflite narrow.tflite --fail-on latency=5%"):
        result = glassrun(f"{line} --times table.csv")
        assert reason in refusal(result) if reason else result.status == 0


@pytest.mark.parametrize("given", ["--times t.json", "--times t.csv --times-device phone", "--saved plan.json"])
@pytest.mark.parametrize("in_doubt", [False, True])
def test_a_doubt_survives_an_export(glassrun, logged, given, in_doubt):
    graph = engine.load("narrow.tflite")
    [unit] = engine.compile(graph, ["numpy"]).lowered.units.values()
    used = timing_key(unit).record("numpy", [7.0], Source.MEASURED)
    unused = replace(used, operation="Conv")
    times = ExecTime([used, unused], [Doubt("The machine was busy.").about([used if in_doubt else unused])])
    times.save("t.json")
    times.save("t.csv")
    engine.compile(graph, ["numpy"], times).save("plan.json")
    assert len(doubted(ExecTime.load("t.csv"))) == 1
    result = glassrun(f"plan narrow.tflite {given} --max-latency 8")
    assert "in doubt. The machine was busy." in refusal(result) if in_doubt else result.status == 0


def test_a_trip_count_must_be_known(glassrun):
    for trips in ("fixed", "given"):
        onnx.save(onnx.parser.parse_model(LOOP % trips), f"{trips}.onnx")
    assert glassrun("plan fixed.onnx --max-latency 1e9").status == 0
    assert "assumed trip count" in refusal(glassrun("plan given.onnx --max-latency 1e9"))
    assert "assumed trip count" in refusal(glassrun("diff fixed.onnx given.onnx --fail-on latency=5%"))


def test_tensors_of_unknown_size_are_not_free(glassrun):
    Path("a.txt").write_text("input x: float32[64]\ny = Relu(x)\noutput y\n")
    Path("b.txt").write_text("input x: float32[64]\ny = NonZero(x)\noutput y\n")
    failures = json.loads(glassrun("diff a.txt b.txt --fail-on latency=1s,arena=0 --json").out)["failures"]
    assert ["unknown size" in text for text in failures] == [True, True]


def test_this_computer_does_not_stand_in_for_a_boards_cpu(glassrun, logged):
    pytest.importorskip("ethosu.vela")
    line = "plan narrow.tflite --backends ethos-u55-128 --max-latency 500"
    assert "is a stand-in" in refusal(glassrun(line))
    assert glassrun(f"{line} {LOG}").status == 0


def test_a_budget_is_not_ignored_beside_a_saved_plan(glassrun, logged):
    engine.compile(engine.load("wide.tflite"), ["numpy"]).save("plan.json")
    status, _, err = glassrun("plan wide.tflite --saved plan.json --budget numpy=1")
    assert status == 1
    assert "--budget would not be checked" in err
