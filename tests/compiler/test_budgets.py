"""Plans that must fit a budget, against brute force."""

import random
import re
from itertools import product

import pytest

import engine
from engine.backends import resolve
from engine.compiler.options import EXECUTORS
from engine.errors import BudgetError
from engine.reasons import compare_schedulers, explain, summarize
from tests.plans import Chip, assert_same_outputs, assert_sound, random_graph


def uneven_graph(seed, operations=6):
    """Branches with tensors of very different sizes."""
    choose, net = random.Random(seed), engine.GraphBuilder(seed=seed)
    tensors = [net.input("image", (1, 2, 8, 8))]
    for _ in range(operations):
        if len(tensors) > 2 and choose.random() < 0.3:
            tensors.append(net.op("Concat", *choose.sample(tensors, 2), axis=1))
        else:
            tensors.append(net.conv(choose.choice(tensors[-2:]), choose.choice([1, 4, 16, 32])))
    return net.finish(*dict.fromkeys([tensors[-1], choose.choice(tensors[1:])]))


def sizes(plan):
    return {arena.memory.name: arena.nbytes for arena in plan.memory.arenas}


def fits(plan, budgets):
    return all(sizes(plan).get(name, 0) <= nbytes for name, nbytes in budgets.items())


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("seed", range(8))
def test_a_budget_that_brute_force_meets_is_met_and_as_quickly(seed, executor):
    backends = ["numpy", Chip(), Chip("other")][: 2 + seed % 2]
    free = engine.compile(uneven_graph(seed, 6 - 2 * (seed % 2)), backends, engine.ExecTime(), executor=executor)
    units = free.candidates.times
    every = [free.replan(pins=dict(zip(units, names, strict=True))) for names in product(*units.values())]
    choose = random.Random(seed)
    for _ in range(4):
        budgets = {name: nbytes for name, nbytes in sizes(choose.choice(every)).items() if choose.random() < 0.8}
        plan = free.replan(budgets=budgets)
        assert fits(plan, budgets)
        assert_sound(plan)
        quickest = min(other.predicted_us for other in every if fits(other, budgets))
        assert plan.placement.schedule.lower_bound <= quickest + 1e-6
        if executor != "parallel" and (plan.optimal or plan.unbudgeted_us):
            assert plan.predicted_us == pytest.approx(quickest)


def test_a_large_model_keeps_what_fits_on_the_chip_and_says_what_that_cost(tmp_path):
    free = engine.compile(engine.example("mobilenet_int8"), ["numpy", "npu"], engine.ExecTime())
    budget = sizes(free)["npu"] * 2 // 3
    plan = free.replan(budgets={"npu": budget})
    assert 0 < sizes(plan)["npu"] <= budget
    assert plan.unbudgeted_us == free.predicted_us < plan.predicted_us < free.replan(scheduler="numpy").predicted_us
    assert any(f"budget ({budget:,} bytes for npu) costs" in sentence for sentence in summarize(plan).sentences)
    assert any(f"and npu has {budget:,}" in explain(plan, index, False).sentence for index in plan.lowered.units)
    assert min(entry.predicted_us for entry in compare_schedulers(plan)) == pytest.approx(plan.predicted_us)
    inputs = engine.random_inputs(plan.model)
    assert_same_outputs(plan.run(inputs, poison=True), free.run(inputs))
    plan.save(tmp_path / "plan.json")
    assert engine.open_plan(tmp_path / "plan.json", plan.model).to_dict() == plan.to_dict()


@pytest.mark.parametrize("scheduler", ["best", "optimal", "heft", "onert", "delegate", "npu"])
@pytest.mark.parametrize("memory_bytes", [1, 20_000])
def test_a_small_chip_never_keeps_a_model_from_opening(scheduler, memory_bytes, tmp_path):
    chip = resolve("npu").replace(memory_bytes=memory_bytes)
    plan = engine.compile(engine.example("mobilenet_int8"), [chip], engine.ExecTime(), scheduler)
    assert sizes(plan).get("npu", 0) <= memory_bytes
    plan.save(tmp_path / "plan.json")
    assert engine.open_plan(tmp_path / "plan.json", plan.model).to_dict() == plan.to_dict()


@pytest.mark.parametrize("seed", range(6))
def test_every_remedy_that_a_refusal_offers_works(seed):
    options = {"views": False, "planner": "bump", "executor": "parallel", "pins": {"Conv": "chip"}}
    free = engine.compile(random_graph(seed, 8), ["numpy", Chip()], engine.ExecTime(), **options)
    with pytest.raises(BudgetError, match="No placement that was tried fits") as error:
        free.replan(budgets={"chip": 1000})
    known = {"no pins": {"pins": {}}, "reordering": {"reorder": True}, "all kinds of views": {"views": True}}
    remedies = str(error.value).partition("It fits with ")[2].removesuffix(".").split(", or with ")
    assert "no pins" in remedies
    for remedy in remedies:
        larger = re.fullmatch(r"a budget of ([\d,]+) bytes for chip", remedy)
        budgets = {"chip": int(larger[1].replace(",", "")) if larger else 1000}
        assert fits(free.replan(budgets=budgets, **({} if larger else known[remedy])), budgets)


def test_a_plan_that_reordering_slows_down_is_not_called_optimal():
    options = {"reorder": True, "pins": {"Conv": "chip", "*": "numpy"}}
    plan = engine.compile(random_graph(1, 8), ["numpy", Chip()], engine.ExecTime(), "optimal", "parallel", **options)
    assert plan.placement.schedule.optimal
    assert plan.predicted_us > plan.placement.schedule.makespan
    assert not plan.to_dict()["optimal"]
