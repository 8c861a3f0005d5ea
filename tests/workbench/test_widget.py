"""The notebook's widget without a browser: the test sends the viewer's events itself."""

import json

import engine
from tests.plans import Chip
from tests.views.models import branching_model


def buttons(value):
    if isinstance(value, dict):
        yield from [value] if "action" in value else buttons(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from buttons(item)


def press(view, tip):
    (button,) = (b for b in buttons(json.loads(view._inspected)) if tip in (b.get("tip"), b["text"]))
    view._answer({"action": button["action"]})
    return button["action"]


def test_a_backend_object_and_the_options_survive_a_pin_and_undo_gives_the_first_plan():
    chip = Chip("mine")
    plan = engine.compile(engine.example("diamond"), ["numpy", chip], policy="debug", executor="dataflow")
    view = plan.widget()
    view._answer({"select": "@1"})
    stale = press(view, "Pin to mine")
    assert view.plan.to_dict() == plan.replan(pins={1: "mine"}).to_dict()
    assert view.plan.lowered.backends[1] is chip
    view.undo()
    view._answer({"action": stale})  # a button of a plan that is no longer shown
    assert view.plan is plan
    view.redo()
    assert view.plan.options.pins == {1: "mine"}


def test_a_body_is_opened_and_left():
    view = engine.compile(engine.load(branching_model()), ["numpy"]).widget()
    view._answer({"select": "@0"})
    press(view, "Open else_branch")
    assert json.loads(view._scene)["searchable"][0]["label"] == "Sin"
    view._answer({"command": "back"})
    assert json.loads(view._scene)["searchable"][0]["label"] == "If"
