import json
from pathlib import Path

import pytest

import engine
from engine.backends import resolve
from engine.errors import FileFormatError, OptionError
from engine.plan.saving import REPLANNED, plan_text
from tests.plans import assert_same_outputs, random_graph

SAMPLES = Path(__file__).with_name("saved")


def decisions(plan):
    found = plan.to_dict()
    return [(step["id"], step["backend"], step["end_us"]) for step in found["operations"]], found["arenas"]


def edited(plan, edit):
    saved = json.loads(plan_text(plan))
    edit(saved)
    return json.dumps(saved).encode()


@pytest.fixture(scope="module")
def plan():
    return engine.compile(random_graph(5), ["numpy", "gpu"], pins={"Conv": "gpu", "MaxPool": "numpy"})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"executor": "parallel", "scheduler": "heft"},
        {"scheduler": "optimal", "planner": "optimal", "executor": "parallel", "time_limit": 1},
        {"policy": "debug", "views": False, "reorder": True, "budgets": {"gpu": 1 << 20}},
        {"backends": ["numpy", resolve("gpu").replace(link_gbps=0.5)]},
    ],
)
def test_a_saved_plan_reopens_the_same(plan, changes, tmp_path):
    plan = plan.replan(**changes)
    plan.save(tmp_path / "plan.json")
    reopened = engine.open_plan(tmp_path / "plan.json", random_graph(5))
    assert decisions(reopened) == decisions(plan)
    assert plan_text(reopened) == plan_text(plan)
    inputs = engine.random_inputs(plan.model)
    assert_same_outputs(reopened.run(inputs), plan.run(inputs))


def test_the_saved_decisions_win_over_what_scheduler_and_planner_would_now_choose(plan):
    other = plan.replan(pins={}, scheduler="gpu", planner="bump", views=False)
    reopened = engine.open_plan(
        edited(other, lambda saved: saved.update(scheduler="numpy", planner="best")), plan.model
    )
    assert decisions(reopened)[0] == decisions(other)[0]
    assert reopened.memory.offsets == other.memory.offsets


def test_shapes_are_restored():
    def negation(**shapes):
        net = engine.GraphBuilder()
        return net.finish(net.op("Neg", net.input("x", ("n", 2))), shapes=shapes)

    reopened = engine.open_plan(plan_text(engine.compile(negation(n=7), ["numpy"])).encode(), negation())
    assert reopened.model.operands[0].shape == (7, 2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved["steps"].pop(),
        lambda saved: saved["steps"].reverse(),
        lambda saved: saved["arenas"]["gpu"].update(offsets=dict.fromkeys(saved["arenas"]["gpu"]["offsets"], 0)),
    ],
)
def test_decisions_that_do_not_fit_are_never_run_and_the_user_is_told(plan, edit):
    reopened = engine.open_plan(edited(plan, edit), plan.model)
    assert REPLANNED in reopened.model.notes
    assert decisions(reopened) == decisions(plan)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda saved: saved.update(version=2), FileFormatError, "version 2.*Upgrade"),
        (lambda saved: saved.pop("format"), FileFormatError, "not a saved plan"),
        (lambda saved: saved.pop("pins"), FileFormatError, "lacks the key 'pins'"),
        (lambda saved: saved.update(steps=3), FileFormatError, "damaged"),
        (lambda saved: saved["arenas"]["gpu"].update(bytes="x"), FileFormatError, "arenas.gpu.bytes must be a whole"),
        (lambda saved: saved["steps"].insert(0, ["@x", "gpu"]), FileFormatError, r"steps\[0\] must be a pair"),
        (lambda saved: saved.update(backends=["chip.toml"]), FileFormatError, "belongs inside it"),
        (lambda saved: saved["model"].update(sha256="0"), OptionError, "for another model, 'random_5'"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(plan, edit, error, message):
    with pytest.raises(error, match=message):
        engine.open_plan(edited(plan, edit), plan.model)


def test_a_version_1_file_opens_whole():
    saved = json.loads((SAMPLES / "version_1.json").read_text(encoding="utf-8"))
    plan = engine.open_plan(SAMPLES / "version_1.json", engine.load(SAMPLES / "model.txt"))
    assert REPLANNED not in plan.model.notes
    again = json.loads(plan_text(plan))
    for key in ("steps", "arenas", "pins", "scheduler", "views"):
        assert again[key] == saved[key]
    host, chip = saved["backends"]
    assert again["backends"] == [host, chip | {"version": 2}]
    for was, now in zip(saved["times"]["records"], again["times"]["records"], strict=True):
        assert was.items() <= now.items()
