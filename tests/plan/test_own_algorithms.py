"""`compile` with a scheduler and a planner of the user's own. These two are also the exercise notebook's answers."""

import json
from functools import cache
from pathlib import Path
from statistics import mean

import numpy as np
import pytest

import engine
from engine.errors import OptionError
from engine.memory import Buffer, allocate
from engine.plan.saving import plan_text
from engine.reasons import compare_schedulers
from engine.schedule import schedule, violations
from engine.schedule.examples import heft_paper


def heft(problem):
    names = [processor.name for processor in problem.processors]
    tasks = {task.id: task for task in problem.tasks}

    def mean_transfer(edge):
        return mean([problem.transfer_cost(edge.value, a, b) for a in names for b in names if a != b] or [0])

    @cache
    def rank(task):
        onward = [mean_transfer(edge) + rank(edge.target) for edge in problem.edges if edge.source == task]
        return mean(tasks[task].costs.values()) + max(onward, default=0)

    chosen, finished, free = {}, {}, dict.fromkeys(names, 0)

    def finish(task, name):
        needs = [edge for edge in problem.edges if edge.target == task]
        arrivals = [finished[e.source] + problem.transfer_cost(e.value, chosen[e.source], name) for e in needs]
        return max([free[name], *arrivals]) + tasks[task].costs[name]

    for task in sorted(tasks, key=lambda task: -round(rank(task), 9)):
        name = min(tasks[task].costs, key=lambda name: finish(task, name))
        finished[task] = free[name] = finish(task, name)
        chosen[task] = name
    return chosen


def largest_first(buffers):
    offsets, placed = {}, []
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        offset = 0
        alive = [other for other in placed if other.lower < buffer.upper and buffer.lower < other.upper]
        for other in sorted(alive, key=lambda other: offsets[other.id]):
            if offset + buffer.size <= offsets[other.id]:
                break
            offset = max(offset, offsets[other.id] + other.size)
        offsets[buffer.id] = offset
        placed.append(buffer)
    return offsets


def last_processor(problem):
    return {task.id: list(task.costs)[-1] for task in problem.tasks}


def stacked(buffers):
    return {buffer.id: sum(other.size for other in buffers[:n]) for n, buffer in enumerate(buffers)}


@pytest.fixture(scope="module")
def plan():
    graph = engine.example("diamond")
    return engine.compile(graph, ["numpy", "gpu"], scheduler=last_processor, planner=stacked, policy="debug")


def test_a_students_heft_gives_the_papers_makespan():
    result = schedule(heft_paper(), heft)
    assert (result.scheduler, result.makespan, violations(heft_paper(), result)) == ("heft (yours)", 80, [])


def test_the_plan_follows_both_functions_and_runs(plan):
    assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {"gpu"}
    assert plan.arena_bytes == sum(buffer.size for arena in plan.memory.arenas for buffer in arena.buffers)
    assert plan.to_dict()["scheduler"] == "last_processor (yours)"
    inputs = engine.random_inputs(plan.model)
    for planner in (stacked, largest_first):
        outputs = plan.replan(planner=planner).run(inputs, poison=True)
        np.testing.assert_allclose(outputs["y"], engine.compile(plan.model, ["numpy"]).run(inputs)["y"], rtol=1e-6)


def test_pins_and_budgets_hold_for_a_function_that_knows_of_neither(plan):
    pinned = plan.replan(pins={"Tanh": "numpy"})
    assert [pinned.lowered.backends[index].name for index in pinned.lowered.units].count("numpy") == 1
    assert plan.replan(budgets={"gpu": 0}).arena_sizes.get("gpu", 0) == 0


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda answer: list(answer), "returned list. Return a dict"),
        (lambda answer: answer | {"11": "P1"}, "there is no task '11'"),
        (lambda answer: {task: answer[task] for task in answer if task != "3"}, "task 3 is on no processor"),
        (lambda answer: answer | {"3": "P9"}, "task 3 is on 'P9', but only P1, P2, P3 can run it"),
        (lambda answer: {"2": "P1"} | answer, "task 2 is placed before task 1, whose result it needs"),
    ],
)
def test_a_wrong_schedule_is_told_its_rule(change, rule):
    with pytest.raises(OptionError, match=rule):
        schedule(heft_paper(), lambda problem: change(last_processor(problem)))


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        ([0, 16], "returned list. Return a dict"),
        ({"a": 0, "b": 16.0}, "'b' has no whole number as its offset"),
        ({"a": 0, "b": 0}, r"'b' \(bytes \[0, 16\), steps \[1, 3\)\) overlaps 'a'"),
        ({"a": 0, "b": 17}, "is not aligned to 16"),
        ({"a": -16, "b": 16}, "is outside the arena"),
    ],
)
def test_a_wrong_allocation_is_told_its_rule(answer, rule):
    with pytest.raises(OptionError, match=rule):
        allocate([Buffer("a", 10, 0, 2), Buffer("b", 16, 1, 3)], lambda buffers: answer, 16)


def test_a_function_cannot_lower_its_own_costs():
    def cheat(problem):
        for task in problem.tasks:
            task.costs.update(dict.fromkeys(task.costs, 0))
        return last_processor(problem)

    assert schedule(heft_paper(), cheat).makespan == schedule(heft_paper(), "P3").makespan


def test_it_stays_beside_the_built_in_ones(plan):
    for shown in (plan, plan.replan(scheduler="heft")):
        times = {each.scheduler: each.predicted_us for each in compare_schedulers(shown)}
        assert times["last_processor (yours)"] == times["gpu"] > times["best"]
    assert all(name in plan._repr_html_() for name in ("last_processor (yours)", "stacked (yours)", "tflite-micro"))


def test_the_widget_keeps_the_functions_through_a_change(plan):
    view = plan.widget()
    for changes in ({"scheduler": "heft", "planner": "best"}, {"scheduler": "last_processor (yours)"}):
        view._space.change("switch", **changes)
        view._answer({"command": "back"})
    assert view.plan.predicted_us == plan.predicted_us
    assert "stacked (yours)" in view._scene


def test_a_saved_plan_keeps_the_decisions_and_their_author_but_no_code(plan):
    opened = engine.open_plan(plan_text(plan).encode(), plan.model)
    assert (opened.predicted_us, opened.arena_bytes) == (plan.predicted_us, plan.arena_bytes)
    assert plan_text(opened) == plan_text(plan)
    assert "decisions of last_processor (yours) and stacked (yours)" in opened.model.notes[-1]
    assert opened.replan().to_dict()["scheduler"] == "best"


def test_the_exercises_run_as_handed_out_and_can_be_solved(capsys):
    notebook = json.loads((Path(__file__).parents[2] / "docs" / "exercises.ipynb").read_text(encoding="utf-8"))
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for answers, verdict in (({}, "Not yet"), ({"my_scheduler": heft, "my_planner": largest_first}, "Solved")):
        names = {}
        for cell in cells:
            exec(cell, names)
            names.update(answers)
        assert capsys.readouterr().out.count(verdict) == 2
