import random
import subprocess
import sys
from pathlib import Path

import pytest
from ortools.sat.python import cp_model

from engine.memory import allocate, read_buffers, violations
from engine.memory.planners import optimal, packing
from engine.memory.planners.best import by_rule
from engine.memory.planners.restarts import PackingSearch
from engine.memory.planners.state import entries, new_state
from tests.memory.problems import brute_force, buffers_of, cut_from_a_block, random_buffers


def brimful(chance, steps, capacity):
    """As many bytes alive at every step, but not cut from any packing, so that the bound is often out of reach."""
    triples = []
    for step in range(steps):
        free = capacity - sum(size for size, _, upper in triples if upper > step)
        while free:
            size = min(chance.randint(2, capacity // 2), free)
            triples.append((size, step, step + chance.randint(1, 4)))
            free -= size
    return buffers_of(*triples)


def by_cp_sat(buffers):
    model, total = cp_model.CpModel(), sum(buffer.size for buffer in buffers)
    size = model.new_int_var(0, total, "")
    spaces = [model.new_fixed_size_interval_var(model.new_int_var(0, total, ""), b.size, "") for b in buffers]
    for space in spaces:
        model.add(space.end_expr() <= size)
    for step in {buffer.lower for buffer in buffers}:
        model.add_no_overlap(space for space, b in zip(spaces, buffers, strict=True) if b.lower <= step < b.upper)
    model.minimize(size)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.value(size)


def searched_from_nothing(buffers):
    known = by_rule(buffers, "bump")
    search = PackingSearch(buffers, known, 0)
    while not known.settled(0):
        search.step(10**9)
    return known


def test_it_equals_brute_force():
    chance = random.Random(0)
    for _ in range(40):
        buffers = random_buffers(chance, chance.randint(1, 6), steps=5)
        known = searched_from_nothing(buffers)
        assert known.size == known.floor == brute_force(buffers)


def test_its_proofs_of_optima_above_the_bound_agree_with_cp_sat():
    chance, above_the_bound = random.Random(0), 0
    for _ in range(30):
        buffers = brimful(chance, steps=30, capacity=16)
        found = allocate(buffers)
        assert violations(buffers, found) == []
        assert found.optimal
        if found.excess:
            above_the_bound += 1
            assert found.size == searched_from_nothing(buffers).size == by_cp_sat(buffers)
    assert above_the_bound >= 5


def test_it_finds_perfect_packings_that_every_rule_misses():
    chance, missed = random.Random(0), 0
    for _ in range(40):
        buffers = cut_from_a_block(chance, steps=14, capacity=60)
        found = allocate(buffers)
        assert (found.size, found.optimal, violations(buffers, found)) == (60, True, [])
        missed += all(allocate(buffers, rule).size > 60 for rule in ("wic", "first-fit", "best-fit"))
    assert missed >= 20


def test_best_is_repeatable():
    buffers = cut_from_a_block(random.Random(1), steps=20, capacity=90)
    assert allocate(buffers) == allocate(buffers) != allocate(buffers, "wic")


def test_a_search_that_runs_out_of_room_says_so_and_can_go_on_with_more():
    intervals, sizes = [(0, 1)] * 12, [1] * 12
    assert entries(intervals) == 12 * 11 + 12
    assert packing.attempt(new_state(intervals, sizes, {}, 40, arrays=False), 12, 10, 10**9) == packing.OUT_OF_ROOM
    assert packing.attempt(new_state(intervals, sizes, {}, 160, arrays=False), 12, 10, 10**9) == packing.FITS
    crowd = buffers_of(*((size, 0, 1) for size in range(1, 250)), (1, 1, 2))
    assert searched_from_nothing(crowd).size == sum(range(250))


def test_optimal_stops_once_the_buffers_fit():
    buffers = cut_from_a_block(random.Random(1), steps=20, capacity=90)
    greedy = allocate(buffers, "wic").size
    assert 90 < allocate(buffers, "optimal", capacity=greedy).size <= greedy
    assert allocate(buffers, "optimal", capacity=89).size == 90


def test_optimal_with_no_time_gives_a_greedy_plan_and_claims_no_proof():
    buffers = cut_from_a_block(random.Random(1), steps=20, capacity=90)
    found = allocate(buffers, "optimal", time_limit=1e-9)
    assert found.size == allocate(buffers, "wic").size
    assert not found.optimal


@pytest.fixture
def only_the_child_searches(monkeypatch):
    monkeypatch.setattr(optimal, "HEAD_START", 0)
    monkeypatch.setattr(PackingSearch, "step", lambda self, work: optimal.time.sleep(0.01))


@pytest.mark.usefixtures("only_the_child_searches")
def test_the_compiled_search_finds_and_proves():
    chance = random.Random(0)
    problems = (brimful(chance, steps=30, capacity=16) for _ in range(200))
    buffers = next(buffers for buffers in problems if by_cp_sat(buffers) > 16)
    found = allocate(buffers, "optimal", time_limit=200)
    assert (found.size, found.optimal, violations(buffers, found)) == (by_cp_sat(buffers), True, [])
    assert list(optimal.NUMBA_FILES.folder().rglob("packing.attempt*.nbi")), "what was compiled is kept"


@pytest.mark.usefixtures("only_the_child_searches")
def test_a_child_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(optimal, "WORKER", "no_such_worker")
    buffers = cut_from_a_block(random.Random(1), steps=20, capacity=90)
    with pytest.warns(UserWarning, match="compiled search failed.*No module named no_such_worker"):
        found = allocate(buffers, "optimal", time_limit=2)
    assert violations(buffers, found) == []


def test_ordinary_planning_does_not_import_numba():
    program = (
        "import sys; from engine.memory import Buffer, allocate;"
        "lesson = [(10, 0, 2), (20, 1, 3), (30, 2, 4), (40, 3, 5), (50, 0, 2)];"
        "print(allocate([Buffer('', *numbers) for numbers in lesson]).size, 'numba' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], text=True)
    assert said.split() == ["80", "False"]


@pytest.mark.parametrize("name", "ABCFGHK")
def test_best_alone_fits_most_of_minimallocs_challenges(shared_data, name):
    buffers = read_buffers(shared_data / "alloc" / "challenging" / f"{name}.1048576.csv")
    found = allocate(buffers)
    assert found.size <= 1048576 < allocate(buffers, "tflite-micro").size
    assert violations(buffers, found) == []
