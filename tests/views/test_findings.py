"""Findings leads with one answer, and says each thing once."""

import re

import pytest

import engine
from engine.examples import DEFAULT
from engine.reasons import advise, compare_schedulers
from engine.timing import ExecTime
from engine.views.panels.findings import findings_sheet
from engine.views.viewer.scene import to_json
from tests.views.models import hostile_type_model


def findings(model, backends, **options):
    plan = engine.compile(engine.example(model), backends, ExecTime(), **options)
    return plan, findings_sheet(plan, advise(plan))


def part(sheet, title):
    return next(block for block in sheet.blocks if block.title == title)


@pytest.mark.parametrize("accelerator", ["opencl", "gpu"])
def test_the_opening_example_has_something_to_find(accelerator, request):
    if accelerator == "opencl":
        request.getfixturevalue("opencl")
    plan, sheet = findings(DEFAULT, ["numpy", accelerator], scheduler="delegate")
    better = plan.replan(**sheet.blocks[0].buttons[0].action.changes)
    saved = 1 - better.predicted_us / plan.predicted_us
    assert saved > 0.1
    assert sheet.blocks[0].title == f"With the scheduler 'best', the model takes {saved:.0%} less time."
    assert [partition.backend.name for partition in better.partitions] == ["numpy", accelerator, "numpy"]
    assert len({round(rival.predicted_us) for rival in compare_schedulers(plan)}) >= (
        4 if accelerator == "opencl" else 3
    )


def test_on_a_board_the_lead_removes_the_most_fallbacks_and_no_rewrite_goes_by_its_code_name():
    plan, sheet = findings("keypoints_int8", ["ethos-u55-128", "numpy"])
    lead = sheet.blocks[0]
    assert f"{len(plan.compilation.refused)} fewer operations" in lead.title
    assert not plan.replan(model=lead.buttons[0].action.changes["model"]).compilation.refused
    assert "your code must change" in lead.paragraphs[0]
    assert not re.search("merge-cast|split-resize", to_json(sheet))
    assert [block.title for block in sheet.blocks if "scale-factor=16" in to_json(block)] == ["What falls back"]


def test_what_two_backends_refuse_is_listed_once():
    _, sheet = findings(DEFAULT, ["numpy", "gpu", "dsp"])
    rows = part(sheet, "What falls back").inside[0].rows
    (row,) = (row for row in rows if "STFT" in row.cells[0])
    assert "gpu: " in row.note
    assert "dsp: " in row.note


def test_an_operation_that_nothing_runs_comes_before_any_advice():
    plan = engine.compile(engine.load(hostile_type_model()), ["numpy"])
    assert findings_sheet(plan, ()).blocks[0].title.startswith("No backend can run")


def test_a_rewrite_that_saves_nothing_is_not_advised():
    """With everything on numpy, the substitutes only add work."""
    plan = engine.compile(engine.example("keypoints_int8"), ["numpy", "npu"], ExecTime(), scheduler="numpy")
    advice = advise(plan)
    assert [piece.kind for piece in advice if piece.rewrites] == ["interface"]
    assert all(piece.saved_us > 0 for piece in advice)
