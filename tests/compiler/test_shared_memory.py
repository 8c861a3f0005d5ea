import pytest

import engine
from engine.backends import resolve
from engine.errors import BudgetError
from tests.plans import assert_same_outputs, random_graph

GPU = resolve("gpu")


def shared_plan(memory, **changes):
    chips = [GPU.replace(name=name, memory=memory, **changes) for name in ("left", "right")]
    return engine.compile(random_graph(3), ["numpy", *chips], pins={"*": "left", "Conv": "right"})


@pytest.mark.parametrize(("memory", "arenas"), [("sram", ["numpy", "sram"]), ("host", ["numpy"])])
def test_chips_that_share_a_memory_share_its_arena_and_need_no_permute(memory, arenas, tmp_path):
    plan = shared_plan(memory)
    assert {backend.name for backend in plan.placement.backends.values()} >= {"left", "right"}
    assert [arena["backend"] for arena in plan.to_dict()["arenas"]] == arenas
    assert {plan.graph.operations[index].name for index in plan.lowered.permutes} <= {"numpy→sram", "sram→numpy"}
    inputs = engine.random_inputs(plan.model)
    assert_same_outputs(plan.run(inputs, poison=True), engine.compile(plan.model, ["numpy"]).run(inputs))
    plan.save(tmp_path / "plan.json")
    assert engine.open_plan(tmp_path / "plan.json", plan.model).to_dict() == plan.to_dict()


def test_a_shared_memory_takes_a_budget_by_its_own_name():
    with pytest.raises(BudgetError, match="The sram arena needs"):
        shared_plan("sram").replan(budgets={"sram": 64})
