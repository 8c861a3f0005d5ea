import numpy as np
import pytest

import engine
from engine import cli
from engine.common.notes import merged
from engine.errors import ModelError, OptionError
from engine.shapes import infer_shapes
from engine.shapes.questions import answered_shapes, shape_questions
from engine.views.panels.diff_sheets import diff_sheets
from engine.views.panels.findings import findings_sheet
from engine.views.panels.memory_panels import peak_sheet
from engine.views.panels.time_chart import time_on, unit_lines
from engine.views.parts.breakdown import By, breakdown
from engine.views.parts.charts import timeline_chart
from engine.views.parts.sheets import Sheet
from tests.modules.models import decoder
from tests.modules.test_tree import planned
from tests.onnx_models import model


@pytest.fixture(scope="module")
def plan():
    return planned(decoder(), scheduler="chip")


def rows(sheet, choice):
    (part,) = (part for part in sheet.blocks if part.choice == choice)
    return {" ".join(cell.text for cell in row.cells[0]): row for row in part.rows}


def test_each_breakdown_adds_up_to_the_whole(plan):
    times = {index: span.us for index, span in plan.timeline.items()}
    for by in (By.ALIKE, By.EACH):
        assert sorted(index for line in breakdown(plan, times, by) for index in line.steps) == sorted(times)
    top = [index for line in breakdown(plan, times, By.MODULE) if not line.depth for index in line.steps]
    assert sorted([*top, *plan.tree.root.operations]) == sorted(times)


def test_sheets_total_by_alike_operation_and_by_module(plan):
    sheets = {fold.title: Sheet(fold.title, fold.inside) for fold in findings_sheet(plan, "").blocks}
    up = rows(sheets["What takes longest"], By.ALIKE)["mlp/up MatMul+Sigmoid"]
    assert up.cells[1] == "×4"
    assert {plan.tree.paths[index] for index in plan.tree.find(up.key).members} == {
        f"model/layers.{n}/mlp/up" for n in range(4)
    }
    assert list(rows(sheets["What falls back"], By.ALIKE)) == ["attn Softmax"]
    assert list(rows(sheets["What falls back"], By.MODULE)) == ["model", "layers.0–3", "attn"]
    assert "attn Permute" in rows(sheets["What the copies cost"], By.ALIKE)
    for sheet in (*sheets.values(), peak_sheet(plan, plan.memory.arenas[0])):
        keys = [row.key for part in sheet.blocks if part.choice for row in part.rows]
        assert all(key[0] in "@%" or plan.tree.find(key) for key in keys)


def test_a_module_has_no_time_on_a_backend_that_refuses_part_of_it(plan):
    lines = {line.name: line for line in unit_lines(plan, By.MODULE, True)}
    assert time_on(plan, lines["attn"].steps, "chip") == f"refuses 4 of {len(lines['attn'].steps)}"
    mlp = lines["mlp"].steps
    assert time_on(plan, mlp, "numpy").us == pytest.approx(sum(plan.candidates.times[i]["numpy"].us for i in mlp))


@pytest.mark.parametrize("executor", ["linear", "parallel"])
def test_the_timelines_modules_lie_over_their_steps_and_never_overlap(plan, executor):
    plan = plan.replan(executor=executor)
    bars = [bar for bar in timeline_chart(plan).bars if plan.tree.find(bar.key)]
    assert {f"M:model/layers.{n}/mlp" for n in range(4)} <= {bar.key for bar in bars}
    for bar, after in zip(bars, [*bars[1:], None], strict=True):
        spans = [plan.timeline[index] for index in plan.tree.find(bar.key).members]
        assert min(span.start_us for span in spans) - 0.01 <= bar.left <= bar.right
        assert bar.right <= max(span.end_us for span in spans) + 0.01
        assert after is None or after.low != bar.low or bar.right <= after.left


def test_the_command_prints_the_tree_and_what_a_pin_leaves_out(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["plan", "example:transformer", "--backends=numpy,npu", "--by=module", "--pin=layers.*/mlp=npu"])
    printed = capsys.readouterr().out
    assert ["layers.*/mlp", "×2", "FeedForward", "6"] in [line.split()[:4] for line in printed.splitlines()]
    assert "The pin 'layers.*/mlp' leaves out 14 of its 14 operations, which npu refuses." in printed


def test_a_diff_totals_by_the_modules_of_the_model_that_has_names():
    changed = decoder()
    (weights,) = (node.input[1] for node in changed.graph.node if node.name.startswith("/model/layers.2/mlp/down"))
    (tensor,) = (tensor for tensor in changed.graph.initializer if tensor.name == weights)
    tensor.raw_data = (np.frombuffer(tensor.raw_data, np.float32) * np.float32(1.1)).tobytes()
    for node in changed.graph.node:
        node.name = node.op_type
    for a, b in ((decoder(), changed), (changed, decoder())):
        diff = engine.diff(engine.load(a), engine.load(b), backends=["numpy"])
        written = diff.to_dict()
        assert written["worst"]["module"] == "model/layers.2/mlp/down"
        blamed = [module["path"] for module in written["modules"] if module["worst"] == diff.worst.place]
        assert blamed == ["", "model", "model/layers.2", "model/layers.2/mlp", "model/layers.2/mlp/down"]
        assert written["modules"][0]["latency_us"] == pytest.approx(written["latency_us"])
        (sheet,) = (sheet for sheet in diff_sheets(diff) if sheet.title == "Totals")
        (down,) = (row for row in sheet.blocks[1].rows if row.cells[0].text == "mlp/down MatMul")
        assert (down.cells[1], down.key) == ("×4", diff.worst.place)


def test_a_pt2_file_is_refused_with_the_way_to_onnx():
    with pytest.raises(ModelError, match=r"\.pt2.*torch\.onnx\.export\(.*glassrun plan model\.onnx"):
        engine.load(b"PK\x03\x04 archive/data")


def test_notes_that_differ_only_in_a_name_become_one():
    notes = [*(f"'x{n}' is the model's input." for n in range(5)), "It's fine.", "'y' is odd.", "'z' is odd."]
    assert merged(notes) == [
        "'x0' is the model's input. The same goes for 4 more, from 'x1' to 'x4'.",
        "It's fine.",
        "'y' is odd. The same goes for 'z'.",
    ]


@pytest.fixture
def cached():
    text = """(float[sequence_length,2] x, float[past_sequence_length,2] k, float[past_sequence_length,2] v,
        float[total_sequence_length,?] m) => (float y) {
        a = Concat<axis=0>(k, x) b = Concat<axis=0>(v, x) y = Concat<axis=1>(a, b, m) }"""
    return engine.load(model(text), {"sequence_length": 3, "total_sequence_length": 4, "m": (4, 1)})


def test_inputs_that_got_the_same_default_share_a_note_until_one_is_given(cached):
    (note,) = cached.notes
    assert "'k' is [past_sequence_length,2]" in note
    assert note.endswith("The same goes for 'v'.")
    assert infer_shapes(cached, {"past_sequence_length": 2, "m": (5, 1)}).notes == ()
    assert "shape: 'v' is" in infer_shapes(cached, {"k": (1, 2)}).notes[0]


def test_each_symbol_is_asked_for_once_and_a_sum_follows(cached):
    answers = {question.label: question.current for question in shape_questions(cached)}
    assert answers == {
        "sequence_length": "3",
        "past_sequence_length": "1",
        "total_sequence_length": "",
        "m, axis 1": "1",
    }
    shapes = answered_shapes(cached, answers | {"past_sequence_length": "9"})
    assert shapes == {"x": (3, 2), "k": (9, 2), "v": (9, 2), "m": (12, 1)}
    with pytest.raises(OptionError, match="'sequence_length' has no size"):
        answered_shapes(cached, answers | {"sequence_length": " "})
