import json
from pathlib import Path

import numpy as np
import pytest

import engine
from tests.diffing.damage import damaged_onnx, residual_onnx
from tests.diffing.models import detector
from tests.diffing.quantising import quantised
from tests.rewrites.networks import bottlenecks, require_same_outputs


@pytest.fixture
def net(glassrun):
    Path("net.tflite").write_bytes(bottlenecks())
    return Path("net.tflite")


@pytest.fixture
def pair(glassrun):
    Path("three.onnx").write_bytes(residual_onnx(3))
    Path("four.onnx").write_bytes(residual_onnx(4))


def test_fit_exits_1_and_offers_the_search_when_the_model_is_too_big(glassrun, net):
    arena = engine.fit(net, search=False).arena_bytes
    assert glassrun(f"fit net.tflite --ram {arena}").status == 0
    status, out, _ = glassrun(f"fit net.tflite --ram {arena - 1}")
    assert status == 1
    assert "1 byte more than" in out
    assert "Add --output" in out


def test_fit_writes_a_copy_and_a_header_and_leaves_the_model_alone(glassrun, net):
    before, ram = net.read_bytes(), engine.fit(net, search=False).arena_bytes * 9 // 10
    status, out, _ = glassrun(f"fit net.tflite --ram {ram} --output small.tflite --header small.h --json")
    answer = json.loads(out)
    assert (status, answer["fits"], answer["outputs_identical"]) == (0, True, True)
    assert f"kArenaSize = {answer['arena_bytes']};" in Path("small.h").read_text()
    assert net.read_bytes() == before
    require_same_outputs(before, Path("small.tflite").read_bytes())


@pytest.mark.parametrize(
    "line", ["fit net.tflite --output net.tflite", "rewrite net.tflite --strip --output net.tflite"]
)
def test_the_model_is_never_the_output(glassrun, net, line):
    before = net.read_bytes()
    status, _, err = glassrun(line)
    assert (status, net.read_bytes()) == (1, before)
    assert "net.tflite" in err


@pytest.mark.parametrize("option", ["--budget numpy=1K", "--backends nonsense", "--no-views", "--optimise Size"])
def test_the_micro_export_refuses_an_option_that_it_would_ignore(glassrun, net, option):
    status, _, err = glassrun(f"export net.tflite --format tflite-micro --output planned.tflite {option}")
    assert (status, Path("planned.tflite").exists()) == (1, False)
    assert "takes only --reorder" in err


def test_rewrite_cuts_at_a_tensor_and_says_what_changes_for_the_caller(glassrun, net):
    graph = engine.load(net)
    first = graph.operands[graph.operations[0].outputs[0]]
    status, out, _ = glassrun(f"rewrite net.tflite --cut {first.name} --output body.tflite")
    assert status == 0
    body = engine.load("body.tflite")
    assert [body.operands[each].shape for each in body.outputs] == [first.shape]
    assert first.name in out


@pytest.mark.parametrize("gate", ["latency=5%", "latency=0us", "flash=0", "flash=1k"])
def test_a_cost_gate_fails_only_when_the_second_model_costs_more(glassrun, pair, gate):
    assert glassrun(f"diff four.onnx three.onnx --fail-on {gate}").status == 0
    status, out, err = glassrun(f"diff three.onnx four.onnx --fail-on {gate}")
    assert status == 1
    assert f"{gate} is exceeded" in out + err


def test_the_accuracy_gate_names_the_damaged_layer(glassrun, pair):
    copy, layer = damaged_onnx(residual_onnx(3), np.random.default_rng(0))
    Path("damaged.onnx").write_bytes(copy)
    assert glassrun("diff three.onnx three.onnx --fail-on sqnr=60").status == 0
    status, out, _ = glassrun("diff three.onnx damaged.onnx --fail-on sqnr=60 --json")
    answer = json.loads(out)
    assert (status, answer["worst"]["a"]) == (1, layer)
    assert "sqnr=60 is not met" in answer["failures"][0]


def test_the_repair_is_printed_ready_to_paste(glassrun, pair):
    data, samples = detector()
    Path("float.onnx").write_bytes(data)
    Path("int8.onnx").write_bytes(quantised(data, samples))
    np.savez("sample.npz", **samples[0])
    line = "diff float.onnx int8.onnx --inputs sample.npz"
    assert "\nnodes_to_exclude=['join']\n" in glassrun(f"{line} --markdown summary.md").out
    assert "\n    nodes_to_exclude=['join']\n" in Path("summary.md").read_text(encoding="utf-8")
    answer = json.loads(glassrun(f"{line} --target-sqnr 50 --json").out)
    assert len(answer["exclude"]) > 1
    assert answer["repair"]["sqnr_db"] >= answer["repair"]["target_sqnr_db"] == 50


def test_a_gate_that_cannot_be_checked_fails(glassrun, pair, net):
    status, out, err = glassrun("diff three.onnx net.tflite --fail-on sqnr=30")
    assert status == 1
    assert "cannot be checked" in out + err


def test_the_markdown_summary_is_written_when_a_gate_fails(glassrun, pair):
    assert glassrun("diff three.onnx four.onnx --fail-on flash=0 --markdown summary.md").status == 1
    summary = Path("summary.md").read_text(encoding="utf-8")
    assert "5 added (2 Conv, 2 Relu, 1 Add)" in summary
    assert "flash=0 is exceeded" in summary


@pytest.mark.parametrize("line", ["diff three.onnx gone.onnx", "fit gone.onnx", "plan gone.onnx"])
def test_json_holds_the_error_too(glassrun, pair, line):
    status, out, _ = glassrun(f"{line} --json")
    assert status == 1
    assert "gone.onnx" in json.loads(out)["error"]


@pytest.mark.parametrize("gate", ["--max-latency 1", "--max-fallbacks 0"])
def test_plan_has_gates(glassrun, gate):
    line = "plan example:reflect_padding --backends numpy,dsp"
    assert glassrun(f"{line} --max-latency 1e9 --max-fallbacks 99").status == 0
    status, out, err = glassrun(f"{line} {gate}")
    assert status == 1
    assert f"{gate} is exceeded" in out + err


def test_a_gate_ignores_what_this_machine_measured(glassrun, pair):
    lines = ["diff three.onnx four.onnx --json", "plan three.onnx --backends numpy --max-latency 1e9 --json"]
    before = [json.loads(glassrun(line).out) for line in lines]
    assert glassrun("profile three.onnx --backends numpy").status == 0
    assert [json.loads(glassrun(line).out) for line in lines] == before
