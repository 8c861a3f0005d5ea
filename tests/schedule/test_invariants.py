from dataclasses import replace
from itertools import product

import pytest

from engine.schedule import SCHEDULERS, schedule, violations
from engine.schedule.cut import split
from engine.schedule.instance import Instance
from engine.schedule.moves import Moves
from tests.schedule.problems import MACHINES, brute_force, jobs_of, random_problem

QUICK = [name for name in SCHEDULERS if name != "optimal"]


def everyone(problem):
    return [*QUICK, *(processor.name for processor in problem.processors)]


def total_time(problem, names):
    by_name = {processor.name: processor for processor in problem.processors}
    return sum(time for _, time, _ in jobs_of(problem, [by_name[name] for name in names]).values())


@pytest.mark.parametrize("machine", MACHINES)
def test_optimal_equals_brute_force_and_no_bound_is_above_it(machine):
    for seed in range(24):
        problem = random_problem(seed, machine, 5 if machine.startswith("serial") else 4, whole=seed % 2)
        least = brute_force(problem)
        result = schedule(problem, "optimal")
        assert result.makespan == pytest.approx(least, rel=1e-7), seed
        assert result.optimal
        assert violations(problem, result) == []
        for name in everyone(problem):
            other = schedule(problem, name)
            assert other.lower_bound - 1e-9 <= least <= other.makespan + 1e-9, (seed, name)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_schedule_is_valid_and_none_beats_best(machine):
    for seed, executor in enumerate(["linear", "dataflow", "parallel"] * 3):
        problem = replace(random_problem(seed, machine, 5 * seed, whole=seed % 2), executor=executor)
        results = {name: schedule(problem, name) for name in everyone(problem)}
        for name, result in results.items():
            assert violations(problem, result) == [], (seed, name)
            choices = sorted((step.task, step.choice) for step in result.steps)
            assert choices == sorted((slot.task, slot.processor) for slot in result.slots)
            if name != "onert-profiling":
                assert results["best"].makespan <= result.makespan + 1e-9, (seed, name)
        assert schedule(problem, "best") == results["best"]


@pytest.mark.parametrize("machine", ["serial, two memories", "serial, shared memories"])
def test_with_two_memories_in_turn_every_scheduler_knows_the_optimum(machine):
    problem = random_problem(1, machine, 200)
    best = schedule(problem)
    assert (best.found_by, best.optimal) == ("minimum cut", True)
    for name in everyone(problem):
        assert schedule(problem, name).lower_bound == pytest.approx(best.makespan)


@pytest.mark.parametrize(("near", "far"), [(0, 1), (0, 2), (1, 2), (2, 0)])
def test_a_cut_between_two_of_three_memories_is_exact(near, far):
    for seed in range(15):
        problem = random_problem(seed, "serial, three memories", 7)
        instance = Instance(problem)
        start = instance.fastest_assignment()
        options = [
            {near, far} & set(costs) if now in (near, far) else {now}
            for now, costs in zip(start, instance.costs, strict=True)
        ]
        least = min(total_time(problem, ["abc"[n] for n in choice]) for choice in product(*options))
        assert total_time(problem, ["abc"[n] for n in split(instance, start, near, far)]) == pytest.approx(least)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_price_of_a_move_is_the_change_in_the_whole_sum(machine):
    problem = random_problem(3, machine, 25)
    result = schedule(problem, "heft")
    moves = Moves(problem, result)
    names = [slot.processor for slot in sorted(result.slots)]
    for position, task in enumerate(problem.tasks):
        assert moves.work_change(position, names[position]) == pytest.approx(0, abs=1e-9)
        for name in task.costs:
            moved = [*names[:position], name, *names[position + 1 :]]
            change = total_time(problem, moved) - total_time(problem, names)
            assert moves.work_change(position, name) == pytest.approx(change, abs=1e-9)


def test_a_search_that_runs_out_of_time_returns_its_best_and_claims_no_more():
    problem = random_problem(0, "textbook", 150)
    result = schedule(problem, "optimal", time_limit=0.5)
    assert violations(problem, result) == []
    assert result.lower_bound < result.makespan <= schedule(problem).makespan
    assert not result.optimal
