import json

import pytest

import engine
from engine.views.graph.stages import LOWERED, at_stage, stages
from engine.views.panels.inspector import inspect
from engine.views.parts.sheets import Enter, Replan
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import to_json
from engine.workbench.focus import Focus
from tests.views.models import branching_model, hostile_type_model


def offers(sheet):
    focus = Focus()
    to_json(sheet, focus.offer)
    return list(focus.offers.values())


def first(plan, type):
    return next(index for index, operation in plan.graph.operations.items() if operation.type == type)


def test_everything_in_every_stage_has_a_sheet():
    plan = engine.compile(engine.example("residual_block"), ["numpy", "gpu"], scheduler="gpu")
    for name, graph in stages(plan).items():
        subject, _ = at_stage(plan, name)
        for key in map(str, (*graph.operations, *graph.operands, *plan.model.operations)):
            assert inspect(subject, key).title.startswith(key + " ")


@pytest.mark.parametrize("key", [None, "", "@", "@-1", "@99999", "%99999", "P999", "<b>", "@" + "9" * 5000])
def test_a_key_that_names_nothing_has_no_sheet(plan, key):
    assert inspect(Subject.of(plan), key) is None


def test_a_fallback_says_why_and_offers_the_missing_support(plan):
    pad = first(plan, "Pad")
    sheet = inspect(Subject.of(plan), str(pad))
    assert "not reflect" in to_json(sheet)
    (teach,) = (offer for offer in offers(sheet) if offer.what == "let npu run reflect Pad")
    assert plan.replan(**teach.changes).lowered.backends[pad].name == "npu"


def test_every_change_on_offer_can_be_planned_and_does_something(plan):
    pinned = plan.replan(pins={0: "npu", "Add": "npu"})
    keys = ["P0", *(str(first(pinned, type)) for type in ("Conv", "Add", "Pad", "Permute"))]
    changes = [offer for key in keys for offer in offers(inspect(Subject.of(pinned), key)) if isinstance(offer, Replan)]
    assert len(changes) > 12
    for change in changes:
        assert pinned.replan(**change.changes).options != pinned.options, change.what


def test_without_a_host_there_are_no_actions(plan):
    sheet = json.loads(to_json(inspect(Subject.of(plan), "@0")))
    assert {button["action"] for block in sheet["blocks"] for button in block["buttons"]} == {False}


def test_a_tensor_shows_its_offset_and_lights_its_def(plan):
    (index,) = plan.graph.operations[first(plan, "Add")].writes
    sheet = inspect(Subject.of(plan), str(index))
    assert f"{plan.memory.offsets[index]:,} to " in to_json(sheet)
    assert str(first(plan, "Add")) in sheet.lit


def test_bodies_can_be_entered():
    plan = engine.compile(engine.load(branching_model()), ["numpy"])
    bodies = [offer.path[-1][1] for offer in offers(inspect(Subject.of(plan), "@0")) if isinstance(offer, Enter)]
    assert {node.type for body in bodies for node in body.nodes()} == {"Cos", "Sin"}


def test_an_operation_on_the_fake_backend_says_so():
    plan = engine.compile(engine.load(hostile_type_model()), ["numpy"])
    assert "Why on fake" in to_json(inspect(Subject.of(plan), "@0"))


def test_stages_list_what_they_added_and_removed(plan):
    subject, _ = at_stage(plan, LOWERED)
    assert subject.changed >= set(plan.lowered.permutes)
    folded = engine.compile(engine.example("residual_block"), ["numpy"])
    _, sheet = at_stage(folded, "fold batch-norm and bias")
    (removed,) = (block for block in sheet.blocks if block.title.startswith("Removed"))
    assert {row.cells[1] for row in removed.rows} == {"BatchNormalization"}
